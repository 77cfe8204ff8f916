"""The user's options on how to read the files, for what the files themselves leave in doubt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum


class DateOrder(StrEnum):
    DMY = "dmy"
    MDY = "mdy"
    YMD = "ymd"


class DecimalMark(StrEnum):
    POINT = "point"
    COMMA = "comma"


@dataclass(frozen=True)
class Hints:
    columns: Mapping[str, str] = field(default_factory=dict)  # field -> column; `stock.sku` is the stock file's
    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None
    encoding: str | None = None
    sheets: Sequence[str] = ()
