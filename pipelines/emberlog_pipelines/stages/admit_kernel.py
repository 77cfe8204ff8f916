"""First stage, bucketed by id: drops repeats, and turns bad records into dead letters."""

# Cython checks the C types, which mypy cannot read.
# mypy: disable-error-code="import-untyped, untyped-decorator"

from collections import defaultdict
from collections.abc import Sequence
from hashlib import blake2b
from operator import attrgetter
from typing import Any

import cython
import pyarrow as pa
from msgspec.structs import replace

from emberlog_connectors.formats.envelope import CHANGE, DELETE, TRUNCATE
from emberlog_connectors.framed.frames import GUID_FRAME_SIZE
from emberlog_pipelines.api.keys import POSITION, key_column, position_id
from emberlog_pipelines.api.records import to_objects
from emberlog_pipelines.api.validators import AwaitingValidator
from emberlog_pipelines.planning.plan import InputTopic, Plan
from emberlog_pipelines.stages.inputs import Decoders
from emberlog_pipelines.stages.known_findings import add_what_is_known
from emberlog_pipelines.stages.messages import (
    AdmittedRecord,
    DeadLetter,
    FeedEvent,
    InputRecord,
    LookupUpdate,
    OutputRecord,
    Parcel,
    Removal,
)
from emberlog_pipelines.stages.oversize import MAX_COPIED_BYTES, TOO_LARGE
from emberlog_pipelines.stages.unfinished import UnfinishedRecord
from emberlog_pipelines.stages.waiting.matching import Matching, answers_in
from emberlog_pipelines.stages.workspace import Workspace
from emberlog_pipelines.state.store import seen_map

MAX_ID_LENGTH = 1000


class Admit:
    def __init__(self, plan: Plan, decoders: Decoders) -> None:
        self._plan, self._decoders = plan, decoders

    def process(self, parcel: Parcel, space: Workspace) -> pa.StructArray:
        """Turns the parcel's inputs into messages. Returns the values of its `records`, which are in log order."""
        plan, by_topic = self._plan, defaultdict(list)
        for incoming in parcel.inputs:
            by_topic[incoming.position.topic].append(incoming)
        copies = sum(len(by_topic[each.topic]) for each in plan.lookups) if space.usage.bucket else 0
        space.usage.inputs, parcel.inputs = len(parcel.inputs) - copies, []
        for source in plan.lookups:
            self._admit_updates(source, by_topic[source.topic], parcel, space)
        for source in plan.feeds:
            self._admit_events(source, by_topic[source.topic], parcel, space)
        parcel.ready += [
            OutputRecord(note.position.topic, None, note.value or b"") for note in by_topic[plan.topics.batches]
        ]
        _admit_answers(by_topic[plan.topics.answers], parcel, space)
        values = self._admit_records(by_topic[plan.source.topic], by_topic[plan.topics.retries], parcel, space)
        if plan.awaiting:
            matching = Matching(plan, space, parcel)
            for validator, source in zip(plan.awaiting, plan.awaited, strict=True):
                self._admit_awaited(validator, source, by_topic[source.topic], parcel, matching)
            matching.take_records(parcel.records)
        return values

    def _admit_records(
        self, inputs: list[InputRecord], retries: list[InputRecord], parcel: Parcel, space: Workspace
    ) -> pa.StructArray:
        plan, source, skipped = self._plan, self._plan.source, parcel.round.skipped
        stored = {each.position: UnfinishedRecord.decode(each.value or b"") for each in retries}
        inner = [replace(each, key=stored[each.position].key, value=stored[each.position].value) for each in retries]
        inputs = space.clock.in_order(inputs + inner)
        values, problems = self._decoders.decode(source.topic, [each.value for each in inputs])
        gate = _Gate(source, space.open(seen_map(source.topic), plan.repeat_window), parcel.dead_letters)
        lane_keys = zip(*(_texts(values, lane.key) for lane in plan.lanes), strict=True)
        by_position, has_cases, rows = source.id == POSITION, bool(plan.requires), []
        ids = [position_id(each.position) for each in inputs] if by_position else _texts(values, source.id)
        are_changes = source.format.envelope
        kinds = _texts(values, CHANGE if are_changes else None)
        fields = zip(inputs, to_objects(problems), ids, _texts(values, source.pool), lane_keys, kinds)  # noqa: B905
        for row, (incoming, problem, id, pool, keys, kind) in enumerate(fields):
            earlier = stored.get(incoming.position) if stored else None
            if earlier is not None and problem is not None:
                parcel.dead_letters.append(_letter(replace(incoming, position=earlier.origin), "undecodable", problem))
            elif are_changes and (incoming.value is None or kind in (DELETE, TRUNCATE)):
                if kind != DELETE or gate.is_sound(incoming, problem, id):
                    removed = id if kind == DELETE else "" if kind == TRUNCATE else None
                    at, time = incoming.position, incoming.time
                    parcel.removals.append(Removal(at, time, removed, incoming.key, incoming.value))
            elif earlier is not None or (
                gate.is_sound(incoming, problem, id)
                and (by_position or are_changes or gate.is_new(incoming, id, False))
            ):
                at, key, value = incoming.position, incoming.key, incoming.value or b""
                record = AdmittedRecord(at, incoming.time, None, id, key, value, keys, pool, skipped, [])
                if has_cases or earlier is not None or incoming.raised or incoming.column_answers:
                    add_what_is_known(plan, record, incoming, earlier)
                parcel.records.append(record)
                rows.append(row)
        if plan.audits and not parcel.round.muted:
            parcel.audited = [replace(each, findings=[], case=None) for each in parcel.records if each.origin is None]
        return values if len(rows) == len(values) else values.take(pa.array(rows, pa.int64()))

    def _admit_awaited(
        self,
        validator: AwaitingValidator,
        source: InputTopic,
        inputs: list[InputRecord],
        parcel: Parcel,
        matching: Matching,
    ) -> None:
        """A repeat needs no test, since only a record's first event counts."""
        if not inputs:
            return
        inputs = sorted(inputs, key=attrgetter("position"))
        values, problems = self._decoders.decode(source.topic, [each.value for each in inputs])
        gate = _Gate(source, None, parcel.dead_letters)
        for incoming, problem, id in zip(inputs, to_objects(problems), _texts(values, source.id), strict=True):
            if gate.is_sound(incoming, problem, id):
                matching.take_event(validator, id, incoming.position, incoming.value or b"")

    def _admit_events(self, source: InputTopic, inputs: list[InputRecord], parcel: Parcel, space: Workspace) -> None:
        if not inputs:
            return
        inputs = space.clock.in_order(inputs)
        values, problems = self._decoders.decode(source.topic, [each.value for each in inputs])
        gate = _Gate(source, space.open(seen_map(source.topic), self._plan.repeat_window), parcel.dead_letters)
        ids, pools = _texts(values, source.id), _texts(values, source.pool)
        for incoming, problem, id, pool in zip(inputs, to_objects(problems), ids, pools, strict=True):
            if not gate.is_sound(incoming, problem, id):
                continue
            if pool is None:
                parcel.dead_letters.append(_letter(incoming, "no_pool", f"{source.pool} is null"))
            elif gate.is_new(incoming, id, incoming.redriven) and not incoming.raised:
                at, value = incoming.position, incoming.value or b""
                parcel.events.append(FeedEvent(at, incoming.time, id, incoming.key, value, pool))

    def _admit_updates(self, source: InputTopic, inputs: list[InputRecord], parcel: Parcel, space: Workspace) -> None:
        """Every bucket gets every record of a look-up, so only the first makes dead letters of them."""
        if not inputs:
            return
        _, problems = self._decoders.decode(source.topic, [each.value for each in inputs])
        letters = [] if space.usage.bucket else parcel.dead_letters
        keys = self._decoders.keys.texts([each.key for each in inputs])
        for incoming, problem, key in zip(inputs, to_objects(problems), keys, strict=True):
            if problem is not None or isinstance(key, Exception):
                letters.append(_letter(incoming, "undecodable", problem or str(key)))
            elif key is None:
                letters.append(_letter(incoming, "no_key", f"a record of the look-up topic {source.topic} needs a key"))
            else:
                parcel.updates.append(LookupUpdate(incoming.position, incoming.time, key, incoming.value))


