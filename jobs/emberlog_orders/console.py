"""What the commands show: progress, warnings, the summary, and the listings of --dry-run."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING

import msgspec
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from emberlog_orders.model import Decision

if TYPE_CHECKING:
    from emberlog_orders.files.gathering import OrderFiles, StockFile


def progress_bar() -> Progress:
    columns = (
        SpinnerColumn(),
        TextColumn("{task.description}"),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    console = Console(stderr=True)
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


def printable(text: str) -> str:
    """Text may quote a user's file, so control characters are shown and not obeyed."""
    return text if text.isprintable() else "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def warn(messages: Iterable[object]) -> int:
    """Prints each message to stderr, and returns how many there were."""
    count = 0
    for message in messages:
        print(printable(str(message)), file=sys.stderr)
        count += 1
    return count


def print_summary(decisions: Iterable[Decision]) -> None:
    statuses: Counter[str] = Counter()
    reasons: Counter[tuple[str, str]] = Counter()
    for decision in decisions:
        statuses[decision.status] += 1
        reasons.update((found.check, found.reason) for found in (*decision.failed_checks, *decision.errors))
    errors = f", {statuses['ERROR']:,} with errors" if statuses["ERROR"] else ""
    print(f"{statuses.total():,} orders: {statuses['VALIDATED']:,} validated, {statuses['FAILED']:,} failed{errors}")
    if reasons:
        table = Table("Check", "Reason", box=None, pad_edge=False)
        table.add_column("Orders", justify="right")
        for (check, reason), count in sorted(reasons.items()):
            table.add_row(Text(check), Text(reason), f"{count:,}")
        Console().print("", table)


def text_listing(stock: "StockFile", orders: "OrderFiles") -> Iterator[str]:
    for count in stock:
        yield printable(f"stock {count.sku}  quantity {count.quantity}  warehouse {count.warehouse}") + "\n"
    for order in orders:
        who = f"customer {order.customer_id}" if order.customer_id else "guest"
        head = f"order {order.order_id}  {order.placed_at.replace(tzinfo=None)} UTC  {who}  warehouse {order.warehouse}"
        head += (f"  country {order.country}" if order.country else "") + (
            f"  email {order.email}" if order.email else ""
        )
        lines = [f"  sku {line.sku}  quantity {line.quantity}  price {_price(line.unit_price)}" for line in order.lines]
        yield "\n".join(map(printable, [head, *lines])) + "\n"
    for id, _ in orders.unreadable():
        yield printable(f"order {id}  unreadable") + "\n"


def json_listing(stock: "StockFile", orders: "OrderFiles") -> Iterator[bytes]:
    """Yields one JSON object for each line. The orders among them can be read again as an order file."""
    encode = msgspec.json.Encoder().encode
    for count in stock:
        yield (
            encode({"kind": "stock", "warehouse": count.warehouse, "sku": count.sku, "quantity": count.quantity})
            + b"\n"
        )
    for order in orders:
        yield b'{"kind":"order",' + encode(order)[1:] + b"\n"
    for id, problem in orders.unreadable():
        yield encode({"kind": "unreadable", "order_id": id, "problem": problem}) + b"\n"


@lru_cache(maxsize=1 << 14)
def _price(price: Decimal) -> str:
    return f"{price:.4f}".removesuffix("0").removesuffix("0")
