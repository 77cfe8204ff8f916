"""Keeps `into` and `passed` true to a table, when the records are its changes in Debezium's envelope.

An id names a row, so it may come again. A delete, a truncate and a tombstone have no row to judge, and are *removals*.
Everything runs in one bucket, so that the outputs keep the log's order.
"""

from emberlog_pipelines.api.keys import position_id
from emberlog_pipelines.planning.plan import Plan
from emberlog_pipelines.stages.decisions import Decision
from emberlog_pipelines.stages.messages import AdmittedRecord, OutputRecord, Parcel, Removal
from emberlog_pipelines.stages.outputs import RoundOutput
from emberlog_pipelines.stages.workspace import Workspace
from emberlog_pipelines.state.clock import RecordPosition
from emberlog_pipelines.state.store import seen_map

_LAST_TRUNCATE = ""  # no record has this id


class ChangeOrder:
    """Serves one round. It notes where each row's latest change is, so that a late decision can't undo a newer one."""

    def __init__(self, plan: Plan, parcel: Parcel, space: Workspace) -> None:
        self._plan, self._removals = plan, parcel.removals
        self._latest = space.open(seen_map(f"{plan.source.topic}:changes"), plan.repeat_window)
        fresh: list[AdmittedRecord | Removal] = [each for each in parcel.records if each.origin is None]
        self._fresh = {each.position for each in fresh}
        for each in sorted(fresh + self._removals, key=lambda each: each.position):
            if each.id is not None:
                self._latest.put(each.id, position_id(each.position).encode(), each)

    def apply(self, output: RoundOutput) -> None:
        """Adds the records for `passed`, and a tombstone in `into` for each row that is gone."""
        topics, changes = self._plan.topics, list[tuple[RecordPosition, bytes | None, bytes | None]]()
        for decision in output.decisions:
            record = decision.record
            if record.first_read not in self._fresh and self._is_overtaken(decision):
                decision.status = None
            elif decision.status == "VALIDATED":
                changes.append((record.first_read, record.key, record.value))
            elif decision.status == "FAILED" and record.key is not None:  # its last valid version must go
                changes.append((record.first_read, record.key, None))
        for removal in self._removals:
            changes.append((removal.position, removal.key, removal.value))
            if removal.id and self._latest.get(removal.id) in (None, position_id(removal.position).encode()):
                output.ready.append(OutputRecord(topics.into, removal.id.encode(), None))
        output.removed = [each.position for each in self._removals]
        if topics.passed:
            changes.sort(key=lambda change: change[0])
            output.ready += [OutputRecord(topics.passed, key, value) for _, key, value in changes]

    def _is_overtaken(self, decision: Decision) -> bool:
        at = decision.record.first_read
        if self._latest.get(decision.record.id) not in (None, position_id(at).encode()):
            return True
        truncate = self._latest.get(_LAST_TRUNCATE)
        return truncate is not None and int(truncate.partition(b"/")[2]) > at.offset
