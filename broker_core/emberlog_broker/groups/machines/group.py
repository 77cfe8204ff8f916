"""One group's membership, as a state machine with no I/O.

Each event is a method that takes the time, in milliseconds on any clock that never goes back. After an event, carry
out `take_effects()` and call `tick` again at `next_deadline()`. Every waiter gets exactly one reply.

Subscriptions and assignments are opaque here. Eager and cooperative rebalancing differ only in what members put in
them and how often they rejoin.
"""

from dataclasses import dataclass, replace

from emberlog_broker.groups.machines.messages import (
    TRANSITIONS,
    Effect,
    GroupSnapshot,
    GroupState,
    Join,
    Joined,
    MemberIdentity,
    MemberSnapshot,
    Reply,
    StoreGroup,
    Sync,
    Synced,
    Waiter,
)
from emberlog_broker.groups.machines.roster import Member, Roster
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError


@dataclass(frozen=True)
class GroupRules:
    initial_delay: int
    max_size: int


class Group:
    def __init__(self, rules: GroupRules) -> None:
        self.state = GroupState.EMPTY
        self.generation = 0
        self.protocol_type = ""  # empty for a group that has only ever held offsets
        self.protocol: str | None = None
        self.leader: str | None = None
        self.members = Roster()
        self._rules = rules
        self._phase_deadline: int | None = None  # for every member to join, and after that to sync
        self._gather_until: int | None = None  # the initial delay's end
        self._assigned = False  # this generation's leader has spoken
        self._effects: list[Effect] = []

    @classmethod
    def restored(cls, rules: GroupRules, snapshot: GroupSnapshot, now: int) -> "Group":
        group = cls(rules)
        group.state = GroupState.STABLE if snapshot.members else GroupState.EMPTY
        group.protocol_type, group.generation = snapshot.protocol_type, snapshot.generation
        group.protocol, group.leader = snapshot.protocol, snapshot.leader
        for who, profile, assignment in snapshot.members:
            group.members.add(Member(who, profile, now, assignment))
        return group

    def snapshot(self) -> GroupSnapshot:
        members = [MemberSnapshot(member.who, member.profile, member.assignment) for member in self.members]
        return GroupSnapshot(self.protocol_type, self.generation, self.protocol, self.leader, members)

    def take_effects(self) -> list[Effect]:
        effects, self._effects = self._effects, []
        return effects

    def next_deadline(self) -> int | None:
        """Heartbeats and commits only ever put it off."""
        sessions = (member.session_deadline for member in self.members)
        deadlines = (self._phase_deadline, self._gather_until, *self.members.invited.values(), *sessions)
        return min((deadline for deadline in deadlines if deadline is not None), default=None)

    def join(self, waiter: Waiter, request: Join, now: int) -> None:
        who = request.who
        try:
            self._check_protocols(request)
            if who.member_id in self.members.invited and who.instance_id is None:
                self._admit(waiter, request, who, now)
            elif who.member_id:
                self._rejoin(waiter, request, self.members.identify(who), now)
            elif predecessor := self.members.instance(who.instance_id):
                self._replace(waiter, request, predecessor, now)
            elif request.confirms_id and who.instance_id is None:
                self._check_room()
                self.members.invited[request.fresh_id] = now + request.profile.session_timeout
                self._effects.append(Reply(waiter, Joined(ErrorCode.member_id_required, request.fresh_id)))
            else:
                self._admit(waiter, request, MemberIdentity(request.fresh_id, who.instance_id), now)
        except ProtocolError as refusal:
            self._effects.append(Reply(waiter, Joined(refusal.code, who.member_id)))

    def sync(self, waiter: Waiter, request: Sync, now: int) -> None:
        try:
            member = self._current_member(request.who, request.generation, now)
            if request.protocol_type not in (None, self.protocol_type) or request.protocol not in (None, self.protocol):
                raise ProtocolError(ErrorCode.inconsistent_group_protocol)
            if self.state is GroupState.PREPARING_REBALANCE:
                raise ProtocolError(ErrorCode.rebalance_in_progress)
        except ProtocolError as refusal:
            self._effects.append(Reply(waiter, Synced(refusal.code)))
            return
        self._answer_sync(member, Synced(ErrorCode.rebalance_in_progress), now)
        member.syncing, member.synced = waiter, True
        if self.state is GroupState.STABLE:
            self._answer_sync(member, self._synced(member), now)
        elif member.who.member_id == self.leader and not self._assigned:
            self._assigned = True
            for other in self.members:
                other.assignment = request.assignments.get(other.who.member_id, b"")
            self._effects.append(StoreGroup(self.snapshot()))

    def heartbeat(self, who: MemberIdentity, generation: int, now: int) -> None:
        """Raises what the member is to be told. It has no effects."""
        self._current_member(who, generation, now)
        if self.state is GroupState.PREPARING_REBALANCE:
            raise ProtocolError(ErrorCode.rebalance_in_progress)

    def check_commit(self, who: MemberIdentity, generation: int, now: int, *, transactional: bool = False) -> None:
        """Raises unless `who` may commit offsets. It has no effects."""
        anonymous = generation < 0 and who == MemberIdentity()
        if (generation < 0 and self.state is GroupState.EMPTY) or (anonymous and transactional):
            return
        if transactional:  # a producer's word says nothing of whether the consumer lives
            self.members.identify(who)
            if generation != self.generation:
                raise ProtocolError(ErrorCode.illegal_generation)
            return
        self._current_member(who, generation, now)
        if self.state is GroupState.COMPLETING_REBALANCE:
            raise ProtocolError(ErrorCode.rebalance_in_progress)

    def leave(self, leavers: list[MemberIdentity], now: int) -> list[ErrorCode]:
        """An instance id alone is enough: that is how an administrator removes a static member."""
        outcomes, size = [], len(self.members)
        for who in leavers:
            try:
                if self.members.invited.pop(who.member_id, None) is None:
                    named = None if who.member_id else self.members.instance(who.instance_id)
                    self._remove(named or self.members.identify(who), ErrorCode.unknown_member_id, now)
                outcomes.append(ErrorCode.none)
            except ProtocolError as refusal:
                outcomes.append(refusal.code)
        self._advance(now, rebalance=len(self.members) < size)
        return outcomes

    def tick(self, now: int) -> None:
        size, overdue = len(self.members), self._phase_deadline is not None and self._phase_deadline <= now
        self.members.invited = {name: until for name, until in self.members.invited.items() if until > now}
        syncs_overdue = overdue and self.state is not GroupState.PREPARING_REBALANCE
        for member in self.members:
            deadline = member.session_deadline
            if (deadline is not None and deadline <= now) or (syncs_overdue and not member.synced):
                self._remove(member, ErrorCode.unknown_member_id, now)
        if syncs_overdue:
            self._phase_deadline = None
        self._advance(now, rebalance=len(self.members) < size)

    def stored(self, store: StoreGroup, error: ErrorCode, now: int) -> None:
        if store.snapshot.generation != self.generation:
            return
        if store.replacement:
            member = self.members.get(store.replacement.member_id)
            if member and self.state is GroupState.STABLE:
                self._answer_join(member, store.replacement if error is ErrorCode.none else Joined(error), now)
        elif self.state is GroupState.COMPLETING_REBALANCE:
            for member in self.members:
                self._answer_sync(member, self._synced(member) if error is ErrorCode.none else Synced(error), now)
            if error is ErrorCode.none:
                self._move(GroupState.STABLE)
            else:
                self._advance(now, rebalance=True)

    def close(self, now: int) -> None:
        """The group is deleted, or no longer ours."""
        for member in self.members:
            self._remove(member, ErrorCode.not_coordinator, now)
        self.members.invited.clear()
        self._phase_deadline = self._gather_until = None
        self._move(GroupState.DEAD)

    def _check_protocols(self, request: Join) -> None:
        offered = set(request.profile.protocols)
        if self.members:
            offered &= self.members.common_protocols() if request.protocol_type == self.protocol_type else set()
        if not (request.protocol_type and offered):
            raise ProtocolError(ErrorCode.inconsistent_group_protocol)

    def _check_room(self) -> None:
        if len(self.members) >= self._rules.max_size:
            raise ProtocolError(ErrorCode.group_max_size_reached)

    def _admit(self, waiter: Waiter, request: Join, who: MemberIdentity, now: int) -> None:
        self._check_room()
        self.members.invited.pop(who.member_id, None)
        self.members.add(Member(who, request.profile, now, joining=waiter))
        self.protocol_type = request.protocol_type
        if self.state is GroupState.EMPTY or self._gather_until is not None:
            self._gather_until = now + self._rules.initial_delay
        self._advance(now, rebalance=True)

    def _rejoin(self, waiter: Waiter, request: Join, member: Member, now: int) -> None:
        self._answer_join(member, Joined(ErrorCode.rebalance_in_progress, member.who.member_id), now)
        changed = list(member.profile.protocols.items()) != list(request.profile.protocols.items())
        member.profile, member.joining = request.profile, waiter
        # A leader rejoins to reassign, say after a topic grew. An unchanged follower has only lost our answer.
        reassigns = self.state is GroupState.STABLE and member.who.member_id == self.leader
        if changed or reassigns or self.state is GroupState.PREPARING_REBALANCE:
            self._advance(now, rebalance=True)
        else:
            self._answer_join(member, self._joined(member), now)

    def _replace(self, waiter: Waiter, request: Join, predecessor: Member, now: int) -> None:
        """A static member has restarted. It takes over its old assignment, and nobody else need notice."""
        self._remove(predecessor, ErrorCode.fenced_instance_id, now)
        who = MemberIdentity(request.fresh_id, request.who.instance_id)
        member = Member(who, request.profile, now, predecessor.assignment, joining=waiter)
        self.members.add(member)
        answer = self._joined(member)  # names the old leader, so that an older client does not assign in vain
        if self.leader == predecessor.who.member_id:
            self.leader = who.member_id
            if request.can_skip_assignment:
                answer = replace(self._joined(member), skip_assignment=True)
        if self.state is GroupState.STABLE and self.members.vote() == self.protocol:
            self._effects.append(StoreGroup(self.snapshot(), answer))
        else:
            self._advance(now, rebalance=True)

    def _remove(self, member: Member, error: ErrorCode, now: int) -> None:
        self._answer_join(member, Joined(error, member.who.member_id), now)
        self._answer_sync(member, Synced(error), now)
        self.members.remove(member)

    def _advance(self, now: int, *, rebalance: bool) -> None:
        if rebalance and self.state is not GroupState.PREPARING_REBALANCE:
            for member in self.members:
                self._answer_sync(member, Synced(ErrorCode.rebalance_in_progress), now)
            self._move(GroupState.PREPARING_REBALANCE)
            self._phase_deadline = now + self.members.rebalance_timeout()
        if self.state is not GroupState.PREPARING_REBALANCE:
            return
        if self._gather_until is not None and self._gather_until <= now:
            self._gather_until = None
        expecting = self._gather_until is not None or self.members.invited
        overdue = self._phase_deadline is not None and self._phase_deadline <= now
        if overdue or not self.members or not (expecting or any(member.joining is None for member in self.members)):
            self._start_generation(now)

    def _start_generation(self, now: int) -> None:
        for member in self.members:
            if member.joining is None and member.who.instance_id is None:  # a static member has its whole session
                self._remove(member, ErrorCode.unknown_member_id, now)
        present = [member for member in self.members if member.joining is not None]
        self._gather_until = None
        self._phase_deadline = now + max(1, self.members.rebalance_timeout()) if self.members else None
        if not self.members:
            self.generation, self.protocol, self.leader = self.generation + 1, None, None
            self._move(GroupState.EMPTY)
            self._effects.append(StoreGroup(self.snapshot()))
        elif present:
            self.generation, self.protocol, self._assigned = self.generation + 1, self.members.vote(), False
            if self.members.get(self.leader) not in present:
                self.leader = present[0].who.member_id
            self._move(GroupState.COMPLETING_REBALANCE)
            for member in self.members:
                member.synced = False
                self._answer_join(member, self._joined(member), now)

    def _current_member(self, who: MemberIdentity, generation: int, now: int) -> Member:
        member = self.members.identify(who)
        if generation != self.generation:
            raise ProtocolError(ErrorCode.illegal_generation)
        member.heard_at = now
        return member

    def _joined(self, member: Member) -> Joined:
        member_id, protocol = member.who.member_id, self.protocol or ""
        told = self.members if member_id == self.leader else ()
        members = [(other.who, other.profile.protocols.get(protocol, b"")) for other in told]
        return Joined(
            ErrorCode.none, member_id, self.generation, self.protocol_type, protocol, self.leader or "", members
        )

    def _synced(self, member: Member) -> Synced:
        return Synced(ErrorCode.none, member.assignment, self.protocol_type, self.protocol)

    def _answer_join(self, member: Member, answer: Joined, now: int) -> None:
        if member.joining is not None:
            self._effects.append(Reply(member.joining, answer))
            member.joining, member.heard_at = None, now

    def _answer_sync(self, member: Member, answer: Synced, now: int) -> None:
        if member.syncing is not None:
            self._effects.append(Reply(member.syncing, answer))
            member.syncing, member.heard_at = None, now

    def _move(self, state: GroupState) -> None:
        assert state in TRANSITIONS[self.state], f"a group can't go from {self.state} to {state}"
        self.state = state
