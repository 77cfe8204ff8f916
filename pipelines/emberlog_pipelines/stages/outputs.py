"""Encodes what the settle stage decided as the records of a validation's output topics."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from emberlog_connectors.avro import AvroEncoder, arrow_type
from emberlog_connectors.formats.format import Encoder
from emberlog_pipelines.api.verdicts import Finding, Result, storable
from emberlog_pipelines.planning.plan import Plan
from emberlog_pipelines.stages.decisions import Decision
from emberlog_pipelines.stages.messages import DeadLetter, OutputRecord, Usage
from emberlog_pipelines.stages.oversize import fit_findings, fit_letter, fit_stored
from emberlog_pipelines.stages.unfinished import UnfinishedRecord
from emberlog_pipelines.state.clock import RecordPosition

_DECISIONS_AT_ONCE = 10_000
_TOPIC = attrgetter("topic")


@dataclass
class RoundOutput:
    decisions: list[Decision] = field(default_factory=list)
    reports: dict[str, list[tuple[str, Finding]]] = field(default_factory=dict)  # (event id, finding), by topic
    dead_letters: list[DeadLetter] = field(default_factory=list)
    ready: list[OutputRecord] = field(default_factory=list)
    usage: list[Usage] = field(default_factory=list)
    removed: list[RecordPosition] = field(default_factory=list)  # the deletes and truncates among a table's changes


class TopicRecords(NamedTuple):
    topic: str
    keys: pa.BinaryArray
    values: pa.BinaryArray
    reasons: pa.StringArray | None = None  # each record's failed checks, for a header


class Encoders:
    def __init__(self, plan: Plan, schema_ids: Mapping[str, int], enriched: Encoder | None) -> None:
        self.enriched = enriched  # for the records of `passed`, if they are no copies
        self._topics, self._checks = plan.topics, {name: index for index, name in enumerate(plan.check_names)}
        self._passed = None if plan.source.format.envelope else plan.topics.passed  # `changes` writes those
        self._schemas = {output.topic: output.schema for output in plan.outputs if output.schema}
        self._by_topic = {topic: AvroEncoder(schema, schema_ids[topic]) for topic, schema in self._schemas.items()}

    def encode_one(self, topic: str, value: Mapping[str, Any]) -> bytes:
        return bytes(self._by_topic[topic].encode(pa.array([value], arrow_type(self._schemas[topic])))[0].as_py())

    def encode(self, output: RoundOutput) -> Iterator[TopicRecords]:
        for topic, pairs in output.reports.items():
            ids, findings = zip(*pairs, strict=True)
            yield self._rows(topic, _texts(ids), {"id": _texts(ids), **_verdict_columns(findings)})
        for start in range(0, len(output.decisions), _DECISIONS_AT_ONCE):
            decisions = output.decisions[start : start + _DECISIONS_AT_ONCE]
            yield self._verdicts(ids := _texts([each.record.id for each in decisions]), decisions)
            if len(decided := [each for each in decisions if each.status]) < len(decisions):
                ids = _texts([each.record.id for each in decided])
            yield self._statuses(ids, decided)
            yield from self._records_by_status(decided)
        if output.dead_letters:
            yield self._dead_letters([fit_letter(each) for each in output.dead_letters])
        for topic, same_topic in groupby(sorted(output.ready, key=_TOPIC), _TOPIC):
            finished = list(same_topic)
            for start in range(0, len(finished), _DECISIONS_AT_ONCE):
                some = finished[start : start + _DECISIONS_AT_ONCE]
                yield TopicRecords(topic, _bytes([each.key for each in some]), _bytes([each.value for each in some]))

    def _verdicts(self, ids: pa.StringArray, decisions: list[Decision]) -> TopicRecords:
        """Starts from a PASS of every check for every record, since most verdicts are that."""
        findings = [Finding(name, "PASS") for name in self._checks]
        chosen = np.tile(np.arange(len(findings)), (len(ids), 1))  # a place in `findings`, or -1 for no verdict
        for row, verdicts in [(row, each.verdicts) for row, each in enumerate(decisions) if each.verdicts is not None]:
            places = [-1] * len(self._checks)
            for found in verdicts:
                check = self._checks[found.check]
                places[check] = check
                if found != findings[check]:
                    places[check] = len(findings)
                    findings.append(found)
            chosen[row] = places
        rows, checks = (chosen >= 0).nonzero()
        columns = {name: column.take(chosen[rows, checks]) for name, column in _verdict_columns(findings).items()}
        return self._rows(self._topics.verdicts, keys := ids.take(rows), {"id": keys, **columns})

    def _statuses(self, ids: pa.StringArray, decisions: list[Decision]) -> TopicRecords:
        remarked = (
            (row, fit_findings(each.findings)) for row, each in enumerate(decisions) if each.verdicts is not None
        )
        objections = [(row, one) for row, findings in remarked for one in findings if one.objects]
        columns = {
            "id": ids,
            "status": _texts([each.status for each in decisions]),
            "failed_checks": _lists(objections, "FAIL", len(ids)),
            "errors": _lists(objections, "ERROR", len(ids)),
            "warnings": _lists(objections, "WARN", len(ids)),
        }
        return self._rows(self._topics.into, ids, columns)

    def _records_by_status(self, decisions: list[Decision]) -> Iterator[TopicRecords]:
        """Writes records as the bytes that they came as, so that encrypted fields stay encrypted."""
        topics = self._topics
        if self._passed and (passed := [each for each in decisions if each.status == "VALIDATED"]):
            yield _copies(self._passed, passed)
        if topics.failed and (failed := [each for each in decisions if each.status == "FAILED"]):
            yield _copies(topics.failed, failed, _texts([_failures_as_json(each.findings) for each in failed]))
        if in_error := [each for each in decisions if each.status == "ERROR"]:
            values = [fit_stored(_error_record(each)) for each in in_error]
            yield TopicRecords(topics.errors, _bytes([each.record.id.encode() for each in in_error]), _bytes(values))

    def _dead_letters(self, letters: list[DeadLetter]) -> TopicRecords:
        columns = {
            "topic": _texts([letter.position.topic for letter in letters]),
            "partition": pa.array([letter.position.partition for letter in letters], pa.int32()),
            "offset": pa.array([letter.position.offset for letter in letters], pa.int64()),
            "timestamp_ms": pa.array([letter.position.timestamp for letter in letters], pa.int64()),
            "key": _bytes([letter.key for letter in letters]),
            "value": _bytes([letter.value for letter in letters]),
            "reason": _texts([letter.reason for letter in letters]),
            "detail": _texts([storable(letter.detail) for letter in letters]),
        }
        keys = [f"{at.topic}/{at.partition}/{at.offset}" for at in (letter.position for letter in letters)]
        return self._rows(self._topics.dead_letters, _texts(keys), columns)

    def _rows(self, topic: str, keys: pa.StringArray, columns: dict[str, pa.Array]) -> TopicRecords:
        return TopicRecords(topic, keys.cast(pa.binary()), self._by_topic[topic].encode(_struct(columns)))


def _copies(topic: str, decisions: list[Decision], reasons: pa.StringArray | None = None) -> TopicRecords:
    keys, values = [each.record.key for each in decisions], [each.enriched or each.record.value for each in decisions]
    return TopicRecords(topic, _bytes(keys), _bytes(values), reasons)


def _error_record(decision: Decision) -> UnfinishedRecord:
    """Keeps each part's own finding, and the plain passes too: a retry must know which checks have run."""
    record = decision.record
    remarked = {found.check for found in record.findings}
    findings = record.findings + [found for found in decision.findings if found.check not in remarked]
    return UnfinishedRecord.of(record, findings)


