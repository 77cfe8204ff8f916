"""First stage, bucketed by id: drops repeats, turns bad records into dead letters, and sends the rest to each lane."""

from collections.abc import Iterator, Sequence
from hashlib import blake2b
from itertools import repeat

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from emberlog_pipelines.api.records import field_as_text
from emberlog_pipelines.api.verdicts import PASS, Finding, Verdict, finding
from emberlog_pipelines.planning.plan import AUDIT_LANE, InputTopic, Plan
from emberlog_pipelines.stages.error_record import ErrorRecord
from emberlog_pipelines.stages.inputs import Decoders
from emberlog_pipelines.stages.messages import (
    AdmittedRecord,
    ColumnAnswer,
    DeadLetter,
    FeedEvent,
    InputRecord,
    LookupUpdate,
    OutputRecord,
    Routed,
)
from emberlog_pipelines.state.clock import LogClock, RecordPosition, log_position
from emberlog_pipelines.state.map_kernel import PagedMap
from emberlog_pipelines.state.store import Store

MAX_ID_LENGTH = 1000


class _Candidate(msgspec.Struct, gc=False):
    """An input record with the fields that route it, or with the `problem` that kept it from being decoded."""

    position: RecordPosition
    incoming: InputRecord
    problem: str | None
    id: str | None
    pool: str | None
    lane_keys: tuple[str | None, ...]


