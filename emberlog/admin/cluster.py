"""A cluster's state, and the moves that change it, through Kafka's admin calls."""

import time
from collections import Counter
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import Any

from emberlog.admin.placement import Placement, balanced, drained
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.broker_socket import Address
from emberlog_common.kafka.client.cluster import Cluster, TopicPartition
from emberlog_common.kafka.client.errors import raise_on_error
from emberlog_common.kafka.protocol.codec import Message, kafka_api
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.text import printable

BROKER_COLUMNS = ("id", "address", "rack", "state", "leaders", "replicas")
TROUBLE_COLUMNS = ("topic", "partition", "state", "leader", "replicas", "in_sync")
_POLL_SECONDS = 0.2
_TIMEOUT_MS = 20_000
_SETTLING_SECONDS = 10
_ELECTION_OUTCOMES = (ErrorCode.election_not_needed, ErrorCode.preferred_leader_not_available)


@dataclass(frozen=True)
class ClusterState:
    cluster_id: str
    controller_id: int
    brokers: dict[int, Message]  # the running ones
    partitions: dict[TopicPartition, Message]
    moving: set[TopicPartition]
    problems: list[str]  # what did not answer

    @property
    def placement(self) -> Placement:
        return {name: list(partition.replica_nodes) for name, partition in self.partitions.items()}

    @property
    def topics(self) -> set[str]:
        return {name.topic for name in self.partitions}

    @property
    def racks(self) -> dict[int, str | None]:
        return {node_id: broker.rack for node_id, broker in self.brokers.items()}

    @property
    def down(self) -> list[int]:
        """Lists the brokers that hold replicas and are not running."""
        return sorted({node for nodes in self.placement.values() for node in nodes} - self.brokers.keys())

    def trouble(self, name: TopicPartition) -> str | None:
        partition = self.partitions[name]
        if partition.leader_id not in self.brokers:
            return "offline"
        if name in self.moving:
            return "moving"
        return "under-replicated" if set(partition.replica_nodes) - set(partition.isr_nodes) else None

    @property
    def healthy(self) -> bool:
        troubled = self.problems or self.down or any(map(self.trouble, self.partitions))
        return self.controller_id in self.brokers and not troubled


def read_state(cluster: Cluster) -> ClusterState:
    def read() -> ClusterState:
        problems, moves = [], []
        try:
            moves = _ask(cluster, "list_partition_reassignments", 0, {"topics": None}).topics
        except ProtocolError as error:  # without ZooKeeper, a broker still tells what it last knew
            problems.append(str(error))
        metadata = cluster.metadata()
        for broker in metadata.brokers:  # a dead one is listed until its session ends
            try:
                cluster.broker(broker.node_id).call(kafka_api("api_versions"), 0, {})
            except OSError:
                cluster.close()
                problems.append(f"broker {broker.node_id} does not answer")
        partitions = {
            TopicPartition(topic.name, partition.partition_index): partition
            for topic in metadata.topics
            for partition in topic.partitions
        }
        return ClusterState(
            metadata.cluster_id,
            metadata.controller_id,
            {broker.node_id: broker for broker in metadata.brokers},
            dict(sorted(partitions.items())),
            {TopicPartition(topic.name, move.partition_index) for topic in moves for move in topic.partitions},
            problems,
        )

    return cluster.retrying(read)


def health_report(state: ClusterState) -> dict[str, Any]:
    leaders = Counter(partition.leader_id for partition in state.partitions.values())
    replicas = Counter(node for nodes in state.placement.values() for node in nodes)
    places = {node: (str(Address(one.host, one.port)), one.rack, "up") for node, one in state.brokers.items()}
    places_and_gaps: dict[int, tuple[str | None, ...]] = {**places, **dict.fromkeys(state.down, (None, None, "down"))}
    brokers = [(node, *place, leaders[node], replicas[node]) for node, place in sorted(places_and_gaps.items())]
    troubled = [
        (*name, trouble, one.leader_id if one.leader_id >= 0 else None, one.replica_nodes, one.isr_nodes)
        for name, one in state.partitions.items()
        if (trouble := state.trouble(name))
    ]
    return {
        "cluster_id": state.cluster_id,
        "controller": state.controller_id if state.controller_id >= 0 else None,
        "partitions": len(state.partitions),
        "healthy": state.healthy,
        "problems": state.problems,
        "brokers": [dict(zip(BROKER_COLUMNS, row, strict=True)) for row in brokers],
        "troubled_partitions": [dict(zip(TROUBLE_COLUMNS, row, strict=True)) for row in troubled],
    }


