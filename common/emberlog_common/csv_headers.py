"""Finds the header of a CSV file as people save it: below a title, with any usual separator, spelt in any way."""

import csv
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

MAX_LINES_ABOVE_HEADER = 100

_SEPARATORS = ",;\t|"
_EXCEL_HINT = re.compile(r'"?sep=([^\r\n" ])"?[,;\s]*', re.IGNORECASE)
_MAX_HEADER_LENGTH = 100_000


class CsvHeader(NamedTuple):
    lines: range  # a quoted name may hold line ends
    separator: str
    names: list[str]


def csv_headers(lines: Sequence[str], separator: str | None = None) -> Iterator[CsvHeader]:
    """Yields each way to read one of a file's first 101 `lines` as its header. Take the first that has your columns.

    Each has the `names`, the `separator` and the range of its `lines`. Unless a `separator` is given, or Excel's line
    `sep=;` names one, commas, semicolons, tabs and bars are tried, the most frequent first.

    >>> next(each for each in csv_headers(["May\\n", "id;total\\n", "a;1\\n"]) if "total" in each.names)
    CsvHeader(lines=range(1, 2), separator=';', names=['id', 'total'])
    """
    hint = _EXCEL_HINT.fullmatch(lines[0]) if lines else None
    separators = separator or (hint[1] if hint else _SEPARATORS)
    # Each line is tried alone, because a title need not be well-formed CSV.
    for start in range(bool(hint), min(len(lines), MAX_LINES_ABOVE_HEADER + 1)):
        if len(text := lines[start]) <= _MAX_HEADER_LENGTH:
            for each in sorted(separators, key=text.count, reverse=True):
                with suppress(csv.Error):
                    reader = csv.reader(lines[start:], delimiter=each, skipinitialspace=each != " ")
                    names = next(reader)
                    yield CsvHeader(range(start, start + reader.line_num), each, names)


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """Returns a column's `name` without its case, accents, spaces and punctuation, for comparing.

    >>> plain_name(" Order-ID ") == plain_name("order_id")
    True
    """
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKD", name)).casefold() or name.strip()
