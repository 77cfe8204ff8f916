"""A stock file: a count of what is on hand."""

import re
import uuid
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, pairwise
from operator import itemgetter
from pathlib import Path

from emberlog import EmberlogError
from emberlog_orders.files.cells import Batch
from emberlog_orders.files.reading import Reader
from emberlog_orders.files.scratch import Scratch
from emberlog_orders.files.tables.columns import STOCK
from emberlog_orders.files.tables.grid import TOTAL
from emberlog_orders.model import MAIN_WAREHOUSE, StockEvent

_ONLY_A_LABEL = re.compile(r"(?:grand |sub-?)?totals?:?|summe:?|gesamt(?:summe)?:?|totaal:?", re.IGNORECASE)
_MAX_COUNT = 2**63 - 1


class StockFile:
    """Iterates over a file's stock counts. Rows for one SKU add up.

    One bad row refuses the file, because any order's verdict could hang on it.
    """

    def __init__(self, path: Path | None, reader: Reader) -> None:
        self._scratch = Scratch(
            "CREATE TABLE counts (warehouse TEXT, sku TEXT, quantity INTEGER, PRIMARY KEY (warehouse, sku));"
        )
        # Each reading is a new count, even of a file that was read before.
        self._reading = uuid.uuid4().hex
        add = "INSERT INTO counts VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET quantity = quantity + excluded.quantity"
        for table, batches in groupby(reader.batches([path] if path else [], STOCK), itemgetter(0)):
            self._scratch.write(add, _counts(table, map(itemgetter(1), batches), reader.notes))
        if sku := self._scratch.value("SELECT sku FROM counts WHERE quantity > ?", _MAX_COUNT):
            raise EmberlogError(f"{path}: the rows for {sku!r} add up to more than {_MAX_COUNT:,}")

    def __len__(self) -> int:
        return int(self._scratch.value("SELECT count(*) FROM counts"))

    def __iter__(self) -> Iterator[StockEvent]:
        for number, warehouse, sku, quantity in self._scratch.read("SELECT rowid, * FROM counts ORDER BY rowid"):
            yield StockEvent(f"{self._reading}-{number}", warehouse, "COUNT", sku, quantity)


def _may_be_total(sku: str | None, is_last: bool) -> bool:
    if not sku:
        return sku == "" and is_last
    return bool(TOTAL.fullmatch(sku) and (is_last or _ONLY_A_LABEL.fullmatch(sku.split()[-1])))


def _counts(table: str, batches: Iterable[Batch], notes: list[str]) -> Iterator[tuple[str, str, int]]:
    rows = (row for b in batches for row in zip(b.line, b.problem, b.warehouse, b.sku, b.quantity, strict=True))
    whole, part, totals, first_total = 0, 0, 0, 0
    has_warehouse: dict[bool, int] = {}  # the first line with one, and the first without
    for row, following in pairwise(chain(rows, [None])):
        assert row
        line, problem, warehouse, sku, quantity = row
        # A product may be called TOTAL, so the row must also add up the ones above it, or be the last.
        adds_up = whole > 0 and quantity in (whole, part)
        is_label = sku and _ONLY_A_LABEL.fullmatch(sku) and (quantity is None or (following is None and has_warehouse))
        if is_label or (adds_up and _may_be_total(sku, following is None)):
            part, totals, first_total = 0, totals + 1, first_total or line
        elif problem or not sku or quantity < 0:
            raise EmberlogError(f"{table}:{line}: {problem or 'a count needs a sku, and a quantity of 0 or more'}")
        else:
            whole, part = whole + quantity, part + quantity
            has_warehouse.setdefault(bool(warehouse), line)
            yield warehouse or MAIN_WAREHOUSE, sku, quantity
    if len(has_warehouse) == 2:
        notes.append(f"{table}: rows with no warehouse, from line {has_warehouse[False]}, count for {MAIN_WAREHOUSE}")
    if totals:
        notes.append(f"{table}: rows of totals are left out ({totals:,}, from line {first_total})")
