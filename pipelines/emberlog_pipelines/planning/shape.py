"""How a plan's stages are laid out as Spark's operators. An operator costs much for each batch, whatever it does."""

import zlib
from enum import StrEnum

import msgspec

from emberlog_pipelines.planning.plan import Plan


class Stage(StrEnum):
    ADMIT = "admit"
    JUDGE = "judge"
    SETTLE = "settle"


class Shape(msgspec.Struct, frozen=True):
    """Two checkpoints of one shape keep every entry of their state in the same place."""

    buckets: int
    operators: tuple[tuple[Stage, ...], ...]

    def operator_of(self, stage: Stage) -> int:
        return next(index for index, stages in enumerate(self.operators) if stage in stages)

    def __str__(self) -> str:
        counts = ((self.buckets, "bucket"), (len(self.operators), "operator"))
        return " in ".join(f"{count} {noun}{'s' * (count > 1)}" for count, noun in counts)


def hash_of(key: str) -> int:
    """A key's bucket is this, modulo the number of buckets."""
    return zlib.crc32(key.encode())


def shape_of(plan: Plan, buckets: int) -> Shape:
    """Neighbouring stages share an operator unless a record or an event must change its bucket between them."""
    if plan.source.format.envelope:  # a table's changes must keep their order, whatever the validators' keys
        buckets = 1
    id, pool = plan.source.id, plan.source.pool
    keys = {lane.key or id for lane in plan.lanes}
    regroups_to_judge = keys != {id} or bool(plan.audits)
    # Events come by an id, and reach the bucket of their pool or their waiting record at the first regrouping.
    regroups_to_settle = len(keys | {pool} - {None}) > 1 or (bool(plan.feeds or plan.awaited) and not regroups_to_judge)
    operators = [[Stage.ADMIT]]
    for stage, regroups in ((Stage.JUDGE, regroups_to_judge), (Stage.SETTLE, regroups_to_settle)):
        if regroups and buckets > 1:
            operators.append([])
        operators[-1].append(stage)
    return Shape(buckets, tuple(map(tuple, operators)))
