"""The first pass over a table: looks at every row, and then says how each field is to be read."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial

from emberlog import EmberlogError
from emberlog_orders.files.cells import TEXT_FIELDS, UNCALCULATED, Batch, Cell, FileTable, Hints, shown
from emberlog_orders.files.fields import numbers, times
from emberlog_orders.files.fields.conventions import DateEvidence, NumberEvidence, Sighting, distinct

Parsers = dict[str, Callable[[Cell], object]]

_WITH_POINT = re.compile(r"[0-9]+[.,]0")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}(?:[,\xa0\u202f][0-9]{3})*")
_MAYBE_GROUPED = re.compile(r"[1-9][0-9]{0,2}(?:[.,\xa0\u202f][0-9]{3})+")
# Other encodings, read as Windows-1252, give runs of accents, accents with no plain letter, or signs inside words.
_NOT_WESTERN = re.compile(
    r"[^\x00-\x7f\xa0]{3}|[ÃÂ][^\x00-\x7fO]|^[^A-Za-z]*[À-ÿ]{2}[^A-Za-z]*$|[\ud800-\udfffƒ†‡ˆ‰˜¤¦¨¬¯¸¶]"  # noqa: RUF001
    r"|[¡-©«-¹»-¿][À-ÿ]|[A-Za-zÀ-ÿ][¡-¬¯±³¹¼-¿][A-Za-zÀ-ÿ]"
)

MAX_TEXT_LENGTH = 1000

_CUSTOMER_WITH_POINT = re.compile(r"([0-9]+)(?:\.0+|,00?)")
_EXPONENT = re.compile(r"([0-9])(?:[.,]([0-9]+))?[eE]\+([0-9]{1,3})")
_KEPT_AS_TEXT = re.compile(r'="([^"]*)"')  # how exports keep Excel from dropping leading zeros
# A spreadsheet saves its errors in its own language: #VALUE!, #WERT!, #¡VALOR!, #NOM?
_ERROR = re.compile(r"#(?:N/[ABD]|NV|\u041d/\u0414|[¡¿]?[^\W\d_]{3,}(?:/0)?[!?]|#+)|Err:5\d\d")
_INVISIBLE = str.maketrans({"\xa0": " ", "\ufeff": None, "\u200b": None})
_NO_CUSTOMER = {"", "nan", "null", "none", "na", "n/a", "\\n", "-"}


class Survey:
    def __init__(self, table: FileTable) -> None:
        self.numbers, self._dates, self._table = NumberEvidence(), DateEvidence(), table
        self._ids = [_IdEvidence("order_id"), _IdEvidence("sku")]
        self._accented: Cell | None = None

    def add(self, batch: Batch) -> None:
        self.numbers.add("quantity", batch.quantity, batch.line)
        self.numbers.add("unit_price", batch.unit_price, batch.line)
        self._dates.add(batch.placed_at, batch.line)
        for ids in self._ids:
            ids.add(getattr(batch, ids.field))
        for cell, _, line in distinct(batch.currency, batch.line) if any(batch.currency) else ():
            if (sign := str(cell).strip()).isprintable() and sign and len(self.numbers.currencies) < 100:
                self.numbers.currencies.setdefault(sign[:20], Sighting(line, "currency", cell))
        if self._table.encoding_is_guessed:
            self._check_guess(batch)

    def parsers(self, hints: Hints) -> Parsers:
        table = self._table
        mark, order = self.numbers.settle(table, hints.decimal), self._dates.settle(table, hints.date_order)
        table.layout += [f"decimal {mark}", *([f"dates {order}"] if order else [])]
        if accented := self._accented:
            table.notes.append(f"not UTF-8, so read as Windows-1252; if {shown(accented)} is wrong, see --encoding")
        return {
            **{field: partial(_text, field) for field in TEXT_FIELDS},
            **{ids.field: ids.settle(table) for ids in self._ids},
            "customer_id": customer,
            "placed_at": partial(times.moment, order, table.day_zero or times.EXCEL_DAY_ZERO),
            "quantity": partial(numbers.quantity, mark),
            "unit_price": partial(numbers.price, mark),
        }

    def _check_guess(self, batch: Batch) -> None:
        for field in (*TEXT_FIELDS, "unit_price"):
            for cell, _, line in distinct(getattr(batch, field), batch.line):
                if isinstance(cell, str) and not cell.isascii():
                    if _NOT_WESTERN.search(cell):
                        raise EmberlogError(
                            f"{self._table.name}:{line}: the file is not UTF-8, and as Windows-1252 {field} would be "
                            f"{shown(cell)}; name its encoding, as in --encoding windows-1251"
                        )
                    self._accented = self._accented or cell


class _IdEvidence:
    """Ids are text, unless the whole column has been formatted as numbers: 536365.0 or 536,365."""

    def __init__(self, field: str) -> None:
        self.field = field
        self._formats = [_WITH_POINT, _GROUPED]  # those that every id so far has
        self._example = self._grouped = ""

    def add(self, column: Sequence[Cell | None]) -> None:
        ids = [text for cell in dict.fromkeys(column) if cell and (text := str(cell).strip())]
        self._formats = [format for format in self._formats if all(map(format.fullmatch, ids))]
        self._example = self._example or next(iter(ids), "")
        self._grouped = self._grouped or next(filter(_MAYBE_GROUPED.fullmatch, ids), "")

    def settle(self, table: FileTable) -> Callable[[Cell], str]:
        as_text, as_number = partial(_text, self.field), f"every {self.field} is written as a number"
        if self._example and _WITH_POINT in self._formats:
            table.notes.append(f"{as_number}, like {shown(self._example)}, so the decimal is left off")
            return lambda cell: as_text(cell)[:-2]
        if self._grouped and _GROUPED in self._formats:
            table.notes.append(f"{as_number}, like {shown(self._grouped)}, so the separators are left out")
            return lambda cell: re.sub(r"\D", "", as_text(cell))
        if self._grouped:
            table.notes.append(f"{self.field} {shown(self._grouped)} is kept as it is, though it may be a number")
        return as_text


def _text(field: str, cell: Cell) -> str:
    """Reads an id or other text. What a spreadsheet has spoiled is refused, with a ValueError that says why."""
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
    id = _text("customer_id", cell)
    if whole := _CUSTOMER_WITH_POINT.fullmatch(id):
        return whole[1]
    return None if id.lower() in _NO_CUSTOMER else id
