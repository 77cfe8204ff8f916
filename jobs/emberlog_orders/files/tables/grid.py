"""Finds the table in a sheet, or in CSV with any separator: its header, and which rows below it are data."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from operator import itemgetter
from typing import Any, NamedTuple

from emberlog import EmberlogError
from emberlog.toolkit import csv_headers
from emberlog_orders.files.cells import FIELDS, FileTable, Row
from emberlog_orders.files.tables.columns import ColumnError, Kind, currency_in, find_columns

MAX_ROWS_ABOVE_HEADER = 100
TOTAL = re.compile(
    r"(?:.{1,60} )?(?:sub-?)?totals?(?: .{1,30})?:?|(?:sum|summe|gesamt|gesamtsumme|zwischensumme|totaal|totale):?",
    re.IGNORECASE,
)

_REMARK = re.compile(r"# |```|\x1a$")
Line = tuple[int, list[Any]]  # a row's number and its cells

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}


class Header(NamedTuple):
    line: int
    names: list[str]
    columns: dict[str, int]


def find_header(candidates: Iterable[Line], kind: Kind, mapping: Mapping[str, str]) -> Header:
    """Returns the first candidate that names every required field, or else raises what the nearest one lacks."""
    nearest, rank = ColumnError("the file is empty"), (-1, False)
    for line, cells in candidates:
        names = [str(cell) for cell in cells]
        if filled := sum(bool(name.strip()) for name in names):
            try:
                return Header(line, names, find_columns(names, kind, mapping))
            except ColumnError as error:
                if (error.found, filled > 1) > rank:
                    nearest, rank = error, (error.found, filled > 1)
    raise nearest


class Grid:
    """Turns the lines below a header into rows, leaving out totals, comments and repeated headers.

    `can_be_ragged` is for CSV, where a row of the wrong length may have its values under the wrong names.
    """

    def __init__(self, table: FileTable, header: Header, kind: Kind, mapping: Mapping[str, str], can_be_ragged: bool):
        self._table, self._kind, self._mapping, self._can_be_ragged = table, kind, mapping, can_be_ragged
        self._counts: Counter[str] = Counter()
        self._first_lines: dict[str, int] = {}
        self._uneven: set[str] = set()
        self._use(header)
        read = ", ".join(f"{field} from {header.names[at].strip()!r}" for field, at in header.columns.items())
        unread = [repr(name) for at, name in enumerate(header.names) if name and at not in header.columns.values()]
        table.layout += [f"header on line {header.line}", read]
        table.layout += [f"not read: {', '.join(unread[:20])}"] if unread else []
        if "unit_price" in header.columns:
            table.currency = currency_in(header.names[header.columns["unit_price"]])

    def _use(self, header: Header) -> None:
        self._header, self._width = header, len(header.names)
        self._named_width = max(at for at, name in enumerate(header.names) if name.strip()) + 1
        self._quantity = header.columns["quantity"]
        self._time = header.columns.get("placed_at", self._quantity)
        # Each row gets three more cells: one for the fields that the file lacks, its problem, and its line.
        self._pick = itemgetter(-1, -2, *(header.columns.get(field, -3) for field in FIELDS))

    def rows(self, lines: Iterable[Line]) -> Iterator[Row]:
        writes_empty_ends, problem, length = False, "", 0
        for line, cells in lines:
            if len(cells) == self._width and str(cells[self._quantity])[-1:].isdigit() and cells[self._time]:
                problem = ""
            elif self._is_data(line, cells):
                problem = self._shape_problem(line, cells)
            else:
                continue
            if (length := len(cells)) < self._width:
                cells += [""] * (self._width - length)
            elif length == self._width and not cells[-1]:
                writes_empty_ends = True
            cells += ("", problem, line)
            yield self._pick(cells)
        # Where other rows do end in an empty field, an uneven row is damage. So is a lone short one at the very end.
        is_cut_off = bool(problem) and length < self._width and self._counts["uneven"] == 1
        if self._uneven and not writes_empty_ends and not is_cut_off:
            self._table.excused |= self._uneven
            self._note("uneven", "rows with fewer or more empty fields at the end than the header has are read")
        self._note("total", "rows of totals are left out")

    def _is_data(self, line: int, cells: list[Any]) -> bool:
        texts = [str(cell).strip() for cell in cells]
        filled = [text for text in texts if text]
        if not filled or (len(filled) == 1 and _REMARK.match(filled[0])):
            return False
        if not any(text[:1].isdigit() for text in filled) or texts == [name.strip() for name in self._header.names]:
            try:  # files that were joined bring their headers along, and not always in one order
                self._use(Header(line, texts, find_columns(texts, self._kind, self._mapping)))
            except ColumnError:
                pass
            else:
                return False
        fields = {field: texts[at] for field, at in self._header.columns.items() if at < len(texts)}
        if line == self._header.line + 1 and not fields.get("sku") and not re.search(r"\d", "".join(filled)):
            self._table.notes.append(f"line {line} is left out, as a part of the header: {', '.join(filled)[:80]}")
            return False
        lacks_line = all(not fields.get(field) or TOTAL.fullmatch(fields[field]) for field in ("placed_at", "sku"))
        # The stock reader tells a total from a SKU of that name, by adding up.
        if (
            lacks_line
            and any(map(TOTAL.fullmatch, filled))
            and ("placed_at" in self._header.columns or not fields.get("sku"))
        ):
            self._count("total", line)
            return False
        return True

    def _shape_problem(self, line: int, cells: list[Any]) -> str:
        if not self._can_be_ragged or self._named_width <= len(cells) <= self._width:
            return ""
        problem = f"the row has {len(cells)} fields and the header {self._width}"
        has_required = all(self._header.columns[field] < len(cells) for field in self._kind.required)
        if any(cell.strip() for cell in cells[self._width :]):
            return problem + "; a value that holds the separator needs quotes"
        if has_required:
            self._uneven.add(problem)
            self._count("uneven", line)
        return problem if has_required else problem + ", so a value is missing"

    def _count(self, what: str, line: int) -> None:
        self._counts[what] += 1
        self._first_lines.setdefault(what, line)

    def _note(self, what: str, text: str) -> None:
        if self._counts[what]:
            self._table.notes.append(f"{text} ({self._counts[what]:,}, from line {self._first_lines[what]})")


def read_csv(table: FileTable, lines: Iterator[str], kind: Kind, mapping: Mapping[str, str]) -> None:
    top = list(islice(lines, MAX_ROWS_ABOVE_HEADER + 1))
    separator, start = "", 0

    def candidates() -> Iterator[Line]:
        nonlocal separator, start
        for each in csv_headers(top):
            separator, start = each.separator, each.lines.start
            yield start + 1, each.names

    try:
        header = find_header(candidates(), kind, mapping)
    except ColumnError as missing:
        guessed = ". The file is not UTF-8: see --encoding" if table.encoding_is_guessed else ""
        raise EmberlogError(f"{table.name}: {missing}{guessed}") from None
    table.favours_point = separator == ","
    table.layout.append(_SEPARATORS.get(separator, repr(separator)))
    below = islice(_rows(table.name, chain(top[start:], lines), separator, start), 1, None)
    table.rows = Grid(table, header, kind, mapping, can_be_ragged=True).rows(below)


def _rows(name: str, lines: Iterable[str], separator: str, skipped: int) -> Iterator[Line]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = first = skipped + 1
    try:
        for cells in reader:
            yield line, cells
            line = first + reader.line_num
    except csv.Error as damage:
        # After a stray quote there is no telling where rows begin, nor which orders they belong to.
        raise EmberlogError(f"{name}:{line}: the quoting is broken from this row on: {damage}") from None
