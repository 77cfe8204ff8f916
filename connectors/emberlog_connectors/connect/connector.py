"""`emberlog.Connector`. Spark is imported only once everything else has been checked."""

from __future__ import annotations

import base64
import dataclasses
import difflib
import json
import os
import re
import sys
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_type_hints

import msgspec
import pyarrow as pa

import emberlog_connectors
from emberlog_common import defaults
from emberlog_common.errors import DefinitionError
from emberlog_common.signals import stop_requests
from emberlog_common.toml import read_toml
from emberlog_connectors.connect.batch import (
    DELETED,
    ERROR,
    KEY,
    NOTES,
    ORIGIN,
    RAW,
    ConnectorBatch,
    ConnectorSink,
    ConnectorSource,
    OpenedSource,
    PathName,
    WriteBatch,
    with_notes,
)
from emberlog_connectors.connect.disk import held, made_folder, whole_file
from emberlog_connectors.formats.json_text import to_json
from emberlog_connectors.spark.failures import noting_final_errors
from emberlog_connectors.spark.locations import is_url
from emberlog_connectors.spark.support import require_driver, require_spark

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.streaming.query import StreamingQuery

LETTER_VERSION = 1

# Each names a public class, such as `TableSink`, whose module is imported only when a file asks for it.
_TYPES = {"source": ("folder", "table", "topic"), "sink": ("parquet", "table", "search", "topic")}


