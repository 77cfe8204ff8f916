"""What the service does, apart from HTTP's forms. A record is written once for its id, however many instances try.

Orders are partitioned by customer and events by warehouse, so their own topics can't say which of two records with one
id came first. A writer therefore puts its record in the one partition of the claims, and reads up to it. Only the first
claim of an id goes on to the real topic. A claim is the whole record, so anyone can finish what a dead writer began.
"""

import asyncio
import hashlib
import json
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import fields, replace
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Literal

import httpx
import msgspec
from confluent_kafka.schema_registry import SchemaRegistryClient, SchemaRegistryError
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from fastapi import HTTPException

from emberlog import EmberlogError, encrypt_personal
from emberlog_orders import model, schemas
from emberlog_orders.model import Order, StockEvent
from emberlog_orders.service.bodies import CLOSING_PREFIX, NewOrder, NewStockEvent, Stock
from emberlog_orders.service.watch import Batcher, Watch
from emberlog_orders.view.database import OrderState, find_event, find_level, value_of
from emberlog_orders.view.follower import ViewUpdater
from emberlog_orders.view.log import RECORD_VERSION, LogUnavailableError

WRITE_SECONDS = 10.0
READ_SECONDS = 5.0

_QUICK_READ_SECONDS = 0.25  # while the log is known to be away
_PAUSES = (0.1, 0.4, 1.5)  # seconds: a partition is without a leader for a moment when a broker stops
_OPEN_TO = {"SHIPPED": ("VALIDATED",), "CANCELLED": ("PENDING", "ERROR", "VALIDATED")}

_SCHEMAS = {model.ORDERS: schemas.ORDER, model.INVENTORY: schemas.STOCK_EVENT}
_WINNER_SECONDS = 1  # how long the first claim's own writer is given, before another finishes for it


