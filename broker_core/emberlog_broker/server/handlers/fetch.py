"""Fetch: whole batches below the watermark, as file regions. With too little to give, it waits for more.

It reads only the due slots of the consumer's subscription, which a fetch session keeps between requests.
A partition whose records are on their way from the object store gives none yet, and wakes the fetch when they come.
"""

import asyncio
from collections.abc import Awaitable, Iterable
from itertools import islice

from emberlog_broker.log.disk import FileRange, FileRegion
from emberlog_broker.log.errors import LogError
from emberlog_broker.log.segments.scanning import walk_headers
from emberlog_broker.remote.cache import NotLoadedError
from emberlog_broker.remote.store import RemoteError
from emberlog_broker.replication.partition import READ_COMMITTED, Partition, refusal
from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.rights import CHECKED_INSIDE, READ, TOPIC
from emberlog_broker.server.subscriptions import Slot, Subscription, TopicKey
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.kafka.records.batch import HEADER_SIZE
from emberlog_common.kafka.records.compression import Compression

_FIRST_VERSION_WITH_ZSTD = 10
_COPIED_RANGE_BYTES = 16 * 1024  # below this, one write of a copy beats a write, a sendfile and a write
_COPIED_ANSWER_BYTES = 256 * 1024
_WITH_EMPTY_ABORTED = {
    ErrorCode.unknown_topic_or_partition,
    ErrorCode.unknown_topic_id,
    ErrorCode.topic_authorization_failed,
}


@handles("fetch", 4, 17, needs=CHECKED_INSIDE)
def fetch(context: Context, request: Message) -> Body | Awaitable[Body]:
    broker, client = context.broker, context.session
    owner, terms = (client.principal, context.client_host), (broker.gate.authorizer, request.isolation_level)
    try:
        subscription, answers = broker.consumer_sessions.subscription(request, context.version, owner, client, terms)
    except ProtocolError as error:
        return {"error_code": error.code}
    try:
        reading = _Reading(context, request, subscription, answers)
    except Exception:
        broker.consumer_sessions.close(subscription)
        raise
    if (request.max_wait > 0 and not reading.is_enough()) or reading.is_stalled:
        return _Wait(context, request, subscription, reading).answer
    body = subscription.body(reading.answers)
    return _after_prefetch(context, reading, body) if reading.cold else body


async def _after_prefetch(context: Context, reading: "_Reading", body: Body) -> Body:
    await context.broker.tasks.off_loop(reading.prefetch)
    return body


