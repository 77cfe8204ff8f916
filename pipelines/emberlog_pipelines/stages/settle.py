"""Third stage, bucketed by pool: gathers each record's findings, reserves, and gives the status.

Every lane of a record arrives in the same batch, so gathering needs no state. A batch's events go before its records:
an event written before a record must be seen by it.
"""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import msgspec

from emberlog_common.errors import JobError
from emberlog_pipelines.api.validators import Feed, ReservingValidator
from emberlog_pipelines.api.verdicts import PASS, Finding, error, finding, merged, status_of
from emberlog_pipelines.planning.plan import Plan
from emberlog_pipelines.stages.inputs import Decoders
from emberlog_pipelines.stages.judge import attempt
from emberlog_pipelines.stages.lookups import lookup_tables
from emberlog_pipelines.stages.messages import AdmittedRecord, DeadLetter, FeedEvent, Message, OutputRecord
from emberlog_pipelines.stages.outputs import Decision, RoundOutput
from emberlog_pipelines.state.clock import LogClock, log_position
from emberlog_pipelines.state.pools import OpenPool, PoolLayout, Pools
from emberlog_pipelines.state.store import Store, load, save

NOT_APPLIED = "not_applied"
_CHECK = attrgetter("check")
_ERROR_WINDOW = 1000  # a bucket's latest records that count, unless the batch itself has more
_LEAST_SAMPLE = 100
_ERRORS_PAGE = "errors"
_ERRORS_DECODER = msgspec.msgpack.Decoder(bytes)


class Settle:
    def __init__(self, plan: Plan, decoders: Decoders) -> None:
        self._plan, self._decoders = plan, decoders
        self._check_names = list(plan.check_names)
        self._layouts = {validator.name: PoolLayout(validator.name, validator.state) for validator in plan.reserving}

    def process(self, messages: Sequence[Message], store: Store) -> list[RoundOutput]:
        output = RoundOutput(
            dead_letters=[each for each in messages if isinstance(each, DeadLetter)],
            ready=[each for each in messages if isinstance(each, OutputRecord)],
        )
        clock, records = LogClock(store), _gather(messages)
        events = [each for each in messages if isinstance(each, FeedEvent)]
        pools = {name: Pools(layout, store, clock) for name, layout in self._layouts.items()}
        with lookup_tables(self._plan, self._decoders, messages, store, clock):
            for validator in self._plan.reserving:
                if feed := validator.feed:
                    own = [event for event in events if event.position.topic == feed.topic]
                    for event, decoded in self._decoders.with_records(feed.topic, clock, own):
                        _apply(validator, feed, event, decoded, pools[validator.name], output)
            if self._plan.reserving:
                for record, decoded in self._decoders.with_records(self._plan.source.topic, clock, records):
                    self._reserve(record, decoded, pools)
        for each in pools.values():
            each.flush()
        clock.flush()
        if messages[0].round.muted:
            return []
        output.decisions = [self._decide(record) for record in sorted(records, key=log_position)]
        _check_error_rate(output.decisions, self._plan.max_error_rate, store)
        return [output]

    def _reserve(self, record: AdmittedRecord, decoded: Any, pools: dict[str, Pools]) -> None:
        opened = []
        for validator in self._plan.reserving:
            if validator.name not in record.skipped:
                opened.append(OpenPool(pools[validator.name], record.pool))
                record.findings.append(_run(validator, validator.check, decoded, opened[-1]))
        if status_of(record.findings) == "VALIDATED":
            for pool in opened:
                pool.keep()

    def _decide(self, record: AdmittedRecord) -> Decision:
        if list(map(_CHECK, record.findings)) == self._check_names:  # as is usual: nothing to merge, add or sort
            return Decision(record, status_of(record.findings), record.findings)
        by_check: dict[str, list[Finding]] = {name: [] for name in self._check_names}
        for found in record.findings:
            by_check.setdefault(found.check, []).append(found)
        findings = [
            merged(some) if some else Finding(name, "PASS")
            for name, some in by_check.items()
            if some or name not in record.skipped
        ]
        return Decision(record, status_of(findings), findings)


def _gather(messages: Sequence[Message]) -> list[AdmittedRecord]:
    """Joins the lanes' copies of each record into one, with all their findings."""
    records = [each for each in messages if isinstance(each, AdmittedRecord)]
    if not any(record.lane for record in records):
        return records
    first_lane = {record.position: record for record in records if not record.lane}
    for record in records:
        if record.lane:
            first_lane[record.position].findings += record.findings
    return list(first_lane.values())


def _apply(
    validator: ReservingValidator, feed: Feed, event: FeedEvent, decoded: Any, pools: Pools, into: RoundOutput
) -> None:
    pool = OpenPool(pools, event.pool)
    found = _run(validator, lambda decoded, state: validator.apply(decoded, state) or PASS, decoded, pool)
    if found.result == "ERROR":
        detail = f"{found.check} raised {found.reason}: {found.detail}"
        into.dead_letters.append(DeadLetter(event.round, event.position, event.key, event.value, NOT_APPLIED, detail))
        return
    pool.keep()
    if found.result != "PASS":
        into.reports.setdefault(feed.reports_topic, []).append((event.id, found))


def _run(validator: ReservingValidator, method: Callable[[Any, Any], object], decoded: Any, pool: OpenPool) -> Finding:
    found = attempt(validator, method, decoded, pool.state)
    if found.result != "ERROR":
        try:
            pool.seal()
        except (TypeError, ValueError, OverflowError, RecursionError, AttributeError) as unfit:
            return finding(validator.name, error(unfit))
    return found


def _check_error_rate(decisions: Sequence[Decision], max_rate: float, store: Store) -> None:
    """Stops a job whose validators keep raising. The batch is not committed, so mended code judges it afresh."""
    if not decisions:
        return
    errors = [next((found for found in each.findings if found.result == "ERROR"), None) for each in decisions]
    recent = (load(store, _ERRORS_PAGE, _ERRORS_DECODER) or b"") + bytes(found is not None for found in errors)
    recent = recent[-max(_ERROR_WINDOW, len(errors)) :]
    last = next(filter(None, reversed(errors)), None)
    if last and len(recent) >= _LEAST_SAMPLE and recent.count(1) > max_rate * len(recent):
        raise JobError(
            f"{recent.count(1)} of the last {len(recent)} records met an error, above max_error_rate ({max_rate}); "
            f"{last.check} raised {last.reason}: {(last.detail or '').partition(chr(10))[0]}"
        )
    save(store, _ERRORS_PAGE, recent[-_ERROR_WINDOW:])
