"""Starts one of an App's queries with the settings that its state needs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.streaming.query import StreamingQuery

from emberlog_common.errors import DefinitionError
from emberlog_connectors.datasource import FORMAT
from emberlog_connectors.formats import Format
from emberlog_connectors.spark_internals.tuning import LOCAL_CHECKPOINT_SETTINGS
from emberlog_pipelines.runtime.spark.sink import ValidationSink, needs_one_task

_STATE = {
    "spark.sql.streaming.stateStore.providerClass": (
        "org.apache.spark.sql.execution.streaming.state.RocksDBStateStoreProvider"
    ),
    "spark.sql.streaming.stateStore.rocksdb.changelogCheckpointing.enabled": "true",
    "spark.sql.streaming.stateStore.rocksdb.trackTotalNumberOfRows": "false",
}


@dataclass(frozen=True)
class QuerySpec:
    rows: DataFrame
    options: Mapping[str, str] = field(default_factory=dict)
    mode: str = "append"
    format: str = FORMAT
    readers: tuple[tuple[str, Format], ...] = ()  # the topics that it decodes, each with its format


def start(query: QuerySpec, name: str, checkpoint: str, partitions: int, once: bool) -> StreamingQuery:
    is_one_task = partitions == 1 and query.format == ValidationSink.name()
    rows = query.rows.repartition(1) if needs_one_task(query.options) and not is_one_task else query.rows
    writer = rows.writeStream.format(query.format).queryName(name).outputMode(query.mode)
    writer = writer.options(**query.options, checkpointLocation=checkpoint)
    with query_settings(query.rows.sparkSession, checkpoint, partitions):
        try:
            return (writer.trigger(availableNow=True) if once else writer).start()
        except AnalysisException as mistake:
            raise DefinitionError(f"{name} can't start: {str(mistake).splitlines()[0]}") from mistake


@contextmanager
def query_settings(spark: SparkSession, checkpoint: str, partitions: int) -> Iterator[None]:
    """A query copies the session's settings as it starts, so the user's session can have its own back."""
    tuning = LOCAL_CHECKPOINT_SETTINGS if urlsplit(checkpoint).scheme in ("", "file") else {}
    tuning = {key: value for key, value in tuning.items() if spark.conf.get(key, None) is None}
    settings = {**tuning, **_STATE, "spark.sql.shuffle.partitions": str(partitions)}
    before = {key: spark.conf.get(key, None) for key in settings}
    for key, value in settings.items():
        spark.conf.set(key, value)
    try:
        yield
    finally:
        for key, previous in before.items():
            if previous is None:
                spark.conf.unset(key)
            else:
                spark.conf.set(key, previous)
