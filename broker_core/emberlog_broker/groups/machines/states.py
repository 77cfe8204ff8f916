"""A group's states, under the names that clients see, and the legal moves between them."""

from enum import StrEnum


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