class _Reading:
    """One pass over the due slots. It adds to the `answers` that are known already, or replaces them."""

    def __init__(
        self, context: Context, request: Message, subscription: Subscription, answers: dict[Slot, Body]
    ) -> None:
        self._context, self._subscription = context, subscription
        self._isolation_level = request.isolation_level
        self._min_bytes = request.min_bytes
        self._room = min(request.max_bytes, context.broker.settings["fetch.max.bytes"])
        self._urgent = False  # waiting would not improve the answer
        self._copied = 0
        self._is_loading = False
        self.size = 0
        self._sizes: dict[Slot, int] = {}
        self.cold: list[FileRange] = []  # not in the page cache, so sending them now would block the loop
        self.answers = answers
        self._read_due()

    @property
    def is_stalled(self) -> bool:
        """An empty answer would say that there are no records, so it waits for the store, however long it asked to."""
        return self._is_loading and not (self.size or self._urgent)

    def is_enough(self) -> bool:
        return self._urgent or self.size >= self._min_bytes or not self._subscription.slots

    def may_be_enough_with(self, changed: set[Slot]) -> bool:
        """Measures only these slots anew, so that a wait on thousands costs little per append."""
        for slot in changed:
            partition, wanted = slot.partition, slot.wanted
            if partition is None or partition.closed:
                return True
            end = partition.visible_end(self._isolation_level)
            if self._min_bytes <= 1 and end > wanted.fetch_offset:
                return True
            try:
                found = partition.read(wanted.fetch_offset, wanted.partition_max_bytes, end)
            except ProtocolError:
                return True
            if found:
                self.size += found.length - self._sizes.get(slot, 0)
                self._sizes[slot] = found.length
                self._urgent |= found.next_offset < end
        return self.is_enough()

    def prefetch(self) -> None:
        for found in self.cold:
            found.prefetch()

    def _read_due(self) -> None:
        subscription, answers, led = self._subscription, self.answers, self._context.broker.partition
        due, subscription.due = subscription.due, {}  # each slot that has more to give goes back in
        key, topic = None, ""
        for slot in due:
            try:
                if not topic or slot.topic is not key:
                    key, topic = slot.topic, self._readable_topic(slot.topic)
                if (partition := led(topic, slot.wanted.partition)) is not slot.partition:
                    slot.watch(partition)
                answers[slot] = self._read(partition, slot)
            except LogError as error:
                answers[slot] = self._failed(slot, refusal(error).code)
            except ProtocolError as error:
                answers[slot] = self._failed(slot, error.code)

    def _readable_topic(self, key: TopicKey) -> str:
        if not isinstance(key, str):
            if (topic := self._context.broker.topics.by_id(key)) is None:
                raise ProtocolError(ErrorCode.unknown_topic_id)
            key = topic.name
        self._context.session.require(READ, TOPIC, key)
        return key

    def _read(self, partition: Partition, slot: Slot) -> Body:
        wanted = slot.wanted
        version, log, offset = self._context.version, partition.log, wanted.fetch_offset
        if version >= 9:
            partition.check_epoch(wanted.current_leader_epoch)
        if version < _FIRST_VERSION_WITH_ZSTD and partition.rules.batches.compression == Compression.ZSTD:
            raise ProtocolError(ErrorCode.unsupported_compression_type)
        answer: Body = {
            "partition_index": wanted.partition,
            "high_watermark": log.high_watermark,
            "last_stable_offset": log.last_stable_offset,
            "log_start_offset": partition.log_start_offset,
            "aborted_transactions": () if self._isolation_level == READ_COMMITTED else None,
            "records": b"",
        }
        if answer["log_start_offset"] <= offset < log.log_start_offset:
            return self._read_remote(partition, slot, answer)
        if version >= 12 and wanted.last_fetched_epoch >= 0 and (diverging := _divergence(partition, wanted)):
            self._urgent, self._subscription.due[slot] = True, None
            return answer | {"diverging_epoch": diverging}
        end = partition.visible_end(self._isolation_level)
        if offset == end:
            slot.resting = answer
            return answer
        self._subscription.due[slot] = None
        if self.size and self._room <= 0 and log.log_start_offset <= offset < end:
            return answer
        found = self._find(partition, offset, min(wanted.partition_max_bytes, self._room), end)
        if found is None:
            return answer
        if self._isolation_level == READ_COMMITTED:
            answer["aborted_transactions"] = _aborted(log.aborted_transactions(offset, found.next_offset))
        self._urgent |= found.next_offset < end
        return self._with_records(slot, answer, self._records(found))

    def _read_remote(self, partition: Partition, slot: Slot, answer: Body) -> Body:
        tier, room = self._context.broker.remote, min(slot.wanted.partition_max_bytes, self._room)
        self._subscription.due[slot] = None
        if self.size and room <= 0:
            return answer
        try:
            found = tier.reader(partition).read(slot.wanted.fetch_offset, room)
        except NotLoadedError as pending:
            self._is_loading = True
            partition.notify_when_done(pending.task)
            return answer
        except RemoteError as error:
            tier.report(f"reading {partition.log}", error)
            raise
        if self.size and len(found.batches) > room:
            return answer
        if self._isolation_level == READ_COMMITTED:
            answer["aborted_transactions"] = _aborted(found.aborted)
        self._urgent = True
        return self._with_records(slot, answer, found.batches)

    def _with_records(self, slot: Slot, answer: Body, records: bytes | FileRegion) -> Body:
        answer["records"] = records
        self._sizes[slot] = length = len(records)
        self.size += length
        self._room -= length
        return answer

    def _find(self, partition: Partition, offset: int, max_bytes: int, end: int) -> FileRange | None:
        """Passes over what compaction has emptied: librdkafka fails after some ten answers that hold no record."""
        found = partition.read(offset, max_bytes, end, at_least_one=not self.size)
        while found and found.next_offset < end and _is_emptied(found):
            if not (following := partition.read(found.next_offset, max_bytes, end, at_least_one=not self.size)):
                break
            found = following
        return found

    def _records(self, found: FileRange) -> bytes | FileRegion:
        if not found.is_cached():
            self.cold.append(found)
        elif found.length < _COPIED_RANGE_BYTES and self._copied < _COPIED_ANSWER_BYTES:
            self._copied += found.length
            return found.read()
        return FileRegion(found)

    def _failed(self, slot: Slot, code: ErrorCode) -> Body:
        self._urgent, self._subscription.due[slot] = True, None
        slot.watch(None)
        return {
            "partition_index": slot.wanted.partition,
            "error_code": code,
            "high_watermark": -1,
            "aborted_transactions": () if code in _WITH_EMPTY_ABORTED else None,  # as Kafka has it
            "records": b"",
        }


