"""Third stage, bucketed by pool: gathers each record's findings, reserves, and gives the status.

Every lane of a record arrives in the same batch, so gathering needs no state. A batch's events go before its records:
an event written before a record must be seen by it.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec

from emberlog_common.errors import JobError
from emberlog_pipelines.api.validators import ReservingValidator
from emberlog_pipelines.api.verdicts import PASS, Finding, merged, status_of
from emberlog_pipelines.planning.plan import Plan
from emberlog_pipelines.stages.inputs import Decoders, object_slices
from emberlog_pipelines.stages.messages import NOT_APPLIED, AdmittedRecord, DeadLetter, FeedEvent, Parcel
from emberlog_pipelines.stages.outputs import Decision, RoundOutput
from emberlog_pipelines.stages.workspace import Workspace
from emberlog_pipelines.state.pools import PoolLayout, Pools
from emberlog_pipelines.state.store import Store, load, save

_ERROR_WINDOW = 1000  # a bucket's latest records that count, unless the batch itself has more
_LEAST_SAMPLE = 100
_ERRORS_PAGE = "errors"
_ERRORS_DECODER = msgspec.msgpack.Decoder(bytes)


class Settle:
    """Serves one round in one bucket. `layouts` has each reserving validator's."""

    def __init__(self, plan: Plan, layouts: dict[str, PoolLayout], space: Workspace, parcel: Parcel) -> None:
        self._plan, self._space = plan, space
        self._pools = {name: Pools(layout, space.store, space.clock) for name, layout in layouts.items()}
        for name, pools in self._pools.items():
            for states in pools.maps.values():
                space.track(name, states)
        self._checks = [(space.caller(each, each.check), self._pools[each.name]) for each in plan.reserving]
        self.output = RoundOutput(dead_letters=parcel.dead_letters, ready=parcel.ready, usage=parcel.usage)

    def apply_events(self, events: Sequence[FeedEvent], decoders: Decoders) -> None:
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
                        self._conclude(event, pool, findings[0] if findings else None, feed.reports_topic)

    def reserve_each(self, records: Sequence[AdmittedRecord], objects: Sequence[Any]) -> None:
        for record, decoded in zip(records, objects, strict=True):
            opened, findings = [], record.findings
            for caller, pools in self._checks:
                if caller.name not in record.skipped:
                    opened.append(caller.with_pool(decoded, pools, record.pool, findings))
            if not findings or status_of(findings) == "VALIDATED":
                for pool in opened:
                    pool.keep()

    def decide(self, records: Sequence[AdmittedRecord]) -> None:
        passes = {name: Finding(name, "PASS") for name in self._plan.check_names}
        all_passed = list(passes.values())
        self.output.decisions = [
            _decide(record, passes) if record.findings or record.skipped else Decision(record, "VALIDATED", all_passed)
            for record in records
        ]
        _check_error_rate(self.output.decisions, self._plan.max_error_rate, self._space.store)

    def _conclude(self, event: FeedEvent, pool: Any, found: Finding | None, reports_topic: str) -> None:
        if found and found.result == "ERROR":
            detail = f"{found.check} raised {found.reason}: {found.detail}"
            self.output.dead_letters.append(DeadLetter(event.position, event.key, event.value, NOT_APPLIED, detail))
            return
        pool.keep()
        if found and found.result != "PASS":
            self.output.reports.setdefault(reports_topic, []).append((event.id, found))


def gather(records: list[AdmittedRecord]) -> list[AdmittedRecord]:
    """Joins the lanes' copies of each record into one, with all their findings."""
    if not any(record.lane for record in records):
        return records
    first_lane = {record.position: record for record in records if not record.lane}
    for record in records:
        if record.lane:
            first_lane[record.position].findings += record.findings
    return list(first_lane.values())


def _apply(validator: ReservingValidator, event: Any, pool: Any) -> object:
    return validator.apply(event, pool) or PASS


def _decide(record: AdmittedRecord, passes: dict[str, Finding]) -> Decision:
    by_check: dict[str, list[Finding]] = {name: [] for name in passes}
    for found in record.findings:
        by_check.setdefault(found.check, []).append(found)
    findings = [
        merged(some) if some else passes[name] for name, some in by_check.items() if some or name not in record.skipped
    ]
    return Decision(record, status_of(findings), findings)


def _check_error_rate(decisions: Sequence[Decision], max_rate: float, store: Store) -> None:
    """Stops a job whose validators keep raising. The batch is not committed, so mended code judges it afresh."""
    if not decisions:
        return
    erred, last = bytearray(len(decisions)), None
    for row, decision in enumerate(decisions):
        if decision.status != "VALIDATED" and (errors := [one for one in decision.findings if one.result == "ERROR"]):
            erred[row], last = 1, errors[0]
    recent = ((load(store, _ERRORS_PAGE, _ERRORS_DECODER) or b"") + erred)[-max(_ERROR_WINDOW, len(erred)) :]
    if last and len(recent) >= _LEAST_SAMPLE and recent.count(1) > max_rate * len(recent):
        raise JobError(
            f"{recent.count(1)} of the last {len(recent)} records met an error, above max_error_rate ({max_rate}); "
            f"{last.check} raised {last.reason}: {(last.detail or '').partition(chr(10))[0]}"
        )
    save(store, _ERRORS_PAGE, recent[-_ERROR_WINDOW:])
