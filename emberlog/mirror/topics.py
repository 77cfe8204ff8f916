"""Finds each chosen topic's copy, creates it, and keeps its partitions and settings in step."""

from collections.abc import Callable, Sequence
from decimal import Decimal, InvalidOperation
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from emberlog.mirror.route import MirrorError, Sides
from emberlog_common.kafka.client.cluster import Cluster, TopicMetadata
from emberlog_common.kafka.client.errors import raise_on_error
from emberlog_common.kafka.protocol.codec import kafka_api
from emberlog_common.kafka.protocol.extensions import CUT_OVER, MIRROR_SOURCE
from emberlog_common.kafka.topics import describe_settings, ensure_topics, set_settings

_SET_ON_TOPIC = 1
# These belong to the source's own servers, and are copied only if they are named.
_SERVERS_TOPICS = ("__", "_schemas", "_confluent")
# These describe a cluster's replicas and disks, so the target keeps its own.
_CLUSTERS_SETTINGS = (
    *("min.insync.replicas", "unclean.leader.", "leader.replication.", "follower.replication."),
    *("remote.", "local.retention.", "confluent.", MIRROR_SOURCE),
)
_WAY_OUT = f"delete the copy, or keep it with `emberlog topic config TOPIC --set {MIRROR_SOURCE}={CUT_OVER}`"


class State(StrEnum):
    NEW = "not copied"
    MIRRORED = "mirrored"
    CUT_OVER = "cut over"
    TAKEN = "name taken"
    DELETED = "source deleted"
    RECREATED = "source recreated"


_OBSTACLES = {
    State.TAKEN: "a topic of that name is here already, and is no mirror of this source: delete it, or leave it out",
    State.DELETED: f"it has been deleted on the source: {_WAY_OUT}",
    State.RECREATED: f"it has been deleted and created again on the source: {_WAY_OUT}",
}


class Copy(NamedTuple):
    name: str
    state: State
    origin: str  # the source's cluster id and topic id, as `mirror.source` holds them
    source: TopicMetadata | None
    target: TopicMetadata | None

    @property
    def obstacle(self) -> str | None:
        return _OBSTACLES.get(self.state)


def find_copies(sides: Sides, source_id: str, names: Sequence[str]) -> list[Copy]:
    """Changes nothing. With no names, it takes the source's topics and the copies of those that it once had."""
    sources, targets = (side.retrying(partial(side.topics, names or None)) for side in sides)
    copies = []
    for name in sorted({*names, *sources, *targets}):
        source, target = sources.get(name), targets.get(name)
        if names and source and source.is_internal:
            raise MirrorError(f"{name} belongs to the source's brokers, and can't be mirrored")
        if not names and name.startswith(_SERVERS_TOPICS):
            continue
        origin = f"{source_id}/{source.id}" if source else ""
        marked = (describe_settings(sides.target, name)[MIRROR_SOURCE].value or "") if target else None
        if marked in (CUT_OVER, f"{CUT_OVER}/{source_id}"):
            state = State.CUT_OVER
        elif marked and marked.startswith(f"{source_id}/"):
            state = State.MIRRORED if marked == origin else State.RECREATED if source else State.DELETED
        elif source:
            state = State.TAKEN if target else State.NEW
        elif names:
            raise MirrorError(f"the source has no topic {name}")
        else:
            continue
        copies.append(Copy(name, state, origin, source, target))
    return copies


def keep_in_step(sides: Sides, copy: Copy, warn: Callable[[str], object]) -> None:
    """A new copy keeps other writers out from its first moment, and has its settings before its first record."""
    assert copy.source
    name, count, target = copy.name, len(copy.source.leaders), sides.target
    if copy.target is None:
        wanted = describe_settings(sides.source, name)  # first, so that a topic which may not be read leaves no trace
        settings = {key: wanted[key].value for key in ("retention.ms", "message.timestamp.type")}
        if ensure_topics(target.connection, {name: settings | {MIRROR_SOURCE: copy.origin}}, count):
            raise MirrorError("somebody else has just created a topic of that name")
    elif len(copy.target.leaders) < count:
        target.retrying(partial(_grow, target, name, count))
    changes, unknown = differing_settings(sides, name)
    if changes:
        set_settings(target, name, changes)
    for key in unknown:
        warn(f"topic {name}: Emberlog has no setting {key}, so it is not copied")


def differing_settings(sides: Sides, name: str) -> tuple[dict[str, str], list[str]]:
    """Returns the source's values that the copy lacks, and the names of its own settings that Emberlog does not have.

    Values that come from the source's brokers count too, or a copy might expire what the source keeps for ever.
    """
    wanted, present = (describe_settings(side, name) for side in sides)
    changes, unknown = {}, []
    for key, entry in wanted.items():
        if entry.value is None or key.startswith(_CLUSTERS_SETTINGS):
            continue
        if key not in present:
            unknown += [key] * (entry.config_source == _SET_ON_TOPIC)
        elif _meaning(entry.value) != _meaning(present[key].value or ""):
            changes[key] = entry.value
    return changes, unknown


def is_compacted(sides: Sides, name: str) -> bool:
    return any("compact" in describe_settings(side, name)["cleanup.policy"].value for side in sides)


def _grow(target: Cluster, name: str, count: int) -> None:
    timeout = int(target.connection.request_timeout * 1000)
    request = {"topics": [{"name": name, "count": count, "assignments": None}], "timeout": timeout}
    (answer,) = target.any_broker().call(kafka_api("create_partitions"), 2, request).results
    raise_on_error(answer.error_code, f"{name} can't grow", answer.error_message, needs=f"Alter on the topic {name}")


def _meaning(value: str) -> object:
    """Java and Python spell numbers differently, and a list's order says nothing."""
    try:
        return Decimal(value)
    except InvalidOperation:
        return {item.strip() for item in value.split(",")}
