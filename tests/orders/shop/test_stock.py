"""The view works out stock from the log, so it must come to what the Inventory validator has in its state."""

import random
from contextlib import closing
from dataclasses import asdict
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

import pytest

from emberlog import fail
from emberlog.testing import Harness
from emberlog_orders import model, schemas
from emberlog_orders.inventory import Inventory
from emberlog_orders.model import Decision, Line, Order, StockEvent
from emberlog_orders.view.database import Database, find_level
from emberlog_orders.view.folding import Fold, LoggedAt

SKUS, NOW = ["A", "B", "C"], datetime(2024, 1, 1, tzinfo=UTC)


class Telling(Inventory):
    def check(self, order, warehouse):
        if order.country != "tell":
            return super().check(order, warehouse)
        return fail("told", repr([(warehouse.stock[sku].on_hand, warehouse.stock[sku].held) for sku in SKUS]))


def history(chance):
    """What the service would write, with the validator's own decisions: a list of changes for each topic."""
    harness = Harness([Telling()], schema=schemas.ORDER, id="order_id")
    orders, decisions, events, shippable = [], [], [], []

    def send(event):
        harness.send(model.INVENTORY, asdict(event))
        events.append(partial(Fold.event, event=event, at=LoggedAt(0, 0, len(events))))

    for sku in SKUS:
        send(StockEvent(sku, "main", "COUNT", sku, 20))
    for step in range(80):
        kind = chance.choice(["order"] * 3 + ["COUNT", "DELIVERY", "SHIPPED", "SHIPPED", "CANCELLED"])
        if kind == "order":
            lines = [Line(chance.choice([*SKUS, " A "]), chance.randint(0, 9), Decimal(1)) for _ in range(2)]
            order = Order(f"o{step}", None, NOW, lines=lines)
            if chance.random() < 0.2:
                send(StockEvent(f"early{step}", "main", "CANCELLED", order_id=order.order_id))
            status, at = harness.check(asdict(order)).status, LoggedAt(0, 0, step)
            orders.append(partial(Fold.order, order=order, at=at))
            decisions.append(partial(Fold.decision, id=order.order_id, decision=Decision(status), at=at))
            shippable.append(order.order_id)
        elif kind in ("COUNT", "DELIVERY"):
            send(StockEvent(f"e{step}", "main", kind, chance.choice(SKUS), chance.randint(0, 25)))
        elif shippable:
            send(StockEvent(f"c{step}", "main", kind, order_id=chance.choice(shippable[-4:])))
    told = harness.check(asdict(Order("tell", None, NOW, country="tell")))
    return [orders, decisions, events], told.details["telling"]


@pytest.mark.parametrize("seed", range(4))
def test_the_view_agrees_with_the_validator_however_the_topics_interleave(seed, tmp_path):
    chance = random.Random(seed)
    topics, expected = history(chance)
    for attempt in range(5):
        remaining, haste = [topic + topic[-3:] for topic in topics], [chance.random() ** 3 for _ in topics]
        with closing(Database(tmp_path / str(attempt))) as database, database.writing() as db:
            fold = Fold(db, 30)
            while any(remaining):
                (topic,) = chance.choices(
                    remaining, [bool(left) * each for left, each in zip(remaining, haste, strict=True)]
                )
                topic.pop(0)(fold)
            assert repr([find_level(db, "main", sku)[:2] for sku in SKUS]) == expected
