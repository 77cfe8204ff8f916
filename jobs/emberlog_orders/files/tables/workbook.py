"""Reads rows from the sheets of an .xlsx workbook."""

import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import openpyxl

from emberlog import EmberlogError
from emberlog_orders.files.cells import UNCALCULATED, Cell, FileTable, Hints, Number
from emberlog_orders.files.tables.columns import ORDERS, STOCK, ColumnError, Kind
from emberlog_orders.files.tables.grid import MAX_ROWS_ABOVE_HEADER, Grid, Header, Line, find_header

MAX_UNPACKED_BYTES = 1 << 30
MAX_HELD_BYTES = 100 << 20  # the text table and the styles, which are held in memory
MAX_PACKING_RATIO = 100

_MAX_ROWS = 1 << 20
_FORMAT_CURRENCY = re.compile(r"\[\$([^\]-]+)|(?<!\[)([$€£¥₹])")
_FORMULA = re.compile(rb"<(?:\w{1,20}:)?f[ >/]")
_ASKS_FOR_CALCULATION = re.compile(rb"""fullCalcOnLoad=["'](?:1|true)""")


class _Sheet(NamedTuple):
    title: str
    rows: Callable[[], Iterator[list[Any]]]


class _Formulas:
    """Finds the formulas that no spreadsheet has calculated.

    A program that writes a formula leaves its result out, or puts 0 there and asks for a calculation on opening. Taken
    at its word, that would make a guest of a customer, and a price nothing. openpyxl gives either formulas or results,
    so a workbook that has formulas is read twice, side by side.
    """

    def __init__(self, file: BinaryIO) -> None:
        with zipfile.ZipFile(file) as archive:
            has_any = _holds(archive, "xl/worksheets/", _FORMULA)
            self._distrusts_zero = _holds(archive, "xl/workbook", _ASKS_FOR_CALCULATION)
        self._book = openpyxl.load_workbook(file, read_only=True, keep_links=False) if has_any else None

    def rows(self, sheet: Any) -> Iterator[list[Any]]:
        """Yields each row's cells, with None for each uncalculated one."""
        sheet.reset_dimensions()  # some programs state too few rows, and the rest would be lost
        if self._book is None:
            yield from sheet.iter_rows()
            return
        written: Any = self._book[sheet.title]
        written.reset_dimensions()
        for results, sources in zip(sheet.iter_rows(), written.iter_rows(), strict=True):
            yield [
                None if source.data_type == "f" and self._is_placeholder(result) else result
                for result, source in zip(results, sources, strict=True)
            ]

    def _is_placeholder(self, result: Any) -> bool:
        if result.value is None:
            return bool(result.data_type != "str")  # a formula whose result is empty text has this type
        return self._distrusts_zero and result.value == 0


def _holds(archive: zipfile.ZipFile, prefix: str, pattern: re.Pattern[bytes]) -> bool:
    for name in archive.namelist():
        if name.startswith(prefix):
            with archive.open(name) as part:
                tail = b""
                while block := part.read(1 << 20):
                    if pattern.search(tail + block):
                        return True
                    tail = block[-32:]
    return False


def read_sheets(path: Path, file: BinaryIO, kind: Kind, hints: Hints, seen_sheets: set[str]) -> Iterator[FileTable]:
    with _guarded(path):
        _check_archive(path, file)
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        formulas = _Formulas(file)
    sheets = [_Sheet(sheet.title, partial(formulas.rows, sheet)) for sheet in book.worksheets]
    seen_sheets.update(sheet.title.casefold() for sheet in sheets)
    for sheet, header in _chosen(path, sheets, kind, hints):
        table = FileTable(f"{path}[{sheet.title}]", day_zero=book.epoch.replace(tzinfo=UTC))
        below = islice(_lines(path, sheet), header.line, None)
        table.rows = Grid(table, header, kind, hints.columns, can_be_ragged=False).rows(below)
        yield table


