"""The rows that a validation's source gives to Spark: parcels, and each record too if a column validator needs it."""

from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import types as sql

from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_common.kafka.records.columns import Columns
from emberlog_connectors.source.rows import binary, numbers
from emberlog_connectors.spark_internals.conversions import arrow_schema_of, nullable_spark_type_of
from emberlog_pipelines.planning.plan import InputTopic
from emberlog_pipelines.runtime.snapshot import input_records
from emberlog_pipelines.runtime.spark.buckets import labels
from emberlog_pipelines.stages.messages import NOT_APPLIED, REDRIVE_HEADER, InputRecord, Round
from emberlog_pipelines.stages.routing import Intake, Packed
from emberlog_pipelines.state.clock import RecordPosition


def source_schema(records: InputTopic | None) -> sql.StructType:
    """`records` is the topic whose records column validators read, if there are any."""
    schema = sql.StructType().add("bucket", "integer").add("parcel", "binary")
    if records:
        schema.add("topic", "string").add("partition", "integer").add("offset", "long")
        schema.add("record", nullable_spark_type_of(records.record_type))
    return schema


class SourceRows:
    """Serves one task."""

    def __init__(self, intake: Intake, schema: sql.StructType, buckets: int) -> None:
        self._intake, self._schema = intake, arrow_schema_of(schema)
        self._labels = pa.array(labels(buckets), pa.int32())

    def of_records(
        self, round: Round, partition: TopicPartition, columns: Columns, raised: Mapping[int, tuple[str, ...]]
    ) -> Iterator[pa.RecordBatch]:
        """`raised` has the checks that raised when the round was published, by offset."""
        if not (inputs := input_records(partition, columns, self._intake.framed)):
            return
        for row in _redriven(columns):
            inputs[row].redriven = True
        for incoming in inputs if raised else ():
            incoming.raised = raised.get(incoming.position.offset, ())
        yield from self._routed(round, inputs)

    def of_note(self, round: Round, topic: str, note: bytes) -> Iterator[pa.RecordBatch]:
        return self._routed(round, [InputRecord(RecordPosition(topic, 0, 0, 0), 0, None, note)])

    def opening(self, round: Round) -> pa.RecordBatch:
        return self._of_parcels(self._intake.open(round))

    def _routed(self, round: Round, inputs: list[InputRecord]) -> Iterator[pa.RecordBatch]:
        parcels, record_rows = self._intake.route(round, inputs, with_rows="record" in self._schema.names)
        yield self._of_parcels(parcels)
        if record_rows is not None:
            yield self._completed(record_rows)

    def _of_parcels(self, parcels: Packed) -> pa.RecordBatch:
        bucket, parcel = zip(*parcels, strict=True)
        return self._completed(pa.record_batch({"bucket": bucket, "parcel": parcel}))

    def _completed(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        given = {name: rows[name] for name in rows.column_names} | {"bucket": self._labels.take(rows["bucket"])}
        columns = [
            given[field.name].cast(field.type) if field.name in given else pa.nulls(len(rows), field.type)
            for field in self._schema
        ]
        return pa.RecordBatch.from_arrays(columns, schema=self._schema)


def _redriven(columns: Columns) -> Sequence[int]:
    """Finds the events that were redriven after `apply` raised, since they must get past the check for repeats."""
    count, headers = columns.row_count, columns.headers
    bounds = numbers(pa.int32(), headers.offsets, count + 1) if headers else None
    if headers is None or bounds is None or not (total := bounds[count].as_py()):
        return ()
    named = pc.equal(binary(headers.names, total), REDRIVE_HEADER.encode())
    marks = pc.and_kleene(named, pc.equal(binary(headers.values, total), NOT_APPLIED.encode())).fill_null(False)
    rows: list[int] = pc.list_parent_indices(pa.ListArray.from_arrays(bounds, marks)).filter(marks).to_pylist()
    return rows
