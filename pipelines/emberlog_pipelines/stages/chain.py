"""Runs one operator's stages over one bucket's share of a batch, round by round."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from emberlog_pipelines.api.calls import setup_failure
from emberlog_pipelines.api.records import has_maps
from emberlog_pipelines.api.validators import LONGEST_CALL, time_limit_of
from emberlog_pipelines.planning.plan import Plan
from emberlog_pipelines.planning.shape import Shape, Stage
from emberlog_pipelines.stages.admit_kernel import Admit
from emberlog_pipelines.stages.changes import ChangeOrder
from emberlog_pipelines.stages.inputs import Decoders, object_slices
from emberlog_pipelines.stages.judge_kernel import Judge, Step
from emberlog_pipelines.stages.lanes import gather, lane_copies
from emberlog_pipelines.stages.lookups import lookup_tables
from emberlog_pipelines.stages.messages import AdmittedRecord, Parcel
from emberlog_pipelines.stages.outputs import Encoders, RoundOutput
from emberlog_pipelines.stages.routing import Packed, pack_for, unpack
from emberlog_pipelines.stages.settle_kernel import Settle
from emberlog_pipelines.stages.time_limit import time_limits
from emberlog_pipelines.stages.workspace import Workspace
from emberlog_pipelines.state.codec_kernel import StateCodec
from emberlog_pipelines.state.pools import PoolLayout
from emberlog_pipelines.state.store import PageMemory, Store


class StageChain:
    def __init__(self, plan: Plan, decoders: Decoders, encoders: Encoders, shape: Shape) -> None:
        self._plan, self._decoders, self.encoders, self.shape = plan, decoders, encoders, shape
        self._admit, self._memory = Admit(plan, decoders), PageMemory()
        self._has_maps = has_maps(plan.source.record_type)
        self._codecs = {each.name: StateCodec(each.name, each.state) for lane in plan.lanes for each in lane.keyed}
        self._layouts = {each.name: PoolLayout(each.name, each.state) for each in plan.reserving}
        self._shortest_limit = min([LONGEST_CALL, *map(time_limit_of, plan.validators)]).total_seconds()
        for validator in plan.validators:
            try:
                validator.setup()
            except Exception as cause:
                raise setup_failure(validator, cause) from cause

    def pass_on(self, operator: int, bucket: int, packed: Iterable[bytes], store: Store) -> Packed:
        """Runs an operator that has another after it."""
        for parcel, _ in self._rounds(operator, bucket, packed, store):
            yield from pack_for(self.shape.operators[operator + 1][0], parcel, bucket, self.shape.buckets)

    def finish(self, bucket: int, packed: Iterable[bytes], store: Store) -> Iterator[RoundOutput]:
        """Runs the last operator."""
        for parcel, output in self._rounds(-1, bucket, packed, store):
            yield output if output and not parcel.round.muted else RoundOutput(usage=parcel.usage)

    def _rounds(
        self, operator: int, bucket: int, packed: Iterable[bytes], store: Store
    ) -> Iterator[tuple[Parcel, RoundOutput | None]]:
        with self._memory.batch(store) as buffered:
            for parcel in unpack(packed):
                space = Workspace(buffered, bucket, parcel)
                output = self._run(self.shape.operators[operator], parcel, space)
                space.close()
                yield parcel, output

    def _run(self, stages: tuple[Stage, ...], parcel: Parcel, space: Workspace) -> RoundOutput | None:
        plan = self._plan
        if Stage.ADMIT in stages:
            values = self._admit.process(parcel, space)
            if len(stages) == 1:
                return None
        else:
            parcel.records = space.clock.in_order(parcel.records if Stage.JUDGE in stages else gather(parcel.records))
            reads_records = Stage.JUDGE in stages or plan.reserving or plan.requires or plan.enrichment
            values = self._decode(parcel.records) if reads_records else None
        with (
            lookup_tables(plan, self._decoders, parcel.updates, space),
            time_limits(space.callers, self._shortest_limit),
        ):
            steps = self._judge(stages, parcel, space, values) if Stage.JUDGE in stages else []
            if Stage.SETTLE not in stages:
                self._take_steps(steps, parcel.records, values)
                return None
            order = ChangeOrder(plan, parcel, space) if plan.source.format.envelope else None
            settle = Settle(plan, self._layouts, space, parcel, self._decoders, self.encoders)
            self._take_steps([*steps, settle.take], parcel.records, values)
            output = settle.finish()
            if order:
                order.apply(output)
            return output

    def _judge(self, stages: tuple[Stage, ...], parcel: Parcel, space: Workspace, values: pa.StructArray) -> list[Step]:
        """Returns the steps that are left, so that the next stage can share their objects."""
        plan = self._plan
        judge = Judge(plan, self._codecs, space, self._decoders)
        judge.check_frames(parcel.records, values)
        if audited := space.clock.in_order(parcel.audited):
            parcel.ready += judge.audit(parcel.round.skipped, self._decode(audited), self.encoders)
            parcel.audited = []
        if Stage.ADMIT not in stages or len(plan.lanes) == 1 or not plan.gated:
            return judge.steps
        # What a lane may know of another must be the same in one bucket as in many.
        copies = lane_copies(parcel.records)
        self._take_steps(judge.steps, copies, values.take(np.arange(len(values)).repeat(len(plan.lanes))))
        parcel.records = gather(copies)
        return []

    def _take_steps(self, steps: list[Step], records: list[AdmittedRecord], values: pa.StructArray | None) -> None:
        # A map is a dict, and what one validator did to it must not reach another only in some shapes.
        for sharing in [[step] for step in steps] if self._has_maps else filter(None, [steps]):
            for some, objects in object_slices(records, values):
                for step in sharing:
                    step(some, objects)

    def _decode(self, records: list[AdmittedRecord]) -> pa.StructArray:
        return self._decoders.decode_again(self._plan.source.topic, [each.value for each in records])
