"""Copies a validation's state into a new query with another shape.

The copy is that query's first batch. It reads no input and publishes nothing, and its operators start from the old
pages, routed anew. Spark's commit of that batch is the one step at which the state has moved.
"""

import json
import time
from collections.abc import Callable, Iterator
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as sql
from pyspark.sql.datasource import DataSource, DataSourceStreamReader, InputPartition
from pyspark.sql.streaming.datasource import ReadLimit, SupportsTriggerAvailableNow
from pyspark.sql.streaming.query import StreamingQuery

from emberlog_connectors.source.progress import INITIAL
from emberlog_connectors.source.stream import OffsetJson
from emberlog_pipelines.planning.shape import Shape
from emberlog_pipelines.runtime.spark import starting
from emberlog_pipelines.runtime.spark.buckets import labels
from emberlog_pipelines.runtime.spark.operators import PARCELS, through_operators
from emberlog_pipelines.stages.placement import Move, Place
from emberlog_pipelines.state.clock import CLOCK_PAGE

_SECONDS_BETWEEN_REPORTS = 5


class _Jump(DataSourceStreamReader, SupportsTriggerAvailableNow):
    def __init__(self, position: OffsetJson) -> None:
        self._position = position

    def initialOffset(self) -> OffsetJson:
        return INITIAL

    def prepareForTriggerAvailableNow(self) -> None:
        """The position is fixed already."""

    def latestOffset(self, start: OffsetJson, limit: ReadLimit) -> OffsetJson:
        return self._position

    def partitions(self, start: OffsetJson, end: OffsetJson) -> list[InputPartition]:
        return []

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        return iter(())


class _JumpSource(DataSource):
    """Has one batch with no rows, which ends at the `position` that the real source will go on from."""

    @classmethod
    def name(cls) -> str:
        return "emberlog_validation_jump"

    def streamReader(self, schema: sql.StructType) -> DataSourceStreamReader:
        return _Jump(json.loads(self.options["position"]))


def copy_state(
    pages: DataFrame, before: Shape, after: Shape, position: OffsetJson, folder: str, report: Callable[[str], None]
) -> None:
    """Fills the empty query `folder`. `pages` are from `committed_pages`, and `position` is where their batch ended."""
    spark = pages.sparkSession
    clocks = {
        Place(row.operator, row.bucket): bytes(row.page) for row in pages.where(F.col("name") == CLOCK_PAGE).collect()
    }
    route = partial(_transfers, Move(before, after, clocks), labels(after.buckets))
    spark.dataSource.register(_JumpSource)
    jump = spark.readStream.format(_JumpSource.name()).schema(PARCELS).load(position=json.dumps(position))
    rows = through_operators(jump, after, b"", lambda operator: pages.mapInArrow(partial(route, operator), PARCELS))
    query = starting.start(
        starting.QuerySpec(rows, format="noop"), f"move to {folder}", folder, after.buckets, once=True
    )
    try:
        started = time.monotonic()
        while not query.awaitTermination(_SECONDS_BETWEEN_REPORTS):
            report(f"{_tasks_done(spark, query)} after {time.monotonic() - started:.0f} s")
    finally:
        query.stop()


def _transfers(
    move: Move, label_of: tuple[int, ...], operator: int, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    schema = pa.schema({"bucket": pa.int32(), "parcel": pa.binary()})
    for batch in batches:
        rows = [
            {"bucket": label_of[bucket], "parcel": parcel}
            for row in batch.to_pylist()
            for bucket, parcel in move.transfers(
                operator, Place(row["operator"], row["bucket"]), row["name"], row["page"]
            )
        ]
        yield pa.RecordBatch.from_pylist(rows, schema)


def _tasks_done(spark: SparkSession, query: StreamingQuery) -> str:
    tracker = spark.sparkContext.statusTracker()
    jobs = filter(None, map(tracker.getJobInfo, tracker.getJobIdsForGroup(query.runId)))
    stages = [stage for job in jobs for stage in map(tracker.getStageInfo, job.stageIds) if stage]
    return f"{sum(each.numCompletedTasks for each in stages)} of {sum(each.numTasks for each in stages)} tasks done"
