"""One partition of __transaction_state at work: stores changes, and carries each decision through to its end.

A change enters the ledger as soon as it is appended, so the next request builds on it. Nothing outside learns of it,
by an answer or by a marker, until it is committed.
"""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress

from emberlog_broker.metadata.topics import TopicPartition
from emberlog_broker.replication.partition import Partition
from emberlog_broker.tasks import Tasks
from emberlog_broker.transactions.leaders import Leaders, audit
from emberlog_broker.transactions.machines import transitions
from emberlog_broker.transactions.machines.state import (
    MAX_EPOCH,
    Changes,
    EntryKey,
    ProducerEpoch,
    Transaction,
    TransactionLedger,
)
from emberlog_broker.transactions.markers import EndMarker, Markers
from emberlog_broker.transactions.storage import decode_changes, encode_changes
from emberlog_common.clock import wall_clock_ms
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

logger = logging.getLogger(__name__)

_MARKER_WAIT_SECONDS = 20  # below the 30 s after which clients give up on a request
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.05, 0.5  # readers wait for these markers
_WARNING_SECONDS = 10
_REMOVALS_PER_BATCH = 100


class TransactionShard:
    def __init__(self, partition: Partition, leaders: Leaders, markers: Markers, tasks: Tasks) -> None:
        self.ledger = TransactionLedger(wall_clock_ms())
        self.spare_producers: list[ProducerEpoch] = []
        """Ids of ended attempts, at their next epoch. Reusing them keeps the partitions' producer state small."""
        self.index = partition.index
        self._partition, self._leaders, self._markers, self._tasks = partition, leaders, markers, tasks
        self._coordinator_epoch = partition.leader_epoch
        self._endings: dict[
            EntryKey, tuple[asyncio.Task[None], asyncio.Event]
        ] = {}  # the event: its markers are written
        self.closed = False

    async def load(self) -> None:
        async for chunk in self._partition.replay():
            self.ledger.apply(decode_changes(chunk))

    def resume(self) -> None:
        """Takes up the decisions whose markers an earlier coordinator may not have finished."""
        for transaction in self.ledger.transactions_and_attempts():
            self._start_ending(transaction, reuse_id=False)  # a power cut may have lost its later epochs

    def close(self) -> None:
        self.closed = True
        for task, marked in self._endings.values():
            task.cancel()
            marked.set()

    def store(self, changes: Changes) -> None:
        if not changes:
            return
        self._require_open()
        try:
            self._partition.check_enough_replicas()
            self._partition.append(encode_changes(changes, wall_clock_ms()))
        except ProtocolError as error:
            raise unavailable(error) from error
        self.ledger.apply(changes)
        for entry in changes.values():
            if isinstance(entry, Transaction):
                self._start_ending(entry, reuse_id=True)

    def update(self, current: Transaction | None, following: Transaction) -> None:
        if following is not current:
            self.store({following.key: following})

    def remove(self, keys: list[EntryKey]) -> None:
        for start in range(0, len(keys), _REMOVALS_PER_BATCH):
            self.store(dict.fromkeys(keys[start : start + _REMOVALS_PER_BATCH]))

    async def committed(self, *, fsync: bool = False) -> None:
        """Waits for everything stored so far."""
        partition = self._partition
        last_offset = partition.log_end_offset - 1
        try:
            if fsync:
                await partition.flush()
            if partition.high_watermark <= last_offset:
                await partition.committed(last_offset)
        except ProtocolError as error:
            raise unavailable(error) from error
        self._require_open()

    async def marked(self, transactions: Iterable[Transaction], seconds: float = _MARKER_WAIT_SECONDS) -> bool:
        """Waits for the markers of those that are ending. Returns False if some are still due."""
        events = [ending[1] for transaction in transactions if (ending := self._endings.get(transaction.key))]
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                for event in events:
                    await event.wait()
        self._require_open()
        return all(event.is_set() for event in events)

    def _require_open(self) -> None:
        if self.closed:
            raise ProtocolError(ErrorCode.not_coordinator)

    def _start_ending(self, transaction: Transaction, *, reuse_id: bool) -> None:
        if transaction.is_ending and transaction.key not in self._endings:
            marked = asyncio.Event()
            self._endings[transaction.key] = self._tasks.spawn(self._end(transaction, marked, reuse_id)), marked

    async def _end(self, transaction: Transaction, marked: asyncio.Event, reuse_id: bool) -> None:
        due = set(transaction.partitions)
        pause, unreported = _FIRST_RETRY_SECONDS, float(_WARNING_SECONDS)
        while True:
            try:
                await self._mark_and_complete(transaction, due, marked)
                break
            except ProtocolError as error:
                if unreported >= _WARNING_SECONDS:
                    logger.warning("cannot yet end the transaction of %r: %s", transaction.name, error)
                    unreported = 0
                unreported += pause
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LAST_RETRY_SECONDS)
        del self._endings[transaction.key]
        marked.set()
        if reuse_id and transaction.is_attempt and transaction.producer.epoch + 1 < MAX_EPOCH:
            self.spare_producers.append(ProducerEpoch(transaction.producer.id, transaction.producer.epoch + 1))

    async def _mark_and_complete(
        self, transaction: Transaction, due: set[TopicPartition], marked: asyncio.Event
    ) -> None:
        await self.committed(fsync=transaction.fsync)
        marker = EndMarker.of(transaction, self._coordinator_epoch)
        await self._markers.write(marker, due)
        if transaction.fsync:
            marked.set()  # the decision is on disk, so the caller need not wait for this last sync
            await audit(self._leaders, transaction.partitions, fsync=True)
        self.store({transaction.key: transitions.complete(transaction, wall_clock_ms())})


def unavailable(error: ProtocolError) -> ProtocolError:
    """Turns a partition's refusal into the error that makes a client look for its coordinator and try again."""
    moved = error.code == ErrorCode.not_leader_or_follower
    return ProtocolError(ErrorCode.not_coordinator if moved else ErrorCode.coordinator_not_available, str(error))
