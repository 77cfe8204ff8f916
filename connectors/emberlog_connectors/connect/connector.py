"""`emberlog.Connector`. Spark is imported only once everything else has been checked."""

from __future__ import annotations

import dataclasses
import difflib
import os
import re
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_type_hints

import msgspec

import emberlog_connectors
from emberlog_common import defaults
from emberlog_common.errors import DefinitionError, JobError
from emberlog_common.signals import stop_requests
from emberlog_common.toml import read_toml
from emberlog_connectors.capture.source import CaptureSource, open_capture
from emberlog_connectors.connect.batch import (
    ConnectorSink,
    ConnectorSource,
    Names,
    OpenedSource,
    PathName,
    listed,
    with_notes,
)
from emberlog_connectors.connect.delivery import Delivery, counted
from emberlog_connectors.connect.disk import held, made_folder
from emberlog_connectors.connect.monitor import ConnectorMonitor
from emberlog_connectors.spark.failures import noting_final_errors
from emberlog_connectors.spark.locations import is_url
from emberlog_connectors.spark.support import require_driver, require_spark

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.streaming.query import StreamingQuery

    from emberlog_connectors.capture.running import Capture
    from emberlog_connectors.connect.shaping import Shaping

# Each names a public class, such as `TableSink`, whose module is imported only when a file asks for it.
_TYPES = {"source": ("folder", "table", "topic", "capture"), "sink": ("parquet", "table", "search", "topic", "delta")}


class _NewColumnsError(Exception):
    """The batch in hand has not been written, and must be read again with the source's newer schema."""


