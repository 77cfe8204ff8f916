"""What a connector asks of its source and its sink, and the batches that pass between them.

A batch has the rows' own columns, and beside them what a connector knows of each row.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from emberlog_common.errors import DefinitionError
from emberlog_connectors.formats.scalars import from_text

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from emberlog_connectors.connect.reading import IncrementalReader

PathName = str | os.PathLike[str]
Names = str | list[str] | None
RowKey = tuple[Any, ...]

KEY = "_key"  # the source's own name for a row
DELETED = "_deleted"
EVERY_KEY = "(every row)"  # from a source that has truncates, a delete with this key is one
ORIGIN, ERROR, RAW = "_origin", "_error", "_raw"
HEADERS = "_emberlog_headers"  # follows the notes, in a copy from one topic to another
NOTES = pa.schema(
    [(KEY, pa.string()), (DELETED, pa.bool_()), (ORIGIN, pa.string()), (ERROR, pa.string()), (RAW, pa.binary())]
)


@dataclass
class ConnectorBatch:
    """Rows in the source's order. A batch that is replayed has the `owner` and `number` that it had before."""

    rows: pa.Table
    keys: pa.Array
    deleted: pa.Array
    owner: str
    number: int
    may_delete: bool = False
    refused: dict[int, str] = field(default_factory=dict)  # by row; the sink fills it
    memo: Path | None = None  # a file in which the sink may note what it needs to write this batch again
    headers: pa.Array | None = None  # those of a topic's records, if the sink is a topic too
    may_truncate: bool = False

    @property
    def truncates(self) -> list[int]:
        """Returns the rows that delete every key. A sink with keys then empties itself before `apply_latest`."""
        if not self.may_truncate:
            return []
        return list(pc.indices_nonzero(pc.and_(self.deleted, pc.equal(self.keys, EVERY_KEY))).to_pylist())

    def key_columns(self, names: Sequence[str]) -> list[pa.Array]:
        """A tombstone has no values, so its key is read from its record's: the value itself, or a JSON object."""
        columns = []
        for name in names:
            column = self.keys if name == KEY else self.rows[name].combine_chunks()
            lacking = pc.and_(self.deleted, column.is_null())
            if lacking.true_count:
                keys = pc.if_else(lacking, self.keys, None).to_pylist()
                texts = pa.array([key and _member(key, name, len(names) == 1) for key in keys], pa.string())
                column = pc.coalesce(column, from_text(texts, column.type))
            columns.append(column)
        return columns

    def apply_latest(
        self,
        names: Sequence[str],
        apply: Callable[[dict[RowKey, int]], dict[int, str]],
        versions: Sequence[int | None] | None = None,
    ) -> None:
        """Gives `apply` each key's last row, or its last with the highest version.

        For a row that it refuses, the one before stands, as it would in smaller batches.
        """
        history: dict[RowKey, list[int]] = {}
        start = max(self.truncates, default=-1) + 1
        keys = zip(*(column[start:].to_pylist() for column in self.key_columns(names)), strict=True)
        for row, key in enumerate(keys, start):
            if None in key:
                self.refused[row] = f"its key {names[key.index(None)]} is null"
            else:
                rows = history.setdefault(key, [])
                if not (versions and rows and _is_lower(versions[row], versions[rows[-1]])):
                    rows.append(row)
        while history:
            in_order = sorted(history.items(), key=lambda item: item[1][-1])
            self.refused |= apply({key: rows[-1] for key, rows in in_order})
            history = {key: rows[:-1] for key, rows in history.items() if rows[-1] in self.refused and rows[:-1]}


WriteBatch = Callable[[ConnectorBatch], None]


class ConnectorSink(Protocol):
    def open(self, schema: pa.Schema) -> AbstractContextManager[WriteBatch]:
        """Refuses what can be refused at once. Writing the last batch again must change nothing.

        A row goes into `refused` only if the fault is that row's own. For any other failure the write raises.
        """


def listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def key_names(key: Names, schema: pa.Schema) -> list[str]:
    names = listed(key) or [KEY]
    require_columns("key", names, [*schema.names, KEY])
    if nested := [name for name in names if name != KEY and pa.types.is_nested(schema.field(name).type)]:
        raise DefinitionError(f"the key {nested[0]} must be a plain value, not a struct, an array or a map")
    return names


def require_columns(setting: str, names: Iterable[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            raise DefinitionError(f"{setting} names {name!r}, and the columns are {', '.join(known)}")


def with_notes(schema: pa.Schema) -> pa.Schema:
    if taken := [name for name in schema.names if name.lower() in NOTES.names]:
        raise DefinitionError(f"the source has a column {taken[0]}, and connectors keep that name for themselves")
    return pa.schema([*schema, *NOTES])


def noted(values: pa.Array, keys: pa.Array, origins: pa.Array, errors: pa.Array, raw: pa.Array) -> pa.RecordBatch:
    notes = [keys, pa.repeat(False, len(values)), origins, errors, pc.if_else(errors.is_valid(), raw, None)]
    return pa.RecordBatch.from_arrays([*values.flatten(), *notes], schema=with_notes(pa.schema(values.type)))


def key_text(key: RowKey) -> str:
    return str(key[0]) if len(key) == 1 else json.dumps(key, default=str, ensure_ascii=False, separators=(",", ":"))


def _is_lower(version: int | None, other: int | None) -> bool:
    return version is not None and other is not None and version < other


def _member(key: str, name: str, is_only: bool) -> str | None:
    with suppress(ValueError, KeyError, TypeError):
        members = json.loads(key, parse_int=str, parse_float=str)
        value = (members if name in members else members["payload"])[name]  # Kafka Connect may wrap it
        return value if isinstance(value, str | None) else json.dumps(value)
    return key if is_only else None


class OpenedSource(NamedTuple):
    identity: str  # a checkpoint's positions mean something only for the same identity
    schema: pa.Schema
    stream: Callable[[SparkSession], DataFrame]  # the schema's columns, then the notes
    warnings: Callable[[], list[str]] = list
    has_tombstones: bool = False
    keeps_rows: bool = False  # a dead letter then only points at its row
    news: Callable[[], list[str]] = list  # is asked every second while the connector runs, for further warnings
    has_truncates: bool = False
    stream_with_headers: Callable[[SparkSession], DataFrame] | None = None  # for a sink that says `_keeps_headers`
    has_new_columns: Callable[[], bool] = bool  # is asked before each batch. If so, the source is opened again


class ConnectorSource(Protocol):
    def open(self, connector: str) -> OpenedSource:
        """Refuses what can be refused without Spark."""


def streamed(reader: IncrementalReader) -> Callable[[SparkSession], DataFrame]:
    def stream(spark: SparkSession) -> DataFrame:
        from emberlog_connectors.connect.reading import stream_of

        return stream_of(spark, reader)

    return stream


def check_pace(max_rows: int, settle_seconds: float = 0) -> None:
    if max_rows < 1:
        raise DefinitionError("max_rows must be at least 1")
    if not 0 <= settle_seconds <= 86_400:
        raise DefinitionError("settle_seconds must be from 0 to 86400")
