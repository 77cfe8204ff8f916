"""One record's way through a validation: the record, each check's verdict, and its status.

The log has no index by id, so this searches from the newest record back. The status's time then narrows the rest.
"""

from itertools import zip_longest
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from emberlog.console import applications
from emberlog.console.applications import Application
from emberlog.console.backend import Backend
from emberlog.console.paging import Filter, Row, newest, within
from emberlog.console.payloads import Presenter
from emberlog.console.topic_reader import MIB, Ranges, ReadBudget, TopicReader
from emberlog_common.errors import EmberlogError
from emberlog_pipelines.api.records import field_as_text
from emberlog_pipelines.planning.plan import InputTopic
from emberlog_pipelines.schemas import STATUS, VERDICT
from emberlog_pipelines.stages.inputs import Decoders

SEARCH_BYTES = 256 * MIB

_MOST_MATCHES = 200
_RECENT = 25
_BATCH_MS = 3_600_000  # no batch takes longer to write
_SKEW_MS = 10_000


def recent(backend: Backend, name: str) -> dict[str, Any]:
    with backend.reader() as reader:
        page = newest(reader, _status_topic(applications.find(reader, name)), _RECENT)
        return {"statuses": _decoded(backend, STATUS, page.rows)}


def trace(backend: Backend, name: str, id: str) -> dict[str, Any]:
    def keyed(table: pa.Table) -> pa.Table:
        return table.filter(pc.equal(table["key"], pa.scalar(id.encode())))

    with backend.reader() as reader:
        application = applications.find(reader, name)
        search = _Search(reader)
        rows = search.back(reader.topic_ranges(_status_topic(application)), keyed)
        status = next(iter(_decoded(backend, STATUS, rows)), None)
        verdicts: dict[str, Row] = {}
        if status:
            ranges = reader.topic_ranges(application.topic("verdicts") or "")
            starts, ends = (reader.offsets_at(ranges, status["timestamp"] + ms) for ms in (-_BATCH_MS, _SKEW_MS))
            rows = search.back({each: range(starts[each], ends[each]) for each in ranges}, keyed, finish=True)
            for verdict in _decoded(backend, VERDICT, rows):
                verdicts.setdefault(verdict["check"], verdict)
        rows = search.back(_read_by(reader, application, status), _having_id(backend, application, id))
        records = Presenter(backend).records(application.topic("source") or "", rows[:1])
    return {
        "application": application.summary(),
        "record": next(iter(records), None),
        "verdicts": list(verdicts.values()),
        "status": status,
        "limited": search.limited,
    }


class _Search:
    def __init__(self, reader: TopicReader) -> None:
        self._reader = reader
        self.limited: list[str] = []  # the topics whose older records were not searched

    def back(self, ranges: Ranges, keep: Filter, finish: bool = False) -> list[Row]:
        """Returns the first matches, newest first. `finish` reads one more window, as they may straddle two."""
        budget, found = ReadBudget(SEARCH_BYTES), list[Row]()
        partitions = [self._reader.backwards(each, offsets, budget, True) for each, offsets in ranges.items()]
        for windows in zip_longest(*partitions):
            had_some = bool(found)
            for table, _ in filter(None, windows):
                found += keep(table)[-_MOST_MATCHES:].to_pylist()
            if had_some or (found and not finish):
                break
        if not found and budget.is_spent:
            self.limited.append(next(iter(ranges)).topic)
        return sorted(found, key=lambda row: (row["timestamp"], row["offset"]), reverse=True)


def _status_topic(application: Application) -> str:
    if topic := application.topic("status"):
        return topic
    raise EmberlogError(f"{application.name} validates nothing, so its records have no verdicts")


def _read_by(reader: TopicReader, application: Application, status: Row | None) -> Ranges:
    """Returns the source's ranges, up to where the job had read soon after it gave the status."""
    ranges, notes = reader.topic_ranges(application.topic("source") or ""), reader.topic_ranges(application.notes.topic)
    if status is None or application.notes not in notes:
        return ranges
    end = reader.offsets_at(notes, status["timestamp"] + _SKEW_MS)[application.notes]
    read = applications.offsets_read(reader, application, range(notes[application.notes].start, end)) or {}
    return {each: range(some.start, within(some, read.get(each, some.stop))) for each, some in ranges.items()}


def _having_id(backend: Backend, application: Application, id: str) -> Filter:
    graph, topic = application.graph, application.topic("source") or ""
    if graph.source_format is None or graph.id_field is None:
        return lambda table: table[:0]
    decoders = Decoders.of([InputTopic(topic, graph.source_format)], backend.connection)
    field = graph.id_field

    def keep(table: pa.Table) -> pa.Table:
        records, _ = decoders.decode(topic, table["value"].combine_chunks())
        return table.filter(pc.equal(field_as_text(records, field), id))

    return keep


def _decoded(backend: Backend, schema: dict[str, Any], rows: list[Row]) -> list[Row]:
    values = backend.decode(schema, [row["value"] for row in rows]).to_pylist()
    return [
        value | {name: row[name] for name in ("partition", "offset", "timestamp")}
        for row, value in zip(rows, values, strict=True)
        if value
    ]
