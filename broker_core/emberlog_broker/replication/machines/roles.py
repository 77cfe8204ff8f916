"""Which part a replica plays. A role lasts for one leader epoch, and for one registration of the broker."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from emberlog_broker.metadata.machines.elections import without
from emberlog_broker.metadata.machines.image import Image
from emberlog_broker.metadata.machines.membership import Membership
from emberlog_broker.metadata.topics import NO_EPOCH, NO_LEADER, LogEnd, PartitionState, Replicas
from emberlog_broker.replication.machines.requests import (
    FetchAnswer,
    FetchPosition,
    IsrProposal,
    LogEndReport,
    LogView,
    Request,
    end_of_epoch,
    last_epoch,
)
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.kafka.records.compression import Buffer

_CLOSE_BEHIND_SECONDS = 1.0


class Truncate(NamedTuple):
    offset: int


class Restart(NamedTuple):
    """Drop everything: the leader no longer has what would come next."""

    offset: int


class Extend(NamedTuple):
    """Append the records, then raise the offsets as far as the log allows."""

    records: Buffer
    high_watermark: int
    log_start_offset: int
    cleaned_by_all: int


Effect = Truncate | Restart | Extend


class Follower:
    """Knows where it stands, and what the leader's answer means for its log.

    It cuts its log only where the leader shows that they differ (KIP-101, KIP-279). Its own watermark lags, and says
    nothing of what is committed.
    """

    def __init__(self, state: PartitionState, log: LogView) -> None:
        self.state, self._log = state, log

    def position(self) -> FetchPosition:
        log = self._log
        return FetchPosition(
            self.state.leader_epoch, log.log_end_offset, last_epoch(log), log.log_start_offset, log.cleaned_offset
        )

    def on_answer(self, asked: FetchPosition, answer: FetchAnswer) -> Effect | None:
        if not self.is_current(asked):
            return None
        if answer.diverges:
            return Truncate(self.common_end(answer))
        if asked.offset < answer.log_start_offset:
            return Restart(answer.log_start_offset)
        return Extend(answer.records, answer.high_watermark, answer.log_start_offset, answer.cleaned_by_all)

    def is_current(self, asked: FetchPosition) -> bool:
        """An answer to another epoch's question, or to one about the log as it was, is void."""
        log = self._log
        return asked[:3] == (self.state.leader_epoch, log.log_end_offset, last_epoch(log))

    def common_end(self, answer: FetchAnswer) -> int:
        if answer.diverging_epoch == NO_EPOCH:
            return answer.diverging_offset
        return min(answer.diverging_offset, end_of_epoch(self._log, answer.diverging_epoch)[1])


@dataclass(slots=True)
class FollowerProgress:
    caught_up_at: float  # when it last had all that the leader had
    broker_epoch: int = -1
    offset: int = -1  # its log matches the leader's below this
    log_start_offset: int = 0
    cleaned_offset: int = 0
    fetched_at: float = -math.inf
    leader_end_then: float = math.inf


