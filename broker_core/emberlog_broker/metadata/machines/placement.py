"""Where new partitions go."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, zip_longest

from emberlog_broker.metadata.machines.image import Image
from emberlog_broker.metadata.topics import PartitionState
from emberlog_broker.settings.broker_table import MAX_PARTITIONS_PER_REQUEST
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

Assignment = Sequence[Sequence[int]]  # each partition's replicas, the preferred leader first


def check_partition_limit(count: int, subject: str = "one request may create") -> None:
    if count > MAX_PARTITIONS_PER_REQUEST:
        raise ProtocolError(ErrorCode.policy_violation, f"{subject} at most {MAX_PARTITIONS_PER_REQUEST} partitions")


def spread(image: Image, partitions: int, replication_factor: int) -> Assignment:
    """Leaders take turns, going on from the last topic. Followers vary, so that a failure spreads its load."""
    brokers = _alternating_racks(image)
    if partitions < 1:
        raise ProtocolError(ErrorCode.invalid_partitions, "a topic needs at least 1 partition")
    check_partition_limit(partitions)
    if not 1 <= replication_factor <= len(brokers):
        raise ProtocolError(
            ErrorCode.invalid_replication_factor,
            f"the replication factor is {replication_factor}, but must be between 1 and the number of brokers, "
            f"{len(brokers)}",
        )
    if len(brokers) == 1:
        return [brokers] * partitions
    first = sum(len(topic.partitions) for topic in image.topics.values())
    return [_replicas(image, brokers, turn, replication_factor) for turn in range(first, first + partitions)]


def first_states(image: Image, assignment: Assignment, replication_factor: int) -> tuple[PartitionState, ...]:
    check_partition_limit(len(assignment))
    for replicas in assignment:
        if not 0 < replication_factor == len(replicas) == len(image.active.intersection(replicas)):
            raise ProtocolError(
                ErrorCode.invalid_replica_assignment,
                f"every partition needs the same number of distinct replicas from brokers {sorted(image.active)}",
            )
    return tuple(PartitionState(replicas[0], 0, tuple(replicas), tuple(replicas)) for replicas in assignment)


def _alternating_racks(image: Image) -> list[int]:
    racks: defaultdict[str | None, list[int]] = defaultdict(list)
    for node_id in sorted(image.active):
        racks[image.brokers[node_id].rack].append(node_id)
    return [node_id for node_id in chain.from_iterable(zip_longest(*racks.values())) if node_id is not None]


def _replicas(image: Image, brokers: list[int], turn: int, count: int) -> list[int]:
    rounds, place = divmod(turn, len(brokers))
    chosen, others = [brokers[place]], brokers[place + 1 :] + brokers[:place]
    shift = rounds % len(others)
    others = others[shift:] + others[:shift]
    while len(chosen) < count:
        racks = [image.brokers[node_id].rack for node_id in chosen]
        chosen.append(min(others, key=lambda node_id: racks.count(image.brokers[node_id].rack)))
        others.remove(chosen[-1])
    return chosen
