"""Second stage, bucketed by each lane's key: runs every validator that is neither a column nor a reserving one."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from emberlog_common.errors import StateError
from emberlog_pipelines.api.records import to_frame
from emberlog_pipelines.api.validators import Check, KeyedValidator
from emberlog_pipelines.api.verdicts import Finding, error, finding
from emberlog_pipelines.planning.plan import AUDIT_LANE, Plan
from emberlog_pipelines.stages.inputs import Decoders
from emberlog_pipelines.stages.lookups import lookup_tables
from emberlog_pipelines.stages.messages import AdmittedRecord, FeedEvent, LookupUpdate, Message, OutputRecord, Routed
from emberlog_pipelines.stages.outputs import Encoders
from emberlog_pipelines.state.clock import LogClock, log_position
from emberlog_pipelines.state.codec import StateCodec
from emberlog_pipelines.state.map_kernel import PagedMap
from emberlog_pipelines.state.store import Store


class Judge:
    def __init__(self, plan: Plan, decoders: Decoders, encoders: Encoders) -> None:
        self._plan, self._decoders, self._encoders = plan, decoders, encoders
        self._keyed = [validator for lane in plan.lanes for validator in lane.keyed]
        self._codecs = {validator.name: StateCodec(validator.name, validator.state) for validator in self._keyed}

    def process(self, items: Sequence[Message], store: Store) -> list[Routed]:
        clock = LogClock(store)
        records = [item for item in items if isinstance(item, AdmittedRecord)]
        with lookup_tables(self._plan, self._decoders, items, store, clock):
            self._judge_singly([record for record in records if record.lane != AUDIT_LANE], store, clock)
            self._judge_frames([record for record in records if record.lane == 0])
            audits = list(self._audit([record for record in records if record.lane == AUDIT_LANE], clock))
        clock.flush()
        return [routed for item in (*items, *audits) if (routed := _onward(item))]

    def _judge_singly(self, records: list[AdmittedRecord], store: Store, clock: LogClock) -> None:
        if not self._keyed and not self._plan.lanes[0].stateless:
            return
        states = {keyed.name: PagedMap(store, f"keyed/{keyed.name}", clock, keyed.ttl) for keyed in self._keyed}
        for record, decoded in self._decoders.with_records(self._plan.source.topic, clock, records):
            lane = self._plan.lanes[record.lane]
            for stateless in lane.stateless:
                if stateless.name not in record.skipped:
                    record.findings.append(attempt(stateless, stateless.check, decoded))
            for keyed in lane.keyed:
                if keyed.name not in record.skipped:
                    record.findings.append(self._check_keyed(keyed, decoded, record.lane_key, states[keyed.name]))
        for state in states.values():
            state.flush()

    def _check_keyed(self, validator: KeyedValidator, decoded: Any, key: str | None, states: PagedMap) -> Finding:
        codec = self._codecs[validator.name]
        stored = None if key is None else states.get(key)
        state = validator.state() if stored is None else codec.decode(stored)
        found = attempt(validator, validator.check, decoded, state)
        if key is not None and found.result != "ERROR":
            try:
                states.put(key, codec.encode(state))
            except (TypeError, ValueError, OverflowError, RecursionError) as unfit:
                return finding(validator.name, error(unfit))
        return found

    def _judge_frames(self, records: list[AdmittedRecord]) -> None:
        for validator in self._plan.frames:
            from emberlog_pipelines.stages.frames import check_frame  # needs pandas, which a test may do without

            if own := sorted((record for record in records if validator.name not in record.skipped), key=log_position):
                values = self._decoders.decode_again(self._plan.source.topic, [record.value for record in own])
                for record, answer in zip(own, check_frame(validator, values), strict=True):
                    record.findings.append(finding(validator.name, answer, validator.severity, validator._part))

    def _audit(self, records: list[AdmittedRecord], clock: LogClock) -> Iterator[OutputRecord]:
        if not records:
            return
        in_order = [record.value for _, _, record in clock.timeline(records)]
        values = self._decoders.decode_again(self._plan.source.topic, in_order)
        for audit in self._plan.audits:
            if audit.name not in records[0].skipped:
                topic = self._plan.topic_of(audit)
                for key, value in audit.audit(to_frame(values)):
                    yield OutputRecord(records[0].round, topic, key.encode(), self._encoders.encode_one(topic, value))


def attempt(validator: Check, method: Callable[..., object], decoded: Any, *state: Any) -> Finding:
    """`record` is an exception if it could not be made into a Python object."""
    try:
        answer = error(decoded) if isinstance(decoded, Exception) else method(decoded, *state)
    except StateError:
        raise  # tables are read while user code runs; their failure is the job's, not this record's
    except Exception as cause:
        answer = error(cause)
    return finding(validator.name, answer, validator.severity, validator._part)


def _onward(item: Message) -> Routed | None:
    if isinstance(item, AdmittedRecord):
        if item.lane:  # the first lane's ticket carries the record
            item.key, item.value = None, b""
        return None if item.lane == AUDIT_LANE else (item.id if item.pool is None else item.pool, item)
    if isinstance(item, LookupUpdate):
        return (None, LookupUpdate(item.round, item.position, item.key, item.value)) if item.onward else None
    return item.pool if isinstance(item, FeedEvent) else "", item
