"""Decodes the topics that a validation reads."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import pyarrow as pa

from emberlog_common.errors import StateError
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.formats.format import Decoder
from emberlog_pipelines.api.records import DecodedRecord, to_records
from emberlog_pipelines.planning.plan import InputTopic
from emberlog_pipelines.stages.messages import AdmittedRecord, FeedEvent

T = TypeVar("T", AdmittedRecord, FeedEvent)

# Records become Python objects a slice at a time, so that a large batch is held as bytes.
_SLICE = 2000


class Decoders:
    def __init__(self, by_topic: Mapping[str, Decoder]) -> None:
        self._by_topic = by_topic

    @classmethod
    def of(cls, inputs: Iterable[InputTopic], connection: Connection) -> "Decoders":
        return cls({source.topic: source.format.decoder(connection) for source in inputs})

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


def object_slices(
    messages: Sequence[T], values: pa.StructArray
) -> Iterator[tuple[Sequence[T], list[DecodedRecord | Exception]]]:
    """Yields the messages with their values as Python objects, a slice at a time."""
    for start in range(0, len(messages), _SLICE):
        some = messages[start : start + _SLICE]
        yield some, to_records(values[start : start + _SLICE], [each.origin or each.position for each in some])
