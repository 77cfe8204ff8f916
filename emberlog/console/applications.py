"""The applications that have described themselves, how far behind they are, and one record's way through one.

The log has no index by id, so a record is searched for from the newest back. Its status's time narrows the rest.
"""

from itertools import zip_longest
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from emberlog.console.backend import Backend, Name
from emberlog.console.payloads import Presenter
from emberlog.console.topic_reader import (
    MIB,
    Filter,
    MissingError,
    Ranges,
    ReadBudget,
    Row,
    TopicReader,
    newest,
    within,
)
from emberlog_common.clock import wall_clock_ms
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_connectors.framed.headers import with_frames
from emberlog_pipelines.api.keys import POSITION, key_column, position_ids
from emberlog_pipelines.planning.plan import InputTopic, own_topic
from emberlog_pipelines.runtime import description
from emberlog_pipelines.runtime.description import Description
from emberlog_pipelines.runtime.history import FORMAT_VERSION as NOTE_VERSION
from emberlog_pipelines.runtime.history import BatchNote
from emberlog_pipelines.schemas import STATUS, VERDICT
from emberlog_pipelines.stages.inputs import Decoders

_PREFIX, _SUFFIX = own_topic("\0", description.PURPOSE).split("\0")
_SILENT_AFTER_MS = 3500 * description.HEARTBEAT_SECONDS

SEARCH_BYTES = 256 * MIB

_MOST_MATCHES = 200
_RECENT = 25
_BATCH_MS = 3_600_000  # no batch takes longer to write
_SKEW_MS = 10_000


class Application(NamedTuple):
    name: str
    graph: Description
    heard_ms: int

    @property
    def state(self) -> str:
        """An App that was killed or cut off could not say so, and shows as silent."""
        is_overdue = wall_clock_ms() - self.heard_ms > _SILENT_AFTER_MS
        return "silent" if self.graph.state == "running" and is_overdue else self.graph.state

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys([*(port.topic for port in self.graph.inputs), *self.graph.stream_inputs]))

    @property
    def outputs(self) -> list[str]:
        return list(dict.fromkeys(port.topic for port in (*self.graph.outputs, *self.graph.stream_outputs)))

    @property
    def notes(self) -> TopicPartition:
        return TopicPartition(own_topic(self.name, "batches"), 0)

    def topic(self, role: str) -> str | None:
        return next((port.topic for port in (*self.graph.inputs, *self.graph.outputs) if port.role == role), None)

    def summary(self) -> dict[str, Any]:
        graph = msgspec.to_builtins(msgspec.structs.replace(self.graph, source_format=None))
        return {**graph, "name": self.name, "state": self.state, "heard_ms": self.heard_ms}


class _Versioned(msgspec.Struct):
    version: int


def list_applications(backend: Backend) -> dict[str, Any]:
    found, problems = [], []
    with backend.reader() as reader:
        for topic in reader.topic_names():
            if topic.startswith(_PREFIX) and topic[len(_PREFIX) :].endswith(_SUFFIX):
                try:
                    found.append(find(reader, topic[len(_PREFIX) : -len(_SUFFIX)]).summary())
                except MissingError:
                    continue  # it has made its topic, and is about to write
                except EmberlogError as failure:
                    problems.append(str(failure))
    return {"applications": found, "problems": problems}


def find(reader: TopicReader, name: str) -> Application:
    topic = own_topic(name, description.PURPOSE)
    ranges = reader.topic_ranges(topic) if topic in reader.topic_names() else {}
    last = next((reader.last_value(*each) for each in ranges.items()), None)
    if last is None:
        raise MissingError(f"no application named {name!r} has run here")
    try:
        if (version := msgspec.json.decode(last[1], type=_Versioned).version) != description.FORMAT_VERSION:
            raise EmberlogError(f"{topic} has format {version}, and this console reads 1: upgrade it")
        return Application(name, msgspec.json.decode(last[1], type=Description), last[0])
    except msgspec.DecodeError as failure:
        raise EmberlogError(f"{topic} does not hold a description: {failure}") from None


def offsets_read(reader: TopicReader, application: Application, notes: range) -> dict[TopicPartition, int] | None:
    """Returns how far a validation had read when it wrote the last of these batch notes."""
    last = reader.last_value(application.notes, notes)
    try:
        note = last and msgspec.json.decode(last[1], type=BatchNote)
    except msgspec.DecodeError:
        return None
    return note.progress.offsets if note and note.version == NOTE_VERSION else None


def lag_by_topic(ranges: Ranges, ends: dict[TopicPartition, int], read: dict[TopicPartition, int]) -> dict[str, int]:
    lags: dict[str, int] = {}
    for each, offsets in ranges.items():
        lags[each.topic] = lags.get(each.topic, 0) + max(ends[each] - max(read.get(each, 0), offsets.start), 0)
    return lags


def recent(backend: Backend, application: Name) -> dict[str, Any]:
    with backend.reader() as reader:
        page = newest(reader, _status_topic(find(reader, application)), _RECENT)
        return {"statuses": _decoded(backend, STATUS, page.rows)}


def trace(backend: Backend, application: Name, id: Name) -> dict[str, Any]:
    def keyed(table: pa.Table) -> pa.Table:
        return table.filter(pc.equal(table["key"], pa.scalar(id.encode())))

    with backend.reader() as reader:
        found = find(reader, application)
        search = _Search(reader)
        rows = search.back(reader.topic_ranges(_status_topic(found)), keyed)
        status = next(iter(_decoded(backend, STATUS, rows)), None)
        verdicts: dict[str, Row] = {}
        if status:
            ranges = reader.topic_ranges(found.topic("verdicts") or "")
            starts, ends = (reader.offsets_at(ranges, status["timestamp"] + ms) for ms in (-_BATCH_MS, _SKEW_MS))
            rows = search.back({each: range(starts[each], ends[each]) for each in ranges}, keyed, finish=True)
            for verdict in _decoded(backend, VERDICT, rows):
                verdicts.setdefault(verdict["check"], verdict)
        rows = search.back(_read_by(reader, found, status), _having_id(backend, found, id))
        records = Presenter(backend).records(found.topic("source") or "", rows[:1])
    return {
        "application": found.summary(),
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
    read = offsets_read(reader, application, range(notes[application.notes].start, end)) or {}
    return {each: range(some.start, within(some, read.get(each, some.stop))) for each, some in ranges.items()}


def _having_id(backend: Backend, application: Application, id: str) -> Filter:
    graph, topic = application.graph, application.topic("source") or ""
    if graph.source_format is None or graph.id_field is None:
        return lambda table: table[:0]
    decoders = Decoders.of([InputTopic(topic, graph.source_format)], backend.connection)
    field, is_framed = graph.id_field, graph.source_format.frame_size

    def keep(table: pa.Table) -> pa.Table:
        if field == POSITION:
            return table.filter(pc.equal(position_ids(table["partition"], table["offset"]), id))
        values, headers = (table[name].combine_chunks() for name in ("value", "headers"))
        records, _ = decoders.decode(topic, with_frames("value", values, headers) if is_framed else values)
        return table.filter(pc.equal(key_column(records, field), id))

    return keep


def _decoded(backend: Backend, schema: dict[str, Any], rows: list[Row]) -> list[Row]:
    values = backend.decode(schema, [row["value"] for row in rows]).to_pylist()
    return [
        value | {name: row[name] for name in ("partition", "offset", "timestamp")}
        for row, value in zip(rows, values, strict=True)
        if value
    ]
