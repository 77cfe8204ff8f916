"""The Spark session in which `emberlog sql` runs a query."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import SparkSession

from emberlog_connectors.spark.session import register, session


@contextmanager
def query_session() -> Iterator[SparkSession]:
    """It leaves no files behind, and its answers don't depend on the machine's time zone."""
    logging.getLogger("SQLQueryContextLogger").disabled = True  # it would repeat each error, with a stack trace
    with tempfile.TemporaryDirectory(prefix="emberlog-sql-") as folder:
        spark = session(
            "emberlog sql", conf={"spark.sql.warehouse.dir": folder}, log=f"{folder}/spark.log"
        ).newSession()
        spark.conf.set("spark.sql.session.timeZone", "UTC")
        spark.conf.set("spark.sql.shuffle.partitions", spark.sparkContext.defaultParallelism)
        yield register(spark)
