"""The exactly-once sink's three calls. Each answers only when what it tells is committed."""

from collections.abc import Mapping, Set
from typing import NamedTuple

from emberlog_broker.metadata.topics import TopicPartition
from emberlog_broker.transactions.coordinator import TransactionCoordinator
from emberlog_broker.transactions.leaders import Leaders, audit
from emberlog_broker.transactions.machines import sink_transitions
from emberlog_broker.transactions.machines.sink_transitions import Caller
from emberlog_broker.transactions.machines.state import Changes, ProducerEpoch, Transaction
from emberlog_broker.transactions.shard import TransactionShard
from emberlog_common.clock import wall_clock_ms
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.kafka.records.batch import advance_sequence

MAX_ID_BYTES = 255


class SinkOutcome(NamedTuple):
    last_batch_id: int
    already_committed: bool = False
    producer: ProducerEpoch | None = None


class Sinks:
    def __init__(self, coordinator: TransactionCoordinator, leaders: Leaders) -> None:
        self._coordinator, self._leaders = coordinator, leaders

    async def begin(
        self, caller: Caller, batch_id: int, partitions: Set[TopicPartition], timeout_ms: int
    ) -> SinkOutcome:
        coordinator = self._coordinator
        shard = self._shard_for(caller, batch_id)
        coordinator.check_timeout(timeout_ms)
        for topic, index in sorted(partitions):
            coordinator.check_partition(topic, index)
        await coordinator.producer_ids.refill()

        def new_producer() -> ProducerEpoch:
            spares = shard.spare_producers
            return spares.pop() if spares else ProducerEpoch(coordinator.producer_ids.take(), 0)

        changes, producer = sink_transitions.begin(
            shard.ledger, caller, batch_id, partitions, timeout_ms, wall_clock_ms(), new_producer
        )
        last_batch_id = self._store(shard, caller, changes)
        await shard.committed()
        return SinkOutcome(last_batch_id, producer is None, producer)

    async def commit(
        self, caller: Caller, batch_id: int, winners: Mapping[ProducerEpoch, int], *, fsync: bool
    ) -> SinkOutcome:
        """`winners` gives each one's record count, or -1."""
        shard = self._shard_for(caller, batch_id)
        ledger = shard.ledger
        attempts = filter(None, (ledger.attempt(caller.sink_id, producer) for producer in winners))
        partitions = {name for attempt in attempts for name in attempt.partitions}
        counted = [producer for producer, count in winners.items() if count >= 0]
        try:  # the rows must be on disk before the decision that says they are
            rows = await audit(self._leaders, partitions if fsync or counted else (), counted, fsync=fsync)
        except ProtocolError as error:
            raise ProtocolError(ErrorCode.coordinator_not_available, str(error)) from error
        await self._coordinator.holds.passed()
        now_ms = wall_clock_ms()
        sink = ledger.sinks.get(caller.sink_id)
        already_committed = sink is not None and batch_id <= sink.last_batch_id
        try:
            changes = sink_transitions.commit(ledger, caller, batch_id, winners, now_ms, fsync=fsync)
            for entry in changes.values():
                if isinstance(entry, Transaction) and entry.committed:
                    _check_rows(entry, winners[entry.producer], rows[entry.producer])
        except ProtocolError:
            shard.store(sink_transitions.discard(ledger, caller, now_ms))
            await self._settle(shard, caller)
            raise
        last_batch_id = self._store(shard, caller, changes)
        await self._settle(shard, caller, fsync=fsync)
        return SinkOutcome(last_batch_id, already_committed)

    async def abort(self, caller: Caller) -> SinkOutcome:
        shard = self._shard_for(caller)
        last_batch_id = self._store(shard, caller, sink_transitions.abort(shard.ledger, caller, wall_clock_ms()))
        await self._settle(shard, caller)
        return SinkOutcome(last_batch_id)

    def _shard_for(self, caller: Caller, batch_id: int = 0) -> TransactionShard:
        for kind, name in (("sink", caller.sink_id), ("run", caller.run_id)):
            if not 0 < len(name.encode()) <= MAX_ID_BYTES:
                raise ProtocolError(ErrorCode.invalid_request, f"a {kind} id takes 1 to {MAX_ID_BYTES} bytes")
        if batch_id < 0:
            raise ProtocolError(ErrorCode.invalid_request, f"a batch id cannot be negative, as {batch_id} is")
        return self._coordinator.shard_for(caller.sink_id)

    def _store(self, shard: TransactionShard, caller: Caller, changes: Changes) -> int:
        """Returns the sink's last batch id."""
        shard.store(changes)
        shard.ledger.hear_from(caller.sink_id, wall_clock_ms())
        return shard.ledger.sinks[caller.sink_id].last_batch_id

    async def _settle(self, shard: TransactionShard, caller: Caller, *, fsync: bool = False) -> None:
        ending = [attempt for attempt in shard.ledger.attempts(caller.sink_id) if attempt.is_ending]
        await shard.committed(fsync=fsync)
        if not await shard.marked(ending):
            raise ProtocolError(ErrorCode.coordinator_not_available, "some partitions do not take their markers yet")


def _check_rows(attempt: Transaction, expected: int, found: int) -> None:
    """Acknowledged rows can still vanish before the commit: in a power cut, or with a deleted topic."""
    if expected >= 0 and advance_sequence(found, -expected):  # compared as sequence numbers, which wrap
        raise ProtocolError(
            ErrorCode.invalid_txn_state,
            f"batch {attempt.batch_id} is not committed: a task wrote {expected} rows, the log holds {found}",
        )
