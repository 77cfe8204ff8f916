"""Turns an `IncrementalReader`, which knows nothing of Spark, into a streaming DataFrame."""

import uuid
from collections.abc import Iterator
from typing import Any, Protocol

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.datasource import DataSource, DataSourceStreamReader, InputPartition
from pyspark.sql.streaming.datasource import ReadAllAvailable, ReadLimit, SupportsTriggerAvailableNow
from pyspark.sql.types import StructType

from emberlog_connectors.connect.batch import with_notes
from emberlog_connectors.spark_internals.conversions import arrow_schema_of, spark_schema_of

Bookmark = dict[str, Any]  # how far a reader has got, as JSON in the checkpoint; it starts empty


class IncrementalReader(Protocol):
    """One copy plans on the driver, and others read in tasks."""

    schema: pa.Schema

    def stop_at_present_end(self) -> None: ...
    def advance(self, position: Bookmark) -> Bookmark: ...
    def parts(self, start: Bookmark, end: Bookmark) -> list[Any]: ...
    def read(self, part: Any) -> Iterator[pa.RecordBatch]: ...


class _Stream(DataSourceStreamReader, SupportsTriggerAvailableNow):
    def __init__(self, reader: IncrementalReader, schema: StructType) -> None:
        self._reader, self._arrow = reader, arrow_schema_of(schema)

    def initialOffset(self) -> Bookmark:
        return {}

    def getDefaultReadLimit(self) -> ReadLimit:
        return ReadAllAvailable()

    def prepareForTriggerAvailableNow(self) -> None:
        self._reader.stop_at_present_end()

    def latestOffset(self, start: Bookmark, limit: ReadLimit) -> Bookmark:
        end = self._reader.advance(start)
        return start if end == start else end  # Spark compares the text

    def partitions(self, start: Bookmark, end: Bookmark) -> list[InputPartition]:
        return [InputPartition(self._reader.parts(start, end))]  # a sink takes the rows in order anyway

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        for part in partition.value:
            for rows in self._reader.read(part):
                yield rows.cast(self._arrow)


def stream_of(spark: SparkSession, reader: IncrementalReader) -> DataFrame:
    """The reader travels inside the class and not as options, which Spark would show in plans and logs."""
    name = f"emberlog_connect_{uuid.uuid4().hex}"
    columns = spark_schema_of(with_notes(reader.schema))

    class ReaderSource(DataSource):
        @classmethod
        def name(cls) -> str:
            return name

        def schema(self) -> StructType:
            return columns

        def streamReader(self, schema: StructType) -> DataSourceStreamReader:
            return _Stream(reader, schema)

    spark.dataSource.register(ReaderSource)
    return spark.readStream.format(name).load()
