"""Second stage, bucketed by each lane's key: runs every validator that is neither a column nor a reserving one."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from emberlog_pipelines.api.records import to_frame
from emberlog_pipelines.api.verdicts import PASS, finding
from emberlog_pipelines.planning.plan import Plan
from emberlog_pipelines.stages.calling_kernel import Caller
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

    def __init__(self, plan: Plan, codecs: dict[str, StateCodec], space: Workspace) -> None:
        self._plan, self._space = plan, space
        self.steps: list[Step] = []  # one for each validator that takes a record at a time
        for index, lane in enumerate(plan.lanes):
            self.steps += [partial(_check_each, index, space.caller(each, each.check), None) for each in lane.stateless]
            for keyed in lane.keyed:
                pages = PagedMap(space.store, keyed_map(keyed.name), space.clock, keyed.ttl)
                states = space.track(keyed.name, StateMap(pages, codecs[keyed.name]))
                self.steps.append(partial(_check_each, index, space.caller(keyed, keyed.check), states))

    def check_frames(self, records: Sequence[AdmittedRecord], values: pa.StructArray) -> None:
        for validator in self._plan.frames:
            from emberlog_pipelines.stages.frames import check_frame  # needs pandas, which a test may do without

            if rows := [
                row for row, each in enumerate(records) if not each.lane and validator.name not in each.skipped
            ]:
                with self._space.timing(validator.name):
                    answers = check_frame(validator, values.take(rows))
                for row, answer in zip(rows, answers, strict=True):
                    if answer is not PASS:
                        records[row].findings.append(
                            finding(validator.name, answer, validator.severity, validator._part)
                        )

    def audit(self, skipped: tuple[str, ...], values: pa.StructArray, encoders: Encoders) -> Iterator[OutputRecord]:
        for audit in self._plan.audits:
            if audit.name not in skipped:
                topic = self._plan.topic_of(audit)
                with self._space.timing(audit.name):
                    results = list(audit.audit(to_frame(values)))
                yield from (
                    OutputRecord(topic, key.encode(), encoders.encode_one(topic, value)) for key, value in results
                )


def _check_each(
    lane: int, caller: Caller, states: StateMap | None, records: Sequence[AdmittedRecord], objects: Sequence[Any]
) -> None:
    name = caller.name
    for record, decoded in zip(records, objects, strict=True):
        if name in record.skipped or (record.lane is not None and record.lane != lane):
            continue
        if states is None:
            caller.alone(decoded, record.findings)
        else:
            caller.with_state(decoded, states, record.lane_keys[lane], record)
