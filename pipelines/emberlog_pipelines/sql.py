"""Runs a query whose tables are topics: once or continuously, to the caller or into a topic."""

import difflib
import logging
import re
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.streaming.query import StreamingQuery

from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.cluster import Cluster
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.topics import ensure_topics
from emberlog_common.signals import stop_requests
from emberlog_connectors import queries
from emberlog_connectors.credentials import connection_options
from emberlog_connectors.datasource import FORMAT
from emberlog_connectors.registry import registry_client, value_subject
from emberlog_connectors.spark.failures import noting_final_errors, root_cause
from emberlog_connectors.spark.running import Supervised, supervise
from emberlog_connectors.spark.session import register, session
from emberlog_connectors.spark.support import require_driver
from emberlog_connectors.spark_internals.jvm import JvmError, parse_query
from emberlog_pipelines.app import App
from emberlog_pipelines.runtime.streams import POSITION_COLUMNS, flattened
from emberlog_registry.client import NotFoundError

_BAD = "bad"
_MOST_PER_BATCH = 100_000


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


@contextmanager
def query_session() -> Iterator[SparkSession]:
    """It leaves no files behind, and its answers don't depend on the machine's time zone."""
    require_driver(None, "emberlog sql", "it starts a Spark of its own")
    logging.getLogger("SQLQueryContextLogger").disabled = True  # it would repeat each error, with a stack trace
    with tempfile.TemporaryDirectory(prefix="emberlog-sql-") as folder:
        spark = session(
            "emberlog sql", conf={"spark.sql.warehouse.dir": folder}, log=f"{folder}/spark.log"
        ).newSession()
        spark.conf.set("spark.sql.session.timeZone", "UTC")
        spark.conf.set("spark.sql.shuffle.partitions", spark.sparkContext.defaultParallelism)
        yield register(spark)


@dataclass(frozen=True)
class Runner:
    """Runs queries that may name any of `topics`. Those in `tables` are read as the latest value of each key."""

    spark: SparkSession
    connection: Connection
    topics: Collection[str]
    tables: Collection[str] = ()
    skip_bad_records: bool = False

    def once(self, query: str, show: Callable[[DataFrame], None]) -> None:
        with _failures():
            show(bind(self.spark, query, self.topics, partial(self._load, stream=False)))

    def once_into(self, query: str, topic: str, key: str | None) -> None:
        def write(rows: DataFrame) -> None:
            keys = [F.expr(key).cast("string").alias("key")] if key else []
            value = F.struct(*(rows[f"`{name}`"] for name in rows.columns if name not in POSITION_COLUMNS))
            records = rows.select(*keys, value.alias("value"))
            ensure_topics(self.connection, {topic: {}})
            records.write.format(FORMAT).mode("append").options(**self._options, topic=topic).save()

        with Cluster(self.connection) as cluster:
            if not cluster.is_emberlog():
                raise QueryError(
                    "writing a query's results all at once needs Emberlog's own broker, and the broker at "
                    f"{self.connection.bootstrap_servers} is not one: add --follow to write them as a stream"
                )
        self.once(query, write)

    def follow(self, query: str, show: Callable[[DataFrame], None]) -> None:
        """Calls `show` with what each micro-batch adds or changes, until SIGINT or SIGTERM."""
        with _failures(), stop_requests() as stop, tempfile.TemporaryDirectory(prefix="emberlog-sql-") as checkpoint:
            rows = _streaming(bind(self.spark, query, self.topics, partial(self._load, stream=True)))
            supervise([Supervised("the query", partial(_start, rows, show, checkpoint), 0)], stop, lambda: None)

    def follow_into(self, query: str, topic: str, key: str | None, name: str, complete: bool) -> App:
        """Returns an App that, once it is run, writes the query's results to the topic."""
        servers, url = self.connection.bootstrap_servers, self.connection.registry_url
        app = App(name, spark=self.spark, bootstrap_servers=servers, registry_url=url)

        def load(source: str) -> DataFrame:
            if source == topic:
                raise QueryError(f"the query would read its own output, {topic}, without end")
            return (app.table if source in self.tables else app.read)(source, format=self._format(source))

        with _failures():
            rows = _streaming(bind(self.spark, query, self.topics, load))
            return app.write(rows, topic, key=F.expr(key) if key else None, mode="complete" if complete else "append")

    @property
    def _options(self) -> dict[str, str]:
        return connection_options(self.connection)

    def _format(self, topic: str) -> str:
        try:
            registry_client(self.connection).latest(value_subject(topic))
        except NotFoundError:
            return "string"
        return "registry"

    def _load(self, topic: str, stream: bool) -> DataFrame:
        """Unlike an App's reading, this writes nothing: no dead letters, and no group's offsets."""
        options = {**self._options, "subscribe": topic, "value.format": self._format(topic)}
        options |= {"badRecordColumn": _BAD} if self.skip_bad_records else {}
        if stream and topic not in self.tables:
            reader = self.spark.readStream.format(FORMAT).options(**options)
            records = reader.options(startingOffsets="earliest", maxOffsetsPerTrigger=_MOST_PER_BATCH).load()
        else:
            records = queries.read(self.spark, options)
        records = records.where(F.col(_BAD).isNull()) if self.skip_bad_records else records
        records = queries.latest_by_key(records) if topic in self.tables else records.where("value IS NOT NULL")
        return flattened(records)


def _streaming(rows: DataFrame) -> DataFrame:
    if not rows.isStreaming:
        raise QueryError("there is nothing to follow: the query reads no topic, or only those given as --table")
    return rows


def _start(rows: DataFrame, show: Callable[[DataFrame], None], checkpoint: str) -> StreamingQuery:
    """Starts in the first mode that Spark allows: a join of streams can only append, and a sort needs `complete`."""
    refusals = []
    for mode in ("update", "append", "complete"):
        writer = rows.writeStream.outputMode(mode).option("checkpointLocation", f"{checkpoint}/{mode}")
        try:
            return writer.foreachBatch(noting_final_errors()(lambda batch, _: show(batch))).start()
        except AnalysisException as refusal:
            refusals.append(summary(refusal))
    raise QueryError(refusals[0])


@contextmanager
def _failures() -> Iterator[None]:
    try:
        yield
    except (PySparkException, JvmError) as failure:
        raise QueryError(summary(Exception(root_cause(failure).message))) from failure