class Admit:
    def __init__(self, plan: Plan, decoders: Decoders) -> None:
        self._plan, self._decoders = plan, decoders

    def process(self, inputs: Sequence[InputRecord], store: Store) -> list[Routed]:
        by_topic: dict[str, list[InputRecord]] = {}
        for incoming in inputs:
            by_topic.setdefault(incoming.position.topic, []).append(incoming)
        plan, clock = self._plan, LogClock(store)
        routed: list[Routed] = []
        for source in (plan.source, *plan.feeds):
            if own := by_topic.get(source.topic):
                seen = PagedMap(store, f"seen/{source.topic}", clock, plan.repeat_window)
                for candidate in clock.follow(clock.timeline(self._read(source, own))):
                    routed += self._admit(source, candidate, seen)
                seen.flush()
        clock.flush()
        for source in plan.lookups:
            routed += self._lookup_updates(source, by_topic.get(source.topic, []))
        routed += self._retries(by_topic.get(plan.topics.retries, []))
        notes = by_topic.get(plan.topics.batches, [])
        return routed + [("", OutputRecord(note.round, note.position.topic, None, note.value or b"")) for note in notes]

    def _read(self, source: InputTopic, inputs: list[InputRecord]) -> Iterator[_Candidate]:
        if not inputs:
            return
        values, problems = self._decoders.decode(source.topic, [incoming.value for incoming in inputs])
        lanes = self._plan.lanes if source is self._plan.source else ()
        fields = [_texts(values, path) for path in (source.id, source.pool, *(lane.key for lane in lanes))]
        keys = zip(*fields[2:], strict=True) if lanes else repeat(())
        yield from map(_Candidate, map(log_position, inputs), inputs, _objects(problems), *fields[:2], keys)

    def _admit(self, source: InputTopic, candidate: _Candidate, seen: PagedMap) -> list[Routed]:
        incoming, id = candidate.incoming, candidate.id
        if incoming.value is None:  # a tombstone deletes a key; there is nothing in it to judge
            return []
        if candidate.problem is not None:
            return [_dead_letter(incoming, "undecodable", candidate.problem)]
        if not id or len(id) > MAX_ID_LENGTH:
            return [_dead_letter(incoming, "bad_id", f"{source.id} must have 1 to {MAX_ID_LENGTH} characters")]
        is_event = source is not self._plan.source
        if is_event and candidate.pool is None:
            return [_dead_letter(incoming, "no_pool", f"{source.pool} is null")]
        if not is_event and self._plan.column_checks and incoming.column_reasons is None:
            return [_dead_letter(incoming, "undecodable", "its schema was registered only after it was read")]

        digest = blake2b(source.body(incoming.value), digest_size=8).digest()
        first = seen.get(id)
        if first not in (None, digest):
            return [_dead_letter(incoming, "conflicting_id", f"{source.id} {id} came before with a different body")]
        if first is None:
            seen.put(id, digest)
        elif not (is_event and incoming.redriven):
            return []
        if is_event and incoming.round.raised:
            return []
        if is_event:
            event = FeedEvent(incoming.round, incoming.position, id, incoming.key, incoming.value, candidate.pool or "")
            return [(id, event)]
        return self._to_lanes(id, candidate, None, incoming.round.skipped, [])

    def _retries(self, inputs: list[InputRecord]) -> Iterator[Routed]:
        """Runs the checks that raised again, and the reserving ones too, because a record in error took nothing."""
        stored = [ErrorRecord.decode(incoming.value or b"") for incoming in inputs]
        inner = [replace(outer, key=each.key, value=each.value) for outer, each in zip(inputs, stored, strict=True)]
        reserving = {validator.name for validator in self._plan.reserving}
        for each, candidate in zip(stored, self._read(self._plan.source, inner), strict=True):
            if candidate.problem is not None:
                candidate.incoming.position = each.origin
                yield _dead_letter(candidate.incoming, "undecodable", candidate.problem)
                continue
            again = {found.check for found in each.findings if found.result == "ERROR" or found.check in reserving}
            skipped = tuple(name for name in self._plan.check_names if name not in again)
            settled = [found for found in each.findings if found.result != "ERROR" and found.check not in reserving]
            yield from self._to_lanes(each.id, candidate, each.origin, skipped, settled)

    def _to_lanes(
        self,
        id: str,
        candidate: _Candidate,
        origin: RecordPosition | None,
        skipped: tuple[str, ...],
        findings: list[Finding],
    ) -> list[Routed]:
        """Copies a record for each lane. The first copy carries the findings that are known already."""
        incoming = candidate.incoming
        if raised := incoming.round.raised:
            skipped += raised
            findings += [Finding(name, "ERROR") for name in raised]
        answers = incoming.column_reasons or ()
        for (name, severity, part), answer in zip(self._plan.column_checks, answers, strict=False):
            if name not in skipped:
                findings.append(finding(name, _column_verdict(answer), severity, part))
        fields = (incoming.round, incoming.position, origin, id, incoming.key, incoming.value or b"")
        routed: list[Routed] = []
        for lane, key in enumerate(candidate.lane_keys):
            record = AdmittedRecord(*fields, lane, key, candidate.pool, skipped, [] if lane else findings)
            routed.append((id if key is None else key, record))
        if self._plan.audits and origin is None and not incoming.round.muted:
            routed.append(("", AdmittedRecord(*fields, AUDIT_LANE, None, None, skipped, [])))
        return routed

    def _lookup_updates(self, source: InputTopic, inputs: list[InputRecord]) -> Iterator[Routed]:
        for candidate in self._read(source, inputs):
            incoming = candidate.incoming
            if candidate.problem is not None:
                yield _dead_letter(incoming, "undecodable", candidate.problem)
            elif incoming.key is None:
                yield _dead_letter(incoming, "no_key", f"a record of the look-up topic {source.topic} needs a key")
            else:
                key = incoming.key.decode(errors="backslashreplace")
                yield None, LookupUpdate(incoming.round, incoming.position, key, incoming.value)
                yield key, LookupUpdate(incoming.round, incoming.position, key, incoming.value, onward=True)


def _column_verdict(answer: ColumnAnswer) -> Verdict:
    if answer is None:
        return Verdict("ERROR", "SparkException", "the expression raised, as for a division by zero or a bad cast")
    return PASS if answer[0] is None else Verdict("FAIL", *answer)


def _texts(values: pa.StructArray, path: str | None) -> Sequence[str | None]:
    return [None] * len(values) if path is None else _objects(field_as_text(values, path))


def _objects(texts: pa.StringArray) -> list[str | None]:
    objects: list[str | None] = texts.to_numpy(zero_copy_only=False).tolist()
    return objects


def _dead_letter(incoming: InputRecord, reason: str, detail: str) -> Routed:
    letter = DeadLetter(incoming.round, incoming.position, incoming.key, incoming.value or b"", reason, detail)
    return incoming.position.topic, letter
