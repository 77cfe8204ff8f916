"""How a lake's sink takes a batch: Spark's tasks write files that no reader sees yet, and the driver commits them.

Only the files' names and the bad rows travel to the driver.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
import pyarrow as pa

from emberlog_connectors.connect.batch import DELETED, ERROR, KEY, NOTES, ORIGIN, RAW, ConnectorBatch
from emberlog_connectors.formats.json_text import to_json
from emberlog_connectors.lake.location import LakeLocation

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# Writes some of a batch's rows, and returns what `commit` needs to know of each file, as plain JSON values.
Stage = Callable[[ConnectorBatch], list[Any]]

# A task gives a row for each bad row, and one more that has `written` and `files`.
_REPORT = pa.schema(
    [*(NOTES.field(name) for name in (ORIGIN, ERROR, RAW)), ("written", pa.int64()), ("files", pa.binary())]
)


class LakeWriter(ABC):
    """Is a `WriteBatch` too, for a batch that the driver holds."""

    location: LakeLocation
    needs_one_task = False

    @abstractmethod
    def begin(self, owner: str, number: int, may_delete: bool) -> Stage:
        """Returns what the tasks run. For a batch that has been committed before, that writes nothing."""

    @abstractmethod
    def commit(self, owner: str, number: int, files: list[Any]) -> None:
        """Takes at least one file, in the order of the rows."""

    def __call__(self, batch: ConnectorBatch) -> None:
        if files := self.begin(batch.owner, batch.number, batch.may_delete)(batch):
            self.commit(batch.owner, batch.number, files)

    def suits_tasks(self, rows: DataFrame) -> bool:
        master = rows.sparkSession.conf.get("spark.master") or ""
        return self.location.is_shared or master == "local" or master.startswith("local[")

    def write_in_tasks(
        self, rows: DataFrame, owner: str, number: int, may_delete: bool, may_truncate: bool, copies_rows: bool
    ) -> tuple[int, pa.Table]:
        """Returns how many rows were written, and the origin, the error and the raw bytes of each that was not."""
        from emberlog_connectors.spark_internals.conversions import spark_schema_of

        stage = self.begin(owner, number, may_delete)

        as_batch = partial(ConnectorBatch, owner=owner, number=number, may_delete=may_delete, may_truncate=may_truncate)

        def task(pieces: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            if held := list(pieces):
                yield from _staged(pa.Table.from_batches(held), stage, as_batch, copies_rows)

        rows = rows.coalesce(1) if self.needs_one_task else rows
        report = rows.mapInArrow(task, spark_schema_of(_REPORT)).toArrow()
        if files := [file for some in report["files"].drop_null().to_pylist() for file in msgspec.json.decode(some)]:
            self.commit(owner, number, files)
        return sum(report["written"].drop_null().to_pylist()), report.filter(report[ERROR].is_valid())


def _staged(
    table: pa.Table, stage: Stage, as_batch: Callable[..., ConnectorBatch], copies_rows: bool
) -> Iterator[pa.RecordBatch]:
    good, report = table, list[dict[str, Any]]()
    if table[ERROR].null_count < len(table):
        good = table.filter(table[ERROR].is_null())
        report += table.filter(table[ERROR].is_valid()).select([ORIGIN, ERROR, RAW]).to_pylist()
    keys, deleted = (good[name].combine_chunks() for name in (KEY, DELETED))
    batch = as_batch(good.drop_columns(NOTES.names), keys, deleted)
    files = stage(batch) if len(good) else []
    if refused := sorted(batch.refused):
        texts = to_json(batch.rows.take(refused).to_struct_array(), None).cast(pa.binary()).to_pylist()
        for row, origin, text in zip(refused, good[ORIGIN].take(refused).to_pylist(), texts, strict=True):
            report.append({ORIGIN: origin, ERROR: batch.refused[row], RAW: text if copies_rows else None})
    report.append({"written": len(good) - len(refused), "files": msgspec.json.encode(files)})
    yield pa.RecordBatch.from_pylist(report, _REPORT)


def as_history(batch: ConnectorBatch) -> pa.Table:
    """Returns the rows for a sink that only appends, where a delete is a row too."""
    rows = batch.rows
    return rows.append_column(KEY, batch.keys).append_column(DELETED, batch.deleted) if batch.may_delete else rows
