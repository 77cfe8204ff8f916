"""Takes a record's case as far as it can go: runs what is ready, starts waits, and ends them with their answers."""

from functools import partial
from typing import Any

from emberlog_pipelines.api.validators import BytesValidator
from emberlog_pipelines.api.verdicts import DEADLINE, Finding, finding, merged, milliseconds, status_of, weighed
from emberlog_pipelines.planning.plan import Plan
from emberlog_pipelines.stages.case import Answer, Case, Wait
from emberlog_pipelines.stages.inputs import ObjectCache
from emberlog_pipelines.stages.messages import AdmittedRecord
from emberlog_pipelines.stages.waiting.room import Room
from emberlog_pipelines.stages.workspace import Workspace


class Advancing:
    """Serves one round in one bucket."""

    def __init__(self, plan: Plan, space: Workspace, room: Room, events: ObjectCache) -> None:
        self._plan, self._room, self._events = plan, room, events
        self._awaiting = {each.name: each for each in plan.awaiting}
        self._judging = {each.name: space.caller(each, partial(_with_event, each.check)) for each in plan.awaiting}
        self._expiring = {each.name: space.caller(each, each.expired) for each in plan.awaiting}
        self._waiting = {*self._awaiting, *plan.calls}
        self._circling = plan.circling
        elsewhere = {*self._waiting, *self._circling, *(each.name for each in plan.reserving)}
        self._inline = {
            name: [(each, space.caller(each, each.check)) for each in plan.lanes[0].stateless if each.name == name]
            for name in plan.check_names
            if name not in elsewhere
        }

    def advance(self, record: AdmittedRecord, case: Case, decoded: Any) -> bool:
        """Returns true if nothing is left to wait for. Otherwise the record is in the room, or circles."""
        while True:
            ready = self._run_inline(record, case, decoded)
            if not case.is_decided and status_of(record.findings) == "FAILED":
                case.todo += {*(wait.check for wait in case.waits), *_holds(record)}
                case.waits, record.findings = [], [each for each in record.findings if each.result != "HOLD"]
                return True
            if not case.waits and not self._circling.isdisjoint(ready):
                self._room.send_round(record, case)
                return False
            self._start_waits(record, case, ready)
            early = [case.answers[wait.check] for wait in case.waits if wait.check in case.answers]
            taken = [self.take(record, case, decoded, answer) for answer in early]
            if not any(taken):
                break
        if case.waits:
            self._room.keep(record, case)
        return not case.waits

    def take(self, record: AdmittedRecord, case: Case, decoded: Any, answer: Answer) -> bool:
        """Returns true if the answer ends a wait."""
        check = answer.check
        wait = next((each for each in case.waits if each.check == check), None)
        if wait is None and check in case.todo and answer.kind in ("event", "call") and check not in case.answers:
            case.answers[check] = answer
            self._room.keep(record, case)
        if wait is None or answer.kind not in (wait.kind, "deadline", "decision"):
            return False
        case.answers.pop(check, None)
        if (
            wait.until is not None
            and (answer.position.timestamp if answer.kind == "event" else answer.time) > wait.until
        ):
            return False
        case.waits.remove(wait)
        case.time = max(case.time, answer.time)
        findings = self._findings(record, case, decoded, wait, answer)
        record.findings = [each for each in record.findings if (each.check, each.result) != (check, "HOLD")] + findings
        if answer.kind == "event" and any(each.result == "ERROR" for each in findings):
            case.answers[check] = answer  # a retry needs it
        return True

    def _run_inline(self, record: AdmittedRecord, case: Case, decoded: Any) -> list[str]:
        """Returns the checks that are ready and can't run here."""
        plan = self._plan
        while True:
            ready = [
                name
                for name in case.todo
                if name not in record.skipped and case.is_ready(plan.requires.get(name, ()), record.findings)
            ]
            if not (inline := [name for name in ready if name in self._inline]):
                return [name for name in ready if case.is_decided or plan.severities.get(name) != "shadow"]
            for name in inline:
                case.start(name, record.findings)
                for validator, caller in self._inline[name]:
                    if isinstance(validator, BytesValidator):
                        caller.alone(validator.prepare(record.value, record.first_read.timestamp), record.findings)
                    else:
                        caller.alone(decoded, record.findings)

    def _start_waits(self, record: AdmittedRecord, case: Case, ready: list[str]) -> None:
        now = case.time
        for name in filter(self._waiting.__contains__, ready):
            case.start(name, record.findings)
            if validator := self._awaiting.get(name):
                case.waits.append(Wait(name, "event", now, now + milliseconds(validator.deadline)))
            else:
                case.waits.append(Wait(name, "call", now))
        for name, held in _holds(record).items():
            if name not in case.unjudged:
                case.waits.append(Wait(name, "decision", now, held.expiry and now + held.expiry[0]))
        case.has_waited |= bool(case.waits)

    def _findings(self, record: AdmittedRecord, case: Case, decoded: Any, wait: Wait, answer: Answer) -> list[Finding]:
        check, findings = wait.check, list[Finding]()
        if answer.found:
            return [weighed(answer.found, self._plan.severities.get(check, "error"))]
        if wait.kind == "decision":
            expiry = _holds(record)[check].expiry
            return [expiry[1] if expiry else finding(check, DEADLINE)]
        if check not in self._awaiting:
            case.todo.append(check)  # it was removed, or is another kind of validator by now
        elif answer.kind == "event":
            event = self._events.get(answer.position, answer.event)
            unreadable = next((each for each in (decoded, event) if isinstance(each, Exception)), None)
            self._judging[check].alone(unreadable or (decoded, event), findings)
        else:
            self._expiring[check].alone(decoded, findings)
        return findings


def _with_event(check: Any, both: tuple[Any, Any]) -> Any:
    return check(*both)


def _holds(record: AdmittedRecord) -> dict[str, Finding]:
    held = [each for each in record.findings if each.result == "HOLD"]
    return {each.check: merged([one for one in held if one.check == each.check]) for each in held}
