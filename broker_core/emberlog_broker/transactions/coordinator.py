"""The transaction coordinator: runs the state machine against the log, the clock and the partitions."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterator, Set
from contextlib import suppress
from uuid import UUID

from emberlog_broker.metadata.controller import Controller
from emberlog_broker.metadata.topics import TopicPartition
from emberlog_broker.replication.internal_topic import InternalTopic
from emberlog_broker.replication.partition import Partition
from emberlog_broker.tasks import Tasks
from emberlog_broker.transactions.leaders import Leaders
from emberlog_broker.transactions.machines import sink_transitions, transitions
from emberlog_broker.transactions.machines.state import ProducerEpoch, Transaction, TransactionState
from emberlog_broker.transactions.markers import Markers
from emberlog_broker.transactions.shard import TransactionShard
from emberlog_broker.transactions.storage import TOPIC
from emberlog_common.clock import wall_clock_ms
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

_START_UP_WAIT_SECONDS = 2
_ID_BLOCK_SIZE = 1000
MAX_HOLD_MS = 10_000


class TransactionCoordinator:
    def __init__(self, controller: Controller, leaders: Leaders, markers: Markers, tasks: Tasks) -> None:
        self._metadata, self._settings = controller.metadata, controller.metadata.settings
        self._leaders, self._markers, self._tasks = leaders, markers, tasks
        self._shards: dict[int, TransactionShard] = {}
        self._started = False
        self.producer_ids = ProducerIds(controller.reserve_producer_ids)
        self.topic = InternalTopic(
            controller,
            leaders.hosted,
            tasks,
            TOPIC,
            partitions=self._settings["transaction.state.log.num.partitions"],
            replication_factor=self._settings["transaction.state.log.replication.factor"],
            configs={
                "cleanup.policy": "compact",
                "segment.bytes": str(self._settings["transaction.state.log.segment.bytes"]),
                "min.insync.replicas": str(self._settings["transaction.state.log.min.isr"]),
            },
            on_elected=self._load,
            on_resigned=self._unload,
        )
        self.holds = Holds(tasks)

    async def start(self) -> None:
        """Markers wait until now, when the groups that they concern are loaded too."""
        self._started = True
        topic = self._metadata.topics.get(TOPIC)
        if len(self._metadata.live_brokers) == 1 and len(self._shards) == len(topic.partitions if topic else ()):
            self._markers.abort_orphans(self.transactions())
        for shard in self._shards.values():
            shard.resume()
        deadline = self._tasks.loop.time() + _START_UP_WAIT_SECONDS
        for shard in list(self._shards.values()):
            await shard.marked(shard.ledger.transactions_and_attempts(), deadline - self._tasks.loop.time())
        self._tasks.every(self._settings["transaction.abort.timed.out.transaction.cleanup.interval.ms"], self._time_out)
        self._tasks.every(self._settings["transaction.remove.expired.transaction.cleanup.interval.ms"], self._expire)

    def shard_for(self, name: str) -> TransactionShard:
        if not name:
            raise ProtocolError(ErrorCode.invalid_request, "the transactional id is empty")
        return self._shards[self.topic.partition_for(name).index]

    @property
    def shards(self) -> Collection[TransactionShard]:
        return self._shards.values()

    def answers_at_once(self, name: str) -> bool:
        """Whether this broker holds the only copy of the id's state, so that no other can take over."""
        topic = self._metadata.topics.get(TOPIC)
        return topic is None or topic.partitions[self.topic.index_for(name)].replicas == (self._metadata.node_id,)

    def transactions(self) -> Iterator[Transaction]:
        for shard in self._shards.values():
            yield from shard.ledger.transactions_and_attempts()

    def check_timeout(self, timeout_ms: int) -> None:
        limit = self._settings["transaction.max.timeout.ms"]
        if not 0 < timeout_ms <= limit:
            raise ProtocolError(
                ErrorCode.invalid_transaction_timeout,
                f"a transaction timeout must be 1 to {limit} ms (transaction.max.timeout.ms), not {timeout_ms}",
            )

    def check_partition(self, topic: str, index: int) -> None:
        if self._metadata.topics.leader_of(topic, index) is None:
            raise ProtocolError(ErrorCode.unknown_topic_or_partition, f"topic {topic!r} has no partition {index}")
        if topic == TOPIC:
            raise ProtocolError(ErrorCode.invalid_topic_exception, f"only the broker writes to {TOPIC}")

    async def init_producer(self, name: str | None, claimed: ProducerEpoch | None, timeout_ms: int) -> ProducerEpoch:
        if name is None:
            await self.producer_ids.refill()
            return ProducerEpoch(self.producer_ids.take(), 0)
        shard = self.shard_for(name)
        self.check_timeout(timeout_ms)
        while True:
            await self.producer_ids.refill()
            current = shard.ledger.transactions.get(name)
            following = transitions.initialize(
                current, name, claimed, timeout_ms, wall_clock_ms(), self.producer_ids.take
            )
            shard.update(current, following)
            if not following.is_ending:
                await shard.committed()
                return following.producer
            if not await shard.marked([following]):
                raise ProtocolError(ErrorCode.concurrent_transactions)

    async def add_partitions(self, name: str, producer: ProducerEpoch, partitions: Set[TopicPartition]) -> None:
        shard = self.shard_for(name)
        current = transitions.find(shard.ledger, name, producer)
        shard.update(current, transitions.add_partitions(current, producer, partitions, wall_clock_ms()))
        await shard.committed()

    async def end_transaction(
        self, name: str, producer: ProducerEpoch, committed: bool, *, bumps: bool
    ) -> ProducerEpoch:
        """Returns who writes the next transaction."""
        await self.holds.passed()
        shard = self.shard_for(name)
        if bumps:
            await self.producer_ids.refill()
            await self.holds.passed()
        current = transitions.find(shard.ledger, name, producer)
        now_ms = wall_clock_ms()
        following = transitions.end(current, producer, committed, now_ms, self.producer_ids.take, bumps=bumps)
        shard.update(current, following)
        await shard.committed()
        # The decision is enough to answer. Waiting spares the next transaction a refusal and its back-off.
        await shard.marked([following])
        return following.successor

    def admit(
        self, name: str, producer: ProducerEpoch, targets: Set[TopicPartition], *, joins: bool
    ) -> TransactionShard:
        """Refuses writes that no marker would follow. The verdict holds once the shard has committed."""
        shard, now_ms = self.shard_for(name), wall_clock_ms()
        current = transitions.find(shard.ledger, name, producer)
        if joins:
            shard.update(current, transitions.add_partitions(current, producer, targets, now_ms))
        else:
            for target in targets:
                transitions.verify_write(current, producer, target)
        shard.ledger.hear_from(current.name, now_ms)
        return shard

    async def start_over(self) -> None:
        """For a restored log: ends every run, and aborts what is open, of which some writes may be missing."""
        for shard in list(self._shards.values()):
            for sink in list(shard.ledger.sinks.values()):
                shard.store(sink_transitions.restored(shard.ledger, sink, wall_clock_ms()))
            ongoing = [one for one in shard.ledger.transactions_and_attempts() if one.state is TransactionState.ONGOING]
            await self._abort(shard, ongoing)
            await shard.marked(shard.ledger.transactions_and_attempts())

    async def _load(self, partition: Partition) -> None:
        shard = TransactionShard(partition, self._leaders, self._markers, self._tasks)
        await shard.load()
        self._shards[partition.index] = shard
        if self._started:
            shard.resume()

    def _unload(self, partition: Partition) -> None:
        self._shards.pop(partition.index).close()

    async def _abort(self, shard: TransactionShard, transactions: list[Transaction]) -> None:
        for transaction in transactions:
            await self.producer_ids.refill()
            if shard.ledger.find(transaction.name, transaction.producer.id) is transaction:
                now_ms = wall_clock_ms()
                shard.update(transaction, transitions.time_out(transaction, now_ms, self.producer_ids.take))

    async def _time_out(self) -> None:
        expiration_ms = self._settings["transactional.id.expiration.ms"]
        for shard in list(self._shards.values()):
            ledger, now_ms = shard.ledger, wall_clock_ms()
            late = [one for one in ledger.transactions_and_attempts() if transitions.has_timed_out(ledger, one, now_ms)]
            with suppress(ProtocolError):  # a shard that cannot write now is tried again, here or by its next leader
                await self._abort(shard, late)
                sinks = ledger.sinks.values()
                shard.remove([s.key for s in sinks if sink_transitions.has_expired(ledger, s, now_ms, expiration_ms)])

    def _expire(self) -> None:
        now_ms, expiration_ms = wall_clock_ms(), self._settings["transactional.id.expiration.ms"]
        for shard in self._shards.values():
            known = shard.ledger.transactions.values()
            with suppress(ProtocolError):
                shard.remove([one.key for one in known if transitions.has_expired(one, now_ms, expiration_ms)])


