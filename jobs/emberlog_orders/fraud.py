"""A customer must not spend too much in one session."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from emberlog import PASS, AwaitingValidator, Feed, KeyedValidator, Verdict, fail, origin
from emberlog_orders.model import Line, Order
from emberlog_orders.settings import Settings


@dataclass
class Session:
    opened_at: datetime | None = None
    latest_at: datetime | None = None
    total: Decimal = Decimal(0)


class Fraud(KeyedValidator):
    """A guest has no customer id, so each of a guest's orders gets a session of its own."""

    key = "customer_id"
    state = Session

    def __init__(self, settings: Settings) -> None:
        self.ttl = timedelta(days=settings.session_memory_days)
        self._limit = settings.fraud_limit
        self._gap = timedelta(minutes=settings.session_gap_minutes)
        self._future = timedelta(hours=settings.future_tolerance_hours)

    def check(self, order: Order, session: Session) -> Verdict:
        if self._stands_alone(order, session):
            session = Session()
        if session.latest_at is None or order.placed_at - session.latest_at > self._gap:
            session.opened_at, session.latest_at, session.total = order.placed_at, order.placed_at, Decimal(0)
        session.latest_at = max(session.latest_at, order.placed_at)
        session.total += sum(line.quantity * line.unit_price for line in order.lines if _is_sale(line))
        return _verdict(session.total, self._limit)

    def _stands_alone(self, order: Order, session: Session) -> bool:
        """An order from long before the session, or from the future, must not end or stretch it."""
        is_late = session.opened_at is not None and session.opened_at - order.placed_at > self._gap
        return is_late or order.placed_at - origin(order).timestamp > self._future


class AskedFraud(AwaitingValidator):
    """The same rule, with the sessions kept by another process: jobs/fraud_service.py."""

    name = "fraud"
    ask = "fraud-requests"
    feed = Feed(
        "fraud-answers", id="order_id", key="order_id", format="json", schema="order_id string, session_total string"
    )
    deadline = timedelta(minutes=10)

    def __init__(self, settings: Settings) -> None:
        self._limit = settings.fraud_limit

    def check(self, order: Order, answer: Any) -> Verdict:
        return _verdict(Decimal(answer.session_total), self._limit)


def _verdict(total: Decimal, limit: Decimal) -> Verdict:
    if total >= limit:
        return fail("session_limit", f"the session's total is {total:.2f}, and the limit {limit}")
    return PASS


def _is_sale(line: Line) -> bool:
    return line.quantity > 0 and line.unit_price > 0
