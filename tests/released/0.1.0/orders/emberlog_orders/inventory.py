"""An order must be in stock, and holds its stock once it is validated."""

from collections import Counter
from dataclasses import dataclass

from emberlog import PASS, Feed, ReservingValidator, Table, Verdict, fail
from emberlog_orders import schemas
from emberlog_orders.model import INVENTORY, STOCK_REPORTS, Order, StockEvent, demand_of


@dataclass
class Stock:
    on_hand: int = 0
    held: int = 0


@dataclass
class Warehouse:
    stock: Table[Stock]  # by SKU
    holds: Table[dict[str, int]]  # by order
    # Stock events are read ahead of orders, so an order may be shipped or cancelled before it is judged.
    closed_early: Table[str]


class Inventory(ReservingValidator):
    key = "warehouse"
    state = Warehouse
    feed = Feed(INVENTORY, id="event_id", key="warehouse", schema=schemas.STOCK_EVENT, reports=STOCK_REPORTS)

    def check(self, order: Order, warehouse: Warehouse) -> Verdict:
        demand = demand_of(order)
        for sku, quantity in demand.items():
            stock = warehouse.stock.get(sku)
            if stock is None:
                return fail("unknown_sku", f"{order.warehouse} does not stock {sku!r}")
            if stock.on_hand - stock.held < quantity:
                return fail("out_of_stock", f"{quantity} of {sku} wanted, {stock.on_hand - stock.held} available")
            stock.held += quantity
        # An id may come again after the repeat window, while its first holds are still open.
        earlier = warehouse.holds.get(order.order_id)
        warehouse.holds[order.order_id] = dict(Counter(demand) + Counter(earlier)) if earlier else demand
        if kind := warehouse.closed_early.pop(order.order_id, None):
            _close(order.order_id, kind, warehouse)
        return PASS

    def apply(self, event: StockEvent, warehouse: Warehouse) -> Verdict | None:
        if event.kind in ("SHIPPED", "CANCELLED"):
            if not event.order_id:
                raise ValueError(f"a {event.kind} event needs an order_id")
            _close(event.order_id, event.kind, warehouse)
            return None
        sku = (event.sku or "").strip()
        if not sku or event.quantity is None or event.quantity < 0:
            raise ValueError(f"a {event.kind} event needs a sku, and a quantity of 0 or more")
        stock = warehouse.stock.setdefault(sku, Stock())
        stock.on_hand = event.quantity + (stock.on_hand if event.kind == "DELIVERY" else 0)
        if event.kind == "COUNT" and stock.on_hand < stock.held:
            return fail("count_below_held", f"{stock.on_hand} of {sku} counted in {event.warehouse}, {stock.held} held")
        return None


def _close(order_id: str, kind: str, warehouse: Warehouse) -> None:
    holds = warehouse.holds.pop(order_id, None)
    if holds is None:
        warehouse.closed_early.setdefault(order_id, kind)
        return
    for sku, quantity in holds.items():
        stock = warehouse.stock[sku]
        stock.held -= quantity
        if kind == "SHIPPED":
            stock.on_hand -= quantity
