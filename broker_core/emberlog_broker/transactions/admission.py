"""A leader lets a transactional write in only if its coordinator will send a marker after it (KIP-890).

The coordinator's word takes time to arrive. A marker or a change of leader in that time makes it void.
"""

from collections.abc import Awaitable, Iterable
from contextlib import suppress

from emberlog_broker.metadata.topics import TopicCache, TopicPartition
from emberlog_broker.replication.partition import Partition
from emberlog_broker.tasks import Tasks
from emberlog_broker.transactions.coordinator import TransactionCoordinator
from emberlog_broker.transactions.leaders import Leaders
from emberlog_broker.transactions.machines.state import ProducerEpoch
from emberlog_broker.transactions.markers import Markers, Unmarked
from emberlog_broker.transactions.storage import TOPIC, by_topic
from emberlog_common.kafka.protocol.codec import kafka_api
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

COORDINATOR_ERRORS = (
    ErrorCode.coordinator_load_in_progress,
    ErrorCode.coordinator_not_available,
    ErrorCode.network_exception,
    ErrorCode.not_coordinator,
)
_HEARTBEAT_MS = 500

_Write = tuple[Partition, ProducerEpoch]


class Admission:
    def __init__(
        self, coordinator: TransactionCoordinator, topics: TopicCache, leaders: Leaders, markers: Markers, tasks: Tasks
    ) -> None:
        self.coordinator, self.markers = coordinator, markers
        self._topics, self._leaders, self._tasks = topics, leaders, tasks
        self._heard: dict[str, _Write] = {}
        self._telling: set[str] = set()

    def start(self) -> None:
        self._tasks.every(_HEARTBEAT_MS, self._tell_coordinators)

    def clearance(self, name: str, *, joins: bool) -> "Clearance":
        return Clearance(self, name, joins)

    def hear(self, name: str, write: _Write) -> None:
        """A write that needed no asking still tells the coordinator that its sink is alive."""
        self._heard[name] = write

    async def ask(self, name: str, producer: ProducerEpoch, targets: set[TopicPartition], *, joins: bool) -> None:
        home = (TOPIC, self.coordinator.topic.index_for(name))
        leader = self._topics.leader_of(*home)
        if leader is None or leader == self._leaders.node_id:
            await self.coordinator.admit(name, producer, targets, joins=joins).committed()
            return
        transaction = {
            "transactional_id": name,
            "producer_id": producer.id,
            "producer_epoch": producer.epoch,
            "verify_only": not joins,
            "topics": [{"name": topic, "partitions": indexes} for topic, indexes in by_topic(targets).items()],
        }
        api = kafka_api("add_partitions_to_txn")
        answer = await self._leaders.call(leader, [home], api, 4, {"transactions": [transaction]})
        for topic in answer.results_by_transaction[0].topic_results:
            for result in topic.results_by_partition:
                if result.partition_error_code:
                    raise ProtocolError(ErrorCode(result.partition_error_code))

    def _tell_coordinators(self) -> None:
        async def tell(name: str, partition: Partition, producer: ProducerEpoch) -> None:
            with suppress(ProtocolError):
                await self.ask(name, producer, {(partition.topic, partition.index)}, joins=False)
            self._telling.remove(name)

        for name in self._heard.keys() - self._telling:
            self._telling.add(name)
            self._tasks.spawn(tell(name, *self._heard.pop(name)))


class Clearance:
    """The transactional writes of one request. Await what `obtain` returns, then `check` each as it is appended."""

    def __init__(self, admission: Admission, name: str, joins: bool) -> None:
        self._admission, self._name, self._joins = admission, name, joins
        self._asked: dict[_Write, Unmarked] = {}
        self._refused: dict[_Write, ProtocolError] = {}
        self._markers = admission.markers
        self._at_hand = admission.coordinator.answers_at_once(name)

    def obtain(self, writes: Iterable[_Write]) -> Awaitable[None] | None:
        """Asks the coordinator about these writes. Returns None if there is nothing to wait for."""
        if self._at_hand:
            return None
        for write in writes:
            if not _is_open(*write):
                self._asked[write] = self._markers.unmarked(*write)
        return self._ask_all() if self._asked else None

    def check(self, partition: Partition, producer: ProducerEpoch) -> None:
        """Nothing may be awaited between this and the append."""
        admission, write = self._admission, (partition, producer)
        try:
            if self._at_hand:
                target = (partition.topic, partition.index)
                admission.coordinator.admit(self._name, producer, {target}, joins=self._joins)
            elif write in self._refused:
                raise self._refused[write]
            elif write not in self._asked and _is_open(*write):
                admission.hear(self._name, write)
            elif self._asked.get(write) is not self._markers.unmarked(*write):
                raise ProtocolError(ErrorCode.coordinator_not_available, "the transaction has changed meanwhile")
        except ProtocolError as error:
            if error.code == ErrorCode.producer_fenced:  # which clients expect only from the coordinator's own APIs
                raise ProtocolError(ErrorCode.invalid_producer_epoch, str(error)) from None
            raise

    async def _ask_all(self) -> None:
        by_producer: dict[ProducerEpoch, list[Partition]] = {}
        for partition, producer in self._asked:
            by_producer.setdefault(producer, []).append(partition)
        for producer, partitions in by_producer.items():
            targets = {(partition.topic, partition.index) for partition in partitions}
            try:
                await self._admission.ask(self._name, producer, targets, joins=self._joins)
            except ProtocolError as error:
                self._refused |= {(partition, producer): error for partition in partitions}


def _is_open(partition: Partition, producer: ProducerEpoch) -> bool:
    """An open transaction's marker is still to come, and will end this write too."""
    writer = partition.log.producers.get(producer.id)
    return writer is not None and writer.epoch == producer.epoch and writer.transaction_start is not None
