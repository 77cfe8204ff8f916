"""Which part a replica plays. A role lasts for one leader epoch, and for one registration of the broker."""

from emberlog_broker.metadata.machines.image import Image
from emberlog_broker.metadata.machines.membership import Membership
from emberlog_broker.metadata.topics import NO_LEADER, LogEnd, PartitionState
from emberlog_broker.replication.machines.follower import Follower
from emberlog_broker.replication.machines.leader import Leader
from emberlog_broker.replication.machines.messages import LogEndReport, LogView, Request, last_epoch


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
