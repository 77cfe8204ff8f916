"""The rows that a validation's source gives to Spark."""

from functools import cached_property

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import types as sql

from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.records.columns import Columns
from emberlog_connectors.source.rows import binary, numbers
from emberlog_connectors.spark_internals.conversions import arrow_schema_of, nullable_spark_type_of
from emberlog_pipelines.api.records import field_as_text
from emberlog_pipelines.planning.plan import InputTopic
from emberlog_pipelines.stages.error_record import ErrorRecord
from emberlog_pipelines.stages.inputs import Decoders
from emberlog_pipelines.stages.messages import Round
from emberlog_pipelines.stages.settle import NOT_APPLIED

_REDRIVE_HEADER = "emberlog.redrive"


class SourceRows(msgspec.Struct, dict=True):
    """Makes the source's rows. `inputs` starts with the records' topic. The column `route` selects the first bucket."""

    inputs: tuple[InputTopic, ...]
    retries_topic: str
    with_record: bool
    connection: Connection

    @property
    def schema(self) -> sql.StructType:
        schema = (
            sql.StructType()
            .add("round", sql.BinaryType())
            .add("topic", sql.StringType())
            .add("partition", sql.IntegerType())
            .add("offset", sql.LongType())
            .add("micros", sql.LongType())
            .add("key", sql.BinaryType())
            .add("value", sql.BinaryType())
            .add("redriven", sql.BooleanType())
            .add("route", sql.BinaryType())
        )
        return schema.add("record", spark_record_type(self.inputs[0])) if self.with_record else schema

    def of_records(self, round: Round, partition: TopicPartition, columns: Columns) -> pa.RecordBatch:
        count, source = columns.row_count, next((each for each in self.inputs if each.topic == partition.topic), None)
        keys, values = binary(columns.keys, count), binary(columns.values, count)
        arrays = {
            "partition": pa.repeat(pa.scalar(partition.partition, pa.int32()), count),
            "offset": numbers(pa.int64(), columns.offsets, count),
            "micros": numbers(pa.int64(), columns.timestamps, count),
            "key": keys,
            "value": values,
            "redriven": _redriven(columns),
            "route": keys,
        }
        if source and source.id:
            records, _ = self._decoders.decode(source.topic, values)
            arrays["route"] = field_as_text(records, source.id)
            if source is self.inputs[0]:
                arrays["record"] = records
        elif partition.topic == self.retries_topic and self.with_record:
            inner = [ErrorRecord.decode(value or b"").value for value in values.to_pylist()]
            arrays["record"], _ = self._decoders.decode(self.inputs[0].topic, inner)
        return self._batch(round, partition.topic, count, arrays)

    def of_note(self, topic: str, note: bytes) -> pa.RecordBatch:
        given = {"partition": 0, "offset": 0, "micros": 0, "value": note, "redriven": False}
        return self._batch(Round(), topic, 1, {name: pa.array([value]) for name, value in given.items()})

    def _batch(self, round: Round, topic: str, count: int, arrays: dict[str, pa.Array]) -> pa.RecordBatch:
        arrays |= {"round": pa.repeat(msgspec.msgpack.encode(round), count), "topic": pa.repeat(topic, count)}
        columns = [
            arrays[field.name].cast(field.type) if field.name in arrays else pa.nulls(count, field.type)
            for field in self._arrow
        ]
        return pa.RecordBatch.from_arrays(columns, schema=self._arrow)

    @cached_property
    def _arrow(self) -> pa.Schema:
        return arrow_schema_of(self.schema)

    @cached_property
    def _decoders(self) -> Decoders:
        return Decoders.of(self.inputs, self.connection)


def spark_record_type(source: InputTopic) -> sql.DataType:
    return nullable_spark_type_of(source.record_type)


def _redriven(columns: Columns) -> pa.BooleanArray:
    """Marks the events that were redriven after `apply` raised, since they must get past the check for repeats."""
    count, headers = columns.row_count, columns.headers
    bounds = numbers(pa.int32(), headers.offsets, count + 1) if headers else None
    if headers is None or bounds is None or not (total := bounds[count].as_py()):
        return pa.repeat(False, count)
    named = pc.equal(binary(headers.names, total), _REDRIVE_HEADER.encode())
    marks = pc.and_kleene(named, pc.equal(binary(headers.values, total), NOT_APPLIED.encode())).fill_null(False)
    marked_rows = pc.list_parent_indices(pa.ListArray.from_arrays(bounds, marks)).filter(marks)
    return pc.is_in(pa.array(range(count), pa.int64()), marked_rows)
