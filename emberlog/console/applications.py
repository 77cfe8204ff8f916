"""The applications that have described themselves, and how far behind they are."""

from typing import Any, NamedTuple

import msgspec

from emberlog.console.backend import Backend
from emberlog.console.topic_reader import (
    MissingError,
    Ranges,
    TopicReader,
)
from emberlog_common.clock import wall_clock_ms
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_pipelines.planning.plan import own_topic
from emberlog_pipelines.runtime import description
from emberlog_pipelines.runtime.description import Description
from emberlog_pipelines.runtime.history import FORMAT_VERSION as NOTE_VERSION
from emberlog_pipelines.runtime.history import BatchNote

_PREFIX, _SUFFIX = own_topic("\0", description.PURPOSE).split("\0")
_SILENT_AFTER_MS = 3500 * description.HEARTBEAT_SECONDS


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
        return TopicPartition(self.own("batches"), 0)

    def own(self, purpose: str) -> str:
        return own_topic(self.name, purpose)

    def topic(self, role: str) -> str | None:
        return next((port.topic for port in (*self.graph.inputs, *self.graph.outputs) if port.role == role), None)

    def require(self, role: str) -> str:
        if topic := self.topic(role):
            return topic
        raise EmberlogError(f"{self.name} validates nothing, so its records have no verdicts")

    def summary(self) -> dict[str, Any]:
        graph = msgspec.to_builtins(msgspec.structs.replace(self.graph, source_format=None))
        return {**graph, "name": self.name, "state": self.state, "heard_ms": self.heard_ms}


class _Versioned(msgspec.Struct):
    version: int


def list_applications(backend: Backend) -> dict[str, Any]:
    with backend.reader() as reader:
        found, problems = find_all(reader)
    return {"applications": [each.summary() for each in found], "problems": problems}


def find_all(reader: TopicReader) -> tuple[list[Application], list[str]]:
    """Also returns why some can't be shown."""
    found, problems = [], []
    for topic in reader.topic_names():
        if topic.startswith(_PREFIX) and topic[len(_PREFIX) :].endswith(_SUFFIX):
            try:
                found.append(find(reader, topic[len(_PREFIX) : -len(_SUFFIX)]))
            except MissingError:
                continue  # it has made its topic, and is about to write
            except EmberlogError as failure:
                problems.append(str(failure))
    return found, problems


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
