"""The records of `__consumer_offsets`, in Kafka's format: each key and value starts with its 16-bit version."""

from functools import cache
from typing import NamedTuple

from emberlog_broker.groups.machines.messages import GroupSnapshot, MemberIdentity, MemberSnapshot, Profile
from emberlog_broker.metadata.topics import TopicPartition
from emberlog_common.kafka.protocol.codec import Body, Codec
from emberlog_common.kafka.protocol.layout import Field, Fields

_OFFSET_KEY_VERSION, _GROUP_KEY_VERSION = 1, 2
_VALUE_VERSION = 3
_EXPIRING_VALUE_VERSION = 1  # the only one with room for an expiry time
_FIRST_FLEXIBLE_VERSION = 4  # Kafka adds only tagged fields from here on, so later versions read the same way

_OFFSET_KEY = Codec((Field("group", "string"), Field("topic", "string"), Field("partition", "int32")), flexible=False)
_GROUP_KEY = Codec((Field("group", "string"),), flexible=False)


class Commit(NamedTuple):
    offset: int
    leader_epoch: int = -1
    metadata: str = ""
    timestamp: int = -1
    expires_at: int | None = None  # only old clients choose a retention of their own


class OffsetRecord(NamedTuple):
    group_id: str
    partition: TopicPartition
    commit: Commit | None  # None deletes


class GroupRecord(NamedTuple):
    group_id: str
    snapshot: GroupSnapshot | None  # None deletes
    timestamp: int = -1


def encode(record: OffsetRecord | GroupRecord) -> tuple[bytes, bytes | None]:
    if isinstance(record, GroupRecord):
        key = _versioned(_GROUP_KEY_VERSION, _GROUP_KEY, {"group": record.group_id})
        return key, _encode_group(record.snapshot, record.timestamp) if record.snapshot else None
    topic, partition = record.partition
    key = _versioned(
        _OFFSET_KEY_VERSION, _OFFSET_KEY, {"group": record.group_id, "topic": topic, "partition": partition}
    )
    return key, _encode_commit(record.commit) if record.commit else None


def decode(key: bytes, value: bytes | None) -> OffsetRecord | GroupRecord | None:
    """Returns None for the records of Kafka's other group protocols."""
    key_version = int.from_bytes(key[:2])
    if key_version <= _OFFSET_KEY_VERSION:
        named = _OFFSET_KEY.decode(key, 2)
        return OffsetRecord(
            named.group, (named.topic, named.partition), None if value is None else _decode_commit(value)
        )
    if key_version == _GROUP_KEY_VERSION:
        group_id = _GROUP_KEY.decode(key, 2).group
        return GroupRecord(group_id, None) if value is None else _decode_group(group_id, value)
    return None


def _encode_commit(commit: Commit) -> bytes:
    version = _VALUE_VERSION if commit.expires_at is None else _EXPIRING_VALUE_VERSION
    codec = _commit_codec(version)
    return _versioned(version, codec, {field.name: getattr(commit, field.name) for field in codec.fields})


def _decode_commit(value: bytes) -> Commit:
    codec = _commit_codec(int.from_bytes(value[:2]))
    stored = codec.decode(value, 2)
    commit = Commit(**{field.name: getattr(stored, field.name) for field in codec.fields})
    return commit._replace(expires_at=None) if commit.expires_at == -1 else commit


def _encode_group(snapshot: GroupSnapshot, timestamp: int) -> bytes:
    members = [
        {
            "member_id": who.member_id,
            "instance_id": who.instance_id,
            "client_id": profile.client_id,
            "client_host": profile.client_host,
            "rebalance_timeout": profile.rebalance_timeout,
            "session_timeout": profile.session_timeout,
            "subscription": profile.protocols[snapshot.protocol or ""],
            "assignment": assignment,
        }
        for who, profile, assignment in snapshot.members
    ]
    body = {
        "protocol_type": snapshot.protocol_type,
        "generation": snapshot.generation,
        "protocol": snapshot.protocol,
        "leader": snapshot.leader,
        "timestamp": timestamp,
        "members": members,
    }
    return _versioned(_VALUE_VERSION, _group_codec(_VALUE_VERSION), body)


def _decode_group(group_id: str, value: bytes) -> GroupRecord:
    version = int.from_bytes(value[:2])
    stored = _group_codec(version).decode(value, 2)
    members = [
        MemberSnapshot(
            MemberIdentity(member.member_id, member.instance_id if version >= 3 else None),
            Profile(
                member.client_id,
                member.client_host,
                member.session_timeout,
                member.rebalance_timeout if version >= 1 else member.session_timeout,
                {stored.protocol or "": member.subscription},
            ),
            member.assignment,
        )
        for member in stored.members
    ]
    snapshot = GroupSnapshot(stored.protocol_type, stored.generation, stored.protocol, stored.leader, members)
    return GroupRecord(group_id, snapshot, stored.timestamp if version >= 2 else -1)


@cache
def _commit_codec(version: int) -> Codec:
    fields = _present(
        Field("offset", "int64"),
        Field("leader_epoch", "int32") if version >= 3 else None,
        Field("metadata", "string"),
        Field("timestamp", "int64"),
        Field("expires_at", "int64") if version == _EXPIRING_VALUE_VERSION else None,
    )
    return Codec(fields, flexible=version >= _FIRST_FLEXIBLE_VERSION)


@cache
def _group_codec(version: int) -> Codec:
    member = _present(
        Field("member_id", "string"),
        Field("instance_id", "string", nullable=True) if version >= 3 else None,
        Field("client_id", "string"),
        Field("client_host", "string"),
        Field("rebalance_timeout", "int32") if version >= 1 else None,
        Field("session_timeout", "int32"),
        Field("subscription", "bytes"),
        Field("assignment", "bytes"),
    )
    fields = _present(
        Field("protocol_type", "string"),
        Field("generation", "int32"),
        Field("protocol", "string", nullable=True),
        Field("leader", "string", nullable=True),
        Field("timestamp", "int64") if version >= 2 else None,
        Field("members", member, array=True),
    )
    return Codec(fields, flexible=version >= _FIRST_FLEXIBLE_VERSION)


def _present(*fields: Field | None) -> Fields:
    return tuple(field for field in fields if field is not None)


def _versioned(version: int, codec: Codec, body: Body) -> bytes:
    return version.to_bytes(2) + codec.encode(body)
