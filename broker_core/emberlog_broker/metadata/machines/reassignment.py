"""Moving a partition: the new replicas join beside the old, and the old go once the new are in sync."""

from emberlog_broker.metadata.machines.elections import Policy, among, in_next_epoch, with_isr, without
from emberlog_broker.metadata.machines.image import Image
from emberlog_broker.metadata.topics import NO_LEADER, PartitionState, Replicas
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError


def begin(state: PartitionState, target: Replicas, image: Image) -> PartitionState:
    """Replaces a reassignment under way."""
    if not target or len(set(target)) < len(target) or not set(target) <= image.brokers.keys():
        problem = f"a partition needs distinct replicas from brokers {sorted(image.brokers)}"
        raise ProtocolError(ErrorCode.invalid_replica_assignment, problem)
    state = _withdraw(state, without(state.adding, target))
    new = without(target, state.replicas)
    return state._replace(replicas=state.replicas + new, adding=state.adding + new, target=target)


def cancel(state: PartitionState) -> PartitionState:
    if not state.target:
        raise ProtocolError(ErrorCode.no_reassignment_in_progress)
    return _withdraw(state, state.adding)._replace(target=())


def finish(state: PartitionState, image: Image, policy: Policy) -> PartitionState:
    """Ends the reassignment if it can be ended."""
    if not state.target or not set(state.adding) <= set(state.isr):
        return state
    in_sync, min_isr = among(among(state.target, state.isr), image.active), min(policy.min_isr, len(state.target))
    if len(in_sync) < (min_isr if without(state.replicas, state.target) else 1):
        return state
    return _with_replicas(state._replace(target=(), adding=(), min_isr=min_isr), state.target)


def _withdraw(state: PartitionState, leaving: Replicas) -> PartitionState:
    if not leaving:
        return state
    if among(leaving, state.isr + state.elr + state.last_known) and len(without(state.isr, leaving)) < state.min_isr:
        problem = "too few of the other replicas are in sync to do without those being added"
        raise ProtocolError(ErrorCode.invalid_replica_assignment, problem)
    return _with_replicas(state._replace(adding=without(state.adding, leaving)), without(state.replicas, leaving))


def _with_replicas(state: PartitionState, replicas: Replicas) -> PartitionState:
    """A removed replica deletes its log, so a new epoch makes the leader forget how far it had got."""
    removed = without(state.replicas, replicas)
    state = with_isr(state._replace(replicas=replicas), state.isr)
    if not removed:
        return state
    return in_next_epoch(state, state.leader if state.leader in state.isr else next(iter(state.isr), NO_LEADER))
