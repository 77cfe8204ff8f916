"""The groups of one partition of `__consumer_offsets`: feeds their state machines and carries out the effects.

The ledger always equals the log, committed or not. So an answer that was read from it waits for `committed()`.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from emberlog_broker.groups.machines import records
from emberlog_broker.groups.machines.group import Group, GroupRules
from emberlog_broker.groups.machines.ledger import GroupLedger, expired_offsets
from emberlog_broker.groups.machines.messages import GroupState, Reply, StoreGroup, Waiter
from emberlog_broker.groups.machines.records import GroupRecord, OffsetRecord
from emberlog_broker.replication.partition import Partition
from emberlog_broker.settings.resolution import BrokerSettings
from emberlog_broker.tasks import Tasks
from emberlog_common.clock import wall_clock_ms
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.kafka.records.record import Record, build_batch

logger = logging.getLogger(__name__)

# Group clients don't know the log's errors. These make them look for the coordinator again and retry.
_FOR_CLIENTS = {
    ErrorCode.unknown_topic_or_partition: ErrorCode.coordinator_not_available,
    ErrorCode.not_enough_replicas: ErrorCode.coordinator_not_available,
    ErrorCode.request_timed_out: ErrorCode.coordinator_not_available,
    ErrorCode.not_leader_or_follower: ErrorCode.not_coordinator,
    ErrorCode.kafka_storage_error: ErrorCode.not_coordinator,
    ErrorCode.message_too_large: ErrorCode.invalid_commit_offset_size,
    ErrorCode.record_list_too_large: ErrorCode.invalid_commit_offset_size,
}
_TOMBSTONES_PER_BATCH = 500


class TransactionalWrite(NamedTuple):
    producer_id: int
    producer_epoch: int
    check: Callable[[Partition], None]  # raises if the write may not join the transaction


def monotonic_ms() -> int:
    return time.monotonic_ns() // 1_000_000


class GroupShard:
    def __init__(
        self,
        partition: Partition,
        ledger: GroupLedger,
        settings: BrokerSettings,
        tasks: Tasks,
        on_rebalance: Callable[[], None],
    ) -> None:
        self.partition, self.ledger = partition, ledger
        self._settings, self._tasks, self._on_rebalance = settings, tasks, on_rebalance
        self._rules = GroupRules(settings["group.initial.rebalance.delay.ms"], settings["group.max.size"])
        self._groups: dict[str, Group] = {}  # one that has only ever held offsets is in the ledger alone
        self._timers: dict[str, asyncio.TimerHandle] = {}
        for group_id, record in ledger.groups.items():
            if record.snapshot:
                self._settle(group_id, Group.restored(self._rules, record.snapshot, monotonic_ms()))

    def __contains__(self, group_id: str) -> bool:
        return group_id in self._groups or group_id in self.ledger.offsets

    def group_ids(self) -> list[str]:
        return list(self._groups.keys() | self.ledger.offsets.keys())

    def group(self, group_id: str) -> Group:
        """An unknown group looks empty."""
        return self._groups.get(group_id) or Group(self._rules)

    @contextmanager
    def changing(self, group_id: str) -> Iterator[Group]:
        group = self.group(group_id)
        generation = group.generation
        try:
            yield group
        finally:
            if group.generation != generation and group.members:
                self._on_rebalance()
            self._settle(group_id, group)

    async def ask(self, group_id: str, event: Callable[[Group, Waiter, Any, int], None], request: Any) -> Any:
        """Returns the reply to `Group.join` or `Group.sync`, whenever it comes."""
        waiter = asyncio.get_running_loop().create_future()
        with self.changing(group_id) as group:
            event(group, waiter, request, monotonic_ms())
        return await waiter

    def append(
        self, entries: Sequence[OffsetRecord | GroupRecord], transaction: TransactionalWrite | None = None
    ) -> None:
        """Appends all of the entries, or none."""
        if not entries:
            return
        now = wall_clock_ms()
        stored = [Record(0, now, *records.encode(entry)) for entry in entries]
        producer_id, epoch = (transaction.producer_id, transaction.producer_epoch) if transaction else (-1, -1)
        batch = build_batch(
            stored, producer_id=producer_id, producer_epoch=epoch, transactional=transaction is not None
        )
        if transaction:
            transaction.check(self.partition)
        with _as_group_errors():
            self.partition.check_enough_replicas()
            base_offset = self.partition.append(batch).base_offset
        for log_offset, entry in enumerate(entries, base_offset):
            self.ledger.apply(entry, log_offset, producer_id if transaction else None)

    def erase(self, tombstones: Sequence[OffsetRecord | GroupRecord]) -> None:
        for start in range(0, len(tombstones), _TOMBSTONES_PER_BATCH):
            self.append(tombstones[start : start + _TOMBSTONES_PER_BATCH])

    async def committed(self) -> None:
        """Waits for all that has been appended so far."""
        if self.partition.high_watermark < (end := self.partition.log_end_offset):
            with _as_group_errors():
                await self.partition.committed(end - 1, self._settings["offsets.commit.timeout.ms"])

    def delete_group(self, group_id: str) -> None:
        if group_id not in self:
            raise ProtocolError(ErrorCode.group_id_not_found)
        if self.group(group_id).state is not GroupState.EMPTY:
            raise ProtocolError(ErrorCode.non_empty_group)
        offsets = [
            OffsetRecord(group_id, partition, None) for partition in self.ledger.offsets_of(group_id).partitions()
        ]
        self.erase([*offsets, GroupRecord(group_id, None)])
        with self.changing(group_id) as group:
            group.close(monotonic_ms())

    def forget_topic(self, topic: str) -> None:
        self.erase(
            [
                OffsetRecord(group_id, partition, None)
                for group_id, offsets in self.ledger.offsets.items()
                for partition in offsets.partitions()
                if partition[0] == topic
            ]
        )

    def expire(self, retention: int) -> None:
        now = wall_clock_ms()
        for group_id in self.group_ids():
            group, stored = self.group(group_id), self.ledger.groups.get(group_id)
            offsets = self.ledger.offsets_of(group_id)
            expired = expired_offsets(group, offsets, stored.timestamp if stored else -1, retention, now)
            self.erase([OffsetRecord(group_id, partition, None) for partition in expired])
            if group_id in self._groups and group.state is GroupState.EMPTY and not (offsets or group.members.invited):
                self.delete_group(group_id)

    def close(self) -> None:
        for group_id in list(self._groups):
            with self.changing(group_id) as group:
                group.close(monotonic_ms())

    def _settle(self, group_id: str, group: Group) -> None:
        untouched = group.state is GroupState.EMPTY and not (group.generation or group.members.invited)
        if untouched or group.state is GroupState.DEAD:
            self._groups.pop(group_id, None)
        else:
            self._groups[group_id] = group
        if timer := self._timers.pop(group_id, None):
            timer.cancel()
        if (deadline := group.next_deadline()) is not None:
            self._timers[group_id] = self._tasks.call_later(deadline - monotonic_ms(), self._tick, group_id)
        for effect in group.take_effects():
            if not isinstance(effect, Reply):
                self._store(group_id, group, effect)
            elif not effect.waiter.done():
                effect.waiter.set_result(effect.answer)

    def _tick(self, group_id: str) -> None:
        with self.changing(group_id) as group:
            group.tick(monotonic_ms())

    def _store(self, group_id: str, group: Group, store: StoreGroup) -> None:
        """Appends at once, so that the log has the order of the events."""
        failure: ProtocolError | None = None
        try:
            self.append([GroupRecord(group_id, store.snapshot, wall_clock_ms())])
        except ProtocolError as error:
            failure = error
        self._tasks.spawn(self._report(group_id, group, store, failure))

    async def _report(self, group_id: str, group: Group, store: StoreGroup, failure: ProtocolError | None) -> None:
        try:
            if failure is None:
                await self.committed()
        except ProtocolError as error:
            failure = error
        if failure:
            logger.warning("can't store group %r: %s", group_id, failure)
        if self._groups.get(group_id) is group:
            group.stored(store, failure.code if failure else ErrorCode.none, monotonic_ms())
            self._settle(group_id, group)


@contextmanager
def _as_group_errors() -> Iterator[None]:
    try:
        yield
    except ProtocolError as error:
        raise ProtocolError(_FOR_CLIENTS.get(error.code, error.code), str(error)) from error
