"""Works out where replicas should lie, with no I/O. A partition's first replica is its preferred leader."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.cluster import TopicPartition

Placement = dict[TopicPartition, list[int]]
Racks = Mapping[int, str | None]  # the rack of each broker that may take replicas


class _Load:
    """Counts within each topic first, so that a busy topic is not left on one broker to offset idle ones."""

    def __init__(self, held: Iterable[tuple[str, int]]) -> None:
        self._by_topic = Counter(held)
        self._total = Counter(broker for _, broker in self._by_topic.elements())

    def of(self, topic: str, broker: int) -> tuple[int, int]:
        return self._by_topic[topic, broker], self._total[broker]

    def add(self, topic: str, broker: int, count: int) -> None:
        self._by_topic[topic, broker] += count
        self._total[broker] += count

    def move_if_better(self, topic: str, source: int, target: int) -> bool:
        in_topic, in_all = self.of(topic, target)
        if self.of(topic, source) <= (in_topic + 1, in_all + 1):
            return False
        self.add(topic, source, -1)
        self.add(topic, target, 1)
        return True


def drained(current: Placement, racks: Racks, broker: int) -> Placement:
    """Returns the partitions that change when `broker` gives up its replicas."""
    others = {node: rack for node, rack in racks.items() if node != broker}
    load, changes = _replica_load(current), {}
    for partition, replicas in current.items():
        if broker in replicas:
            kept = [node for node in replicas if node != broker]
            if not others.keys() - set(kept):
                advice = "add a broker first"
                if kept and broker in racks:
                    advice += f", or run `emberlog cluster rebalance --replicas {len(kept)}`"
                raise EmberlogError(f"{partition} is on every other running broker already: {advice}")
            changes[partition] = _resized(partition.topic, kept, len(replicas), others, load)
    return changes


def balanced(current: Placement, racks: Racks, topics: Collection[str], replicas: Mapping[str, int]) -> Placement:
    """Returns the partitions of `topics` that change to even out the load. `replicas` gives new counts."""
    load = _replica_load(current)
    wanted = {
        partition: _resized(partition.topic, nodes, replicas.get(partition.topic, len(nodes)), racks, load)
        for partition, nodes in current.items()
        if partition.topic in topics
    }
    while sum(_move_replica(partition.topic, nodes, racks, load) for partition, nodes in wanted.items()):
        pass
    leaders = _Load((partition.topic, nodes[0]) for partition, nodes in (current | wanted).items())
    while sum(_move_leader(partition.topic, nodes, leaders) for partition, nodes in wanted.items()):
        pass
    return {partition: nodes for partition, nodes in wanted.items() if nodes != current[partition]}


def _replica_load(placement: Placement) -> _Load:
    return _Load((partition.topic, node) for partition, nodes in placement.items() for node in nodes)


def _sharing_rack(node: int, nodes: Iterable[int], racks: Racks) -> int:
    rack = racks.get(node)
    return sum(other != node and racks.get(other) == rack for other in nodes) if rack else 0


def _resized(topic: str, nodes: list[int], count: int, racks: Racks, load: _Load) -> list[int]:
    nodes = list(nodes)

    def cost(node: int) -> tuple[int, tuple[int, int]]:
        return _sharing_rack(node, nodes, racks), load.of(topic, node)

    while len(nodes) > count:
        nodes.remove(dropped := max(reversed(nodes), key=cost))
        load.add(topic, dropped, -1)
    while len(nodes) < count:
        free = sorted(racks.keys() - set(nodes))
        if not free:
            raise EmberlogError(f"{count} replicas need {count} brokers, and there are {len(racks)}")
        nodes.append(min(free, key=cost))
        load.add(topic, nodes[-1], 1)
    return nodes


def _move_replica(topic: str, nodes: list[int], racks: Racks, load: _Load) -> bool:
    for source in sorted(nodes, key=lambda node: (load.of(topic, node), nodes.index(node)), reverse=True):
        staying = [node for node in nodes if node != source]
        for target in sorted(racks.keys() - set(nodes), key=lambda node: (load.of(topic, node), node)):
            keeps_spread = _sharing_rack(target, staying, racks) <= _sharing_rack(source, staying, racks)
            if keeps_spread and load.move_if_better(topic, source, target):
                nodes[nodes.index(source)] = target
                return True
    return False


def _move_leader(topic: str, nodes: list[int], leaders: _Load) -> bool:
    target = min(nodes, key=lambda node: leaders.of(topic, node))
    if not leaders.move_if_better(topic, nodes[0], target):
        return False
    nodes.remove(target)
    nodes.insert(0, target)
    return True
