"""Second stage, bucketed by each lane's key: runs every validator that is neither a column nor a reserving one."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from emberlog_pipelines.api.records import to_frame
from emberlog_pipelines.api.validators import BytesValidator, FrameValidator
from emberlog_pipelines.api.verdicts import PASS, finding
from emberlog_pipelines.planning.plan import Plan
from emberlog_pipelines.stages.calling_kernel import Caller
from emberlog_pipelines.stages.inputs import Decoders
from emberlog_pipelines.stages.messages import AdmittedRecord, OutputRecord
from emberlog_pipelines.stages.outputs import Encoders
from emberlog_pipelines.stages.workspace import Workspace
from emberlog_pipelines.state.codec_kernel import StateCodec
from emberlog_pipelines.state.map_kernel import PagedMap
from emberlog_pipelines.state.store import keyed_map
from emberlog_pipelines.state.table_kernel import StateMap

# Takes some records, and their values as objects.
Step = Callable[[Sequence[AdmittedRecord], Sequence[Any]], None]


class Judge:
    """Serves one round in one bucket. `codecs` has each keyed validator's."""

    def __init__(self, plan: Plan, codecs: dict[str, StateCodec], space: Workspace, decoders: Decoders) -> None:
        self._plan, self._space, self._decoders = plan, space, decoders
        self.steps: list[Step] = []  # they take a record at a time, or must come after some that do
        gated: dict[str, list[Step]] = {name: [] for name in plan.gated}
        for frame in plan.frames:
            if frame.name in gated:
                gated[frame.name].append(partial(self._check_gated_frame, frame))
        for index, lane in enumerate(plan.lanes):
            for each in lane.stateless:
                step = partial(_check_each, None if each.name in gated else index, space.caller(each, each.check), None)
                if isinstance(each, BytesValidator):
                    step = partial(_check_bytes, each, step)
                gated.get(each.name, self.steps).append(step)
            for keyed in lane.keyed:
                pages = PagedMap(space.store, keyed_map(keyed.name), space.clock, keyed.ttl)
                states = space.track(keyed.name, StateMap(pages, codecs[keyed.name]))
                gated.get(keyed.name, self.steps).append(
                    partial(_check_each, index, space.caller(keyed, keyed.check), states)
                )
        for name, steps in gated.items():
            self.steps.append(partial(_check_ready, name, plan.requires[name], _lanes_for(name, plan), steps))

    def check_frames(self, records: Sequence[AdmittedRecord], values: pa.StructArray) -> None:
        for validator in self._plan.frames:
            name = validator.name
            if name not in self._plan.gated and (
                rows := [row for row, each in enumerate(records) if not each.lane and name not in each.skipped]
            ):
                self._check_frame(validator, [records[row] for row in rows], values.take(rows))

    def _check_gated_frame(self, validator: FrameValidator, records: Sequence[AdmittedRecord], _: object) -> None:
        values = self._decoders.decode_again(self._plan.source.topic, [each.value for each in records])
        self._check_frame(validator, records, values)

    def _check_frame(
        self, validator: FrameValidator, records: Sequence[AdmittedRecord], values: pa.StructArray
    ) -> None:
        from emberlog_pipelines.stages.frames import check_frame  # needs pandas, which a test may do without

        answers = check_frame(validator, self._space.caller(validator, validator.check), values)
        for record, answer in zip(records, answers, strict=True):
            if answer is not PASS:
                record.findings.append(finding(validator.name, answer, validator.severity, validator._part))

    def audit(self, skipped: tuple[str, ...], values: pa.StructArray, encoders: Encoders) -> Iterator[OutputRecord]:
        for audit in self._plan.audits:
            if audit.name not in skipped:
                topic = self._plan.topic_of(audit)
                with self._space.timing(audit.name):
                    results = list(audit.audit(to_frame(values)))
                yield from (
                    OutputRecord(topic, key.encode(), encoders.encode_one(topic, value)) for key, value in results
                )


def _lanes_for(name: str, plan: Plan) -> set[int]:
    """A check that has no state also runs in each lane that requires it, since lanes can't hear from each other."""
    keyed = [(index, each.name) for index, lane in enumerate(plan.lanes) for each in lane.keyed]
    own = {index for index, other in keyed if other == name}
    return own or {0, *(index for index, other in keyed if name in plan.requires.get(other, ()))}


def _check_ready(
    name: str,
    requirements: tuple[str, ...],
    lanes: set[int],
    steps: list[Step],
    records: Sequence[AdmittedRecord],
    objects: Sequence[Any],
) -> None:
    ready, their_objects = [], []
    for record, decoded in zip(records, objects, strict=True):
        case = record.case
        is_due = case is not None and (record.lane or 0) in lanes and name in case.todo and name not in record.skipped
        if case and is_due and case.is_ready(requirements, record.findings):
            case.start(name, record.findings)
            ready.append(record)
            their_objects.append(decoded)
    for step in steps if ready else ():
        step(ready, their_objects)


def _check_bytes(validator: BytesValidator, step: Step, records: Sequence[AdmittedRecord], _: object) -> None:
    for record in records:
        if validator.name not in record.skipped:
            step([record], [validator.prepare(record.value, record.first_read.timestamp)])


def _check_each(
    lane: int | None, caller: Caller, states: StateMap | None, records: Sequence[AdmittedRecord], objects: Sequence[Any]
) -> None:
    name = caller.name
    for record, decoded in zip(records, objects, strict=True):
        if name in record.skipped or (lane is not None and record.lane is not None and record.lane != lane):
            continue
        if states is None:
            caller.alone(decoded, record.findings)
        else:
            caller.with_state(decoded, states, record.lane_keys[lane or 0], record)
