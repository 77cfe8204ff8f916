"""A partition that this broker hosts: the one way to append to it and to read from it.

A record is committed once the high watermark has passed it. The watermark waits for the replicas in sync, and for the
fsync that `flush.messages` asks for, so nothing is acknowledged or shown that is not yet as safe as promised.

In a cluster the object lasts for one role. When it closes, another takes over the log, and may cut it.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any

from emberlog_broker.log.disk import FileRange
from emberlog_broker.log.errors import LogError
from emberlog_broker.log.partition.appending import Appended
from emberlog_broker.log.partition.log import Log
from emberlog_broker.metadata.topic_rules import TopicRules
from emberlog_broker.metadata.topics import NO_EPOCH, PartitionState
from emberlog_broker.replication.machines.roles import Leader, Role
from emberlog_broker.tasks import Tasks
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.kafka.records.compression import Buffer

READ_COMMITTED = 1
_REPLAY_CHUNK_BYTES = 1 << 20


def refusal(error: LogError) -> ProtocolError:
    return ProtocolError(ErrorCode(error.error_code), str(error))


class Partition:
    def __init__(
        self,
        log: Log,
        state: PartitionState,
        rules: TopicRules,
        tasks: Tasks,
        role: Role = None,
        lease: Callable[[], bool] | None = None,
    ) -> None:
        """A single broker has neither roles nor a lease: it leads all that it has."""
        assert log.topic_id is not None
        self.role, self.leader = role, role if isinstance(role, Leader) else None
        self._lease = lease
        self.log = log
        self.topic, self.index, self.topic_id = log.topic, log.partition, log.topic_id
        self.state = state
        self.rules = rules
        # Told when the watermark moves, a flush ends, or the partition closes.
        self.watchers: set[Callable[[Partition], None]] = set()
        self.append_watchers: set[Callable[[Partition], None]] = set()
        self._tasks = tasks
        self._last_watermark = 0  # once closed
        self.closed = False
        self._flush_target = 0  # someone waits for the log to be flushed up to here
        self._flushing = False
        self._awaiting_log_start = 0
        self._flush_failure: ProtocolError | None = None  # of the last flush
        self._hide_trimmed()

    @property
    def leads(self) -> bool:
        return not self.closed and (self._lease is None or (self.leader is not None and self._lease()))

    @property
    def knows_watermark(self) -> bool:
        """False while a new leader's high watermark may be below one that clients have seen."""
        return self.leader is None or self.leader.knows_watermark

    @property
    def leader_epoch(self) -> int:
        return self.state.leader_epoch

    @property
    def log_start_offset(self) -> int:
        """The log itself may start later, if the object store has what comes before."""
        remote = self.state.remote
        return remote.start if remote.start < remote.end else self.log.log_start_offset

    @property
    def log_end_offset(self) -> int:
        return self.log.log_end_offset

    @property
    def high_watermark(self) -> int:
        return self.log.high_watermark

    @property
    def last_stable_offset(self) -> int:
        return self.log.last_stable_offset

    def update(self, state: PartitionState, rules: TopicRules) -> None:
        self.state, self.rules, self.log.config = state, rules, rules.log
        self._hide_trimmed()
        if self.leader:
            if self.log.needs_flush:  # as a follower it may have left a tail that no append will come to flush
                self._request_flush()
            self.follower_moved()

    def _hide_trimmed(self) -> None:
        """A tiered partition is trimmed in its metadata first. Followers learn of it from their leader."""
        if self._lease is None or self.leader:
            self.log.advance_log_start_offset(min(self.state.remote.start, self.log.log_end_offset))

    def close(self) -> None:
        self.closed, self._last_watermark = True, self.log.high_watermark
        self._notify()

    def follower_moved(self) -> None:
        self._raise_watermark()
        if self._awaiting_log_start:
            self._notify()

    def check_open(self) -> None:
        if self.closed:
            raise ProtocolError(ErrorCode.not_leader_or_follower)

    def check_epoch(self, current_leader_epoch: int) -> None:
        """Refuses a client whose idea of the leader is older or newer than ours."""
        if current_leader_epoch != NO_EPOCH and current_leader_epoch != self.state.leader_epoch:
            older = current_leader_epoch < self.state.leader_epoch
            raise ProtocolError(ErrorCode.fenced_leader_epoch if older else ErrorCode.unknown_leader_epoch)

    def check_enough_replicas(self) -> None:
        if len(self.state.isr) < self.state.min_isr:
            raise ProtocolError(ErrorCode.not_enough_replicas)

    def append(self, batches: Buffer, *, from_client: bool = False) -> Appended:
        """Appends batches that are known to be valid. Only a client's have their sequence numbers checked."""
        if not self.leads:
            raise ProtocolError(ErrorCode.not_leader_or_follower)
        log = self.log
        try:
            appended = log.append(batches, self.state.leader_epoch, from_client=from_client)
        except LogError as error:
            raise refusal(error) from error
        for watcher in self.append_watchers:
            watcher(self)
        if log.needs_flush:
            self._request_flush()
        else:
            self._raise_watermark()
        return appended

    def restart_at(self, offset: int) -> None:
        """Drops all records, and goes on from `offset`. Followers do the same when they learn of the new start."""
        self.log.restart_at(offset)
        self._notify()

    async def committed(self, offset: int, timeout_ms: int = 30_000) -> None:
        await self._within(
            timeout_ms, lambda: (self._last_watermark if self.closed else self.log.high_watermark) > offset
        )

    async def watermark_known(self) -> None:
        await self._until(lambda: not self.closed and self.knows_watermark)

    async def log_start_replicated(self, timeout_ms: int) -> None:
        """Returns when no replica in sync has records below the log start offset."""
        if leader := self.leader:
            start = self.log.log_start_offset
            self._notify()
            self._awaiting_log_start += 1
            try:
                await self._within(timeout_ms, lambda: not self.closed and leader.lowest_log_start >= start)
            finally:
                self._awaiting_log_start -= 1

    async def flush(self) -> None:
        """Returns when all that was appended so far is on disk. Those who wait together share one fsync."""
        self.check_open()
        target = self.log.log_end_offset
        if self.log.flushed_offset < target:
            self._request_flush()
            await self._until(lambda: not self.closed and self.log.flushed_offset >= target)

    def visible_end(self, isolation_level: int) -> int:
        """Returns the offset below which a consumer may read."""
        return self.log.last_stable_offset if isolation_level == READ_COMMITTED else self.log.high_watermark

    def read(
        self, offset: int, max_bytes: int, end_offset: int, *, at_least_one: bool = True, recheck: bool = False
    ) -> FileRange | None:
        try:
            return self.log.read(offset, max_bytes, end_offset, at_least_one=at_least_one, recheck=recheck)
        except LogError as error:
            raise refusal(error) from error

    def end_offset_for_epoch(self, epoch: int) -> tuple[int, int] | None:
        """Returns the largest epoch not above this one, and the offset where it ends."""
        if epoch == self.leader_epoch:
            return epoch, self.log_end_offset  # the log learns of an epoch only with its first batch
        if epoch > self.leader_epoch:
            return None
        latest = self.log.epochs.latest
        if latest is None or epoch > latest:
            return (epoch if latest is None else latest), self.log_end_offset
        return self.log.end_offset_for_epoch(epoch)

    async def replay(self) -> AsyncIterator[bytes]:
        """Yields the whole log, in chunks of whole batches."""
        offset = 0
        while chunk := self.read(
            max(offset, self.log_start_offset), _REPLAY_CHUNK_BYTES, self.log_end_offset, recheck=True
        ):
            if not chunk.is_cached():
                await self._tasks.off_loop(chunk.prefetch)
            self.check_open()
            yield chunk.read()
            offset = chunk.next_offset
            await asyncio.sleep(0)

    def _raise_watermark(self) -> None:
        log = self.log
        offset = log.flushed_offset if log.needs_flush else log.log_end_offset
        if self._lease:
            if self.leader is None or self.closed:
                return
            offset = self.leader.watermark(offset)
        if offset > log.high_watermark:
            log.advance_high_watermark(offset)
            if self.watchers:
                self._notify()

    def notify_when_done(self, load: asyncio.Task[Any]) -> None:
        load.remove_done_callback(self._on_loaded)  # a busy consumer asks again and again
        load.add_done_callback(self._on_loaded)

    def _on_loaded(self, _: object) -> None:
        self._notify()

    def _notify(self) -> None:
        for watcher in tuple(self.watchers):
            watcher(self)

    async def _within(self, timeout_ms: int, condition: Callable[[], bool]) -> None:
        try:
            async with asyncio.timeout(timeout_ms / 1000):
                await self._until(condition)
        except TimeoutError:
            raise ProtocolError(ErrorCode.request_timed_out) from None

    async def _until(self, condition: Callable[[], bool]) -> None:
        changed = asyncio.Event()

        def watcher(_: Partition) -> None:
            changed.set()

        self.watchers.add(watcher)
        try:
            while not condition():
                self.check_open()
                if self._flush_failure:
                    raise ProtocolError(self._flush_failure.code, str(self._flush_failure))
                await changed.wait()
                changed.clear()
        finally:
            self.watchers.discard(watcher)

    def _request_flush(self) -> None:
        self._flush_target = self.log.log_end_offset
        if not self._flushing:
            self._flushing, self._flush_failure = True, None
            self._tasks.spawn(self._flush_to_target())

    async def _flush_to_target(self) -> None:
        try:
            while not self.closed:
                if self.log.flushed_offset < self._flush_target:
                    await self._tasks.run_steps(self.log.flush())
                self._raise_watermark()
                if self.log.flushed_offset >= min(self._flush_target, self.log.log_end_offset):
                    break
                self._notify()
        except LogError as error:
            self._flush_failure = refusal(error)
        finally:
            self._flushing = False
            self._notify()
