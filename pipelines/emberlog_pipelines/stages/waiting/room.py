"""Keeps a bucket's waiting records, their deadlines and the deferred answers, and publishes what changed in a round."""

from operator import attrgetter

import msgspec
from msgspec.structs import replace

from emberlog_pipelines.api.keys import position_id
from emberlog_pipelines.planning.plan import Plan
from emberlog_pipelines.stages.case import Answer, Case, Wait
from emberlog_pipelines.stages.messages import AdmittedRecord, OutputRecord, Parcel
from emberlog_pipelines.stages.oversize import fit_stored
from emberlog_pipelines.stages.unfinished import UnfinishedRecord
from emberlog_pipelines.stages.waiting.formats import AgendaEntry, ListedWait, Listing
from emberlog_pipelines.stages.workspace import Workspace
from emberlog_pipelines.state.clock import RecordPosition
from emberlog_pipelines.state.store import DEADLINES_QUEUE, DEFERRED_QUEUE, WAITING_MAP
from emberlog_pipelines.state.timers import Item, TimeQueue

ANSWER_DECODER = msgspec.msgpack.Decoder(Answer)

# This bounds a round's memory. The bucket's alarm then asks for another tick at once.
_MOST_EXPIRIES = 50_000
_LOG_ORDER = attrgetter("time", "position")


class _Visit(msgspec.Struct, gc=False):
    """A record that the round has looked for. It has a case, unless it was not there."""

    record: AdmittedRecord | None
    was_stored: bool = False
    stays: bool = False
    published: tuple[Wait, ...] = ()  # the waits that it had before the round
    listed: tuple[Wait, ...] = ()
    queued: tuple[Wait, ...] = ()  # the waits whose deadlines are in the queue
    is_changed: bool = False