@dataclass(frozen=True)
class Connector:
    """Copies a source to a sink, and goes on where it stopped.

    >>> orders = FolderSource(".", format="csv", glob="orders-*.csv", schema="id string, total int")
    >>> Connector("orders-to-lake", orders, ParquetSink("lake")).run(once=True)

    Args:
        name: Names the checkpoint, and the consumer group that shows a topic source's lag.
        source: A `FolderSource`, `TableSource`, `CaptureSource` or `TopicSource`.
        sink: A `ParquetSink`, `DeltaSink`, `TableSink`, `SearchSink` or `TopicSink`.
        explode: An array column. Each of its items makes a row, in which it takes the array's place.
        where: A Spark SQL condition on the source's columns. Other rows are left out.
        select: The sink's columns, as Spark SQL expressions such as "customer.*" or "total * 100 AS cents".
        delete_when: A Spark SQL condition. A row that meets it deletes its key from the sink.
        checkpoint: A path or a Hadoop URL. By default, `emberlog-data/checkpoints/<name>`.
        dead_letters: The folder for bad rows. By default, `dead-letters` in the checkpoint, if that is a path.
        poll_seconds: How often the source is asked for more.
        max_restarts: How often in a row a failed query starts again.
        metrics_listener: HOST:PORT for metrics and probes. By default, EMBERLOG_METRICS_LISTENER, or else none.
        metrics_tls_cert: As for an `App`, and so are the next three.
        metrics_tls_key: The certificate's key.
        metrics_credentials: A file from `emberlog passwd`.
        metrics_allowed_hosts: The names by which clients reach the listener.
    """

    name: str
    source: ConnectorSource | CaptureSource
    sink: ConnectorSink
    _: KW_ONLY
    explode: str | None = None
    where: str | None = None
    select: Names = None
    delete_when: str | None = None
    checkpoint: PathName | None = None
    dead_letters: PathName | None = None
    poll_seconds: float = 1
    max_restarts: int = 5
    metrics_listener: str | None = None
    metrics_tls_cert: str | None = None
    metrics_tls_key: str | None = None
    metrics_credentials: str | None = None
    metrics_allowed_hosts: Names = None

    def run(self, *, once: bool = False, spark: SparkSession | None = None) -> None:
        """Runs until SIGINT or SIGTERM, or with `once` to the source's present end. `spark` is a session of your own.

        Raises:
            EmberlogError: An argument of the connector, its source or its sink is not valid, or it failed for good.
            KeyboardInterrupt: A signal cut short a run with `once`.
        """
        self._check()
        require_spark()
        require_driver(spark, "a connector", "its sink runs in the driver's own Python process")
        with (monitor := ConnectorMonitor(self)).serving():
            while True:
                try:
                    interrupted = self._run(monitor, once, spark)
                    break
                except _NewColumnsError:
                    monitor.say("the source has new columns, so it starts again with them")
        if once and interrupted:
            raise KeyboardInterrupt

    def _run(self, monitor: ConnectorMonitor, once: bool, spark: SparkSession | None) -> bool:
        """Returns true if a signal ended it."""
        source, sink, capture = self._ends(monitor)
        with_notes(schema := source.schema)
        warnings = source.warnings()
        checkpoints = os.environ.get("EMBERLOG_CHECKPOINTS") or defaults.CHECKPOINTS
        folder, remote = self.checkpoint or f"{checkpoints}/{self.name}", None
        holding: AbstractContextManager[str]
        if capture or not is_url(folder):
            folder = made_folder(folder, "the checkpoint", private=True)
            letters, holding = folder / "dead-letters", held(folder, source.identity)
        elif self.dead_letters:
            from emberlog_connectors.connect.remote_checkpoint import RemoteCheckpoint

            spark = spark or self._session(folder)
            remote = RemoteCheckpoint(spark, os.fspath(folder))
            holding = remote.held(source.identity, monitor.say)
        else:
            raise DefinitionError(f"the checkpoint {folder} is a URL, so set dead_letters to a folder for bad rows")
        if self.dead_letters:
            letters = made_folder(self.dead_letters, "dead_letters", private=True)
        with holding as owner:
            if self.select or self.explode:  # only Spark can tell the sink's columns
                spark = spark or self._session(folder)
                schema = self._shaping(source).schema(self._rows(source, spark))
            with sink.open(schema) as write:
                monitor.say(f"{source.identity}, checkpoint {folder}")
                monitor.warn(warnings)
                memo = letters / f".{owner}.memo" if remote else Path(folder, "memo.json")
                may_delete = source.has_tombstones or self.delete_when is not None
                delivery = Delivery(write, owner, letters, may_delete, not source.keeps_rows, monitor.say, memo)
                delivery.may_truncate = source.has_truncates
                delivery.check_lease = remote.lease.check if remote else None
                if capture:
                    monitor.watch(capture, delivery)
                    interrupted = capture.run(Path(folder), delivery, once, self.poll_seconds, self.max_restarts)
                else:
                    interrupted = self._stream(source, delivery, monitor, folder, once, spark)
        monitor.say(f"{counted(delivery.rows, 'row')} written, {counted(delivery.letters, 'dead letter')}")
        return interrupted

    def _ends(self, monitor: ConnectorMonitor) -> tuple[OpenedSource, ConnectorSink, Capture | None]:
        if not isinstance(self.source, CaptureSource):
            return self.source.open(self.name), self.sink, None
        if any(each is not None for each in (self.explode, self.where, self.select, self.delete_when)):
            raise DefinitionError("a capture runs without Spark SQL: send it to a topic, and shape the topic's rows")
        capture = open_capture(self.source, self.name, self.sink, monitor.say)
        return capture.source, capture, capture

    def _stream(
        self,
        source: OpenedSource,
        delivery: Delivery,
        monitor: ConnectorMonitor,
        folder: PathName,
        once: bool,
        spark: SparkSession | None,
    ) -> bool:
        from emberlog_connectors.spark.running import Supervised, supervise

        outdated = threading.Event()
        with stop_requests() as stop:
            rows, shaping = self._rows(source, spark or self._session(folder)), self._shaping(source)
            shaping.apply(rows)  # which names a mistake

            @noting_final_errors()
            def deliver(batch: DataFrame, number: int) -> None:
                if source.has_new_columns():
                    outdated.set()
                    raise JobError("the source has new columns")
                shaping.deliver(batch, partial(delivery.take, number=number), partial(delivery, number=number))

            query = Supervised(self.name, self._starter(rows, deliver, folder, once), self.max_restarts)
            monitor.watch(query, delivery)
            try:
                supervise([query], stop, lambda: monitor.warn(source.news()))
            except JobError:
                if not outdated.is_set():
                    raise
                if not stop.is_set():
                    raise _NewColumnsError from None
        monitor.warn([] if stop.is_set() else source.news())  # a short run may end before it is asked
        return stop.is_set()

    def _session(self, folder: PathName) -> SparkSession:
        from emberlog_connectors.spark.session import session

        log = None if is_url(folder) else f"{folder}/spark.log"
        return session(self.name, conf={"spark.sql.session.timeZone": "UTC"}, log=log)

    def _rows(self, source: OpenedSource, spark: SparkSession) -> DataFrame:
        from emberlog_connectors.spark.session import register

        keeps_headers = getattr(self.sink, "_keeps_headers", False)
        return ((keeps_headers and source.stream_with_headers) or source.stream)(register(spark))

    def _shaping(self, source: OpenedSource) -> Shaping:
        from emberlog_connectors.connect.shaping import Shaping

        return Shaping(self.explode, self.delete_when, self.where, listed(self.select), not source.keeps_rows)

    def _starter(
        self, rows: DataFrame, deliver: Callable[[DataFrame, int], None], folder: PathName, once: bool
    ) -> Callable[[], StreamingQuery]:
        writer = rows.writeStream.queryName(self.name).option("checkpointLocation", f"{folder}/spark")
        writer = writer.foreachBatch(deliver)
        if once:
            return writer.trigger(availableNow=True).start
        return writer.trigger(processingTime=f"{round(self.poll_seconds * 1000)} milliseconds").start

    def _check(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", self.name):
            raise DefinitionError(f"a name is 1 to 100 letters, digits, dots, dashes or underscores: {self.name!r}")
        if not 0.01 <= self.poll_seconds <= 86_400:
            raise DefinitionError("poll_seconds must be from 0.01 to 86400")
        if self.max_restarts < 0:
            raise DefinitionError("max_restarts can't be negative")


def load(path: Path) -> Connector:
    """Reads a connector from a TOML file. Its keys are the classes' arguments."""
    table = read_toml(path, dict)
    try:
        ends = {side: _end(side, table.pop(side, None)) for side in _TYPES}
        return Connector(**ends, **_arguments(Connector, {"name": path.stem, **table}, ""))
    except (OSError, ValueError, DefinitionError) as mistake:
        raise DefinitionError(f"{path}: {getattr(mistake, 'strerror', mistake)}") from None


def _end(side: str, table: Any) -> Any:
    if not isinstance(table, dict):
        raise DefinitionError(f"it needs one [{side}] table")
    if (kind := table.pop("type", None)) not in _TYPES[side]:
        raise DefinitionError(f"{side}.type must be {' or '.join(_TYPES[side])}")
    end = getattr(emberlog_connectors, f"{kind.title()}{side.title()}")
    return end(**_arguments(end, table, f"{side}."))


def _arguments(owner: type, table: dict[str, Any], prefix: str) -> dict[str, Any]:
    fields = {field.name: field for field in dataclasses.fields(owner) if field.name not in _TYPES}
    kinds, arguments = get_type_hints(owner), {}
    for name, value in table.items():
        if name not in fields:
            nearest = difflib.get_close_matches(name, fields, n=1, cutoff=0)[0]
            raise DefinitionError(f"{prefix}{name} is unknown; the nearest is {prefix}{nearest}")
        if is_variable := (isinstance(value, dict) and list(value) == ["env"]):
            variable = str(value["env"])
            if (value := os.environ.get(variable)) is None:
                raise DefinitionError(f"{prefix}{name} is to come from the variable {variable}, which is not set")
        kind = str if kinds[name] in (PathName, PathName | None, Any) else kinds[name]
        try:
            arguments[name] = msgspec.convert(value, kind, strict=not is_variable)
        except msgspec.ValidationError as mistake:
            raise DefinitionError(f"{prefix}{name}: {mistake}") from None
    for name, declared in fields.items():
        if name not in table and declared.default is declared.default_factory is dataclasses.MISSING:
            raise DefinitionError(f"{prefix}{name} is missing")
    return arguments
