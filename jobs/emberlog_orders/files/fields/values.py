"""Reads ids and other text. What a spreadsheet has spoiled is refused, with a ValueError that says why."""

import re
import unicodedata
from datetime import datetime

from emberlog_orders.files.cells import UNCALCULATED, Cell, shown

MAX_TEXT_LENGTH = 1000

_CUSTOMER_WITH_POINT = re.compile(r"([0-9]+)(?:\.0+|,00?)")
_EXPONENT = re.compile(r"([0-9])(?:[.,]([0-9]+))?[eE]\+([0-9]{1,3})")
_KEPT_AS_TEXT = re.compile(r'="([^"]*)"')  # how exports keep Excel from dropping leading zeros
# A spreadsheet saves its errors in its own language: #VALUE!, #WERT!, #¡VALOR!, #NOM?
_ERROR = re.compile(r"#(?:N/[ABD]|NV|\u041d/\u0414|[¡¿]?[^\W\d_]{3,}(?:/0)?[!?]|#+)|Err:5\d\d")
_INVISIBLE = str.maketrans({"\xa0": " ", "\ufeff": None, "\u200b": None})
_NO_CUSTOMER = {"", "nan", "null", "none", "na", "n/a", "\\n", "-"}


def text(field: str, cell: Cell) -> str:
    if isinstance(cell, datetime):
        raise ValueError(f"{field} was turned into the date {cell.date()}; format the column as text and fill it again")
    value = str(cell)
    if len(value) > MAX_TEXT_LENGTH:
        raise ValueError(f"{field} is longer than {MAX_TEXT_LENGTH} characters")
    if not value.isascii():
        if re.search("[\ud800-\udfff]", value):
            raise ValueError(f"{field} {shown(value)} is not in the file's encoding; see --encoding")
        value = unicodedata.normalize("NFC", value.translate(_INVISIBLE))
    elif value.isalnum():
        return value
    value = value.strip().strip("\0").strip()
    if kept := _KEPT_AS_TEXT.fullmatch(value):
        return kept[1].strip()
    if value == UNCALCULATED:
        raise ValueError(f"{field} is a formula with no saved result; recalculate the workbook and save it again")
    if _ERROR.fullmatch(value):
        raise ValueError(f"{field} is the spreadsheet error {value}")
    if number := _EXPONENT.fullmatch(value):
        digits = number[1] + (number[2] or "")
        if len(digits) != int(number[3]) + 1:
            advice = "export it again with the column formatted as text"
            raise ValueError(f"{field} {shown(value)} has lost digits to a spreadsheet; {advice}")
        return digits
    return value


def customer(cell: Cell) -> str | None:
    """A data frame with gaps in a column of numbers writes 17850 as 17850.0, and a gap as NaN."""
    id = text("customer_id", cell)
    if whole := _CUSTOMER_WITH_POINT.fullmatch(id):
        return whole[1]
    return None if id.lower() in _NO_CUSTOMER else id