def _admit_answers(inputs: list[InputRecord], parcel: Parcel, space: Workspace) -> None:
    for incoming in space.clock.in_order(inputs):
        try:
            parcel.answers += answers_in(incoming)
        except ValueError as odd:
            parcel.dead_letters += [] if space.usage.bucket else [_letter(incoming, "undecodable", str(odd))]


@cython.final
@cython.cclass
class _Gate:
    """The tests that a record or an event must pass. One that fails them becomes a dead letter, or is a repeat."""

    _id_field: Any
    _frame_size: cython.Py_ssize_t
    _seen: Any
    _dead_letters: list[DeadLetter]

    def __init__(self, source: InputTopic, seen: Any, dead_letters: list[DeadLetter]) -> None:
        self._id_field, self._frame_size = source.id, source.format.frame_size
        self._seen, self._dead_letters = seen, dead_letters

    @cython.cfunc
    def is_sound(self, incoming: Any, problem: Any, id: Any) -> cython.bint:
        if incoming.value is None:  # a tombstone deletes a key; there is nothing in it to judge
            return False
        if problem is not None or incoming.unreadable:
            return self._refuse(incoming, "undecodable", problem or "its schema was registered only after it was read")
        if len(incoming.value) + len(incoming.key or b"") > MAX_COPIED_BYTES:
            return self._refuse(incoming, TOO_LARGE[0], TOO_LARGE[1])
        if not id or len(id) > MAX_ID_LENGTH:
            return self._refuse(incoming, "bad_id", f"{self._id_field} must have 1 to {MAX_ID_LENGTH} characters")
        return True

    @cython.cfunc
    def is_new(self, incoming: Any, id: Any, may_repeat: cython.bint) -> cython.bint:
        # The frame is left out, because its schema id may differ between two sends of one record.
        value: bytes = incoming.value
        start: cython.Py_ssize_t = GUID_FRAME_SIZE if self._frame_size and value[0] else self._frame_size
        digest = blake2b(value[start:], digest_size=8).digest()
        first = self._seen.get(id, incoming.time)
        if first is None:
            self._seen.put(id, digest, incoming)
            return True
        if first != digest:
            return self._refuse(incoming, "conflicting_id", f"{self._id_field} {id} came before with a different body")
        return may_repeat

    @cython.cfunc
    def _refuse(self, incoming: Any, reason: Any, detail: Any) -> cython.bint:
        self._dead_letters.append(_letter(incoming, reason, detail))
        return False


def _texts(values: pa.StructArray, path: str | None) -> Sequence[Any]:
    return [None] * len(values) if path is None else to_objects(key_column(values, path))


def _letter(incoming: InputRecord, reason: str, detail: str) -> DeadLetter:
    return DeadLetter(incoming.position, incoming.key, incoming.value or b"", reason, detail)
