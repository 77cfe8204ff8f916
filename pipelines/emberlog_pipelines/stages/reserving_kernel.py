"""Runs the reserving validators: their feeds' events first, and then each record that is ready for its status."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from emberlog_pipelines.api.validators import ReservingValidator
from emberlog_pipelines.api.verdicts import PASS, Finding, is_held, status_of
from emberlog_pipelines.planning.plan import Plan
from emberlog_pipelines.stages.case import Case
from emberlog_pipelines.stages.inputs import Decoders, object_slices
from emberlog_pipelines.stages.messages import NOT_APPLIED, AdmittedRecord, DeadLetter, FeedEvent
from emberlog_pipelines.stages.outputs import RoundOutput
from emberlog_pipelines.stages.workspace import Workspace
from emberlog_pipelines.state.pools import PoolLayout, Pools


class Reserving:
    """Serves one round in one bucket. `layouts` has each reserving validator's."""

    def __init__(self, plan: Plan, layouts: dict[str, PoolLayout], space: Workspace) -> None:
        self._plan, self._space = plan, space
        self._pools = {name: Pools(layout, space.store, space.clock) for name, layout in layouts.items()}
        for name, pools in self._pools.items():
            for states in pools.maps.values():
                space.track(name, states)
        self._checks = [(space.caller(each, each.check), self._pools[each.name]) for each in plan.reserving]

    def apply_events(self, events: Sequence[FeedEvent], decoders: Decoders, output: RoundOutput) -> None:
        for validator in self._plan.reserving:
            feed = validator.feed
            if feed and (
                own := self._space.clock.in_order(each for each in events if each.position.topic == feed.topic)
            ):
                caller = self._space.caller(validator, partial(_apply, validator))
                for some, objects in object_slices(
                    own, decoders.decode_again(feed.topic, [each.value for each in own])
                ):
                    for event, decoded in zip(some, objects, strict=True):
                        findings: list[Finding] = []
                        pool = caller.with_pool(decoded, self._pools[validator.name], event.pool, findings)
                        _conclude(event, pool, findings[0] if findings else None, feed.reports_topic, output)

    def reserve(self, record: AdmittedRecord, decoded: Any) -> None:
        """A record that one of them holds takes nothing, and comes here again once a person has decided."""
        case = record.case
        if case is not None and case.has_waited and status_of(record.findings) != "VALIDATED":
            ruled = {found.check for found in record.findings}
            case.todo += [name for name in self._pools if name not in ruled and name not in case.todo]
            return
        rulings = None if case is None else self._take_rulings(record)
        opened, findings = [], record.findings
        known = len(findings)
        for caller, pools in self._checks:
            if caller.name not in record.skipped and (case is None or self._starts(caller.name, case, findings)):
                before = len(findings)
                opened.append((caller.name, caller.with_pool(decoded, pools, record.pool, findings)))
                if rulings and caller.name in rulings and (len(findings) == before or findings[-1].result == "HOLD"):
                    findings[before:] = [rulings[caller.name]]
        status = status_of(findings) if findings else "VALIDATED"
        if findings and status != "FAILED" and is_held(findings):
            findings[known:] = [*(rulings or {}).values(), *(each for each in findings if each.result == "HOLD")]
            if case is not None:
                case.todo += [name for name, _ in opened if name in self._plan.requires and not _holds(name, findings)]
        elif status == "VALIDATED":
            # Only a shadow check can object by now, and its pool stays as it would if the check counted.
            objecting = [each.check for each in findings if each.result in ("FAIL", "ERROR")] if findings else findings
            for name, pool in opened:
                if name not in objecting:
                    pool.keep()

    def _take_rulings(self, record: AdmittedRecord) -> dict[str, Finding]:
        """Takes out the verdicts that people gave for the holds of reserving validators."""
        rulings = {each.check: each for each in record.findings if each.check in self._pools}
        rulings = {name: each for name, each in rulings.items() if name not in record.skipped}
        record.findings = [each for each in record.findings if each.check not in rulings]
        return rulings

    def _starts(self, name: str, case: Case, findings: list[Finding]) -> bool:
        if name in case.todo:
            if not case.is_ready(self._plan.requires.get(name, ()), findings):
                return False
            case.start(name, findings)
        return True


def _holds(name: str, findings: list[Finding]) -> bool:
    return any((each.check, each.result) == (name, "HOLD") for each in findings)


def _apply(validator: ReservingValidator, event: Any, pool: Any) -> object:
    answer = validator.apply(event, pool) or PASS
    if getattr(answer, "result", None) == "HOLD":
        raise TypeError("an event can't be held: return None, warn(reason) or fail(reason)")
    return answer


def _conclude(event: FeedEvent, pool: Any, found: Finding | None, reports_topic: str, output: RoundOutput) -> None:
    if found and found.result == "ERROR":
        detail = f"{found.check} raised {found.reason}: {found.detail}"
        output.dead_letters.append(DeadLetter(event.position, event.key, event.value, NOT_APPLIED, detail))
        return
    pool.keep()
    if found and found.result != "PASS":
        output.reports.setdefault(reports_topic, []).append((event.id, found))