def _bytes(values: Sequence[bytes | None]) -> pa.BinaryArray:
    return pa.array(values, pa.binary())


def _texts(texts: Sequence[str | None]) -> pa.StringArray:
    return pa.array(texts, pa.string())


def _struct(columns: dict[str, pa.Array]) -> pa.StructArray:
    return pa.StructArray.from_arrays(list(columns.values()), list(columns))


def _verdict_columns(findings: Sequence[Finding]) -> dict[str, pa.Array]:
    return {"result": _texts([found.result for found in findings]), **_explained(findings)}


def _explained(findings: Sequence[Finding]) -> dict[str, pa.Array]:
    return {
        "check": _texts([found.check for found in findings]),
        "reason": _texts([found.reason for found in findings]),
        "detail": _texts([found.detail for found in findings]),
    }


def _lists(objections: list[tuple[int, Finding]], result: Result, count: int) -> pa.ListArray:
    """Returns a list for each of `count` rows, with that row's findings that have this result."""
    rows = [row for row, found in objections if found.result == result]
    offsets = np.searchsorted(rows, np.arange(count + 1)).astype(np.int32)
    chosen = [found for _, found in objections if found.result == result]
    return pa.ListArray.from_arrays(offsets, _struct(_explained(chosen)))


def _failures_as_json(findings: list[Finding]) -> str:
    failures = [found for found in fit_findings(findings) if found.objects and found.result == "FAIL"]
    return json.dumps([{"check": each.check, "reason": each.reason, "detail": each.detail} for each in failures])
