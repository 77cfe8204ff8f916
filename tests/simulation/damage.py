"""Damages segments, but only so that each committed offset stays whole on some replica.

There are two ways to be sure of that. A broker may count among the min.insync.replicas - 1 that lose data, and then
any of its segments will do. Or every broker may be damaged, each in a place that another is known to hold.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

from emberlog_broker.log import layout
from emberlog_broker.log.checkpoints import LogCheckpoint, read_checkpoints
from emberlog_common.kafka.records.batch import iter_headers
from emberlog_common.kafka.records.errors import CorruptBatchError
from tests.simulation.world import TOPIC
from tests.support.disks import DAMAGE


@dataclass(frozen=True, eq=False)
class Harm:
    """It counts until a repair or a scrub that began after it has come to its end."""

    index: int
    start: int
    end: float
    kind: str


def harm_anywhere(run, node, index):
    if (segments := _segments(node, index)) and run.may_lose_data(node):
        harm(run, node, index, *run.random.choice(segments[-run.random.choice((1, 2, 99)) :]))


def harm_what_another_holds(run, node, index):
    state = run.states[index]
    others = [run.nodes[replica] for replica in state.replicas if replica != node.node_id]
    if run.damaged or state.adding or set(state.target or state.replicas) != set(state.replicas):
        return
    # Damage above the recovery point passes for an unfinished write, and takes the rest of the log with it.
    own_end = min(_saved(node, index).recovery_point or 0, run.committed_end(index))
    held = [(_safe_end(other, index), other.disk.harms_to(index)) for other in others]
    segments = [
        (start, end)
        for start, end in _segments(node, index)
        if any(
            end <= min(own_end, safe_end) and not any(other.start < end and start < other.end for other in harms)
            for safe_end, harms in held
        )
    ]
    if segments:
        run.counts["damage beside another replica's"] += any(harms for _, harms in held)
        harm(run, node, index, *run.random.choice(segments))


def harm(run, node, index, start, end, kind=None):
    kind = kind or run.random.choice(list(DAMAGE))
    before = (path := layout.offset_file(node.disk.folder(index), start, layout.LOG)).read_bytes()
    DAMAGE[kind](path, run.random)
    if kind == "flipped" and _is_still_in_order(before, path.read_bytes(), start):
        path.write_bytes(before)
        run.counts["flips left out"] += 1
        return
    node.disk.harms.add(Harm(index, start, end, kind))
    node.disk.ever_harmed.add(index)
    run.ever_harmed.add(index)
    run.counts[f"segments {kind}"] += 1
    run.counts["damage while running" if node.process else "damage while stopped"] += 1


def _is_still_in_order(before, after, start):
    """No checksum covers a batch's offset or epoch. A gap leaves room for one, and a segment's end for the other."""
    with suppress(CorruptBatchError):
        old, new = ([header for _, header in iter_headers(data)] for data in (before, after))
        if len(old) == len(new) and any(a.base_offset != b.base_offset for a, b in zip(old, new, strict=True)):
            bounds = [start, *(at for header in new for at in (header.base_offset, header.last_offset + 1))]
            return bounds == sorted(bounds) and new[-1].last_offset == old[-1].last_offset
        return len(old) == len(new) > 0 and new[-1].partition_leader_epoch > old[-1].partition_leader_epoch
    return False


def _segments(node, index):
    """Returns the offsets between which each segment with batches lies."""
    if not (folder := node.disk.folder(index)).exists():
        return []
    bounds = pairwise([*sorted(layout.list_offset_files(folder)[layout.LOG]), math.inf])
    return [(start, end) for start, end in bounds if layout.offset_file(folder, start, layout.LOG).stat().st_size]


def _saved(node, index):
    return read_checkpoints(node.disk.path).get((TOPIC, index), LogCheckpoint())


def _safe_end(node, index):
    saved = _saved(node, index)
    return min(saved.recovery_point or 0, saved.high_watermark or 0) if node.disk.folder(index).exists() else 0
