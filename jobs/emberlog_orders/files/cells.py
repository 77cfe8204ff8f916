"""What every kind of file is turned into: rows of the same fields, not yet interpreted."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple


class Number(NamedTuple):
    """A number that a workbook or JSON stores as one, so no local spelling applies to it."""

    text: str
    currency: str = ""

    def __str__(self) -> str:
        return self.text


UNCALCULATED = "(a formula with no saved result)"  # stands in such a cell, and no field can be read from it

Cell = str | Number | datetime
Row = tuple[Any, ...]  # one value for each field of Batch


class Batch(NamedTuple):
    """Rows as columns. A field that the file lacks is empty text, and so is the problem of a sound row."""

    line: Sequence[int]
    problem: Sequence[str]
    order_id: Sequence[Any]
    placed_at: Sequence[Any]
    customer_id: Sequence[Any]
    warehouse: Sequence[Any]
    country: Sequence[Any]
    email: Sequence[Any]
    sku: Sequence[Any]  # None in the one row of an order with no lines
    quantity: Sequence[Any]
    unit_price: Sequence[Any]
    currency: Sequence[Any]
    time_of_day: Sequence[Any]


FIELDS = Batch._fields[2:]
TEXT_FIELDS = ("order_id", "customer_id", "warehouse", "country", "email", "sku")


@dataclass
class FileTable:
    """A CSV file, a JSON Lines file or a sheet. Some of what is known of it is filled in as its rows are read."""

    name: str
    rows: Iterable[Row] = ()
    layout: list[str] = field(default_factory=list)  # how it is read, for --dry-run
    notes: list[str] = field(default_factory=list)  # what was assumed or left out, for every run
    currency: str = ""  # the currency that the price column's name gives
    favours_point: bool = False  # it is JSON or comma-separated, so a decimal comma is unlikely
    encoding_is_guessed: bool = False
    day_zero: datetime | None = None  # where a workbook's serial dates count from
    excused: set[str] = field(default_factory=set)  # row problems that the whole file shows to be harmless


def shown(cell: object) -> str:
    return repr(str(cell).strip()[:40])


class DateOrder(StrEnum):
    DMY = "dmy"
    MDY = "mdy"
    YMD = "ymd"


class DecimalMark(StrEnum):
    POINT = "point"
    COMMA = "comma"


@dataclass(frozen=True)
class Hints:
    """The user's options on how to read the files, for what the files themselves leave in doubt."""

    columns: Mapping[str, str] = field(default_factory=dict)  # field -> column; `stock.sku` is the stock file's
    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None
    encoding: str | None = None
    sheets: Sequence[str] = ()
