"""Builds a validation's streaming query."""

import msgspec
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from emberlog_pipelines.api.validators import ColumnValidator
from emberlog_pipelines.planning.plan import framed_topics
from emberlog_pipelines.planning.validation import Planned
from emberlog_pipelines.runtime.history import History
from emberlog_pipelines.runtime.spark.columns import parcels_and_objections
from emberlog_pipelines.runtime.spark.operators import WorkerConfig, through_operators
from emberlog_pipelines.runtime.spark.rows import source_schema
from emberlog_pipelines.runtime.spark.shipping import ship
from emberlog_pipelines.runtime.spark.sink import ValidationSink
from emberlog_pipelines.runtime.spark.source import ReaderConfig, ValidationSource

# The name under which a batch's progress has its `Usage` lists, as JSON.
USAGE = "emberlog_usage"


def check_columns(spark: SparkSession, planned: Planned) -> None:
    """Raises for a column validator whose expression is wrong."""
    if planned.column_validators:
        rows = spark.range(0).select(F.lit(None).cast(source_schema(planned.plan.source)).alias("row")).select("row.*")
        parcels_and_objections(rows, planned.column_validators)


def output_stream(
    spark: SparkSession,
    config: WorkerConfig,
    column_validators: tuple[ColumnValidator, ...],
    source_options: dict[str, str],
    replay_until: int,
) -> DataFrame:
    """Returns the stream for a `ValidationSink`: the source, followed by the operators."""
    reader = _reader_config(config, source_options, replay_until)
    spark.dataSource.register(ValidationSource)
    spark.dataSource.register(ValidationSink)
    source = spark.readStream.format(ValidationSource.name()).schema(reader.schema)
    rows = source.option("config", msgspec.json.encode(reader).decode()).load()
    if column_validators:
        rows = parcels_and_objections(rows, column_validators)
    return through_operators(rows, config.shape, ship(config))


def observing_usage(output: DataFrame) -> DataFrame:
    return output.observe(USAGE, F.collect_list("usage").alias(USAGE))


def _reader_config(config: WorkerConfig, options: dict[str, str], replay_until: int) -> ReaderConfig:
    plan, connection = config.plan, config.connection
    return ReaderConfig(
        options={**options, "includeHeaders": str(bool(plan.feeds or framed_topics(plan.inputs)))},
        inputs=plan.inputs,
        buckets=config.shape.buckets,
        with_record=bool(plan.column_checks),
        timed_topics=plan.timed_topics,
        needs=dict(plan.needs),
        reserves=bool(plan.reserving),
        topics=plan.topics,
        replay_until=replay_until,
        last_note=History(connection, plan.topics.batches).last(),
    )
