"""Third stage, bucketed by pool: gathers each record's findings, reserves, and gives the status.

Every lane of a record arrives in the same batch, so gathering needs no state. A batch's events go before its records:
an event written before a record must be seen by it.
"""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from emberlog_pipelines.api.validators import Feed, ReservingValidator
from emberlog_pipelines.api.verdicts import PASS, Finding, error, finding, merged, status_of
from emberlog_pipelines.planning.inputs import Decoders
from emberlog_pipelines.planning.plan import Plan
from emberlog_pipelines.stages.error_rate import watch_errors
from emberlog_pipelines.stages.judge import attempt
from emberlog_pipelines.stages.outputs import Decision, Outcomes
from emberlog_pipelines.stages.tables import lookup_tables
from emberlog_pipelines.stages.tickets import DeadLetter, Event, Item, Publication, Ticket, log_position
from emberlog_pipelines.state.clock import LogClock
from emberlog_pipelines.state.pools import OpenPool, PoolLayout, Pools
from emberlog_pipelines.state.store import Store

NOT_APPLIED = "not_applied"
_CHECK = attrgetter("check")


class Settle:
    def __init__(self, plan: Plan, decoders: Decoders) -> None:
        self._plan, self._decoders = plan, decoders
        self._check_names = list(plan.check_names)
        self._layouts = {validator.name: PoolLayout(validator.name, validator.state) for validator in plan.reserving}

    def process(self, items: Sequence[Item], store: Store) -> list[Outcomes]:
        outcomes = Outcomes(
            dead_letters=[item for item in items if isinstance(item, DeadLetter)],
            publications=[item for item in items if isinstance(item, Publication)],
        )
        clock, tickets = LogClock(store), _gather(items)
        pools = {name: Pools(layout, store, clock) for name, layout in self._layouts.items()}
        with lookup_tables(self._plan, self._decoders, items, store, clock):
            for validator in self._plan.reserving:
                if feed := validator.feed:
                    events = [item for item in items if isinstance(item, Event) and item.position.topic == feed.topic]
                    for event, record in self._decoders.with_records(feed.topic, clock, events):
                        _apply(validator, feed, event, record, pools[validator.name], outcomes)
            if self._plan.reserving:
                for ticket, record in self._decoders.with_records(self._plan.source.topic, clock, tickets):
                    self._reserve(ticket, record, pools)
        for each in pools.values():
            each.flush()
        clock.flush()
        if items[0].round.muted:
            return []
        outcomes.decisions = [self._decide(ticket) for ticket in sorted(tickets, key=log_position)]
        watch_errors(outcomes.decisions, self._plan.max_error_rate, store)
        return [outcomes]

    def _reserve(self, ticket: Ticket, record: Any, pools: dict[str, Pools]) -> None:
        opened = []
        for validator in self._plan.reserving:
            if validator.name not in ticket.skipped:
                opened.append(OpenPool(pools[validator.name], ticket.pool))
                ticket.findings.append(_run(validator, validator.check, record, opened[-1]))
        if status_of(ticket.findings) == "VALIDATED":
            for pool in opened:
                pool.keep()

    def _decide(self, ticket: Ticket) -> Decision:
        if list(map(_CHECK, ticket.findings)) == self._check_names:  # as is usual: nothing to merge, add or sort
            return Decision(ticket, status_of(ticket.findings), ticket.findings)
        by_check: dict[str, list[Finding]] = {name: [] for name in self._check_names}
        for found in ticket.findings:
            by_check.setdefault(found.check, []).append(found)
        findings = [
            merged(some) if some else Finding(name, "PASS")
            for name, some in by_check.items()
            if some or name not in ticket.skipped
        ]
        return Decision(ticket, status_of(findings), findings)


def _gather(items: Sequence[Item]) -> list[Ticket]:
    tickets = [item for item in items if isinstance(item, Ticket)]
    if not any(ticket.lane for ticket in tickets):
        return tickets
    first_lane = {ticket.position: ticket for ticket in tickets if not ticket.lane}
    for ticket in tickets:
        if ticket.lane:
            first_lane[ticket.position].findings += ticket.findings
    return list(first_lane.values())


def _apply(validator: ReservingValidator, feed: Feed, event: Event, record: Any, pools: Pools, into: Outcomes) -> None:
    pool = OpenPool(pools, event.pool)
    found = _run(validator, lambda record, state: validator.apply(record, state) or PASS, record, pool)
    if found.result == "ERROR":
        detail = f"{found.check} raised {found.reason}: {found.detail}"
        into.dead_letters.append(DeadLetter(event.round, event.position, event.key, event.value, NOT_APPLIED, detail))
        return
    pool.keep()
    if found.result != "PASS":
        into.reports.setdefault(feed.reports_topic, []).append((event.id, found))


def _run(validator: ReservingValidator, method: Callable[[Any, Any], object], record: Any, pool: OpenPool) -> Finding:
    found = attempt(validator, method, record, pool.state)
    if found.result != "ERROR":
        try:
            pool.seal()
        except (TypeError, ValueError, OverflowError, RecursionError, AttributeError) as unfit:
            return finding(validator.name, error(unfit))
    return found
