"""A group's states, under the names that clients see, and the legal moves between them."""

from enum import StrEnum


class State(StrEnum):
    EMPTY = "Empty"  # no members; it may still have offsets
    PREPARING_REBALANCE = "PreparingRebalance"  # waiting for every member's JoinGroup
    COMPLETING_REBALANCE = "CompletingRebalance"  # waiting for the leader's assignment to arrive and be stored
    STABLE = "Stable"
    DEAD = "Dead"  # deleted, or moved to another coordinator


TRANSITIONS: dict[State, set[State]] = {
    State.EMPTY: {State.PREPARING_REBALANCE, State.DEAD},
    State.PREPARING_REBALANCE: {State.COMPLETING_REBALANCE, State.EMPTY, State.DEAD},
    State.COMPLETING_REBALANCE: {State.STABLE, State.PREPARING_REBALANCE, State.DEAD},
    State.STABLE: {State.PREPARING_REBALANCE, State.DEAD},
    State.DEAD: set(),
}
