"""A schema that arrives while a job runs: a copy's subject follows, and a reader says what it drops."""

import json

import pytest

from emberlog import EmberlogError, TopicSource
from emberlog_common.kafka.connection import Connection
from emberlog_connectors import dropped_data
from emberlog_connectors.dropped_data import DroppedData
from emberlog_connectors.following import follow_subject
from emberlog_connectors.formats import Format
from emberlog_registry.client import RegistryClient
from tests.support.avro import array, enum, frame, record
from tests.support.confluent import produce
from tests.support.protobuf import payment_class
from tests.support.serializers import produce_with_serializers
from tests.support.source import Stream
from tests.support.waiting import free_port

KIND = enum("UNKNOWN", "CARD", default="UNKNOWN")
NOTE = ("string", {"default": ""})
V1 = record(kind=KIND, lines=array(record("Line", sku="string")))
V2 = record(kind=KIND | {"symbols": ["UNKNOWN", "CARD", "CASH"]}, lines=array(record("Line", sku="string", note=NOTE)))
V3 = V2 | {"doc": "It holds nothing new."}
DROPS = "drops the symbol CASH of kind (read as UNKNOWN), the field lines.note."


@pytest.fixture
def client(registry):
    with RegistryClient(registry.connection) as client:
        yield client


@pytest.fixture
def register(client, topic):
    return lambda schema, suffix="", kind="AVRO": client.register(f"{topic}{suffix}-value", json.dumps(schema), kind)


def test_a_subject_follows_in_order_and_never_goes_back(registry, client, register, topic):
    def follow(schema_id):
        follow_subject(registry.connection, topic, f"{topic}-copy", schema_id)
        return [client.version(f"{topic}-copy-value", number).id for number in client.versions(f"{topic}-copy-value")]

    older, *ids = (register(each) for each in (V1 | {"doc": "older"}, V1, V2, V3))
    register(V1, "-copy")
    assert follow(older) == follow(register(record(other="int"), "-other")) == ids[:1]
    assert follow(ids[2]) == follow(ids[1]) == ids


def test_a_subject_that_refuses_to_follow_is_named(registry, client, register, topic):
    register(V1), register(V1, "-copy")
    client.set_compatibility("NONE", f"{topic}-value")
    with pytest.raises(EmberlogError, match=f"version 2 of {topic}-value, which {topic}-copy-value refuses"):
        follow_subject(registry.connection, topic, f"{topic}-copy", register(record(other="int")))


def test_a_connector_tells_once_of_what_it_drops(log, registry, register, monkeypatch):
    monkeypatch.setattr(dropped_data, "_POLL_SECONDS", 0)
    register(V1)
    source = TopicSource(log.create().topic, bootstrap_servers=log.address, registry_url=registry.url).open("c")
    assert source.news() == []
    register(V2)
    (warning,) = source.news()
    assert warning.startswith(
        f"{log.topic}-value is at version 2, and the schema that {log.topic} is read with {DROPS}"
    )
    assert source.news() == []


def test_a_stream_logs_what_it_drops(log, registry, register, caplog):
    register(V1)
    stream = Stream(**log.create().options, schema_registry_url=registry.url, startingOffsets="earliest")
    produce(log.address, log.topic, [(None, frame(V2, {"kind": "CASH", "lines": []}, register(V2)))])
    assert [row["value"]["kind"] for row in stream.next()] == ["UNKNOWN"]
    assert DROPS in caplog.text


def test_a_json_schemas_new_property_is_named(registry, register, topic):
    def schema(*names):
        return {"type": "object", "properties": {name: {"type": "string"} for name in names}}

    def warnings(*names, connection=registry.connection):
        return DroppedData([(topic, Format("json-schema", schema(*names)))], connection).warnings()

    assert warnings("a") == [], "there is no subject yet"
    register(schema("a", "b"), kind="JSON")
    assert "drops the field b." in warnings("a")[0]
    assert warnings("a", "b", "c") == []
    assert warnings("a", connection=Connection(registry_url=f"http://127.0.0.1:{free_port()}")) == []


def test_a_new_field_is_named_when_its_message_has_moved_to_another_package(registry, client, topic):
    text = 'syntax = "proto3"; package {}; message M {{ {} }}'
    client.register(f"{topic}-value", text.format("new", "string note = 1;"), "PROTOBUF")
    reader = Format("protobuf", text.format("old", ""))
    (warning,) = DroppedData([(topic, reader)], registry.connection).warnings()
    assert "drops the field note." in warning


def test_a_protobuf_subject_follows_with_its_imports_and_a_new_field_is_named(broker, registry, client, topic):
    produce_with_serializers(broker.address, registry.url, topic, [(None, payment_class()())])
    reader = Format("protobuf:Payment").resolve([topic], registry.connection)
    reader.register(f"{topic}-copy", registry.connection)
    produce_with_serializers(broker.address, registry.url, topic, [(None, payment_class(more="string note = 9;")())])
    (warning,) = DroppedData([(topic, reader)], registry.connection).warnings()
    assert "drops the field note." in warning
    follow_subject(registry.connection, topic, f"{topic}-copy", client.latest(f"{topic}-value").guid)
    ids = [[client.version(f"{each}-value", number).id for number in (1, 2)] for each in (topic, f"{topic}-copy")]
    assert ids[0] == ids[1]