@dataclass(frozen=True)
class Connector:
    """Copies a source to a sink, and goes on where it stopped.

    >>> orders = FolderSource(".", format="csv", glob="orders-*.csv", schema="id string, total int")
    >>> Connector("orders-to-lake", orders, ParquetSink("lake")).run(once=True)

    Args:
        name: Names the checkpoint, and the consumer group that shows a topic source's lag.
        source: A `FolderSource`, `TableSource` or `TopicSource`.
        sink: A `ParquetSink`, `TableSink`, `SearchSink` or `TopicSink`.
        delete_when: A Spark SQL condition. A row that meets it deletes its key from the sink.
        checkpoint: A path or a Hadoop URL. By default, `emberlog-data/checkpoints/<name>`.
        dead_letters: The folder for bad rows. By default, `dead-letters` in the checkpoint, if that is a path.
        poll_seconds: How often the source is asked for more.
        max_restarts: How often in a row a failed query starts again.
    """

    name: str
    source: ConnectorSource
    sink: ConnectorSink
    _: KW_ONLY
    delete_when: str | None = None
    checkpoint: PathName | None = None
    dead_letters: PathName | None = None
    poll_seconds: float = 1
    max_restarts: int = 5

    def run(self, *, once: bool = False, spark: SparkSession | None = None) -> None:
        """Runs until SIGINT or SIGTERM, or with `once` to the source's present end. `spark` is a session of your own.

        Raises:
            EmberlogError: An argument of the connector, its source or its sink is not valid, or it failed for good.
            KeyboardInterrupt: A signal cut short a run with `once`.
        """
        self._check()
        require_spark()
        require_driver(spark, "a connector", "its sink runs in the driver's own Python process")
        source = self.source.open(self.name)
        with_notes(source.schema)
        warnings = source.warnings()
        checkpoints = os.environ.get("EMBERLOG_CHECKPOINTS") or defaults.CHECKPOINTS
        folder, remote = self.checkpoint or f"{checkpoints}/{self.name}", None
        if not is_url(folder):
            folder = made_folder(folder, "the checkpoint", private=True)
            letters, holding = folder / "dead-letters", held(folder, source.identity)
        elif self.dead_letters:
            from emberlog_connectors.connect.remote_checkpoint import RemoteCheckpoint

            spark = spark or self._session(None)
            remote = RemoteCheckpoint(spark, os.fspath(folder))
            holding = remote.held(source.identity, self._say)
        else:
            raise DefinitionError(f"the checkpoint {folder} is a URL, so set dead_letters to a folder for bad rows")
        if self.dead_letters:
            letters = made_folder(self.dead_letters, "dead_letters", private=True)
        with holding as owner, self.sink.open(source.schema) as write:
            for line in (f"{source.identity}, checkpoint {folder}", *warnings):
                self._say(line)
            may_delete = source.has_tombstones or self.delete_when is not None
            delivery = Delivery(write, owner, letters, may_delete, not source.keeps_rows, self._say)
            delivery.check_lease = remote.lease.check if remote else None
            interrupted = self._stream(source, delivery, folder, once, spark)
        self._say(f"{counted(delivery.rows, 'row')} written, {counted(delivery.letters, 'dead letter')}")
        if once and interrupted:
            raise KeyboardInterrupt

    def _stream(
        self, source: OpenedSource, delivery: Delivery, folder: PathName, once: bool, spark: SparkSession | None
    ) -> bool:
        from emberlog_connectors.spark.running import Supervised, supervise
        from emberlog_connectors.spark.session import register

        with stop_requests() as stop:
            if spark is None:
                spark = self._session(f"{folder}/spark.log")
            start = self._starter(self._with_deletes(source.stream(register(spark))), delivery, folder, once)
            supervise([Supervised(self.name, start, self.max_restarts)], stop, lambda: self._say_news(source))
        return stop.is_set()

    def _session(self, log: str | None) -> SparkSession:
        from emberlog_connectors.spark.session import session

        return session(self.name, conf={"spark.sql.session.timeZone": "UTC"}, log=log)

    def _say_news(self, source: OpenedSource) -> None:
        for line in source.news():
            self._say(line)

    def _starter(
        self, rows: DataFrame, delivery: Delivery, folder: PathName, once: bool
    ) -> Callable[[], StreamingQuery]:
        writer = rows.writeStream.queryName(self.name).option("checkpointLocation", f"{folder}/spark")
        writer = writer.foreachBatch(noting_final_errors()(lambda batch, number: delivery(batch.toArrow(), number)))
        if once:
            return writer.trigger(availableNow=True).start
        return writer.trigger(processingTime=f"{round(self.poll_seconds * 1000)} milliseconds").start

    def _with_deletes(self, rows: DataFrame) -> DataFrame:
        from pyspark.errors import AnalysisException
        from pyspark.sql import functions as F

        if self.delete_when is None:
            return rows
        try:
            is_deleted = F.when(F.col(DELETED) | F.col(ERROR).isNotNull(), F.col(DELETED))
            return rows.withColumn(DELETED, is_deleted.when(F.expr(self.delete_when), True).otherwise(False))
        except AnalysisException as mistake:
            raise DefinitionError(f"delete_when can't be used: {str(mistake).strip().splitlines()[0]}") from None

    def _check(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", self.name):
            raise DefinitionError(f"a name is 1 to 100 letters, digits, dots, dashes or underscores: {self.name!r}")
        if not 0.01 <= self.poll_seconds <= 86_400:
            raise DefinitionError("poll_seconds must be from 0.01 to 86400")
        if self.max_restarts < 0:
            raise DefinitionError("max_restarts can't be negative")

    def _say(self, line: str) -> None:
        print(f"{self.name}: {line}", file=sys.stderr, flush=True)


@dataclass
class Delivery:
    """Hands each micro-batch to the sink, and keeps the rows that the source could not read or the sink refused."""

    write: WriteBatch
    owner: str
    dead_letters: Path
    may_delete: bool
    copies_rows: bool
    warn: Callable[[str], None]
    counts: dict[int, tuple[int, int]] = field(default_factory=dict)  # of the last batch, which may be tried again
    rows: int = 0
    letters: int = 0
    check_lease: Callable[[], None] | None = None

    def __call__(self, table: pa.Table, number: int) -> None:
        if self.check_lease:
            self.check_lease()
        bad, good = table.filter(table[ERROR].is_valid()), table.filter(table[ERROR].is_null())
        letters = [_letter(*row) for row in zip(*(bad[name].to_pylist() for name in (ORIGIN, ERROR, RAW)), strict=True)]
        keys, deleted = (good[name].combine_chunks() for name in (KEY, DELETED))
        batch = ConnectorBatch(good.drop_columns(NOTES.names), keys, deleted, self.owner, number, self.may_delete)
        if len(good):
            self.write(batch)
        if refused := sorted(batch.refused):
            texts = to_json(batch.rows.take(refused).to_struct_array(), None).cast(pa.binary()).to_pylist()
            for row, origin, text in zip(refused, good[ORIGIN].take(refused).to_pylist(), texts, strict=True):
                letters.append(_letter(origin, batch.refused[row], text if self.copies_rows else None))
        if letters:
            with whole_file(path := self.dead_letters / f"{self.owner}-{number:010}.jsonl") as file:
                file.writelines(json.dumps(letter).encode() + b"\n" for letter in letters)
            first = json.dumps(f"{letters[0]['origin']}: {letters[0]['reason']}", ensure_ascii=False)
            self.warn(f"{counted(len(letters), 'bad row')} kept in {path}; the first is {first}")
        rows, count = self.counts.get(number, (0, 0))
        self.counts = {number: (len(good) - len(refused), len(letters))}
        self.rows += self.counts[number][0] - rows
        self.letters += len(letters) - count


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _letter(origin: str, reason: str, raw: bytes | None) -> dict[str, object]:
    letter: dict[str, object] = {"version": LETTER_VERSION, "origin": origin, "reason": reason}
    try:
        return letter | {"row": raw and raw.decode()} if raw else letter
    except UnicodeDecodeError:
        return letter | {"row_base64": base64.b64encode(raw or b"").decode()}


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
