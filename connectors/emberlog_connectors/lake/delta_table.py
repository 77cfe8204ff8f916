"""Commits batches to a Delta table.

Each commit records the checkpoint's id and the batch's number, as Delta's application transaction, so a batch that
comes again is known. For an append, every task writes files and the driver commits them. An upsert rewrites files
that any of the batch's rows may be in, so one task merges the whole batch.
"""

import json
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import CommitProperties, DeltaTable, Schema, Transaction, write_deltalake
from deltalake.exceptions import DeltaError, TableNotFoundError
from deltalake.transaction import AddAction

from emberlog_common.errors import DefinitionError, StateError
from emberlog_connectors.connect.batch import DELETED, KEY, NOTES, ConnectorBatch, RowKey
from emberlog_connectors.lake.delta_flush import APPLICATION, flushed
from emberlog_connectors.lake.delta_types import can_partition, has_new_fields, stored_fields
from emberlog_connectors.lake.location import LakeError, LakeLocation, as_parquet, one_line
from emberlog_connectors.lake.writer import LakeWriter, Stage, as_history

# The settings, and the marks on columns, that bind a writer to do more than this one does.
_NOT_KEPT = re.compile(r"delta\.(constraints\.[^\"]+|invariants|generationExpression|identity|columnMapping\.id)")
_LONGEST_BOUND = 64


class DeltaWriter(LakeWriter):
    def __init__(self, location: LakeLocation, schema: pa.Schema, key: list[str], partitions: list[str]) -> None:
        self.location, self.needs_one_task = location, bool(key)
        self._schema, self._key, self._partitions = schema, key, partitions
        if unfit := [name for name in partitions if not can_partition(schema.field(name).type)]:
            raise DefinitionError(f"partition_by takes text, whole numbers, booleans and dates, and {unfit[0]} is none")
        if len(set(partitions)) < len(partitions) or len(partitions) == len(schema):
            raise DefinitionError("partition_by must name each column once, and leave at least one for the files")
        with _failing(location):
            try:
                self._table = DeltaTable(location.url)
            except TableNotFoundError:
                columns = pa.schema(stored_fields(schema, pa.schema([])))
                self._table = DeltaTable.create(location.url, columns, mode="ignore", partition_by=partitions)
            with flushed(location, self._table):
                self._fit(schema)

    def begin(self, owner: str, number: int, may_delete: bool) -> Stage:
        with _failing(self.location):
            self._table.update_incremental()
            last = self._table.transaction_version(_application(owner))
            if last is not None and last > number:
                raise StateError(f"the checkpoint is older than the table {self.location.url}: restore the newer one")
            notes = [NOTES.field(KEY), NOTES.field(DELETED)] if may_delete and not self._key else []
            with flushed(self.location, self._table):
                stored = self._fit(pa.schema([*self._schema, *notes]))
        target = _Target(self.location, stored, self._partitions, last == number)
        return partial(_upsert, target, self._key) if self._key else partial(_append, target)

    def commit(self, owner: str, number: int, files: list[dict[str, Any]]) -> None:
        for file in files:  # a worker may have written to a folder of its own
            self.location.require(file["path"])
        now = time.time_ns() // 10**6
        actions: list[Any] = [AddAction(**file, modification_time=now, data_change=True) for file in files]
        with _failing(self.location), flushed(self.location, self._table):
            self._table.create_write_transaction(
                actions, "append", self._table.schema(), self._partitions, commit_properties=_as_batch(owner, number)
            )

    def _fit(self, schema: pa.Schema) -> pa.Schema:
        """Adds the new columns, and returns the types that the source's are written as."""
        table, name = self._table, self.location.url
        metadata, kept = table.metadata(), pa.schema(table.schema().to_arrow())
        if metadata.partition_columns != self._partitions:
            raise DefinitionError(f"the table {name} needs partition_by = {json.dumps(metadata.partition_columns)}")
        if found := _NOT_KEPT.search(json.dumps(list(metadata.configuration)) + table.schema().to_json()):
            raise DefinitionError(f"the table {name} has {found[0]}, which this sink does not keep to")
        if self._key and metadata.configuration.get("delta.appendOnly") == "true":
            raise DefinitionError(f"the table {name} has delta.appendOnly, so the sink can't have a key")
        stored = pa.schema(stored_fields(schema, kept))
        if new := [each for each in stored if has_new_fields(pa.struct([each]), pa.struct(kept))]:
            table.alter.add_columns(Schema.from_arrow(pa.schema(new)).fields)
        return stored


@dataclass(frozen=True)
class _Target:
    """What a task knows of the table."""

    location: LakeLocation
    schema: pa.Schema
    partitions: list[str]
    has_batch: bool

    def misfits(self, rows: pa.Table) -> dict[int, str]:
        found = {}
        for field in self.schema:
            for row in () if field.nullable else pc.indices_nonzero(rows[field.name].is_null()).to_pylist():
                found[row] = f"its {field.name} is null, which the table does not allow"
        return found

    def fitted(self, rows: pa.Table) -> pa.Table:
        """An empty partition value means null in Delta's log."""
        for name in self.partitions:
            if pa.types.is_string((column := rows[name]).type):
                column = pc.if_else(pc.equal(column, ""), None, column)
                rows = rows.set_column(rows.column_names.index(name), name, column)
        return rows.cast(pa.schema([each.with_nullable(True) for each in self.schema]))


