"""Which versions and kinds of Spark can serve. docs/reference/compatibility.md says what the others lack."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from emberlog_common.errors import DefinitionError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

OLDEST_SPARK = (4, 2)


def require_spark(version: str | None = None) -> None:
    """Checks a server's `version`, or else PySpark's own. A cluster supplies its Spark, whatever pip has chosen."""
    import pyspark

    version = version or pyspark.__version__
    if tuple(map(int, version.split(".")[:2])) < OLDEST_SPARK:
        raise DefinitionError(
            f"Emberlog needs Spark {'.'.join(map(str, OLDEST_SPARK))} or later, and this is {version}, whose Python "
            "sources can't limit a batch or stop at the log's end"
        )


def is_connect(spark: SparkSession) -> bool:
    return not hasattr(spark, "sparkContext")


def asks_for_connect(conf: Mapping[str, str]) -> bool:
    """Tells whether Spark's builder would give a Spark Connect session, with these settings and this environment."""
    is_set = "spark.remote" in conf or "SPARK_REMOTE" in os.environ or "SPARK_CONNECT_MODE_ENABLED" in os.environ
    return is_set or conf.get("spark.api.mode", os.environ.get("SPARK_API_MODE", "")).lower() == "connect"


def require_driver(spark: SparkSession | None, what: str, reason: str) -> None:
    """Refuses Spark Connect. With no `spark`, it judges the session that `session()` would give."""
    if asks_for_connect({}) if spark is None else is_connect(spark):
        raise DefinitionError(
            f"{what} can't run under Spark Connect, because {reason}: use a classic session, without SPARK_REMOTE"
        )
