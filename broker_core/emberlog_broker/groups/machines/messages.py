"""A group's states, the events that go into its state machine, and the effects that come out. Times are in ms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from emberlog_common.kafka.protocol.errors import ErrorCode

Waiter = Any  # stands for a request that awaits its answer; the machine only hands it back


class MemberIdentity(NamedTuple):
    member_id: str = ""  # empty until the coordinator has given one
    instance_id: str | None = None  # a static member's, the same across its restarts


@dataclass(frozen=True, slots=True)
class Profile:
    """What a member says of itself each time it joins."""

    client_id: str
    client_host: str
    session_timeout: int
    rebalance_timeout: int
    protocols: Mapping[str, bytes]  # each one's metadata, the most preferred first


@dataclass(frozen=True, slots=True)
class Join:
    who: MemberIdentity
    protocol_type: str
    profile: Profile
    fresh_id: str  # the member id to give, should one be needed
    confirms_id: bool = True  # the client takes its id and joins again, so a retry leaves no ghost member
    can_skip_assignment: bool = True


@dataclass(frozen=True, slots=True)
class Sync:
    who: MemberIdentity
    generation: int
    assignments: Mapping[str, bytes] = field(default_factory=dict)  # by member id; only the leader's count
    protocol_type: str | None = None
    protocol: str | None = None


@dataclass(frozen=True, slots=True)
class Joined:
    error: ErrorCode
    member_id: str = ""
    generation: int = -1
    protocol_type: str | None = None
    protocol: str | None = None
    leader: str = ""
    members: Sequence[tuple[MemberIdentity, bytes]] = ()  # only the leader is told
    skip_assignment: bool = False


@dataclass(frozen=True, slots=True)
class Synced:
    error: ErrorCode
    assignment: bytes = b""
    protocol_type: str | None = None
    protocol: str | None = None


class MemberSnapshot(NamedTuple):
    who: MemberIdentity
    profile: Profile
    assignment: bytes


@dataclass(frozen=True, slots=True)
class GroupSnapshot:
    """A stable or empty group, as it is stored."""

    protocol_type: str
    generation: int
    protocol: str | None
    leader: str | None
    members: Sequence[MemberSnapshot]


class Reply(NamedTuple):
    waiter: Waiter
    answer: Joined | Synced


class StoreGroup(NamedTuple):
    """Append the snapshot, and tell `Group.stored` once that has committed or failed."""

    snapshot: GroupSnapshot
    replacement: Joined | None = None  # the answer that a restarted static member is waiting for


Effect = Reply | StoreGroup


class GroupState(StrEnum):
    EMPTY = "Empty"  # no members; it may still have offsets
    PREPARING_REBALANCE = "PreparingRebalance"  # waiting for every member's JoinGroup
    COMPLETING_REBALANCE = "CompletingRebalance"  # waiting for the leader's assignment to arrive and be stored
    STABLE = "Stable"
    DEAD = "Dead"  # deleted, or moved to another coordinator


TRANSITIONS: dict[GroupState, set[GroupState]] = {
    GroupState.EMPTY: {GroupState.PREPARING_REBALANCE, GroupState.DEAD},
    GroupState.PREPARING_REBALANCE: {GroupState.COMPLETING_REBALANCE, GroupState.EMPTY, GroupState.DEAD},
    GroupState.COMPLETING_REBALANCE: {GroupState.STABLE, GroupState.PREPARING_REBALANCE, GroupState.DEAD},
    GroupState.STABLE: {GroupState.PREPARING_REBALANCE, GroupState.DEAD},
    GroupState.DEAD: set(),
}
