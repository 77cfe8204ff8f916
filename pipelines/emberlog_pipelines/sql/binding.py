"""Makes a DataFrame of a query whose tables are topics."""

import difflib
import re
from collections.abc import Callable, Collection

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from emberlog_common.errors import EmberlogError
from emberlog_connectors.spark_internals.jvm import parse_query


class QueryError(EmberlogError):
    """A query is not valid, or failed."""


def bind(spark: SparkSession, query: str, topics: Collection[str], load: Callable[[str], DataFrame]) -> DataFrame:
    """Returns the query's DataFrame. Spark says which table it misses, so only the topics in use are loaded."""
    query, views = query.strip().rstrip(";"), set()
    try:
        parse_query(spark, query)
    except AnalysisException as mistake:
        raise QueryError(f"this is not a SELECT query that Spark can read: {summary(mistake)}") from None
    while True:
        try:
            return spark.sql(query)
        except AnalysisException as mistake:
            name = (mistake.getMessageParameters() or {}).get("relationName", "")
            if mistake.getCondition() != "TABLE_OR_VIEW_NOT_FOUND" or name in views:
                raise QueryError(summary(mistake)) from None
        views.add(name)
        if "`.`" in name:
            raise QueryError(f"a topic's name with dots goes in one pair of backticks: {name.replace('`.`', '.')}")
        load(topic_named(name.strip("`"), topics)).createOrReplaceTempView(name)


def topic_named(name: str, topics: Collection[str]) -> str:
    """Finds a table's topic. Case doesn't matter, and an underscore also stands for a dash or a dot."""
    matches = [name] if name in topics else [topic for topic in topics if _folded(topic) == _folded(name)]
    if len(matches) > 1:
        raise QueryError(f"{name} could be the topic {' or '.join(sorted(matches))}: give its exact name in backticks")
    if not matches:
        close = difflib.get_close_matches(name, topics, n=1)
        raise QueryError(f"there is no topic {name}" + (f"; did you mean {close[0]}?" if close else ""))
    return matches[0]


def summary(mistake: Exception) -> str:
    first_line = next(iter(str(mistake).strip().splitlines()), type(mistake).__name__)
    return re.sub(r"^\[[\w.]+\] | SQLSTATE: \w+|;$", "", first_line)


def _folded(name: str) -> str:
    return re.sub(r"[.-]", "_", name.lower())
