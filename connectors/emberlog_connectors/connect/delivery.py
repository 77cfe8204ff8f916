"""Hands each micro-batch to the sink, and keeps the rows that the source could not read or the sink would not take."""

import base64
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from emberlog_connectors.connect.batch import DELETED, ERROR, KEY, NOTES, ORIGIN, RAW, ConnectorBatch, WriteBatch
from emberlog_connectors.connect.disk import whole_file
from emberlog_connectors.formats.json_writing import to_json

LETTER_VERSION = 1


@dataclass
class Delivery:
    write: WriteBatch
    owner: str
    dead_letters: Path
    may_delete: bool
    copies_rows: bool
    warn: Callable[[str], None]
    counts: dict[int, tuple[int, int]] = field(default_factory=dict)  # of the last batch, which may be tried again
    rows: int = 0
    letters: int = 0

    def __call__(self, table: pa.Table, number: int) -> None:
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
