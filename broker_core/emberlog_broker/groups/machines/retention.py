"""Which offsets a group still needs. No I/O."""

from emberlog_broker.groups.machines.group import Group
from emberlog_broker.groups.machines.messages import GroupState
from emberlog_broker.groups.machines.offsets import GroupOffsets
from emberlog_broker.metadata.topics import TopicPartition
from emberlog_common.kafka.protocol.codec import Codec
from emberlog_common.kafka.protocol.errors import MalformedMessageError
from emberlog_common.kafka.protocol.layout import Field

CONSUMER = "consumer"  # the protocol type whose subscriptions we can read

_SUBSCRIPTION = Codec((Field("version", "int16"), Field("topics", "string", array=True)), flexible=False)


def subscribed_topics(group: Group) -> set[str] | None:
    """Returns None when there is no telling, so that every topic counts as in use."""
    if group.state is GroupState.EMPTY:
        return set()
    if group.protocol_type != CONSUMER:
        return None
    subscriptions = (metadata for member in group.members for metadata in member.profile.protocols.values())
    try:
        return {topic for subscription in subscriptions for topic in _SUBSCRIPTION.decode(subscription).topics}
    except MalformedMessageError:
        return None


def expired_offsets(
    group: Group, offsets: GroupOffsets, stored_at: int, retention: int, now: int
) -> list[TopicPartition]:
    """Retention counts from an offset's commit or from when the group became empty, whichever is later."""
    in_use = subscribed_topics(group)
    if in_use is None or group.state not in (GroupState.EMPTY, GroupState.STABLE):
        return []
    emptied_at = stored_at if group.state is GroupState.EMPTY else -1
    return [
        partition
        for partition, commit in offsets.items()
        if partition[0] not in in_use
        and not offsets.is_pending(partition)
        and now >= (commit.expires_at or max(commit.timestamp, emptied_at) + retention)
    ]
