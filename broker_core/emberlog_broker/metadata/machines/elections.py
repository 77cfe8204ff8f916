"""Who is in sync and who leads: one partition's transitions.

A leader is chosen from the first of these that has a candidate:
1. the ISR;
2. the ELR, whose members left the ISR while it was too small for the watermark to move (KIP-966);
3. the last known complete replicas, all back from unclean stops: once each has reported, the longest log wins;
4. anybody, if unclean elections are allowed.
"""

from collections.abc import Collection
from typing import NamedTuple

from emberlog_broker.metadata.machines.image import Image, Loss
from emberlog_broker.metadata.topics import NO_LEADER, PartitionState, Replicas
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError


class Policy(NamedTuple):
    min_isr: int = 1
    unclean: bool = False


def among(replicas: Replicas, members: Collection[int]) -> Replicas:
    return tuple(replica for replica in replicas if replica in members)


def without(replicas: Replicas, members: Collection[int]) -> Replicas:
    return tuple(replica for replica in replicas if replica not in members)


def with_isr(state: PartitionState, members: Collection[int]) -> PartitionState:
    isr = among(state.replicas, members)
    if len(isr) >= state.min_isr:
        return state._replace(isr=isr, elr=(), last_known=())
    outside = without(state.replicas, isr)
    return state._replace(
        isr=isr, elr=among(outside, state.isr + state.elr), last_known=among(outside, state.last_known)
    )


def in_next_epoch(state: PartitionState, leader: int) -> PartitionState:
    return state._replace(leader=leader, leader_epoch=state.leader_epoch + 1, log_ends=())


def settle(state: PartitionState, image: Image, policy: Policy) -> PartitionState:
    """Returns the state that suits the brokers as they are now."""
    state = state._replace(min_isr=min(policy.min_isr, len(state.replicas) - len(state.adding)))
    staying = among(state.isr, image.active)
    if not staying and image.is_serving(state.leader):
        staying = (state.leader,)  # it is stopping, but nobody can take over
    state = _without_losers(with_isr(state, staying), image)
    if state.leader not in state.isr:
        state = _elect(state, image, unclean=policy.unclean)
    return state


def _without_losers(state: PartitionState, image: Image) -> PartitionState:
    """A broker that may have lost records is no longer known to be complete."""
    if len(state.isr) >= state.min_isr:
        return state
    losses = {replica: image.brokers[replica].loss for replica in state.replicas if replica in image.brokers}
    elr = tuple(replica for replica in state.elr if losses.get(replica, Loss.NOTHING) is Loss.NOTHING)
    wiped = [replica for replica, loss in losses.items() if loss is Loss.EVERYTHING]
    last_known = without(among(state.replicas, state.last_known + without(state.elr, elr)), wiped)
    if not (state.isr or elr or last_known):  # the only complete copy is gone: the best of the rest must do
        last_known = without(state.replicas, wiped) or state.replicas
    return state._replace(elr=elr, last_known=last_known)


def _elect(state: PartitionState, image: Image, *, unclean: bool) -> PartitionState:
    if state.isr:
        return in_next_epoch(state, state.isr[0])
    leader = next(iter(among(state.elr, image.active)), None)
    if leader is None and not state.elr:
        leader = _longest_log(state, state.last_known, image)
    if leader is None and unclean:
        present = among(state.last_known, image.active)
        leader = (
            _longest_log(state, present, image) if present else next(iter(among(state.replicas, image.active)), None)
        )
        if leader is not None:
            state = state._replace(elr=(), last_known=())  # their logs are about to be cut to the leader's
    if leader is not None:
        return in_next_epoch(with_isr(state, (leader,)), leader)
    return state if state.leader == NO_LEADER else in_next_epoch(state, NO_LEADER)


def _longest_log(state: PartitionState, voters: Replicas, image: Image) -> int | None:
    ends = [
        end
        for end in state.log_ends
        if end.node_id in voters and end.node_id in image.active and image.is_current(end.node_id, end.broker_epoch)
    ]
    if not voters or len(ends) < len(voters):
        return None
    return max(ends, key=lambda end: (end.last_epoch, end.offset, -voters.index(end.node_id))).node_id


def elect_preferred(state: PartitionState, image: Image) -> PartitionState:
    preferred = (state.target or state.replicas)[0]
    if state.leader == preferred:
        raise ProtocolError(ErrorCode.election_not_needed)
    if preferred not in state.isr or preferred not in image.active:
        raise ProtocolError(ErrorCode.preferred_leader_not_available, f"broker {preferred} is not in sync")
    return in_next_epoch(state, preferred)


def elect_unclean(state: PartitionState, image: Image) -> PartitionState:
    if state.leader != NO_LEADER:
        raise ProtocolError(ErrorCode.election_not_needed)
    elected = settle(state, image, Policy(state.min_isr, unclean=True))
    if elected.leader == NO_LEADER:
        raise ProtocolError(ErrorCode.eligible_leaders_not_available, "no replica is ready")
    return elected