class Leader:
    """Knows how far each follower is, what is committed, and who is in sync.

    An ISR change counts only once it comes back from the store. Until then the watermark waits for both the old and the
    proposed members (KIP-497), since either set may be the one that the controller elects from.
    """

    def __init__(self, state: PartitionState, log: LogView, max_lag: float, now: float) -> None:
        self.state = state
        self.epoch_start = log.log_end_offset
        self._log, self._max_lag = log, max_lag
        self._followers: dict[int, FollowerProgress] = {}
        self._proposal: IsrProposal | None = None
        # About to join. The watermark waits for them too, or under steady traffic they might never reach it.
        self._close_behind: Replicas = ()
        self.update(state, now)

    def update(self, state: PartitionState, now: float) -> None:
        if self._proposal and self._proposal.partition_epoch != state.partition_epoch:
            self._proposal = None
        for replica in without(self.state.isr, (*state.isr, state.leader)):  # it may have left for damage
            known = self._followers[replica]
            self._followers[replica] = FollowerProgress(
                -math.inf, known.broker_epoch, cleaned_offset=known.cleaned_offset
            )
        self.state = state
        self._close_behind = without(self._close_behind, state.isr)
        for replica in state.replicas:
            if replica != state.leader and replica not in self._followers:
                self._followers[replica] = FollowerProgress(now if replica in state.isr else -math.inf)

    @property
    def knows_watermark(self) -> bool:
        """Until then, the last leader may have shown clients a higher one (KIP-207)."""
        return self._log.high_watermark >= self.epoch_start

    @property
    def cleaned_by_all(self) -> int:
        """A tombstone or marker below this has done its work on every other replica."""
        return min((follower.cleaned_offset for follower in self._followers.values()), default=2**63 - 1)

    @property
    def lowest_log_start(self) -> int:
        in_sync = (self._followers[replica] for replica in self.state.isr if replica != self.state.leader)
        return min([self._log.log_start_offset, *(follower.log_start_offset for follower in in_sync)])

    def watermark(self, own_end: int) -> int:
        """Returns what is committed, given that the leader's own copy counts up to `own_end`."""
        state = self.state
        if len(state.isr) < state.min_isr:
            return self._log.high_watermark
        for replica in state.isr + self._close_behind + (self._proposal.isr if self._proposal else ()):
            if replica != state.leader:
                own_end = min(own_end, self._followers[replica].offset)
        return max(own_end, self._log.high_watermark)

    def on_fetch(self, node_id: int, broker_epoch: int, position: FetchPosition, now: float) -> FetchAnswer | None:
        """Notes a follower's progress. A log that differs from ours is no progress: the answer says where to cut."""
        self.check_epoch(position.leader_epoch)
        follower = self._followers.get(node_id)
        if follower is None:
            raise ProtocolError(ErrorCode.unknown_leader_epoch)  # it has heard of its assignment before we have
        if broker_epoch < follower.broker_epoch:
            raise ProtocolError(ErrorCode.stale_broker_epoch)
        if broker_epoch > follower.broker_epoch:  # it has restarted, perhaps with less than it had
            follower = self._followers[node_id] = FollowerProgress(follower.caught_up_at, broker_epoch)
        if diverging := self._divergence(position):
            return diverging
        end = self._log.log_end_offset
        if position.offset >= end:
            follower.caught_up_at = now
        elif position.offset >= follower.leader_end_then:  # under steady traffic nobody is ever quite at the end
            follower.caught_up_at = max(follower.caught_up_at, follower.fetched_at)
        follower.offset, follower.fetched_at, follower.leader_end_then = position.offset, now, end
        follower.log_start_offset, follower.cleaned_offset = position.log_start_offset, position.cleaned_offset
        return None

    def check_epoch(self, leader_epoch: int) -> None:
        if leader_epoch != self.state.leader_epoch:
            older = leader_epoch < self.state.leader_epoch
            raise ProtocolError(ErrorCode.fenced_leader_epoch if older else ErrorCode.unknown_leader_epoch)

    def offsets(self) -> FetchAnswer:
        log = self._log
        return FetchAnswer(log.high_watermark, log.log_start_offset, min(self.cleaned_by_all, log.cleaned_offset))

    def request(self, image: Image, now: float) -> IsrProposal | None:
        """Returns the ISR change that is due or still under way. Call it often."""
        state, end = self.state, self._log.log_end_offset
        for follower in self._followers.values():
            if follower.offset >= end:
                follower.caught_up_at = now
        self._close_behind = tuple(r for r in self._followers if r not in state.isr and self._may_join(r, image, now))
        if self._proposal is None:
            floor = max(self._log.high_watermark, self.epoch_start)
            joining = {
                r: self._followers[r].broker_epoch for r in self._close_behind if self._followers[r].offset >= floor
            }
            staying = [
                r for r in state.isr if r == state.leader or now - self._followers[r].caught_up_at <= self._max_lag
            ]
            if joining or len(staying) < len(state.isr):
                self._proposal = IsrProposal(state.partition_epoch, (*staying, *joining), tuple(joining.items()))
        return self._proposal

    def _may_join(self, node_id: int, image: Image, now: float) -> bool:
        follower = self._followers[node_id]
        return (
            now - follower.caught_up_at <= min(self._max_lag, _CLOSE_BEHIND_SECONDS)
            and node_id in image.active
            and image.is_current(node_id, follower.broker_epoch)
        )

    def _divergence(self, position: FetchPosition) -> FetchAnswer | None:
        log = self._log
        if position.last_epoch == NO_EPOCH:
            epoch, end = NO_EPOCH, log.log_end_offset
        else:
            epoch, end = end_of_epoch(log, position.last_epoch)
        if position.offset >= log.log_start_offset and (epoch < position.last_epoch or end < position.offset):
            return FetchAnswer(diverging_epoch=epoch, diverging_offset=end)
        return None


class Candidate:
    """A replica of a partition with no leader. Its log stands still, so the controller can compare it with others."""

    def __init__(self, state: PartitionState, end: LogEnd) -> None:
        self.state, self.end = state, end


Role = Leader | Follower | Candidate | None


def next_role(
    role: Role, state: PartitionState, log: LogView, member: Membership, image: Image, max_lag: float, now: float
) -> Role:
    """The same role, brought up to date, or else a new one. None while the broker is not in good standing."""
    if not member.is_serving(image):
        return None
    if state.leader == NO_LEADER:
        return Candidate(state, LogEnd(last_epoch(log), log.log_end_offset, member.node_id, member.epoch))
    if role is None or role.state.leader_epoch != state.leader_epoch:
        return Leader(state, log, max_lag, now) if state.leader == member.node_id else Follower(state, log)
    if isinstance(role, Leader):
        role.update(state, now)
    else:
        role.state = state
    return role


def request_of(role: Role, image: Image, now: float) -> Request | None:
    """Returns the change to the metadata that the replica asks for, if any."""
    if isinstance(role, Leader):
        return role.request(image, now)
    if (
        isinstance(role, Candidate)
        and role.end.node_id in role.state.last_known
        and role.end not in role.state.log_ends
    ):
        return LogEndReport(role.state.leader_epoch, role.end)
    return None
