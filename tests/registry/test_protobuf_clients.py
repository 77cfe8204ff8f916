"""Protobuf over REST, and through confluent-kafka's serializers."""

import subprocess
from unittest.mock import Mock

import pytest
from confluent_kafka import schema_registry as confluent
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.message_factory import GetMessageClass

from emberlog_registry.formats import protobuf, protobuf_compiler
from tests.support.registry import Api, confluent_schema
from tests.support.schemas import MemoryLog

MONEY = """syntax = "proto3"; package shop; import "google/type/money.proto";
message Price { google.type.Money net = 1; uint64 points = 2; }"""
ORDER = """syntax = "proto3"; package shop;
import "shop/price.proto"; import "google/protobuf/timestamp.proto"; import "confluent/meta.proto";
message First {}
message Order {
  map<string, int32> counts = 1;
  message Line {
    Price price = 1;
    optional string email = 2 [(confluent.field_meta).tags = "PII"];
    oneof when { google.protobuf.Timestamp at = 3; bool never = 4; }
  }
  Line line = 2;
}"""


@pytest.mark.parametrize("in_header", [False, True], ids=["prefix", "header"])
def test_confluents_serializers(registry, topic, in_header):
    def client():
        return confluent.SchemaRegistryClient(
            {"url": f"{registry.url}/contexts/.{topic}" if in_header else registry.url}
        )

    file = protobuf.parse(ORDER, {"shop/price.proto": MONEY})
    order_class = GetMessageClass(file.message_types_by_name["Order"])
    line = {"price": {"net": {"units": 3}, "points": 2**64 - 1}, "email": "", "at": {"seconds": 5}}
    order = order_class(counts={"a": 1}, line=line)
    framing = {"schema.id.serializer": confluent.header_schema_id_serializer} if in_header else {}
    for message, indexes, settings in (
        (order.line, b"\4\2\2", {}),
        (order, b"\2\2", {"normalize.schemas": True}),
        (order, b"\2\2", {"auto.register.schemas": False}),
        (order, b"\2\2", {"auto.register.schemas": False, "use.latest.version": True}),
    ):
        with client() as writer, client() as reader:
            record = SerializationContext(topic, MessageField.VALUE, [])
            value = ProtobufSerializer(type(message), writer, settings | framing)(message, record)
            assert ProtobufDeserializer(type(message), {}, reader)(value, record) == message
            assert reader.get_versions(f"{topic}-value") == [1]
        assert (record.headers[0][1][17:] + value if in_header else value[5:]) == indexes + message.SerializeToString()


def version(kind):
    return f'syntax = "proto3"; message M {{ {f"{kind} a = 1;" if kind else ""} }}'


@pytest.mark.parametrize(
    ("level", "taken"),
    [
        ("NONE", ["int64", "bool", "string"]),
        ("BACKWARD", ["int64", "bool", "string"]),
        ("BACKWARD_TRANSITIVE", ["int64"]),
        ("FORWARD", ["int64", "bool", "string"]),
        ("FORWARD_TRANSITIVE", ["bool"]),
        ("FULL", ["int64", "bool", "string"]),
        ("FULL_TRANSITIVE", []),
    ],
)
def test_a_number_that_is_used_again_under_each_level(level, taken):
    api = Api()
    api("PUT /config", compatibility=level)
    for kind in ("int64", "bool", "string"):
        ids = [api.register(kind, version(each), schemaType="PROTOBUF") for each in ("int32", "", kind)]
        assert (ids[:2], ids[2] != 409) == ([1, 2], kind in taken)
    direct = [api.register("direct", version(each), schemaType="PROTOBUF") for each in ("int32", "int64")]
    assert (direct[1] != 409) == level.startswith(("NONE", "BACKWARD"))


def test_an_import_needs_a_reference():
    api, price = Api(), {"name": "shop/price.proto", "subject": "price", "version": 1}
    assert api.register("order", ORDER, schemaType="PROTOBUF") == 42201
    assert "'shop/price.proto' is neither a reference nor a well-known file" in api.message
    assert api.register("price", MONEY, schemaType="PROTOBUF") == 1
    assert api.register("order", ORDER, schemaType="PROTOBUF", references=[price]) == 2
    serialized = api("GET /schemas/ids/2?format=serialized")["schema"]
    assert api.register("copy", serialized, schemaType="PROTOBUF", references=[price]) == 2
    assert api("DELETE /subjects/price") == 42206


def test_with_no_extra_it_serves_what_it_has_and_names_the_extra(monkeypatch):
    api = Api()
    api.register("s", version("int32"), schemaType="PROTOBUF")
    monkeypatch.setattr(protobuf_compiler, "find_spec", lambda name: None)
    assert api.register("t", "message NeverSeenBefore {}", schemaType="PROTOBUF") == 42201
    assert api.message.endswith("pip install 'emberlog[protobuf]'")
    assert "int32 a = 1;" in api("GET /schemas/ids/1")["schema"]


def test_a_new_field_compiles_the_latest_version_and_no_older_one(monkeypatch):
    def text(number):
        return f'syntax = "proto3"; message Long {{ int32 f{number} = {number}; }}'

    api = Api(MemoryLog(confluent_schema("s", n, n, text(n), schemaType="PROTOBUF") for n in range(1, 301)))
    monkeypatch.setattr(protobuf, "compile_text", compiler := Mock(wraps=protobuf.compile_text))
    assert api.register("s", text(301), schemaType="PROTOBUF") == 301
    assert compiler.call_count == 3  # as it was sent, as it is stored, and version 300
    assert api.register("s", text(7), schemaType="PROTOBUF") == 7


@pytest.mark.parametrize("failure", [OSError("No space left on device"), subprocess.TimeoutExpired("protoc", 30)])
def test_a_compiler_that_can_not_run_is_an_outage_and_no_fault_of_the_schema(monkeypatch, failure):
    api = Api(MemoryLog([confluent_schema("s", 1, 1, "message NeverCompiled {}", schemaType="PROTOBUF")]))
    monkeypatch.setattr(protobuf_compiler, "_run", Mock(side_effect=failure))
    assert api("GET /schemas/ids/1?format=serialized") == 50001
    assert "Protobuf compiler" in api.message
