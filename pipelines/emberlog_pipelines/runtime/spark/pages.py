"""Reads the pages of a validation's state from its checkpoint, as a committed batch left them. It writes nothing."""

from functools import reduce

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from emberlog_connectors.spark_internals.checkpoint_layout import operator_id
from emberlog_pipelines.planning.shape import Shape
from emberlog_pipelines.runtime.spark.operators import PAGES


def committed_pages(spark: SparkSession, query_folder: str, shape: Shape, batch: int) -> DataFrame:
    """Returns the columns `operator`, `bucket`, `name` and `page`."""
    count = len(shape.operators)
    stores = [
        spark.read.format("statestore")
        .load(query_folder, batchId=batch, operatorId=operator_id(index, count), stateVarName=PAGES)
        .select(
            F.lit(index).alias("operator"),
            F.col("partition_id").alias("bucket"),
            "user_map_key.name",
            "user_map_value.page",
        )
        for index in range(count)
    ]
    return reduce(DataFrame.union, stores)
