"""Writes and reads topics through Confluent's serializers."""

import json

from confluent_kafka import Producer
from confluent_kafka import schema_registry as registry
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.support.confluent import consume


def produce_with_serializers(address, url, topic, pairs, in_headers=False, schema=None):
    """Writes Protobuf messages, or dicts with an Avro or JSON `schema`, as Confluent's serializers frame them."""
    client = registry.SchemaRegistryClient({"url": url})
    conf = {"schema.id.serializer": registry.header_schema_id_serializer} if in_headers else {}

    def serialized(given, field, headers):
        if given is None or isinstance(given, str | bytes):
            return given
        if schema is None:
            serialize = ProtobufSerializer(type(given), client, conf)
        elif schema["type"] == "record":
            serialize = AvroSerializer(client, json.dumps(schema), conf=conf)
        else:
            serialize = JSONSerializer(json.dumps(schema), client, conf=conf)
        return serialize(given, SerializationContext(topic, field, headers))

    producer = Producer({"bootstrap.servers": address})
    for key, value in pairs:
        headers = [("trace", b"1")]
        key, value = serialized(key, MessageField.KEY, headers), serialized(value, MessageField.VALUE, headers)
        producer.produce(topic, value, key, headers=headers)
    assert producer.flush(60) == 0


def consume_protobuf(address, url, topic, kind):
    """Every value, as Confluent's deserializer reads it."""
    read = ProtobufDeserializer(kind, {}, registry.SchemaRegistryClient({"url": url}))
    messages = consume(address, topic)[0]
    return [read(one.value(), SerializationContext(topic, MessageField.VALUE, one.headers())) for one in messages]
