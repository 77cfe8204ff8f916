"""Batch queries that the plain format can't express."""

from collections.abc import Mapping

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from emberlog_connectors.datasource import FORMAT
from emberlog_connectors.source.pruning import PRUNING_OPTION
from emberlog_connectors.spark_internals.filters import pruning_for


def read(spark: SparkSession, options: Mapping[str, str], where: Column | str | None = None) -> DataFrame:
    """Returns the same rows as `spark.read.format("emberlog").options(**options).load().where(where)`, but faster.

    Args:
        spark: A session from `session` or `register`.
        options: The data source's options.
        where: A condition. The log is skipped where it rules out a topic, partition, offset or timestamp.
    """
    everything = spark.read.format(FORMAT).options(**options).load()
    if where is None:
        return everything
    regions = pruning_for(everything.where(where)).to_json()
    return spark.read.format(FORMAT).options(**options).option(PRUNING_OPTION, regions).load().where(where)


def table(spark: SparkSession, options: Mapping[str, str]) -> DataFrame:
    """Returns the latest record of each key in each partition, without the deleted keys, as compaction would.

    `spark` and `options` are as for `read`.
    """
    return latest_by_key(read(spark, options))


def latest_by_key(records: DataFrame) -> DataFrame:
    records = records.where(F.col("key").isNotNull())
    latest = F.max_by(F.struct(*records.columns), "offset").alias("latest")
    newest = records.groupBy("topic", "partition", "key").agg(latest).select("latest.*")
    return newest.where(F.col("value").isNotNull())
