"""Produce: checks each partition's batch, appends it, and answers once it is as safe as `acks` asks."""

import asyncio
from collections.abc import Awaitable, Iterator
from contextlib import suppress
from time import monotonic

from emberlog_broker.replication.partition import Partition
from emberlog_broker.server.handler import TURN_SECONDS, Body, Context, HangUp, Message, handles
from emberlog_broker.server.rights import CHECKED_INSIDE, TOPIC, TRANSACTIONAL_ID, WRITE
from emberlog_broker.transactions.admission import COORDINATOR_ERRORS, Clearance
from emberlog_broker.transactions.machines.state import ProducerEpoch
from emberlog_common.clock import wall_clock_ms
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.kafka.records.batch import HEADER_SIZE, BatchHeader, read_header
from emberlog_common.kafka.records.compression import Compression
from emberlog_common.kafka.records.errors import MAX_LISTED_RECORDS, RecordError
from emberlog_common.kafka.records.validation import validate_produced

_ALL = -1
# With these refusals Kafka tells the log start offset, by which a producer sees whether its records have expired.
_WITH_LOG_START = {
    ErrorCode.invalid_producer_epoch,
    ErrorCode.invalid_record,
    ErrorCode.invalid_timestamp,
    ErrorCode.out_of_order_sequence_number,
}
_FIRST_VERSION_WITH_ZSTD = 7
_FIRST_VERSION_WITH_ABORTABLE = 11
_FIRST_VERSION_THAT_JOINS = 12  # a transaction, with no AddPartitionsToTxn


# Some librdkafka versions silently stop compressing unless version 0 is advertised. Kafka does the same.
@handles("produce", 3, 12, advertised_from=0, needs=CHECKED_INSIDE)
def produce(context: Context, request: Message) -> Body | Awaitable[Body | None] | None:
    producing = _Producing(context, request)
    turns = producing.append_all()
    if request.transactional_id is not None and (asking := producing.ask_coordinator()):
        return producing.finish(turns, asking)
    if next(turns, False):
        return producing.finish(turns)
    if producing.uncommitted:
        context.pipelined = True  # so that the batches behind this one can share its fsync
        return producing.finish(turns)
    return producing.answer()