def _aborted(transactions: Iterable[tuple[int, ...]]) -> list[Body]:
    return [{"producer_id": producer_id, "first_offset": first} for producer_id, first, *_ in transactions]


def _is_emptied(found: FileRange) -> bool:
    if found.length % HEADER_SIZE:
        return False
    headers = islice(walk_headers(found.file, found.position), found.length // HEADER_SIZE)
    return all(header.size == HEADER_SIZE for _, header in headers)


def _divergence(partition: Partition, wanted: Message) -> Body | None:
    """Returns where the fetcher's log parts from ours, if it does."""
    ours = partition.end_offset_for_epoch(wanted.last_fetched_epoch)
    if ours is None or wanted.fetch_offset < partition.log_start_offset:
        raise ProtocolError(ErrorCode.offset_out_of_range)
    epoch, end_offset = ours
    if epoch < wanted.last_fetched_epoch or end_offset < wanted.fetch_offset:
        return {"epoch": epoch, "end_offset": end_offset}
    return None


class _Wait:
    """A fetch that is answered when enough has arrived, or when its time is up."""

    def __init__(self, context: Context, request: Message, subscription: Subscription, first: _Reading) -> None:
        self._context, self._request, self._subscription, self._first = context, request, subscription, first
        self._loop = context.broker.tasks.loop
        self._changed: set[Slot] = set()  # since the last look
        self._first_is_current = self._waiting = True
        self._timer = self._loop.call_later(request.max_wait / 1000, self._look, True)
        self.answer: asyncio.Future[Body] = self._loop.create_future()
        self.answer.add_done_callback(self._abandon)
        subscription.waiter = self._on_change

    def _on_change(self, slot: Slot | None) -> None:
        if slot is None:  # its consumer has closed the session from another connection
            self._stop_waiting()
            self._give({"error_code": ErrorCode.fetch_session_id_not_found})
            return
        if not self._changed:  # one look serves all the appends of this turn of the loop
            self._loop.call_soon(self._look, False)
        self._changed.add(slot)
        self._first_is_current = False

    def _look(self, time_is_up: bool) -> None:
        changed, self._changed = self._changed, set()
        if not self._waiting or self.answer.done():
            return
        reading = self._first
        try:
            if not (time_is_up or reading.may_be_enough_with(changed)):
                return
            if not self._first_is_current:
                reading = _Reading(self._context, self._request, self._subscription, reading.answers)
        except Exception as error:
            self.answer.set_exception(error)
            return
        if reading.is_stalled:
            self._first, self._first_is_current = reading, True
            return
        self._stop_waiting()
        body = self._subscription.body(reading.answers)
        if reading.cold:
            self._loop.run_in_executor(None, reading.prefetch).add_done_callback(lambda _: self._give(body))
        else:
            self._give(body)

    def _give(self, body: Body) -> None:
        if not self.answer.done():
            self.answer.set_result(body)

    def _stop_waiting(self) -> None:
        self._waiting, self._subscription.waiter = False, None
        self._timer.cancel()

    def _abandon(self, _: object) -> None:
        """A session cannot go on from a fetch that was never answered."""
        if self._waiting:
            self._stop_waiting()
            self._context.broker.consumer_sessions.close(self._subscription)
