"""Encodes what the settle stage decided as the records of a validation's output topics."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from emberlog_connectors.avro import AvroEncoder, arrow_type
from emberlog_pipelines.api.verdicts import Finding, Result, Status, storable
from emberlog_pipelines.planning.plan import Plan
from emberlog_pipelines.stages.error_record import ErrorRecord
from emberlog_pipelines.stages.messages import AdmittedRecord, DeadLetter, OutputRecord

REASONS_HEADER = "emberlog.failed_checks"


class Decision(msgspec.Struct, gc=False):
    record: AdmittedRecord
    status: Status
    findings: list[Finding]  # one for each check


@dataclass
class RoundOutput:
    decisions: list[Decision] = field(default_factory=list)
    reports: dict[str, list[tuple[str, Finding]]] = field(default_factory=dict)  # (event id, finding), by topic
    dead_letters: list[DeadLetter] = field(default_factory=list)
    ready: list[OutputRecord] = field(default_factory=list)


class TopicRecords(NamedTuple):
    topic: str
    keys: Sequence[bytes | None]
    values: Sequence[bytes]
    reasons: Sequence[str] | None = None  # for REASONS_HEADER


class Encoders:
    def __init__(self, plan: Plan, schema_ids: Mapping[str, int]) -> None:
        self._topics = plan.topics
        self._schemas = {output.topic: output.schema for output in plan.outputs if output.schema}
        self._by_topic = {topic: AvroEncoder(schema, schema_ids[topic]) for topic, schema in self._schemas.items()}

    def encode_one(self, topic: str, value: Mapping[str, Any]) -> bytes:
        return bytes(self._by_topic[topic].encode(pa.array([value], arrow_type(self._schemas[topic])))[0].as_py())

    def encode(self, output: RoundOutput) -> Iterator[TopicRecords]:
        decisions = output.decisions
        for topic, pairs in output.reports.items():
            yield self._verdicts(topic, [id for id, _ in pairs], [found for _, found in pairs])
        ids, findings = [], []
        for each in decisions:
            record, given = each.record, each.findings
            if record.skipped:
                given = [found for found in given if found.check not in record.skipped]
            ids += [record.id] * len(given)
            findings += given
        if findings:
            yield self._verdicts(self._topics.verdicts, ids, findings)
        if decisions:
            yield self._statuses(decisions)
            yield from self._records_by_status(decisions)
        if output.dead_letters:
            yield self._dead_letters(output.dead_letters)
        for finished in output.ready:
            yield TopicRecords(finished.topic, [finished.key], [finished.value])

    def _verdicts(self, topic: str, ids: list[str], findings: list[Finding]) -> TopicRecords:
        results = _texts([found.result for found in findings])
        return self._rows(topic, ids, {"id": _texts(ids), "result": results, **_explained(findings)})

    def _statuses(self, decisions: list[Decision]) -> TopicRecords:
        ids = [each.record.id for each in decisions]
        objections = [
            (row, found) for row, each in enumerate(decisions) for found in each.findings if found.result != "PASS"
        ]
        columns = {
            "id": _texts(ids),
            "status": _texts([each.status for each in decisions]),
            "failed_checks": _lists(objections, "FAIL", len(ids)),
            "errors": _lists(objections, "ERROR", len(ids)),
            "warnings": _lists(objections, "WARN", len(ids)),
        }
        return self._rows(self._topics.into, ids, columns)

    def _records_by_status(self, decisions: list[Decision]) -> Iterator[TopicRecords]:
        """Writes records as the bytes that they came as, so that encrypted fields stay encrypted."""
        topics = self._topics
        if topics.passed and (passed := [each.record for each in decisions if each.status == "VALIDATED"]):
            yield TopicRecords(topics.passed, [each.key for each in passed], [each.value for each in passed])
        if topics.failed and (failed := [each for each in decisions if each.status == "FAILED"]):
            reasons = [_failures_as_json(each.findings) for each in failed]
            yield TopicRecords(
                topics.failed, [each.record.key for each in failed], [each.record.value for each in failed], reasons
            )
        if in_error := [each.record for each in decisions if each.status == "ERROR"]:
            values = [
                ErrorRecord(each.id, each.origin or each.position, each.position, each.key, each.value, each.findings)
                for each in in_error
            ]
            yield TopicRecords(
                topics.errors, [each.id.encode() for each in in_error], [each.encode() for each in values]
            )

    def _dead_letters(self, letters: list[DeadLetter]) -> TopicRecords:
        columns = {
            "topic": _texts([letter.position.topic for letter in letters]),
            "partition": pa.array([letter.position.partition for letter in letters], pa.int32()),
            "offset": pa.array([letter.position.offset for letter in letters], pa.int64()),
            "timestamp_ms": pa.array([letter.position.timestamp for letter in letters], pa.int64()),
            "key": pa.array([letter.key for letter in letters], pa.binary()),
            "value": pa.array([letter.value for letter in letters], pa.binary()),
            "reason": _texts([letter.reason for letter in letters]),
            "detail": _texts([storable(letter.detail) for letter in letters]),
        }
        keys = [f"{at.topic}/{at.partition}/{at.offset}" for at in (letter.position for letter in letters)]
        return self._rows(self._topics.dead_letters, keys, columns)

    def _rows(self, topic: str, keys: Sequence[str], columns: dict[str, pa.Array]) -> TopicRecords:
        values = self._by_topic[topic].encode(_struct(columns)).to_numpy(zero_copy_only=False)
        return TopicRecords(topic, list(map(str.encode, keys)), values)


def _texts(texts: Sequence[str | None]) -> pa.StringArray:
    return pa.array(texts, pa.string())


def _struct(columns: dict[str, pa.Array]) -> pa.StructArray:
    return pa.StructArray.from_arrays(list(columns.values()), list(columns))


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
    failures = [found for found in findings if found.result == "FAIL"]
    return json.dumps([{"check": each.check, "reason": each.reason, "detail": each.detail} for each in failures])
