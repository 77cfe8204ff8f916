"""Writes a record once for its id, however many instances are asked to at once.

Orders are partitioned by customer and events by warehouse, so their own topics can't say which of two records with one
id came first. A writer therefore puts its record in the one partition of the claims, and reads up to it. Only the first
claim of an id goes on to the real topic. A claim is the whole record, so anyone can finish what a dead writer began.
"""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any

import httpx
import msgspec
from confluent_kafka.schema_registry import SchemaRegistryClient, SchemaRegistryError
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from emberlog import encrypt_personal
from emberlog_orders import model, schemas
from emberlog_orders.model import Order, StockEvent
from emberlog_orders.service.batching import Batcher
from emberlog_orders.service.watch import Watch
from emberlog_orders.view.database import value_of
from emberlog_orders.view.follower import Follower
from emberlog_orders.view.log import RECORD_VERSION, LogUnavailableError

_SCHEMAS = {model.ORDERS: schemas.ORDER, model.INVENTORY: schemas.STOCK_EVENT}
_WINNER_SECONDS = 1  # how long the first claim's own writer is given, before another finishes for it


class Writer:
    def __init__(self, follower: Follower, watch: Watch) -> None:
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