def wait_for_health(cluster: Cluster, seconds: float) -> ClusterState:
    """Returns the first healthy state, or else the last one."""
    deadline = time.monotonic() + seconds
    while not (state := read_state(cluster)).healthy and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return state


def plan_rebalance(state: ClusterState, topics: set[str], replicas: int | None) -> Placement:
    _require_rest(state)
    if state.down:
        raise EmberlogError(f"broker {state.down[0]} is down: start it, or drain it if it is gone for good")
    if unknown := topics - state.topics:
        raise EmberlogError(f"topic {min(unknown)!r} does not exist")
    return balanced(state.placement, state.racks, topics, dict.fromkeys(topics, replicas) if replicas else {})


def plan_drain(state: ClusterState, broker: int) -> Placement:
    _require_rest(state)
    if broker not in (*state.brokers, *state.down):
        raise EmberlogError(f"there is no broker {broker}: none runs with that id, and no replica names it")
    changes = drained(state.placement, state.racks, broker)
    if offline := [name for name in changes if state.trouble(name) == "offline"]:
        raise EmberlogError(f"{offline[0]} has no leader to copy from: start one of its replicas first")
    return changes


def _require_rest(state: ClusterState) -> None:
    if state.problems:
        raise EmberlogError(printable(state.problems[0]))
    if state.moving:
        advice = "`emberlog cluster status --wait SECONDS` waits for it"
        raise EmberlogError(f"{min(state.moving)} is still moving: {advice}")


def move(cluster: Cluster, changes: Placement, report: Callable[[int], object] = lambda _: None) -> None:
    """Returns when every partition is in its new place. `report` is told how many are."""
    topics: dict[str, list[dict[str, Any]]] = {}
    for (topic, index), replicas in changes.items():
        topics.setdefault(topic, []).append({"partition_index": index, "replicas": replicas})

    def begin() -> None:
        request = {"topics": [{"name": name, "partitions": partitions} for name, partitions in topics.items()]}
        for topic in _ask(cluster, "alter_partition_reassignments", 0, request).responses:
            for answer in topic.partitions:
                raise_on_error(answer.error_code, f"moving {topic.name}-{answer.partition_index}", answer.error_message)

    cluster.retrying(begin)
    last_moving = time.monotonic()
    while True:
        state = read_state(cluster)
        placement = state.placement
        due = {name for name in changes.keys() & placement.keys() if placement[name] != changes[name]}
        due |= state.moving & changes.keys()
        report(len(changes) - len(due))
        if not due and not state.problems:
            return
        if state.problems or due & state.moving:
            last_moving = time.monotonic()
        elif time.monotonic() - last_moving > _SETTLING_SECONDS:
            raise EmberlogError(f"the move of {min(due)} was cancelled or changed by someone else")
        time.sleep(_POLL_SECONDS)


def elect_preferred(cluster: Cluster, of_topics: Container[str]) -> None:
    """Gives each partition its preferred leader. One that is out of sync is left for the controller to bring back."""
    topics: dict[str, list[int]] = {}
    for (topic, index), one in read_state(cluster).partitions.items():
        if topic in of_topics and one.leader_id != one.replica_nodes[0]:
            topics.setdefault(topic, []).append(index)

    def elect() -> None:
        request = {"topic_partitions": [{"topic": name, "partitions": indexes} for name, indexes in topics.items()]}
        for topic in _ask(cluster, "elect_leaders", 2, request).replica_election_results:
            for answer in topic.partition_result:
                if answer.error_code not in _ELECTION_OUTCOMES:
                    raise_on_error(answer.error_code, f"{topic.topic}-{answer.partition_id}", answer.error_message)

    if topics:
        cluster.retrying(elect)


def _ask(cluster: Cluster, api: str, version: int, request: Mapping[str, Any]) -> Message:
    answer = cluster.controller().call(kafka_api(api), version, {"timeout": _TIMEOUT_MS, **request})
    raise_on_error(answer.error_code, api.replace("_", " "), getattr(answer, "error_message", None))
    return answer
