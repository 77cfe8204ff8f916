"""Decodes the topics that a validation reads."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import pyarrow as pa

from emberlog_common.errors import StateError
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.formats.format import Decoder
from emberlog_pipelines.api.records import DecodedRecord, to_objects, to_records
from emberlog_pipelines.planning.plan import InputTopic
from emberlog_pipelines.stages.lookup_keys import KeyDecoder
from emberlog_pipelines.stages.messages import AdmittedRecord, FeedEvent
from emberlog_pipelines.state.clock import RecordPosition

T = TypeVar("T", AdmittedRecord, FeedEvent)

# Records become Python objects a slice at a time, so that a large batch is held as bytes.
SLICE = 2000


class Decoders:
    def __init__(self, by_topic: Mapping[str, Decoder], registry: Connection | None = None) -> None:
        self._by_topic, self.keys = by_topic, KeyDecoder(registry)

    @classmethod
    def of(cls, inputs: Iterable[InputTopic], connection: Connection) -> "Decoders":
        return cls({source.topic: source.format.decoder(connection) for source in inputs}, connection)

    def __contains__(self, topic: str) -> bool:
        return topic in self._by_topic

    def decode(
        self, topic: str, values: Sequence[bytes | None] | pa.BinaryArray
    ) -> tuple[pa.StructArray, pa.StringArray]:
        """Gives the records, and the reason for each that can't be read. Text and bytes become a field `value`."""
        records, problems = self._by_topic[topic].decode(
            values if isinstance(values, pa.Array) else pa.array(values, pa.binary())
        )
        if not pa.types.is_struct(records.type):
            records = pa.StructArray.from_arrays([records], ["value"], mask=records.is_null())
        return records, problems

    def decode_again(self, topic: str, values: Sequence[bytes]) -> pa.StructArray:
        """Decodes values that the admit stage accepted, so a failure here is the job's and not a record's."""
        records, problems = self.decode(topic, values)
        if problems.null_count < len(problems):
            raise StateError(f"a record of {topic} that was read before no longer decodes: {problems.drop_null()[0]}")
        return records


class ObjectCache:
    """Decodes stored records and events many at a time, ahead of their use. One that no longer decodes is an error."""

    def __init__(self, decoders: Decoders) -> None:
        self._decoders = decoders
        self._objects: dict[RecordPosition, DecodedRecord | Exception] = {}

    def load(self, stored: Iterable[tuple[RecordPosition, bytes]]) -> None:
        by_topic = defaultdict[str, dict[RecordPosition, bytes]](dict)
        for at, value in stored:
            if at not in self._objects and at.topic in self._decoders:
                by_topic[at.topic][at] = value
        for topic, some in by_topic.items():
            values, problems = self._decoders.decode(topic, list(some.values()))
            for at, each, problem in zip(some, to_records(values, list(some)), to_objects(problems), strict=True):
                self._objects[at] = each if problem is None else ValueError(f"it no longer decodes: {problem}")

    def get(self, at: RecordPosition, value: bytes) -> DecodedRecord | Exception:
        if at not in self._objects:
            self.load([(at, value)])
        return self._objects.get(at) or ValueError(f"the App no longer reads {at.topic}")

    def clear(self) -> None:
        self._objects.clear()


def object_slices(
    messages: Sequence[T], values: pa.StructArray | None
) -> Iterator[tuple[Sequence[T], Sequence[DecodedRecord | Exception | None]]]:
    """Yields the messages with their values as Python objects, a slice at a time."""
    for start in range(0, len(messages), SLICE):
        some = messages[start : start + SLICE]
        if values is None:
            yield some, [None] * len(some)
        else:
            yield some, to_records(values[start : start + SLICE], [each.origin or each.position for each in some])
