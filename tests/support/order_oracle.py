"""The order job's rules in plain Python, to check it against. It must import nothing of Emberlog.

It reads files with Online Retail's columns. Their orders are in the past and enter the log by time, so the rules for
an order that is late or from the future never apply.
"""

import csv
import gzip
from collections import Counter
from datetime import datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

SESSION_GAP = timedelta(minutes=60)
SESSION_LIMIT = 2000


class Order(NamedTuple):
    id: str
    customer: str
    placed_at: datetime
    lines: list  # of SKU, quantity and price


def rows_of(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def orders_in(paths):
    """Returns the orders by time, with ties in the order of the files."""
    orders = {}
    for row in (row for path in paths for row in rows_of(path)):
        id, customer = row["InvoiceNo"], row["CustomerID"].removesuffix(".0")
        order = orders.setdefault(id, Order(id, customer, datetime.fromisoformat(row["InvoiceDate"]), []))
        order.lines.append((row["StockCode"].strip(), int(row["Quantity"]), Decimal(row["UnitPrice"])))
    return sorted(orders.values(), key=lambda order: order.placed_at)


def expected_verdicts(order_files, stock_file):
    """Returns each order's id, status, and failed checks joined by `+`, sorted by id."""
    available = Counter({row["sku"].strip(): int(row["quantity"]) for row in rows_of(stock_file)})
    sessions, verdicts = {}, []
    for order in orders_in(order_files):
        demand = Counter()
        for sku, quantity, _ in order.lines:
            if quantity > 0:
                demand[sku] += quantity
        fails = {
            "details": any(not sku or quantity < 1 or price < 0 for sku, quantity, price in order.lines),
            "fraud": _session_total(order, sessions) >= SESSION_LIMIT,
            "inventory": any(available[sku] < quantity for sku, quantity in demand.items()),
        }
        failed = "+".join(check for check in fails if fails[check])
        if not failed:
            available.subtract(demand)
        verdicts.append([order.id, "FAILED" if failed else "VALIDATED", failed])
    return sorted(verdicts)


def _session_total(order, sessions):
    total = sum(quantity * price for _, quantity, price in order.lines if quantity > 0 and price > 0)
    if order.customer:
        latest, so_far = sessions.get(order.customer, (order.placed_at, 0))
        if order.placed_at - latest <= SESSION_GAP:
            total += so_far
        sessions[order.customer] = order.placed_at, total
    return total
