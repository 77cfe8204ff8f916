"""A partition's leader, for one leader epoch: how far each follower is, what is committed, and who is in sync.

An ISR change counts only once it comes back from the store. Until then the watermark waits for both the old and the
proposed members (KIP-497), since either set may be the one that the controller elects from.
"""

import math
from dataclasses import dataclass

from emberlog_broker.metadata.machines.elections import without
from emberlog_broker.metadata.machines.image import Image
from emberlog_broker.metadata.topics import NO_EPOCH, PartitionState, Replicas
from emberlog_broker.replication.machines.messages import FetchAnswer, FetchPosition, IsrProposal, LogView, end_of_epoch
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

_CLOSE_BEHIND_SECONDS = 1.0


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
