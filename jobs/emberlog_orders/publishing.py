"""Writes orders and stock events to the log, and reads what the job made of them."""

import json
import threading
from collections.abc import Iterable, Iterator
from datetime import datetime
from decimal import Decimal
from itertools import islice
from typing import Any

import msgspec
from confluent_kafka import KafkaError, KafkaException, Message, Producer
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from emberlog import App, EmberlogError, client_config, encrypt_personal
from emberlog_orders import model, schemas
from emberlog_orders.model import Order, StockEvent

_DELIVERY_TIMEOUT_MS = 60_000
_ORDERS_PER_ENCRYPTION = 2000
# One who may write to no topic is refused a producer id, which the client blames on the cluster.
_NOT_AUTHORIZED = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.CLUSTER_AUTHORIZATION_FAILED)
_AFTERMATH = (KafkaError._FATAL, KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT)

_POLL_SECONDS = 0.2


def publish_orders(app: App, orders: Iterable[Order]) -> None:
    _publish(app, model.ORDERS, schemas.ORDER, _encrypted(app, iter(orders)))


def publish_stock(app: App, events: Iterable[StockEvent]) -> None:
    _publish(app, model.INVENTORY, schemas.STOCK_EVENT, ((event.warehouse, _as_dict(event)) for event in events))


def _encrypted(app: App, orders: Iterator[Order]) -> Iterator[tuple[str, dict[str, Any]]]:
    while some := list(islice(orders, _ORDERS_PER_ENCRYPTION)):
        for order in encrypt_personal(map(_as_dict, some), schemas.ORDER, app.bootstrap_servers):
            yield order["customer_id"] or order["order_id"], order


def _publish(app: App, topic: str, schema: dict[str, Any], records: Iterable[tuple[str, dict[str, Any]]]) -> None:
    """Returns once the log has every record."""

    def check_delivery(error: KafkaError | None, _: Message) -> None:
        if error:
            raise KafkaException(error)

    config = client_config(app.bootstrap_servers, app.registry_url)
    config.check()
    producer = config.producer({"delivery.timeout.ms": _DELIVERY_TIMEOUT_MS, "on_delivery": check_delivery})
    serialize = AvroSerializer(SchemaRegistryClient(config.registry), json.dumps(schema))
    context = SerializationContext(topic, MessageField.VALUE)
    try:
        for key, record in records:
            value = serialize(record, context)
            while not _offer(producer, topic, key, value):
                producer.poll(0.1)
        while producer.flush(0.2):  # in steps, so that Ctrl-C is heard
            pass
    except (KafkaException, SystemError) as failure:
        error = _cause(producer, failure)
        if error.code() in _NOT_AUTHORIZED:
            raise EmberlogError(f"not authorized: no ACL allows Write on the topic {topic}") from None
        raise EmberlogError(f"writing to {topic} failed: {error.str()}") from None


def _cause(producer: Producer, failure: Exception) -> KafkaError:
    """A fatal error first shows as refused or purged records, and in a SystemError if reports were left to serve."""
    while True:
        raised = failure.__cause__ if isinstance(failure, SystemError) else failure
        if not isinstance(raised, KafkaException):
            raise failure
        error: KafkaError = raised.args[0]
        if error.code() not in _AFTERMATH:
            return error
        try:
            producer.poll(1)
        except (KafkaException, SystemError) as later:
            failure = later
        else:
            return error


def _offer(producer: Producer, topic: str, key: str, value: bytes | None) -> bool:
    try:
        producer.produce(topic, value, key)
    except BufferError:
        return False
    return True


def _as_dict(record: object) -> dict[str, Any]:
    plain: dict[str, Any] = msgspec.to_builtins(record, builtin_types=(datetime, Decimal))
    return plain


def follow(app: App, topic: str, finished: threading.Event | None = None) -> Iterator[dict[str, Any]]:
    """Yields a topic's committed values from its start, up to where it ends once `finished` is set."""
    config = client_config(app.bootstrap_servers, app.registry_url)
    config.check()
    deserialize = AvroDeserializer(SchemaRegistryClient(config.registry))
    context = SerializationContext(topic, MessageField.VALUE)
    reached: dict[int, int] = {}
    while True:
        is_last = finished is None or finished.is_set()
        for partition, record in config.read(topic, reached):
            reached[partition] = record.offset + 1
            if isinstance(value := deserialize(record.value, context), dict):
                yield value
        if is_last or finished is None:
            return
        finished.wait(_POLL_SECONDS)
