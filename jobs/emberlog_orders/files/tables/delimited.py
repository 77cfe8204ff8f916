"""Reads rows from CSV, whichever separator it has."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice

from emberlog import EmberlogError
from emberlog_orders.files.cells import Table
from emberlog_orders.files.tables.columns import ColumnError, Kind
from emberlog_orders.files.tables.grid import MAX_ROWS_ABOVE_HEADER, Grid, Line, find_header

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_EXCEL_HINT = re.compile(r'"?sep=([^\r\n" ])"?[,;\s]*', re.IGNORECASE)
_MAX_HEADER_LENGTH = 100_000


def read_csv(table: Table, lines: Iterator[str], kind: Kind, mapping: Mapping[str, str]) -> None:
    top = list(islice(lines, MAX_ROWS_ABOVE_HEADER + 1))
    hint = _EXCEL_HINT.fullmatch(top[0]) if top else None
    separator, start = "", 0

    def candidates() -> Iterator[Line]:
        """Each line is tried alone, because a title need not be well-formed CSV."""
        nonlocal separator, start
        for start in range(bool(hint), len(top)):
            text = top[start]
            for separator in [hint[1]] if hint else sorted(_SEPARATORS, key=text.count, reverse=True):
                if len(text) <= _MAX_HEADER_LENGTH:
                    with suppress(csv.Error):
                        yield start + 1, next(csv.reader(top[start:], delimiter=separator, skipinitialspace=True))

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
