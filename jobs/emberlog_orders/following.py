"""Reads what the job wrote."""

import threading
from collections.abc import Iterator
from typing import Any

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from emberlog import App, client_config

_POLL_SECONDS = 0.2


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