class ProducerIds:
    """Takes producer ids from blocks that the metadata store never hands out twice."""

    def __init__(self, reserve: Callable[[int], Awaitable[int]]) -> None:
        self._reserve = reserve
        self._next = self._end = 0
        self._reserving = asyncio.Lock()

    async def refill(self) -> None:
        """One `take` succeeds after this, if nothing is awaited in between."""
        if self._next < self._end:
            return
        async with self._reserving:
            if self._next == self._end:
                try:
                    self._next = await self._reserve(_ID_BLOCK_SIZE)
                except ProtocolError as error:
                    raise ProtocolError(ErrorCode.coordinator_not_available, str(error)) from error
                self._end = self._next + _ID_BLOCK_SIZE

    def take(self) -> int:
        if self._next == self._end:
            raise ProtocolError(ErrorCode.coordinator_load_in_progress, "no producer id is reserved yet")
        self._next += 1
        return self._next - 1


class Holds:
    """A short pause in commits, during which no transaction is half marked. A backup notes its end offsets in one."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._holder: UUID | None = None
        self._shards: list[TransactionShard] = []
        self._timer: asyncio.TimerHandle | None = None
        self._over = asyncio.Event()

    async def passed(self) -> None:
        """A commit may be decided after this, if nothing is awaited in between."""
        while self._timer:
            await self._over.wait()

    async def begin(
        self, holder: UUID | None, duration_ms: int, shards: Collection[TransactionShard]
    ) -> list[TransactionShard]:
        """Returns once the earlier decisions have all their markers."""
        if not 0 < duration_ms <= MAX_HOLD_MS:
            raise ProtocolError(ErrorCode.invalid_request, f"a hold lasts 1 to {MAX_HOLD_MS} ms, not {duration_ms}")
        if self._timer:
            raise ProtocolError(ErrorCode.concurrent_transactions, "another backup is holding commits")
        self._holder, self._shards, self._over = holder, list(shards), asyncio.Event()
        self._timer = self._tasks.call_later(duration_ms, self.end, holder)
        held = self._shards
        try:
            for shard in held:
                if not await shard.marked(shard.ledger.transactions_and_attempts(), duration_ms / 1000):
                    raise ProtocolError(ErrorCode.request_timed_out, "a transaction is waiting for its markers")
        except ProtocolError:
            self.end(holder)
            raise
        return held

    def end(self, holder: UUID | None) -> list[TransactionShard]:
        """Returns the shards that were held all along: none, if the hold ran out."""
        if not self._timer or holder != self._holder:
            return []
        self._timer.cancel()
        self._timer = None
        self._over.set()
        held, self._shards = self._shards, []
        return [shard for shard in held if not shard.closed]
