"""Which replica's bytes may fill a gap in a damaged log, and when the gap may be cut off instead.

Two logs that share a leader epoch hold the same records up to where either leaves it. So any replica can give a
copy, whether it leads, lags or is damaged elsewhere, and a partition can be repaired while it has no leader.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from emberlog_broker.metadata.machines.elections import without
from emberlog_broker.metadata.machines.image import Image
from emberlog_broker.metadata.topics import NO_EPOCH, NO_LEADER, PartitionState
from emberlog_common.kafka.records.compression import Buffer

Epochs = Sequence[tuple[int, int]]  # each leader epoch with its first offset


class Copy(NamedTuple):
    """A replica's answer: how its log stands, and its batches from the offset that was asked."""

    epochs: Epochs
    log_start_offset: int
    log_end_offset: int
    high_watermark: int
    next_offset: int  # `records` are all that it has below this
    records: Buffer = b""
    leader_epoch: int = NO_EPOCH  # the one in which it plays a role, which a damaged replica does not


def sources(state: PartitionState, node_id: int, image: Image) -> list[int]:
    """Returns whom to ask. The leader comes last, as it has the most to do."""
    serving = (replica for replica in without(state.replicas, (node_id,)) if image.is_serving(replica))
    return sorted(serving, key=lambda replica: (replica not in state.isr, replica == state.leader))


def shared_end(own: Epochs, copy: Copy, committed: int = 0) -> int:
    """Returns the offset below which the two logs hold the same records. Ours below `committed` are committed."""
    if not (own and copy.epochs):  # one has lost its epochs, but what is committed is the same everywhere
        return min(committed, copy.high_watermark)
    own_ends, other_ends = _ends(own, math.inf), _ends(copy.epochs, copy.log_end_offset)
    shared = max(own_ends.keys() & other_ends.keys(), default=None)
    return 0 if shared is None else int(min(own_ends[shared], other_ends[shared]))


def usable_end(own: Epochs, copy: Copy, uncommitted: range) -> int:
    """Returns how far the copy may fill a gap. `uncommitted` runs from our watermark to our recovery point."""
    shared = shared_end(own, copy, uncommitted.start)
    end = min(shared, copy.next_offset)
    own_end = min((start for _, start in own if start >= shared), default=math.inf)
    # Only committed records are compacted, so an epoch that began above them began just where we say.
    is_exact = uncommitted.start <= own_end <= uncommitted.stop
    if own and own[-1][0] not in dict(copy.epochs) and not is_exact:
        # Compaction blurs where an epoch ended, so a replica that missed ours might pass off a tail that was cut.
        return min(end, copy.high_watermark)
    return end


def is_no_witness(own: Epochs, copy: Copy, offset: int) -> bool:
    """Whether it is in repair too, and has lost this offset or holds another record there."""
    differs = bool(own and copy.epochs) and shared_end(own, copy) <= offset
    return copy.leader_epoch == NO_EPOCH and offset < copy.log_end_offset and (differs or copy.next_offset == offset)


def may_cut(
    state: PartitionState,
    node_id: int,
    lacking: Mapping[int, int],
    excused: Collection[int] = (),
    was_committed: bool = False,
) -> bool:
    """Whether a gap was never committed, given who lacks its first record and in which leader epoch they said so.

    The witness is the leader. With none, it takes all the other replicas among which one will be elected, but for
    the `excused`: two repairs would wait for each other's word for ever. One witness at least must be left.
    Only a leader's word outweighs our own watermark, which an unclean election may have voided.
    """
    if was_committed and state.leader == NO_LEADER:
        return False
    others = without(state.elr + state.last_known, (node_id, *excused))
    witnesses = others if state.leader == NO_LEADER else (state.leader,)
    agree = all(lacking.get(witness) == state.leader_epoch for witness in witnesses)
    return bool(witnesses) and agree and has_withdrawn(state, node_id)


def has_withdrawn(state: PartitionState, node_id: int) -> bool:
    """Whether nothing counts on this replica's log as it was."""
    return node_id not in (state.leader, *state.isr, *state.elr, *(end.node_id for end in state.log_ends))


def _ends(epochs: Epochs, log_end: float) -> dict[int, float]:
    return dict(zip((epoch for epoch, _ in epochs), [*(start for _, start in epochs[1:]), log_end], strict=False))
