"""Who is in a group, and what they have in common."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from emberlog_broker.groups.machines.messages import MemberIdentity, Profile, Waiter
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError


@dataclass(slots=True, eq=False)
class Member:
    who: MemberIdentity
    profile: Profile
    heard_at: int
    assignment: bytes = b""
    joining: Waiter | None = None
    syncing: Waiter | None = None
    synced: bool = True  # has asked for this generation's assignment

    @property
    def session_deadline(self) -> int | None:
        """A member can't send heartbeats while we hold its request."""
        waiting = self.joining is not None or self.syncing is not None
        return None if waiting else self.heard_at + self.profile.session_timeout


class Roster:
    def __init__(self) -> None:
        self.invited: dict[str, int] = {}  # ids that were given out and not yet confirmed, with their deadlines
        self._members: dict[str, Member] = {}
        self._instances: dict[str, Member] = {}

    def __iter__(self) -> Iterator[Member]:
        return iter(list(self._members.values()))

    def __len__(self) -> int:
        return len(self._members)

    def get(self, member_id: str | None) -> Member | None:
        return self._members.get(member_id or "")

    def instance(self, instance_id: str | None) -> Member | None:
        return None if instance_id is None else self._instances.get(instance_id)

    def add(self, member: Member) -> None:
        self._members[member.who.member_id] = member
        if member.who.instance_id is not None:
            self._instances[member.who.instance_id] = member

    def remove(self, member: Member) -> None:
        del self._members[member.who.member_id]
        if member.who.instance_id is not None:
            self._instances.pop(member.who.instance_id, None)

    def identify(self, who: MemberIdentity) -> Member:
        member = self.get(who.member_id) if who.instance_id is None else self.instance(who.instance_id)
        if member is None:
            raise ProtocolError(ErrorCode.unknown_member_id)
        if member.who.member_id != who.member_id:
            raise ProtocolError(ErrorCode.fenced_instance_id)
        return member

    def rebalance_timeout(self) -> int:
        return max((member.profile.rebalance_timeout for member in self), default=0)

    def common_protocols(self) -> set[str]:
        return set.intersection(*(set(member.profile.protocols) for member in self))

    def vote(self) -> str:
        """Each member votes for the first of its protocols that everyone has."""
        common = self.common_protocols()
        votes = Counter(next(name for name in member.profile.protocols if name in common) for member in self)
        return votes.most_common(1)[0][0]
