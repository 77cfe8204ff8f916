"""The shop's topics, and its records as Python objects. Validators see records with the same fields."""

from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Literal

ORDERS = "orders"
INVENTORY = "warehouse-inventory"
STOCK_REPORTS = "warehouse-inventory-reports"
VALIDATIONS = "order-validations"
STATUS = "order-status"
DEAD_LETTERS = "order-dead-letters"
CLAIMS = "order-claims"
EMAILS = "order-emails"
FORGOTTEN = "_emberlog_forgotten"  # written by `emberlog forget`

MAIN_WAREHOUSE = "main"


@dataclass(slots=True)
class Line:
    sku: str
    quantity: int
    unit_price: Decimal


@dataclass(slots=True)
class Order:
    order_id: str
    customer_id: str | None
    placed_at: datetime
    warehouse: str = MAIN_WAREHOUSE
    country: str | None = None
    email: str | None = None
    lines: list[Line] = field(default_factory=list)


def demand_of(order: Order) -> dict[str, int]:
    """What an order holds once it is validated, by SKU."""
    demand: dict[str, int] = {}
    for line in order.lines:
        if line.quantity > 0:
            sku = line.sku.strip()
            demand[sku] = demand.get(sku, 0) + line.quantity
    return demand


@dataclass(slots=True)
class StockEvent:
    event_id: str
    warehouse: str
    kind: Literal["COUNT", "DELIVERY", "SHIPPED", "CANCELLED"]
    sku: str | None = None
    quantity: int | None = None
    order_id: str | None = None


@dataclass(frozen=True, slots=True)
class Finding:
    check: str
    reason: str
    detail: str | None = None


@dataclass(frozen=True, slots=True)
class Decision:
    status: str
    failed_checks: tuple[Finding, ...] = ()
    errors: tuple[Finding, ...] = ()