class OrderDesk:
    def __init__(self, follower: ViewUpdater) -> None:
        self.watch = Watch(follower)
        self._follower, self._writer = follower, Writer(follower, self.watch)
        self._missed_at = float("-inf")

    async def refresh(self) -> bool:
        """False if the log did not answer in time, so that the view may be behind."""
        is_away = self._follower.problem and time.monotonic() - self._missed_at < READ_SECONDS
        try:
            async with asyncio.timeout(_QUICK_READ_SECONDS if is_away and self.watch.has_caught_up else READ_SECONDS):
                await self.watch.catch_up()
        except (TimeoutError, EmberlogError) as failure:
            self._missed_at = time.monotonic()
            if not self.watch.has_caught_up:  # it may still hold a person who has been forgotten since
                raise self._unavailable(failure, "The view has not caught up with the log") from None
            return False
        return True

    def order(self, id: str, is_fresh: bool = True) -> OrderState:
        if state := self.watch.order(id):
            return state
        raise _missing(f"there is no order {id!r}", is_fresh)

    def stock(self, warehouse: str, sku: str, is_fresh: bool = True) -> Stock:
        with self._follower.database.reading() as db:
            level = find_level(db, warehouse, sku)
        if level is None:
            raise _missing(f"the warehouse {warehouse!r} does not stock {sku!r}", is_fresh)
        on_hand, held, _ = level
        return Stock(warehouse=warehouse, sku=sku, on_hand=on_hand, held=held, available=on_hand - held)

    async def place(self, new: NewOrder) -> tuple[OrderState, bool]:
        """The order, and whether it is new."""
        order = new.as_order(datetime.now(UTC))
        async with self._writing():
            is_new = await self._writer.write_once(order, lambda: self.watch.order(order.order_id))
        state = self.order(order.order_id, is_fresh=False)
        if new.placed_at is None:
            order = replace(order, placed_at=state.order.placed_at)
        if state.is_forgotten:
            order = replace(order, customer_id=None, email=None)
        _require_same(order, state.order, f"another order has the id {order.order_id!r}")
        return state, is_new

    async def close(self, id: str, kind: Literal["SHIPPED", "CANCELLED"]) -> OrderState:
        async with self._writing():
            state = self.order(id)
            if state.status in _OPEN_TO[kind]:
                # Shipping and cancelling share one event id, so the log lets only one of them happen.
                event_id = CLOSING_PREFIX + hashlib.sha256(id.encode()).hexdigest()[:32]
                event = StockEvent(event_id, state.order.warehouse, kind, order_id=id)
                await self._writer.write_once(event, lambda: self._event(event_id))
                state = self.order(id)
        if state.status != kind:
            raise HTTPException(409, f"the order {id!r} is {state.status}, so it can't be {kind.lower()}")
        return state

    async def record(self, new: NewStockEvent, kind: Literal["COUNT", "DELIVERY"]) -> tuple[Stock, bool]:
        event = StockEvent(new.event_id, new.warehouse, kind, new.sku, new.quantity)
        async with self._writing():
            is_new = await self._writer.write_once(event, lambda: self._event(event.event_id))
        if (first := self._event(event.event_id)) is None:
            raise _missing(f"there is no stock event {event.event_id!r}", is_fresh=False)
        _require_same(event, first, f"another stock event has the id {event.event_id!r}")
        return self.stock(new.warehouse, new.sku), is_new

    def _event(self, id: str) -> StockEvent | None:
        with self._follower.database.reading() as db:
            return find_event(db, id)

    @asynccontextmanager
    async def _writing(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(WRITE_SECONDS):
                await self._catch_up_patiently()
                yield
        except (TimeoutError, EmberlogError) as failure:
            raise self._unavailable(failure, "The log has not confirmed this, so send it again") from None

    async def _catch_up_patiently(self) -> None:
        for pause in _PAUSES:
            with suppress(EmberlogError):
                return await self.watch.catch_up()
            await asyncio.sleep(pause)
        return await self.watch.catch_up()

    def _unavailable(self, failure: Exception, outcome: str) -> HTTPException:
        cause = str(failure) or self._follower.problem or "no answer in time"
        return HTTPException(503, f"{outcome}: {cause}", {"Retry-After": "1"})


def _missing(message: str, is_fresh: bool) -> HTTPException:
    if is_fresh:
        return HTTPException(404, message)
    return HTTPException(503, f"The view is behind the log. As far as it knows, {message}", {"Retry-After": "1"})


def _require_same(sent: Order | StockEvent, first: Order | StockEvent, conflict: str) -> None:
    names = (field.name for field in fields(sent))
    if differing := [name for name in names if getattr(sent, name) != getattr(first, name)]:
        raise HTTPException(409, f"{conflict}: it differs in {', '.join(differing)}")


class Writer:
    def __init__(self, follower: ViewUpdater, watch: Watch) -> None:
        self._follower, self._log, self._watch = follower, follower.log, watch
        registry = SchemaRegistryClient(self._log.registry)
        self._serializers = {topic: AvroSerializer(registry, json.dumps(schema)) for topic, schema in _SCHEMAS.items()}
        self._orders = Batcher[Order, bytes](lambda orders: self._encode(model.ORDERS, orders))
        self._events = Batcher[StockEvent, bytes](lambda events: self._encode(model.INVENTORY, events))

    async def write_once(self, record: Order | StockEvent, is_there: Callable[[], object]) -> bool:
        """Afterwards the view has a record with this id, which may be another's. True if this call wrote it.

        The view must have caught up before.
        """
        if is_there():
            return False
        if isinstance(record, Order):
            topic, id, key = model.ORDERS, record.order_id, record.customer_id or record.order_id
            value = await self._orders.ask(record)
        else:
            topic, id, key = model.INVENTORY, record.event_id, record.warehouse
            value = await self._events.ask(record)
        name, claim = f"{topic}/{id}".encode(), (key.encode(), value)
        own = await self._write(model.CLAIMS, name, RECORD_VERSION + msgspec.msgpack.encode(claim), partition=0)
        with self._follower.database.reading() as db:
            first = value_of(db, "SELECT first FROM claims WHERE name = ?", name)
        if first is None:
            raise LogUnavailableError("the view is being rebuilt")
        if first != own:
            if await self._appears(is_there):
                return False
            stored = await asyncio.to_thread(self._log.read, model.CLAIMS, first)
            claim = msgspec.msgpack.decode(stored.removeprefix(RECORD_VERSION), type=tuple[bytes, bytes])
        await self._write(topic, *claim)
        return True

    async def _appears(self, is_there: Callable[[], object]) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(_WINNER_SECONDS):
                while not is_there():
                    await asyncio.sleep(0.02)
        return bool(is_there())

    async def _write(self, topic: str, key: bytes, value: bytes, partition: int = -1) -> int:
        written = await asyncio.wrap_future(self._log.write(topic, key, value, partition))
        await self._watch.reach({(topic, written.partition): written.offset + 1})
        return written.offset

    def _encode(self, topic: str, records: list[Any]) -> list[bytes]:
        plain = msgspec.to_builtins(records, builtin_types=(datetime, Decimal))
        sealed = encrypt_personal(plain, _SCHEMAS[topic], self._log.bootstrap_servers)
        context = SerializationContext(topic, MessageField.VALUE)
        try:
            return [self._serializers[topic](record, context) or b"" for record in sealed]
        except (SchemaRegistryError, httpx.HTTPError) as failure:
            raise LogUnavailableError(f"the schema registry: {failure}") from None