def _chosen(path: Path, sheets: list[_Sheet], kind: Kind, hints: Hints) -> list[tuple[_Sheet, Header]]:
    """Returns the sheets named by --sheet, or else the only one that has the columns."""
    names = {name.casefold() for name in hints.sheets}
    fitting, of_orders, errors = [], [], []
    for sheet in sheets:
        top = list(islice(_lines(path, sheet), MAX_ROWS_ABOVE_HEADER + 1))
        try:
            fitting.append((sheet, find_header(top, kind, hints.columns)))
        except ColumnError as error:
            errors.append((sheet, error, any(cells for _, cells in top)))
        if kind is STOCK:  # a sheet of orders has SKUs and quantities too
            with suppress(ColumnError):
                find_header(top, ORDERS, hints.columns)
                of_orders.append(sheet)
    fitting = [each for each in fitting if each[0] not in of_orders] or fitting
    if named := [each for each in fitting if each[0].title.casefold() in names]:
        return named
    if len(fitting) > 1:
        listed = ", ".join(repr(sheet.title) for sheet, _ in fitting)
        raise EmberlogError(f"{path}: the sheets {listed} all have the columns; name each one to read with --sheet")
    if not errors and not fitting:
        raise EmberlogError(f"{path}: the workbook has no sheet of cells")
    # A named sheet that lacks columns is a mistake, unless it is the stock that goes with these orders, or the reverse.
    wrong = [
        each for each in errors if each[0].title.casefold() in names and not _is_other_kind(path, each[0], kind, hints)
    ]
    if wrong or not fitting:
        sheet, nearest, _ = max(wrong or errors, key=lambda each: (each[1].found, each[2]))
        raise EmberlogError(f"{path}[{sheet.title}]: {nearest}")
    return fitting


def _is_other_kind(path: Path, sheet: _Sheet, kind: Kind, hints: Hints) -> bool:
    top = islice(_lines(path, sheet), MAX_ROWS_ABOVE_HEADER + 1)
    try:
        header = find_header(top, ORDERS if kind is STOCK else STOCK, hints.columns)
    except ColumnError:
        return False
    return kind is STOCK or len([name for name in header.names if name]) < len(ORDERS.required)


def _lines(path: Path, sheet: _Sheet) -> Iterator[Line]:
    rows = enumerate(sheet.rows(), 1)
    while True:
        with _guarded(path):
            some = [(line, [_cell(cell) for cell in cells]) for line, cells in islice(rows, 128)]
        if not some:
            return
        if some[-1][0] > _MAX_ROWS:
            raise EmberlogError(f"{path}: the workbook is damaged: a sheet has more than {_MAX_ROWS:,} rows")
        yield from some


def _cell(cell: Any) -> Cell:
    value = UNCALCULATED if cell is None else cell.value
    if value is None:
        return ""
    if isinstance(value, datetime):  # a fraction of a day is not exact
        return (value + timedelta(milliseconds=500)).replace(microsecond=0) if value.year < 9999 else value
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    # A spreadsheet keeps 15 digits. A longer id thus comes out with an exponent, and is refused as one.
    text = f"{value:.15g}"
    width, currency = _style(cell.number_format)
    return Number(text.zfill(width) if text.isdigit() else text, currency)


@lru_cache(maxsize=256)
def _style(number_format: str) -> tuple[int, str]:
    """Returns the width that a format such as 00000 pads to, and the currency that it shows."""
    sign = _FORMAT_CURRENCY.search(number_format)
    return len(number_format) if set(number_format) == {"0"} else 0, (sign[1] or sign[2]) if sign else ""


def _check_archive(path: Path, file: BinaryIO) -> None:
    with zipfile.ZipFile(file) as archive:
        parts = archive.infolist()
    names = {part.filename for part in parts}
    if "[Content_Types].xml" not in names or "xl/workbook.bin" in names or not any(n.startswith("xl/") for n in names):
        raise EmberlogError(f"{path}: this zip file is not an .xlsx workbook; unpack it, or save it as .xlsx or CSV")
    # The sizes can be trusted, because zipfile unpacks no more than a part declares.
    unpacked, packed = sum(part.file_size for part in parts), file.seek(0, 2)
    streamed_or_unread = ("xl/worksheets/", "xl/media/", "xl/pivotCache/", "xl/calcChain")
    held = sum(part.file_size for part in parts if not part.filename.startswith(streamed_or_unread))
    if unpacked > min(MAX_UNPACKED_BYTES, max(packed * MAX_PACKING_RATIO, 10 << 20)) or held > MAX_HELD_BYTES:
        raise EmberlogError(
            f"{path}: the workbook unpacks to {unpacked >> 20:,} MB; the limits are {MAX_UNPACKED_BYTES >> 20:,} MB, "
            f"{MAX_PACKING_RATIO} times its size, and {MAX_HELD_BYTES >> 20} MB beside the sheets. Save it as CSV"
        )


@contextmanager
def _guarded(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
            yield
    except EmberlogError:
        raise
    except Exception as damage:  # openpyxl has no error of its own: it raises whatever the damage runs into
        reason = str(damage.__cause__ or damage).partition("\n")[0][:200] or type(damage).__name__
        raise EmberlogError(f"{path}: the workbook is damaged: {reason}") from None