class Room:
    """Serves one round in one bucket."""

    def __init__(self, plan: Plan, space: Workspace, parcel: Parcel) -> None:
        self._plan, self._space, self._parcel = plan, space, parcel
        self._records = space.open(WAITING_MAP)
        self._deadlines, self._deferred = (TimeQueue(space.store, name) for name in (DEADLINES_QUEUE, DEFERRED_QUEUE))
        self._asked = {each.name: each.ask for each in plan.awaiting if each.ask}
        self._visits: dict[RecordPosition, _Visit] = {}
        self._circling: list[AdmittedRecord] = []
        self._alarm, self._has_ticked, self._expiries_left = self._deadlines.earliest, False, _MOST_EXPIRIES

    def due_answers(self) -> list[Answer]:
        """Returns the answers before the horizon, in log order, and defers the others."""
        horizon, due = self._space.horizon(), []
        for answer in self._parcel.answers:
            if answer.time < horizon:
                due.append(answer)
            else:
                self._deferred.add((answer.time, msgspec.msgpack.encode(answer)))
        return sorted([*map(ANSWER_DECODER.decode, self._deferred.take_before(horizon)), *due], key=_LOG_ORDER)

    def passed_by(self, tick: Answer) -> list[Answer]:
        passed = self._deadlines.take_before(tick.position.timestamp, self._expiries_left)
        self._has_ticked, self._expiries_left = True, self._expiries_left - len(passed)
        return sorted(map(ANSWER_DECODER.decode, passed), key=_LOG_ORDER)

    def find(self, origin: RecordPosition) -> AdmittedRecord | None:
        visit = self._visit(origin)
        return visit.record if visit.stays else None

    def keep(self, record: AdmittedRecord, case: Case) -> None:
        """Call it after each change to a record that stays."""
        visit = self._change(record, case, tuple(case.waits))
        visit.record, visit.stays = record, True

    def release(self, record: AdmittedRecord, case: Case, *, may_return: bool = False) -> None:
        """A record that may return leaves an empty one behind, which collects its events meanwhile."""
        collects = may_return and any(each.name in case.todo for each in self._plan.awaiting)
        if collects or record.first_read in self._visits:
            visit = self._change(record, case, ())
            collector = Case(case.time, [], [*case.todo], case.route)
            visit.record, visit.stays = replace(record, key=None, value=b"", findings=[], case=collector), collects

    def send_round(self, record: AdmittedRecord, case: Case) -> None:
        case.is_circling = True
        self._circling.append(record)
        self.release(record, case, may_return=True)

    def close(self) -> None:
        topics, ready = self._plan.topics, self._parcel.ready
        for origin, visit in self._visits.items():
            if visit.is_changed and (record := visit.record) and record.case:
                stored = UnfinishedRecord.of(record, record.findings).encode() if visit.stays else None
                if visit.stays or visit.was_stored:
                    self._records.put(position_id(origin), stored)
                self._publish(visit, record, record.case)
        for record in self._circling:
            ready.append(
                OutputRecord(
                    topics.retries, record.id.encode(), fit_stored(UnfinishedRecord.of(record, record.findings))
                )
            )
        if self._has_ticked or self._deadlines.earliest != self._alarm:
            alarm = AgendaEntry(bucket=self._space.usage.bucket, deadline=self._deadlines.earliest)
            ready.append(OutputRecord(topics.agenda, alarm.key, alarm.encode()))
        self._deadlines.flush()
        self._deferred.flush()

    def _visit(self, origin: RecordPosition) -> _Visit:
        if (visit := self._visits.get(origin)) is None:
            visit = self._visits[origin] = _Visit(None)
            if (value := self._records.get(position_id(origin))) and (
                case := (stored := UnfinishedRecord.decode(value)).case
            ):
                skipped = self._plan.all_but(case.checks)
                fields = (stored.id, stored.key, stored.value, (), case.pool, skipped, stored.findings, None, case)
                visit.record = AdmittedRecord(stored.position, case.time, origin, *fields)
                visit.was_stored = visit.stays = True
                visit.published = visit.queued = tuple(case.waits)
                visit.listed = () if case.is_decided else visit.published
        return visit

    def _change(self, record: AdmittedRecord, case: Case, waits: tuple[Wait, ...]) -> _Visit:
        visit = self._visit(origin := record.first_read)
        for wait in visit.queued:
            if wait.until is not None and wait not in waits:
                self._deadlines.discard(_deadline(origin, case, wait.check, wait.until))
        for wait in waits:
            if wait.until is not None and wait not in visit.queued:
                self._deadlines.add(_deadline(origin, case, wait.check, wait.until))
        visit.queued, visit.is_changed = waits, True
        return visit

    def _publish(self, visit: _Visit, record: AdmittedRecord, case: Case) -> None:
        """A wait that began and ended within the round asks nobody."""
        topics, ready, origin = self._plan.topics, self._parcel.ready, record.first_read
        for wait in visit.queued:
            if wait not in visit.published and wait.kind == "call":
                request = UnfinishedRecord(
                    record.id, origin, origin, None, record.value, [], Case(wait.since, [], [], case.route)
                )
                ready.append(OutputRecord(topics.calls(wait.check), record.id.encode(), request.encode()))
            elif wait not in visit.published and wait.kind == "event" and wait.check in self._asked:
                ready.append(OutputRecord(self._asked[wait.check], record.id.encode(), record.value))
        if (waits := () if case.is_decided else visit.queued) != visit.listed:
            holds = {each.check: (each.reason, each.detail) for each in record.findings if each.result == "HOLD"}
            listed = [ListedWait(one.check, one.kind, one.since, one.until, *holds.get(one.check, ())) for one in waits]
            listing = Listing(id=record.id, origin=origin, route=case.route, waits=listed).encode() if waits else None
            ready.append(OutputRecord(topics.waiting, position_id(origin).encode(), listing))


def _deadline(origin: RecordPosition, case: Case, check: str, until: int) -> Item:
    return until, msgspec.msgpack.encode(Answer(origin, until, "deadline", origin, case.route, check))
