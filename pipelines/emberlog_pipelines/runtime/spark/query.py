"""Builds a validation's streaming query."""

import msgspec
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from emberlog_connectors.spark_internals.jvm import quiet_state_server
from emberlog_pipelines.api.validators import ColumnValidator
from emberlog_pipelines.runtime.history import History
from emberlog_pipelines.runtime.spark import operators
from emberlog_pipelines.runtime.spark.columns import reasons_column
from emberlog_pipelines.runtime.spark.operators import WorkerConfig, labels
from emberlog_pipelines.runtime.spark.shipping import ship
from emberlog_pipelines.runtime.spark.source import ReaderConfig, ValidationSource
from emberlog_pipelines.stages.outputs import REASONS_HEADER


def output_stream(
    spark: SparkSession,
    config: WorkerConfig,
    column_validators: tuple[ColumnValidator, ...],
    source_options: dict[str, str],
    replay_until: int,
) -> DataFrame:
    """Returns the stream of records to write: the source, followed by the three operators."""
    quiet_state_server(spark)
    reader = _reader_config(config, source_options, replay_until)
    spark.dataSource.register(ValidationSource)
    source = spark.readStream.format(ValidationSource.name()).schema(reader.rows(config.connection).schema)
    records = source.option("config", msgspec.json.encode(reader).decode()).load()
    bucket = F.pmod(F.coalesce(F.crc32("route"), F.lit(0)), F.lit(config.buckets)).cast("int")
    stream = records.select(
        F.get(F.lit(list(labels(config.buckets))), bucket).alias("bucket"),
        *operators.INPUT_COLUMNS,
        reasons_column(records, column_validators).alias("reasons"),
    )
    pickled = ship(config)
    for operator, schema in (
        (operators.AdmitOperator, operators.PARCELS),
        (operators.JudgeOperator, operators.PARCELS),
        (operators.SettleOperator, operators.RECORDS),
    ):
        stream = stream.groupBy("bucket").transformWithStateInPandas(operator(pickled), schema, "append", "none")
    header = F.struct(F.lit(REASONS_HEADER).alias("key"), F.col("reasons").cast("binary").alias("value"))
    # Never null: for each row that it hands to Python, Spark walks back over all the null lists before it.
    headers = F.when(F.col("reasons") != "", F.array(header)).otherwise(F.array())
    return stream.select("topic", "key", "value", headers.alias("headers"))


def _reader_config(config: WorkerConfig, options: dict[str, str], replay_until: int) -> ReaderConfig:
    plan, connection = config.plan, config.connection
    topics = [*(source.topic for source in plan.inputs), plan.topics.retries]
    return ReaderConfig(
        options={**options, "subscribe": ",".join(topics), "includeHeaders": str(bool(plan.feeds))},
        inputs=plan.inputs,
        with_record=bool(plan.column_checks),
        needs=dict(plan.needs),
        reserves=bool(plan.reserving),
        topics=plan.topics,
        replay_until=replay_until,
        last_note=History(connection, plan.topics.batches).last(),
    )
