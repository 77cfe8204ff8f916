"""Gathers the files' rows into orders and stock counts, on disk, so that they may come in any order and number."""

import re
import uuid
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import chain, groupby, islice, pairwise, starmap
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec

from emberlog import EmberlogError
from emberlog_orders.files.cells import Batch
from emberlog_orders.files.reading import Reader
from emberlog_orders.files.scratch import Scratch, storable
from emberlog_orders.files.tables.columns import ORDERS, STOCK
from emberlog_orders.files.tables.grid import TOTAL
from emberlog_orders.model import MAIN_WAREHOUSE, Line, Order, StockEvent

# An order is one record, and a record is at most 1 MB.
MAX_LINES_BYTES = 900_000
_BYTES_BESIDE_SKU = 18

_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
# A run is some neighbouring rows of one order. Row ids keep the order of the files.
_SCHEMA = """
    CREATE TABLE runs (id TEXT, body BLOB);
    CREATE TABLE orders (placed INTEGER, first_run INTEGER, id TEXT, body BLOB);
    CREATE TABLE problems (id TEXT, message TEXT);
    CREATE INDEX problems_by_id ON problems (id);
"""

_ONLY_A_LABEL = re.compile(r"(?:grand |sub-?)?totals?:?|summe:?|gesamt(?:summe)?:?|totaal:?", re.IGNORECASE)
_MAX_COUNT = 2**63 - 1


class _Run(msgspec.Struct, array_like=True, gc=False):
    table: int
    line: int
    placed_at: datetime | None
    customer_id: str | None
    warehouse: str
    country: str
    email: str
    lines: list[tuple[str, int, Decimal]]


_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(_Run).decode


class OrderFiles:
    """Iterates over the files' readable orders by time. Orders of the same time keep the order of the files."""

    def __init__(self, paths: Iterable[Path], reader: Reader) -> None:
        self._scratch = Scratch(_SCHEMA)
        self._tables: list[str] = []
        self._id_above = ""
        self._has_customers = False
        for table, batch in reader.batches(paths, ORDERS):
            if self._tables[-1:] != [table]:
                self._tables.append(table)
                self._id_above = ""
            self._add(batch)
        self._count, orders = 0, self._gathered()
        while some := list(islice(orders, 100)):
            self._count += self._scratch.write("INSERT INTO orders VALUES (?, ?, ?, ?)", some)
        if self._count and not self._has_customers:
            reader.notes.append("No order has a customer, so all are guests'. See --map customer_id=COLUMN.")

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Order]:
        for id, body in self._scratch.read("SELECT id, body FROM orders ORDER BY placed, first_run"):
            run = _decode(body)
            assert run.placed_at
            warehouse, lines = run.warehouse or MAIN_WAREHOUSE, list(starmap(Line, run.lines))
            yield Order(id, run.customer_id, run.placed_at, warehouse, run.country or None, run.email or None, lines)

    def problems(self) -> Iterator[str]:
        """Yields a message for each row that can't be read."""
        return map(itemgetter(0), self._scratch.read("SELECT message FROM problems ORDER BY rowid"))

    def unreadable(self) -> Iterator[tuple[str, str]]:
        """Yields the id and the first problem of each order that has an unreadable row."""
        query = "SELECT id, message, min(rowid) FROM problems WHERE id != '' GROUP BY id ORDER BY id"
        return map(itemgetter(0, 1), self._scratch.read(query))

    def _add(self, batch: Batch) -> None:
        runs: list[tuple[str, _Run]] = []
        problems = []
        table, current, lines = len(self._tables) - 1, None, list[Any]()
        for line, problem, id, at, customer, warehouse, country, email, sku, quantity, price, _, _ in zip(
            *batch, strict=True
        ):
            if problem or not id:
                if not id and sku and not at and (above := current or self._id_above):
                    # Probably a further line of the order above, which must not pass without it.
                    id, problem = above, f"order_id is empty; if the row belongs to order {above}, write that in it"
                problems.append(self._problem(id, table, line, problem or "order_id is empty"))
                current, self._id_above = None, id
                continue
            if id != current:
                current, lines = id, []
                runs.append((id, _Run(table, line, at, customer, warehouse, country, email, lines)))
            if sku is not None:
                lines.append((sku, quantity, price))
        self._id_above = current or self._id_above
        self._scratch.write("INSERT INTO runs VALUES (?, ?)", [(id, _encode(run)) for id, run in runs])
        self._report(problems)

    def _gathered(self) -> Iterator[tuple[int, int, str, bytes]]:
        query = "SELECT id, rowid, body FROM runs WHERE id NOT IN (SELECT id FROM problems) ORDER BY id, rowid"
        for id, group in groupby(self._scratch.read(query), itemgetter(0)):
            runs = iter(group)
            _, first_run, body = next(runs)
            order = _decode(body)
            size = _size(order)
            for _, _, more in runs:
                if size <= MAX_LINES_BYTES:
                    run, body = _decode(more), b""
                    order.lines += run.lines
                    size += _size(run)
            if order.placed_at and size <= MAX_LINES_BYTES:
                self._has_customers |= order.customer_id is not None
                yield (order.placed_at - _EPOCH) // _MICROSECOND, first_run, id, body or _encode(order)
            else:
                too_large = f"the order's lines take more than {MAX_LINES_BYTES:,} bytes"
                problem = too_large if order.placed_at else "placed_at is empty in the order's first row"
                self._report([self._problem(id, order.table, order.line, problem)])

    def _problem(self, id: str, table: int, line: int, problem: str) -> tuple[str, str]:
        return storable(id), storable(f"{self._tables[table]}:{line}: {problem}")

    def _report(self, problems: list[tuple[str, str]]) -> None:
        self._scratch.write("INSERT INTO problems VALUES (?, ?)", problems)


def _size(run: _Run) -> int:
    return len("".join([line[0] for line in run.lines]).encode()) + len(run.lines) * _BYTES_BESIDE_SKU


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
