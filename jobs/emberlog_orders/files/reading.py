"""Reads files in two passes: one to learn each file's conventions, and one to read its values by them."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

from emberlog import EmberlogError
from emberlog_orders.files.cells import Batch, FileTable, Hints
from emberlog_orders.files.fields import numbers, times
from emberlog_orders.files.fields.conventions import Sighting
from emberlog_orders.files.fields.survey import MAX_TEXT_LENGTH, Parsers, Survey
from emberlog_orders.files.tables.columns import ORDERS, Kind
from emberlog_orders.files.tables.grid import read_csv
from emberlog_orders.files.tables.json_lines import json_rows
from emberlog_orders.files.tables.opening import as_text, fingerprint, is_zip, opened

_BATCH_ROWS = 10_000


class Reader:
    """Reads one command's files, and gathers what there is to say about them."""

    def __init__(self, hints: Hints | None = None) -> None:
        self.hints = hints or Hints()
        self.layouts: list[str] = []
        self.notes: list[str] = []
        self._sheets: set[str] = set()
        self._currency: tuple[set[str], str] | None = None  # the codes that fit so far, and the first sign's place

    def batches(self, paths: Iterable[Path], kind: Kind) -> Iterator[tuple[str, Batch]]:
        """Yields values, with their table's name. One that can't be read is None, and its row has a problem."""
        seen = set()
        for path in paths:
            with opened(path) as file:
                if (digest := fingerprint(path, file)) in seen:
                    continue
                seen.add(digest)
                try:
                    for table in self._tables(path, file, kind):
                        yield from ((table.name, batch) for batch in self._read(table, kind))
                except UnicodeError as damage:
                    raise EmberlogError(f"{path}: the text is damaged, or needs another --encoding: {damage}") from None

    def check_sheets(self) -> None:
        if unknown := [name for name in self.hints.sheets if name.casefold() not in self._sheets]:
            raise EmberlogError(f"--sheet {unknown[0]!r}: no file has a sheet of that name")

    def _tables(self, path: Path, file: BinaryIO, kind: Kind) -> Iterator[FileTable]:
        if is_zip(file):
            from emberlog_orders.files.tables.workbook import read_sheets  # openpyxl is slow to load

            yield from read_sheets(path, file, kind, self.hints, self._sheets)
            return
        table = FileTable(str(path))
        stream = as_text(file, self.hints.encoding, table)
        top = list(islice(stream, 3))
        lines, start = chain(top, stream), "".join("".join(line[:200] for line in top).split()).lower()
        if not start and len(top) < 3:
            raise EmberlogError(f"{path}: the file is empty")
        if start.startswith(("<?xml", "<!doctype", "<html", "<table")):
            raise EmberlogError(f"{path}: this is HTML or XML; open it in a spreadsheet and save it as .xlsx or CSV")
        if start.startswith(("[{", "[]")):
            wanted = "write an order on each line, as `jq -c '.[]'` does" if kind is ORDERS else "stock is CSV or .xlsx"
            raise EmberlogError(f"{path}: this is a JSON array; {wanted}")
        if kind is ORDERS and (start[:1] == "{" or path.name.removesuffix(".gz").endswith((".jsonl", ".ndjson"))):
            table.rows, table.favours_point = json_rows(lines, self.hints.columns), True
            table.layout.append("JSON Lines")
        else:
            read_csv(table, lines, kind, self.hints.columns)
        yield table

    def _read(self, table: FileTable, kind: Kind) -> Iterator[Batch]:
        survey, rows, count = Survey(table), iter(table.rows), 0
        with tempfile.TemporaryFile() as spool:
            while some := list(islice(rows, _BATCH_ROWS)):
                batch = Batch(*zip(*some, strict=True))
                if any(batch.time_of_day):
                    batch = batch._replace(placed_at=list(map(times.with_clock, batch.placed_at, batch.time_of_day)))
                survey.add(batch)
                pickle.dump(batch, spool)
                count += 1
            parsers = survey.parsers(self.hints)
            parsers = {field: parse for field, parse in parsers.items() if field in (*kind.required, *kind.optional)}
            table.notes += [] if count else ["there are no rows"]
            self._check_currency(table, survey.numbers.currencies)
            self.layouts.append(f"{table.name}: {'; '.join(table.layout)}")
            self.notes += [f"{table.name}: {note}" for note in table.notes]
            spool.seek(0)
            for _ in range(count):
                yield _parsed(pickle.load(spool), parsers, table.excused)

    def _check_currency(self, table: FileTable, signs: dict[str, Sighting]) -> None:
        places = {table.currency: f"the header of {table.name}"} if table.currency else {}
        for sign, place in (places | {sign: f"{table.name}:{seen.line}" for sign, seen in signs.items()}).items():
            possible, earlier = self._currency or (numbers.currencies(sign), f"{sign} at {place}")
            if not (possible := possible & numbers.currencies(sign)):
                advice = "amounts are added up as they are, so convert them to one currency"
                raise EmberlogError(f"{place}: the currencies are mixed, {sign} here and {earlier}; {advice}")
            self._currency = possible, earlier


def _parsed(batch: Batch, parsers: Parsers, excused: set[str]) -> Batch:
    """Returns the batch with values in place of cells. Each distinct cell of a column is parsed once."""
    problems = ["" if problem in excused else problem for problem in batch.problem]
    columns: dict[str, Sequence[Any]] = {}
    for field, parse in parsers.items():
        cells, good, bad = getattr(batch, field), {}, {}
        for cell in set(cells) - {None}:
            try:
                good[cell] = parse(cell)
            except ValueError as problem:
                bad[cell] = str(problem)
        if bad:
            problems = [problem or bad.get(cell, "") for problem, cell in zip(problems, cells, strict=True)]
        columns[field] = list(map(good.get, cells))
        if field == "order_id" and bad:  # the verdict file should still list an order whose id is spoiled
            columns[field] = [good.get(cell, str(cell)[:MAX_TEXT_LENGTH].strip()) for cell in cells]
    return batch._replace(problem=problems, **columns)