def _append(target: _Target, batch: ConnectorBatch) -> list[dict[str, Any]]:
    rows = target.fitted(as_history(batch))
    if misfits := target.misfits(rows):
        batch.refused |= misfits
        rows = rows.filter([row not in misfits for row in range(len(rows))])
    if target.has_batch or not len(rows):
        return []
    files = []
    for values, some in _by_partition(rows, target.partitions):
        # Readers take the values from the log, so a folder's name need only be safe.
        folders = (f"{_safe(name)}={_safe(value or '__HIVE_DEFAULT_PARTITION__')}/" for name, value in values.items())
        path, content = f"{''.join(folders)}part-{uuid.uuid4()}.snappy.parquet", as_parquet(some)
        target.location.put(path, content)
        files.append({"path": path, "size": content.size, "partition_values": values, "stats": _statistics(some)})
    return files


def _by_partition(rows: pa.Table, names: list[str]) -> Iterator[tuple[dict[str, str | None], pa.Table]]:
    if not names:
        yield {}, rows
        return
    values = {str(index): rows[name].cast(pa.string()) for index, name in enumerate(names)}
    groups = pa.table(values | {"row": range(len(rows))}).group_by(list(values), use_threads=False)
    found, rest = groups.aggregate([("row", "list")]), rows.drop_columns(names).combine_chunks()
    for group, members in zip(found.select(list(values)).to_pylist(), found["row_list"], strict=True):
        yield dict(zip(names, group.values(), strict=True)), rest.take(members.values)


def _safe(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "_", text)[:100]


def _statistics(rows: pa.Table) -> str:
    """Gives readers the bounds to pass over files by, for the types whose bounds JSON spells exactly."""
    least, most, nulls = {}, {}, {}
    for name, column in zip(rows.column_names, rows.columns, strict=True):
        if not pa.types.is_nested(column.type):
            nulls[name] = column.null_count
        if can_partition(column.type) and column.null_count < len(column) and not pa.types.is_boolean(column.type):
            bounds = pa.array(pc.min_max(column).values(), column.type)
            low, high = (bounds.cast(pa.string()) if pa.types.is_date(column.type) else bounds).to_pylist()
            if max(len(str(low)), len(str(high))) <= _LONGEST_BOUND:
                least[name], most[name] = low, high
    return json.dumps({"numRecords": len(rows), "minValues": least, "maxValues": most, "nullCount": nulls})


def _upsert(target: _Target, key: list[str], batch: ConnectorBatch) -> list[Any]:
    given = dict(zip(batch.rows.column_names, batch.rows.columns, strict=True))
    given |= dict(zip(key, batch.key_columns(key), strict=True))
    rows, deleted = target.fitted(pa.table(given).select(target.schema.names)), batch.deleted.to_pylist()
    misfits, chosen = {row: why for row, why in target.misfits(rows).items() if not deleted[row]}, list[int]()
    for name in set(key) & set(target.partitions):
        empty = pc.indices_nonzero(rows[name].is_null()).to_pylist()
        misfits |= dict.fromkeys(empty, f"its key {name} is empty, which a partition can't be")

    def choose(latest: dict[RowKey, int]) -> dict[int, str]:
        chosen.extend(row for row in latest.values() if row not in misfits)
        return {row: misfits[row] for row in latest.values() if row in misfits}

    batch.apply_latest(key, choose)
    properties = _as_batch(batch.owner, batch.number)
    with _failing(target.location), flushed(target.location, table := DeltaTable(target.location.url)):
        # Spark may run a task again after its commit, or an old driver's may still be running.
        if (last := table.transaction_version(_application(batch.owner))) is not None and last >= batch.number:
            return []
        if batch.truncates:
            kept = rows.take(pa.array([row for row in chosen if not deleted[row]], pa.int64())).cast(target.schema)
            write_deltalake(table, kept, mode="overwrite", schema_mode="merge", commit_properties=properties)
        elif chosen:
            _merge(table, rows.append_column(DELETED, batch.deleted).take(chosen), key, properties)
    return []


def _merge(table: DeltaTable, changes: pa.Table, key: list[str], properties: CommitProperties) -> None:
    values = {_quoted(name): f"s.{_quoted(name)}" for name in changes.column_names if name != DELETED}
    same_key = " AND ".join(f"t.{_quoted(name)} = s.{_quoted(name)}" for name in key)
    # Unless the changes are streamed, their keys' bounds spare the files that can't have them.
    merger = table.merge(changes, same_key, "s", "t", streamed_exec=False, commit_properties=properties)
    merger = merger.when_matched_delete(f"s.{DELETED}").when_matched_update(values)
    merger.when_not_matched_insert(values, f"NOT s.{DELETED}").execute()


def _quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def _application(owner: str) -> str:
    return APPLICATION + owner


def _as_batch(owner: str, number: int) -> CommitProperties:
    return CommitProperties(app_transactions=[Transaction(_application(owner), number)])


@contextmanager
def _failing(location: LakeLocation) -> Iterator[None]:
    try:
        yield
    except (DeltaError, OSError) as failure:
        raise LakeError(f"{location.url}: {one_line(failure)}") from None
