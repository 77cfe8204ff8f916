"""Hands each micro-batch to the sink, and keeps the rows that the source could not read or the sink refused."""

from __future__ import annotations

import base64
import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from emberlog_connectors.connect.batch import (
    DELETED,
    ERROR,
    HEADERS,
    KEY,
    NOTES,
    ORIGIN,
    RAW,
    ConnectorBatch,
    WriteBatch,
)
from emberlog_connectors.connect.disk import whole_file
from emberlog_connectors.formats.json_text import to_json
from emberlog_connectors.lake.writer import LakeWriter
from emberlog_connectors.monitoring import QueryTotals

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

LETTER_VERSION = 1


@dataclass
class Delivery:
    write: WriteBatch
    owner: str
    dead_letters: Path
    may_delete: bool
    copies_rows: bool
    warn: Callable[[str], None]
    memo: Path
    may_truncate: bool = False
    check_lease: Callable[[], None] | None = None
    rows: int = 0
    letters: int = 0
    totals: QueryTotals = field(default_factory=QueryTotals)
    _last: tuple[int, int, int] = (-1, 0, 0)  # the number, rows and letters of a batch that may be tried again

    def take(self, rows: DataFrame, number: int) -> None:
        started = time.monotonic()
        if not (isinstance(self.write, LakeWriter) and self.write.suits_tasks(rows)):
            return self(rows.toArrow(), number, started)
        if self.check_lease:
            self.check_lease()
        written, bad = self.write.write_in_tasks(
            rows, self.owner, number, self.may_delete, self.may_truncate, self.copies_rows
        )
        return self._keep(number, written, _letters(bad), started)

    def __call__(self, table: pa.Table, number: int, started: float | None = None) -> None:
        started = started or time.monotonic()
        if self.check_lease:
            self.check_lease()
        bad, good = table.filter(table[ERROR].is_valid()), table.filter(table[ERROR].is_null())
        letters = _letters(bad)
        notes = {name: good[name].combine_chunks() for name in (*NOTES.names, HEADERS) if name in good.column_names}
        batch = ConnectorBatch(good.drop_columns(list(notes)), notes[KEY], notes[DELETED], self.owner, number)
        batch.may_delete, batch.may_truncate = self.may_delete, self.may_truncate
        batch.memo, batch.headers = self.memo, notes.get(HEADERS)
        if len(good):
            self.write(batch)
        if refused := sorted(batch.refused):
            texts = to_json(batch.rows.take(refused).to_struct_array(), None).cast(pa.binary()).to_pylist()
            for row, origin, text in zip(refused, good[ORIGIN].take(refused).to_pylist(), texts, strict=True):
                letters.append(_letter(origin, batch.refused[row], text if self.copies_rows else None))
        self._keep(number, len(good) - len(refused), letters, started)

    def _keep(self, number: int, written: int, letters: list[dict[str, object]], started: float) -> None:
        if letters:
            with whole_file(path := self.dead_letters / f"{self.owner}-{number:010}.jsonl") as file:
                file.writelines(json.dumps(letter).encode() + b"\n" for letter in letters)
            first = json.dumps(f"{letters[0]['origin']}: {letters[0]['reason']}", ensure_ascii=False)
            self.warn(f"{counted(len(letters), 'bad row')} kept in {path}; the first is {first}")
        rows, count = self._last[1:] if self._last[0] == number else (0, 0)
        self._last = (number, written, len(letters))
        self.rows += written - rows
        self.letters += len(letters) - count
        self.totals.count_batch(written - rows + len(letters) - count, time.monotonic() - started)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _letters(bad: pa.Table) -> list[dict[str, object]]:
    return [_letter(*row) for row in zip(*(bad[name].to_pylist() for name in (ORIGIN, ERROR, RAW)), strict=True)]


def _letter(origin: str, reason: str, raw: bytes | None) -> dict[str, object]:
    letter: dict[str, object] = {"version": LETTER_VERSION, "origin": origin, "reason": reason}
    try:
        return letter | {"row": raw and raw.decode()} if raw else letter
    except UnicodeDecodeError:
        return letter | {"row_base64": base64.b64encode(raw or b"").decode()}