class _Producing:
    __slots__ = ("_clearance", "_context", "_failure", "_listed", "_request", "_responses", "uncommitted")

    def __init__(self, context: Context, request: Message) -> None:
        self._context, self._request = context, request
        self._responses: list[Body] = []
        self._failure: Exception | None = None
        self._listed = 0  # bad records, in the whole answer
        self._clearance: Clearance | None = None
        self.uncommitted: list[tuple[Partition, int, Body]] = []  # with its last offset and its place in the answer

    def ask_coordinator(self) -> Awaitable[None] | None:
        joins = self._context.version >= _FIRST_VERSION_THAT_JOINS
        self._clearance = self._context.broker.admission.clearance(self._request.transactional_id, joins=joins)
        return self._clearance.obtain(self._transactional_writes())

    def _transactional_writes(self) -> Iterator[tuple[Partition, ProducerEpoch]]:
        broker = self._context.broker
        for topic in self._request.topic_data:
            for data in topic.partition_data:
                with suppress(ProtocolError, RecordError):  # the append will say what is wrong
                    if len(data.records or b"") >= HEADER_SIZE and topic.name not in broker.internal_topics:
                        header = read_header(data.records)
                        if header.is_transactional:
                            self._check_rights(topic.name)
                            producer = ProducerEpoch(header.producer_id, header.producer_epoch)
                            yield broker.partition(topic.name, data.index), producer

    def append_all(self) -> Iterator[bool]:
        """Yields whenever its turn is over: a small request can decompress to a great deal of work."""
        turn_ends = monotonic() + TURN_SECONDS
        for topic in self._request.topic_data:
            answers: list[Body] = []
            self._responses.append({"name": topic.name, "partition_responses": answers})
            for data in topic.partition_data:
                if monotonic() > turn_ends:
                    yield True
                    turn_ends = monotonic() + TURN_SECONDS
                try:
                    answers.append(self._append(topic.name, data))
                except (ProtocolError, RecordError) as error:
                    self._failure = error
                    answers.append(self._refusal(topic.name, data.index, error))
                    if isinstance(error, ProtocolError):
                        with suppress(RecordError):
                            header = read_header(data.records or b"")
                            self._context.refused.note(topic.name, data.index, header, error.code)

    async def finish(self, turns: Iterator[bool], asking: Awaitable[None] | None = None) -> Body | None:
        if asking:
            await asking
        for _ in turns:
            await asyncio.sleep(0)
        deadline = monotonic() + self._request.timeout / 1000
        for partition, last_offset, answer in self.uncommitted:
            try:
                await partition.committed(last_offset, int((deadline - monotonic()) * 1000))
            except ProtocolError as error:
                answer.update(self._refusal(partition.topic, partition.index, error))
        return self.answer()

    def answer(self) -> Body | None:
        if self._request.acks != 0:
            return {"responses": self._responses}
        if self._failure:  # the only way to make such a producer refresh its metadata
            raise HangUp(f"a Produce with acks=0 failed: {self._failure}")
        return None

    def _append(self, topic: str, data: Message) -> Body:
        context, request = self._context, self._request
        broker, acks = context.broker, request.acks
        self._check_rights(topic)
        if not _ALL <= acks <= 1:
            raise ProtocolError(ErrorCode.invalid_required_acks)
        if topic in broker.internal_topics:
            raise ProtocolError(ErrorCode.invalid_topic_exception, f"only the broker writes to {topic}")
        partition = broker.partition(topic, data.index)
        if acks == _ALL:
            partition.check_enough_replicas()
        batch, header = validate_produced(data.records or b"", partition.rules.batches, wall_clock_ms())
        if context.version < _FIRST_VERSION_WITH_ZSTD and read_header(data.records).compression == Compression.ZSTD:
            raise ProtocolError(ErrorCode.unsupported_compression_type)
        if context.refused.successors:
            context.refused.check(topic, data.index, header)
        if header.is_transactional:
            self._check_transaction(partition, header)
        base_offset, last_offset, append_time, _ = partition.append(batch, from_client=True)
        log = partition.log
        answer = {
            "index": data.index,
            "base_offset": base_offset,
            "log_append_time": append_time,
            "log_start_offset": partition.log_start_offset,
        }
        if last_offset >= log.high_watermark and (acks == _ALL or (acks == 1 and log.needs_flush)):
            self.uncommitted.append((partition, last_offset, answer))
        return answer

    def _check_rights(self, topic: str) -> None:
        if self._request.transactional_id is not None:
            self._context.session.require(WRITE, TRANSACTIONAL_ID, self._request.transactional_id)
        self._context.session.require(WRITE, TOPIC, topic)

    def _check_transaction(self, partition: Partition, header: BatchHeader) -> None:
        if self._clearance is None:
            raise ProtocolError(ErrorCode.transactional_id_authorization_failed, "the transactional id is missing")
        try:
            self._clearance.check(partition, ProducerEpoch(header.producer_id, header.producer_epoch))
        except ProtocolError as error:
            if error.code == ErrorCode.invalid_txn_state and self._context.version >= _FIRST_VERSION_WITH_ABORTABLE:
                raise ProtocolError(ErrorCode.transaction_abortable, str(error)) from None
            if error.code in COORDINATOR_ERRORS:  # as Kafka does: every producer knows to retry after this one
                raise ProtocolError(ErrorCode.not_enough_replicas, f"the write can't be verified: {error}") from None
            raise

    def _refusal(self, topic: str, index: int, error: ProtocolError | RecordError) -> Body:
        code = error.code if isinstance(error, ProtocolError) else error.error_code
        partition = self._context.broker.partitions.by_name.get((topic, index))
        faults = error.records[: MAX_LISTED_RECORDS - self._listed] if isinstance(error, RecordError) else ()
        self._listed += len(faults)
        return {
            "index": index,
            "error_code": code,
            "error_message": str(error),
            "record_errors": [{"batch_index": at, "batch_index_error_message": fault} for at, fault in faults],
            "base_offset": -1,
            "log_append_time": -1,
            "log_start_offset": partition.log_start_offset if partition and code in _WITH_LOG_START else -1,
        }
