"""Second stage, bucketed by each lane's key: runs every validator that is neither a column nor a reserving one."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from emberlog_common.errors import StateError
from emberlog_pipelines.api.records import to_frame
from emberlog_pipelines.api.validators import Check, KeyedValidator
from emberlog_pipelines.api.verdicts import Finding, error, finding
from emberlog_pipelines.planning.inputs import Decoders
from emberlog_pipelines.planning.plan import AUDIT_LANE, Plan
from emberlog_pipelines.stages.outputs import Encoders
from emberlog_pipelines.stages.tables import lookup_tables
from emberlog_pipelines.stages.tickets import Entry, Event, Item, Publication, Routed, Ticket, log_position
from emberlog_pipelines.state.clock import LogClock
from emberlog_pipelines.state.codec import StateCodec
from emberlog_pipelines.state.map_kernel import PagedMap
from emberlog_pipelines.state.store import Store


class Judge:
    def __init__(self, plan: Plan, decoders: Decoders, encoders: Encoders) -> None:
        self._plan, self._decoders, self._encoders = plan, decoders, encoders
        self._keyed = [validator for lane in plan.lanes for validator in lane.keyed]
        self._codecs = {validator.name: StateCodec(validator.name, validator.state) for validator in self._keyed}

    def process(self, items: Sequence[Item], store: Store) -> list[Routed]:
        clock = LogClock(store)
        tickets = [item for item in items if isinstance(item, Ticket)]
        with lookup_tables(self._plan, self._decoders, items, store, clock):
            self._judge_singly([ticket for ticket in tickets if ticket.lane != AUDIT_LANE], store, clock)
            self._judge_frames([ticket for ticket in tickets if ticket.lane == 0])
            audits = list(self._audit([ticket for ticket in tickets if ticket.lane == AUDIT_LANE], clock))
        clock.flush()
        return [routed for item in (*items, *audits) if (routed := _onward(item))]

    def _judge_singly(self, tickets: list[Ticket], store: Store, clock: LogClock) -> None:
        if not self._keyed and not self._plan.lanes[0].stateless:
            return
        states = {keyed.name: PagedMap(store, f"keyed/{keyed.name}", clock, keyed.ttl) for keyed in self._keyed}
        for ticket, record in self._decoders.with_records(self._plan.source.topic, clock, tickets):
            lane = self._plan.lanes[ticket.lane]
            for stateless in lane.stateless:
                if stateless.name not in ticket.skipped:
                    ticket.findings.append(attempt(stateless, stateless.check, record))
            for keyed in lane.keyed:
                if keyed.name not in ticket.skipped:
                    ticket.findings.append(self._check_keyed(keyed, record, ticket.lane_key, states[keyed.name]))
        for state in states.values():
            state.flush()

    def _check_keyed(self, validator: KeyedValidator, record: Any, key: str | None, states: PagedMap) -> Finding:
        codec = self._codecs[validator.name]
        stored = None if key is None else states.get(key)
        state = validator.state() if stored is None else codec.decode(stored)
        found = attempt(validator, validator.check, record, state)
        if key is not None and found.result != "ERROR":
            try:
                states.put(key, codec.encode(state))
            except (TypeError, ValueError, OverflowError, RecursionError) as unfit:
                return finding(validator.name, error(unfit))
        return found

    def _judge_frames(self, tickets: list[Ticket]) -> None:
        for validator in self._plan.frames:
            from emberlog_pipelines.stages.frames import check_frame  # needs pandas, which a test may do without

            if own := sorted((ticket for ticket in tickets if validator.name not in ticket.skipped), key=log_position):
                values = self._decoders.decode_again(self._plan.source.topic, [ticket.value for ticket in own])
                for ticket, answer in zip(own, check_frame(validator, values), strict=True):
                    ticket.findings.append(finding(validator.name, answer, validator.severity, validator._part))

    def _audit(self, tickets: list[Ticket], clock: LogClock) -> Iterator[Publication]:
        if not tickets:
            return
        in_order = [ticket.value for _, _, ticket in clock.timeline(tickets)]
        values = self._decoders.decode_again(self._plan.source.topic, in_order)
        for audit in self._plan.audits:
            if audit.name not in tickets[0].skipped:
                topic = self._plan.topic_of(audit)
                for key, value in audit.audit(to_frame(values)):
                    yield Publication(tickets[0].round, topic, key.encode(), self._encoders.encode_one(topic, value))


def attempt(validator: Check, method: Callable[..., object], record: Any, *state: Any) -> Finding:
    """`record` is an exception if it could not be made into a Python object."""
    try:
        answer = error(record) if isinstance(record, Exception) else method(record, *state)
    except StateError:
        raise  # tables are read while user code runs; their failure is the job's, not this record's
    except Exception as cause:
        answer = error(cause)
    return finding(validator.name, answer, validator.severity, validator._part)


def _onward(item: Item) -> Routed | None:
    if isinstance(item, Ticket):
        if item.lane:  # the first lane's ticket carries the record
            item.key, item.value = None, b""
        return None if item.lane == AUDIT_LANE else (item.id if item.pool is None else item.pool, item)
    if isinstance(item, Entry):
        return (None, Entry(item.round, item.position, item.key, item.value)) if item.onward else None
    return item.pool if isinstance(item, Event) else "", item
