"""Sample files for tests: public ones from a folder outside the repository, and generated ones."""

import csv
import os
from pathlib import Path
from typing import NamedTuple

from emberlog_orders.generator import generate
from tests.support.order_oracle import expected_verdicts

SAMPLES = Path(os.environ.get("EMBERLOG_SAMPLES", Path(__file__).parents[3] / "shared"))
RETAIL = SAMPLES / "orders"

# A test that is too long to run on both takes the last.
ORDER_KINDS = ["generated", "retail"] if RETAIL.is_dir() else ["generated"]


class OrderSample(NamedTuple):
    files: list
    stock: Path  # each SKU is ample, at zero or absent, so no verdict depends on how the orders are batched
    scarce_stock: Path

    def expected(self):
        return expected_verdicts(self.files, self.stock)


def order_sample(kind, folder, count=7000):
    """Generated files go into `folder`. By default they have about as many orders as the retail ones."""
    if kind == "retail":
        return OrderSample(sorted(RETAIL.glob("retail-*.csv.gz")), RETAIL / "stock.csv", RETAIL / "stock-scarce.csv")
    orders, stock = generate(count, seed=13)
    header = ["InvoiceNo", "CustomerID", "InvoiceDate", "StockCode", "Quantity", "UnitPrice"]
    lines = [
        [order.order_id, order.customer_id, order.placed_at, line.sku, line.quantity, line.unit_price]
        for order in orders
        for line in order.lines
    ]
    ample = [[event.sku, 10**6 if index % 20 else 0] for index, event in enumerate(stock)]
    return OrderSample(
        [_write(folder / "orders.csv", header, lines)],
        _write(folder / "stock.csv", ["sku", "quantity"], ample),
        _write(folder / "stock-scarce.csv", ["sku", "quantity"], [[event.sku, count // 50] for event in stock]),
    )


def _write(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path
