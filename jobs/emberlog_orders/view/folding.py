"""Applies records to the view, by the rules of the validation job and of its Inventory validator."""

import hashlib
import json
import logging
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from functools import partial
from sqlite3 import Connection
from typing import Any, NamedTuple

import httpx
import msgspec
from confluent_kafka import Message
from confluent_kafka.schema_registry import SchemaRegistryClient, SchemaRegistryError
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from emberlog import EmberlogError, decrypt_personal
from emberlog_orders import model, schemas
from emberlog_orders.model import Decision, Order, StockEvent, demand_of
from emberlog_orders.view.database import StockLevel, count, find_level, find_order, value_of
from emberlog_orders.view.log import RECORD_VERSION, SHARDS, LogClient

_MAX_ID_LENGTH = 1000  # the job makes a dead letter of a longer one

_logger = logging.getLogger(__name__)


class LoggedAt(NamedTuple):
    """Sorts as the job orders the records of a batch."""

    logged_ms: int
    partition: int
    offset: int


def shard_of(order_id: str) -> int:
    return zlib.crc32(order_id.encode()) % SHARDS


class Fold:
    """One transaction's changes."""

    def __init__(self, db: Connection, repeat_window_days: int) -> None:
        self._db, self._repeat_window_ms = db, repeat_window_days * 86_400_000
        self.changed: set[str] = set()

    def claim(self, name: bytes, at: LoggedAt) -> None:
        self._db.execute("INSERT OR IGNORE INTO claims VALUES (?, ?)", (name, at.offset))

    def order(self, order: Order, at: LoggedAt, has_lost_key: bool = False) -> None:
        id, db = order.order_id, self._db
        first = db.execute("SELECT logged_ms, part, position FROM orders WHERE id = ?", (id,)).fetchone()
        if not 0 < len(id) <= _MAX_ID_LENGTH or (first and first <= at):
            return
        name = order.customer_id or order.email
        person = hashlib.sha256(name.encode()).digest()[:16] if name else None
        is_forgotten = has_lost_key or bool(
            value_of(db, "SELECT 1 FROM forgotten WHERE person = ? AND logged_ms >= ?", person, at.logged_ms)
        )
        if is_forgotten:
            order, person = _anonymous(order), None
            count(db, "forgettings")  # an index or a Maildir may be older than this view
        if first:
            count(db, "erasures")
        with self._changing(id):
            row = (id, *at, person, is_forgotten, msgspec.json.encode(order))
            db.execute("REPLACE INTO orders VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def decision(self, id: str, decision: Decision, at: LoggedAt) -> None:
        with self._changing(id):
            self._db.execute(
                "REPLACE INTO decisions VALUES (?, ?, ?)", (id, at.logged_ms, msgspec.json.encode(decision))
            )

    def event(self, event: StockEvent, at: LoggedAt) -> None:
        seen_ms = value_of(self._db, "SELECT logged_ms FROM events WHERE id = ?", event.event_id)
        is_repeat = seen_ms is not None and at.logged_ms - seen_ms <= self._repeat_window_ms
        if is_repeat or not 0 < len(event.event_id) <= _MAX_ID_LENGTH:
            return
        self._db.execute(
            "REPLACE INTO events VALUES (?, ?, ?)", (event.event_id, at.logged_ms, msgspec.json.encode(event))
        )
        if event.kind in ("SHIPPED", "CANCELLED"):
            if event.order_id:
                with self._changing(event.order_id):
                    row = (event.order_id, event.warehouse, event.kind, at.offset)
                    self._db.execute("INSERT OR IGNORE INTO closings VALUES (?, ?, ?, ?)", row)
        elif (sku := (event.sku or "").strip()) and event.quantity is not None and event.quantity >= 0:
            level = find_level(self._db, event.warehouse, sku) or StockLevel()
            if event.kind == "COUNT":
                self._set_level(event.warehouse, sku, StockLevel(event.quantity, level.held, at.offset))
            else:
                self._set_level(event.warehouse, sku, level._replace(on_hand=level.on_hand + event.quantity))

    def email(self, id: str) -> None:
        self._db.execute("INSERT OR IGNORE INTO emails VALUES (?)", (id,))

    def forget(self, person: bytes, at: LoggedAt) -> None:
        db = self._db
        db.execute("REPLACE INTO forgotten VALUES (?, ?)", (person, at.logged_ms))
        theirs = db.execute("SELECT id, body FROM orders WHERE person = ? AND logged_ms <= ?", (person, at.logged_ms))
        for id, body in theirs.fetchall():
            anonymous = msgspec.json.encode(_anonymous(msgspec.json.decode(body, type=Order)))
            db.execute("UPDATE orders SET person = NULL, forgotten = 1, body = ? WHERE id = ?", (anonymous, id))
            self.touch(id)
            count(db, "erasures")
            count(db, "forgettings")

    def touch(self, id: str) -> None:
        self.changed.add(id)
        self._db.execute("REPLACE INTO changes VALUES (NULL, ?, ?, 0, NULL, 0)", (id, shard_of(id)))

    @contextmanager
    def _changing(self, id: str) -> Iterator[None]:
        """An order, its decision and its closing come in any order: its effect on stock is undone, and done anew."""
        self._account(id, -1)
        yield
        self._account(id, 1)
        self.touch(id)

    def _account(self, id: str, sign: int) -> None:
        if not value_of(self._db, "SELECT 1 FROM decisions WHERE id = ?", id):
            return
        state = find_order(self._db, id)
        if state is None or state.status not in ("VALIDATED", "SHIPPED"):
            return
        for sku, quantity in demand_of(state.order).items():
            on_hand, held, counted_at = find_level(self._db, state.order.warehouse, sku) or StockLevel()
            if state.closing is None:
                held += sign * quantity
            elif state.closing.position > counted_at:  # a later count has seen the goods gone
                on_hand -= sign * quantity
            self._set_level(state.order.warehouse, sku, StockLevel(on_hand, held, counted_at))

    def _set_level(self, warehouse: str, sku: str, level: StockLevel) -> None:
        row = (warehouse, sku, str(level.on_hand), str(level.held), level.counted_at)
        self._db.execute("REPLACE INTO stock VALUES (?, ?, ?, ?, ?)", row)


def _anonymous(order: Order) -> Order:
    return replace(order, customer_id=None, email=None)


Change = Callable[[Fold], None]


class ChangeDecoder:
    """Turns messages into changes of the view. A record that the job would make a dead letter is passed over."""

    def __init__(self, log: LogClient) -> None:
        self._servers = log.bootstrap_servers
        registry = SchemaRegistryClient(log.registry)
        self._readers = {
            model.ORDERS: AvroDeserializer(registry, json.dumps(schemas.ORDER)),
            model.INVENTORY: AvroDeserializer(registry, json.dumps(schemas.STOCK_EVENT)),
            model.STATUS: AvroDeserializer(registry),
        }

    def changes(self, messages: Sequence[Message]) -> Iterator[Change]:
        sealed: list[tuple[dict[str, Any], LoggedAt]] = []
        for message in messages:
            topic, key, value = message.topic(), message.key(), message.value()
            at = LoggedAt(message.timestamp()[1], message.partition() or 0, message.offset() or 0)
            if value is None:
                continue
            if topic not in self._readers:
                if key:
                    yield _plain_change(topic or "", key, value, at)
            elif (record := self._read(topic, value, at)) is None:
                continue
            elif topic == model.ORDERS:
                sealed.append((record, at))
            elif topic == model.INVENTORY:
                yield partial(Fold.event, event=StockEvent(**record), at=at)
            else:
                yield partial(Fold.decision, id=record["id"], decision=msgspec.convert(record, Decision), at=at)
        for (record, at), opened in zip(sealed, self._opened([record for record, _ in sealed]), strict=True):
            if opened:
                has_lost_key = record["email"] is not None and opened["email"] is None
                order = msgspec.convert(opened, Order, builtin_types=(Decimal,))
                yield partial(Fold.order, order=order, at=at, has_lost_key=has_lost_key)

    def _read(self, topic: str, value: bytes, at: LoggedAt) -> dict[str, Any] | None:
        try:
            record = self._readers[topic](value, SerializationContext(topic, MessageField.VALUE))
            if topic == model.STATUS:
                msgspec.convert(record, _Status)
        except Exception as failure:  # damaged bytes make the Avro reader raise nearly anything
            is_refusal = isinstance(failure, SchemaRegistryError) and failure.http_status_code != 404
            if is_refusal or isinstance(failure, httpx.HTTPError):
                raise EmberlogError(f"the schema registry can't be read: {failure}") from None
            _logger.warning("passed over offset %d of %s-%d, which can't be decoded", at.offset, topic, at.partition)
            return None
        return record if isinstance(record, dict) else None

    def _opened(self, records: list[dict[str, Any]]) -> Sequence[dict[str, Any] | None]:
        try:
            return decrypt_personal(records, schemas.ORDER, self._servers) if records else []
        except ValueError:
            if len(records) == 1:
                _logger.warning("passed over the order %r, whose email can't be decrypted", records[0]["order_id"])
                return [None]
        half = len(records) // 2
        return [*self._opened(records[:half]), *self._opened(records[half:])]


class _Status(msgspec.Struct):
    id: str
    status: str
    failed_checks: list[model.Finding]
    errors: list[model.Finding]


def _plain_change(topic: str, key: bytes, value: bytes, at: LoggedAt) -> Change:
    if not value.startswith(RECORD_VERSION):
        raise EmberlogError(f"offset {at.offset} of {topic} holds a record that this version can't read")
    if topic == model.CLAIMS:
        return partial(Fold.claim, name=key, at=at)
    if topic == model.FORGOTTEN:
        return partial(Fold.forget, person=key, at=at)
    return partial(Fold.email, id=key.decode(errors="replace"))
