"""Second stage, bucketed by each lane's key: runs every validator that is neither a column nor a reserving one."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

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

    def process(self, messages: Sequence[Message], store: Store) -> list[Routed]:
        clock = LogClock(store)
        records = [message for message in messages if isinstance(message, AdmittedRecord)]
        with lookup_tables(self._plan, self._decoders, messages, store, clock):
            self._judge_singly([record for record in records if record.lane != AUDIT_LANE], store, clock)
            self._judge_frames([record for record in records if record.lane == 0])
            audits = list(self._audit([record for record in records if record.lane == AUDIT_LANE], clock))
        clock.flush()
        return [routed for message in (*messages, *audits) if (routed := _onward(message))]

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
    """Calls user code, and turns whatever happens into a finding. `decoded` is an exception if decoding failed."""
    try:
        answer = error(decoded) if isinstance(decoded, Exception) else method(decoded, *state)
    except StateError:
        raise  # tables are read while user code runs; their failure is the job's, not this record's
    except Exception as cause:
        answer = error(cause)
    return finding(validator.name, answer, validator.severity, validator._part)


def _onward(message: Message) -> Routed | None:
    """Routes a message to its bucket in the settle stage, or returns None if it ends here."""
    if isinstance(message, AdmittedRecord):
        if message.lane:  # only the first lane's copy needs to carry the bytes any further
            message.key, message.value = None, b""
        return None if message.lane == AUDIT_LANE else (message.id if message.pool is None else message.pool, message)
    if isinstance(message, LookupUpdate):
        return (None, replace(message, onward=False)) if message.onward else None
    return message.pool if isinstance(message, FeedEvent) else "", message
