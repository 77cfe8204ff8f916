"""Third stage, bucketed by pool: lets records wait for their answers, reserves, and gives the status.

A batch's feed events go before its records: an event written before a record must be seen by it.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from emberlog_pipelines.api.verdicts import Finding, is_held
from emberlog_pipelines.planning.plan import Plan
from emberlog_pipelines.stages.case import Answer, Case
from emberlog_pipelines.stages.decisions import Decision, check_error_rate, decide, new_errors
from emberlog_pipelines.stages.enriching import Enricher
from emberlog_pipelines.stages.inputs import SLICE, Decoders, ObjectCache
from emberlog_pipelines.stages.known_findings import open_case
from emberlog_pipelines.stages.messages import AdmittedRecord, OutputRecord, Parcel
from emberlog_pipelines.stages.outputs import Encoders, RoundOutput
from emberlog_pipelines.stages.reserving_kernel import Reserving
from emberlog_pipelines.stages.unfinished import UnfinishedRecord
from emberlog_pipelines.stages.waiting.advancing import Advancing
from emberlog_pipelines.stages.waiting.matching import route_of
from emberlog_pipelines.stages.waiting.room import Room
from emberlog_pipelines.stages.workspace import Workspace
from emberlog_pipelines.state.clock import RecordPosition
from emberlog_pipelines.state.pools import PoolLayout


class Settle:
    """Serves one round in one bucket. Give `take` the round's records in log order, and then call `finish`."""

    def __init__(
        self,
        plan: Plan,
        layouts: dict[str, PoolLayout],
        space: Workspace,
        parcel: Parcel,
        decoders: Decoders,
        encoders: Encoders,
    ) -> None:
        self._plan, self._space, self._is_muted = plan, space, parcel.round.muted
        self._output = RoundOutput(dead_letters=parcel.dead_letters, ready=parcel.ready, usage=parcel.usage)
        self._reserving = Reserving(plan, layouts, space)
        self._reserving.apply_events(parcel.events, decoders, self._output)
        self._enricher = None
        if plan.enrichment and encoders.enriched:
            self._enricher = Enricher(plan.enrichment, encoders.enriched, space)
        self._room, self._objects = Room(plan, space, parcel), ObjectCache(decoders)
        self._advancing = Advancing(plan, space, self._room, self._objects)
        self._passes = {name: Finding(name, "PASS") for name in plan.check_names}
        self._answers = deque(self._room.due_answers())
        # A record may be answered in the round that reads it.
        self._unread = {each.first_read: each for each in parcel.records} if self._answers else {}
        self._prepared = 0  # how many of the next answers have had their records decoded
        # These have an error rate each, so that neither dilutes the other's.
        self._arrived: list[AdmittedRecord] = []
        self._resumed: list[AdmittedRecord] = []
        # The records that wait for nothing more. They are enriched together, and then reserve in this order.
        self._ready: list[tuple[AdmittedRecord, Any]] = []
        self._ready_cases: set[RecordPosition] = set()

    def take(self, records: Sequence[AdmittedRecord], objects: Sequence[Any]) -> None:
        answers = self._answers
        if self._plan.awaiting:
            self._objects.load(event for record in records for event in _events_of(record))
        for record, decoded in zip(records, objects, strict=True):
            while answers and answers[0].time < record.time:
                self._take_answer()
            case = record.case
            if case is None or not case.is_decided:
                (self._resumed if case is not None and case.is_circling else self._arrived).append(record)
            if case is None and not (record.findings and is_held(record.findings)):
                self._ready.append((record, decoded))
            else:
                self._advance(record, self._arrive(record), decoded)
        self._conclude_ready()

    def finish(self) -> RoundOutput:
        while self._answers:
            self._take_answer()
        self._conclude_ready()
        for page, records in (("errors", self._arrived), ("resumed errors", self._resumed)):
            errors = [self._first_new_error(record) if record.findings else None for record in records]
            check_error_rate([] if self._is_muted else errors, self._plan.max_error_rate, self._space.store, page)
        self._room.close()
        return self._output

    def _first_new_error(self, record: AdmittedRecord) -> Finding | None:
        errors = new_errors(record, self._plan)
        if errors and record.case:
            raised = [Finding(each.check, "ERROR") for each in errors]
            note = UnfinishedRecord(record.id, record.first_read, record.position, None, b"", raised, is_note=True)
            self._output.ready.append(OutputRecord(self._plan.topics.errors, record.id.encode(), note.encode()))
        return errors[0] if errors else None

    def _arrive(self, record: AdmittedRecord) -> Case:
        case = record.case = record.case or open_case(self._plan, record)
        case.route, case.pool, case.is_circling = route_of(record, self._plan), record.pool, False
        record.skipped = self._plan.all_but(case.checks)
        if record.origin and (collector := self._room.find(record.origin)) and collector.case:
            case.answers = collector.case.answers | case.answers
        return case

    def _take_answer(self) -> None:
        if not self._prepared:
            upcoming = [self._answers[index] for index in range(min(len(self._answers), SLICE))]
            self._prepared = len(upcoming)
            self._prepare(upcoming)
        self._prepared -= 1
        answer = self._answers.popleft()
        if answer.kind == "tick":
            self._conclude_ready()
            passed = self._room.passed_by(answer)
            self._answers.extendleft(reversed(passed))
            self._prepared = 0 if passed else self._prepared
            return
        if answer.origin in self._ready_cases:
            self._conclude_ready()  # it may go on to wait for this very answer
        if answer.origin and (record := self._room.find(answer.origin)) and (case := record.case):
            decoded = self._objects.get(answer.origin, record.value) if case.waits else None
            if self._advancing.take(record, case, decoded, answer):
                self._resumed += [] if case.is_decided else [record]
                self._advance(record, case, decoded)

    def _prepare(self, answers: list[Answer]) -> None:
        self._conclude_ready()
        self._objects.clear()
        stored = [(each.position, each.event) for each in answers if each.kind == "event"]
        for origin in filter(None, (each.origin for each in answers)):
            if record := self._unread.get(origin) or self._room.find(origin):
                stored += [(origin, record.value), *_events_of(record)]
        self._objects.load(stored)

    def _advance(self, record: AdmittedRecord, case: Case, decoded: Any) -> None:
        is_done = self._advancing.advance(record, case, decoded)
        if is_done:
            self._room.release(record, case)
        if case.is_decided:
            decision = decide(record, self._passes)
            self._output.decisions.append(Decision(record, None, [], decision.verdicts))
            case.checks = [name for name in case.checks if name in case.unjudged]
            record.skipped = self._plan.all_but(case.checks)
        elif is_done:
            self._ready.append((record, decoded))
            self._ready_cases.add(record.first_read)

    def _conclude_ready(self) -> None:
        ready, self._ready, self._ready_cases = self._ready, [], set()
        reserve = self._reserving.reserve if self._plan.reserving else None
        enriched = self._enricher.enrich(ready) if self._enricher else [None] * len(ready)
        decisions, all_passed = self._output.decisions, list(self._passes.values())
        for (record, decoded), value in zip(ready, enriched, strict=True):
            if reserve is not None:
                reserve(record, decoded)
            if not record.findings and not record.skipped and (record.case is None or not record.case.todo):
                decisions.append(Decision(record, "VALIDATED", all_passed, None, value))
                continue
            if is_held(record.findings):  # by a reserving validator
                case = record.case or self._arrive(record)
                if not self._advancing.advance(record, case, decoded):
                    continue
            decisions.append(decision := decide(record, self._passes))
            decision.enriched = value if decision.status == "VALIDATED" else None
            if record.case:
                self._go_on_after(decision, record.case, decoded)

    def _go_on_after(self, decision: Decision, case: Case, decoded: Any) -> None:
        record, severities = decision.record, self._plan.severities
        if decision.status == "ERROR":
            self._room.release(record, case, may_return=True)
        elif shadows := [name for name in case.todo if severities.get(name) == "shadow" and name in case.checks]:
            case.is_decided, case.checks, record.skipped = True, shadows, self._plan.all_but(shadows)
            self._advance(record, case, decoded)


def _events_of(record: AdmittedRecord) -> Iterator[tuple[RecordPosition, bytes]]:
    for answer in record.case.answers.values() if record.case else ():
        if answer.kind == "event":
            yield answer.position, answer.event
