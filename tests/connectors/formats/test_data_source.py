"""Typed keys and values through the source and the sink, called as Spark calls them."""

import json
import uuid
from types import SimpleNamespace

import pyarrow as pa
import pytest
from confluent_kafka import schema_registry as confluent
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from pyspark import TaskContext
from pyspark.sql.pandas.types import from_arrow_schema

from emberlog import EmberlogError
from emberlog_connectors.registry import registry_client
from tests.support import avro
from tests.support.confluent import consume, produce
from tests.support.protobuf import payment_class
from tests.support.serializers import consume_protobuf, produce_with_serializers
from tests.support.source import Stream, batch_reader, read, source

KEY, VALUE = {"id": 7}, {"name": "é", "tags": ["a"]}


@pytest.fixture
def write(monkeypatch, log):
    context = SimpleNamespace(partitionId=lambda: 0, taskAttemptId=lambda: 0, getLocalProperty=lambda _: None)
    monkeypatch.setattr(TaskContext, "get", lambda: context)

    def write(columns, **options):
        batch = pa.record_batch(columns)
        writer = source(log.address, topic=log.topic, **options).writer(from_arrow_schema(batch.schema), False)
        writer.commit([writer.write(iter([batch]))])

    return write


def pairs(log, **options):
    return [(row["key"], row["value"]) for row in read(**log.options, **options)]


@pytest.mark.parametrize("kind", ["avro", "json-schema", "protobuf"])
def test_schemas_are_derived_for_keys_and_values(write, log, registry, kind):
    rows = {"key": [KEY, KEY], "value": [VALUE, None]}
    write(rows, schema_registry_url=registry.url, key_format=kind, value_format=kind)
    assert pairs(log, schema_registry_url=registry.url, key_format="registry") == [(KEY, VALUE), (KEY, None)]
    with pytest.raises(EmberlogError, match="surprise"):
        write({"value": [VALUE | {"surprise": 1}]}, schema_registry_url=registry.url)
    assert len(pairs(log)) == 2


def test_a_given_schema_is_registered_if_the_subject_takes_it(write, log, registry):
    def write_as(schema, value):
        write({"value": [value]}, schema_registry_url=registry.url, value_schema=json.dumps(schema))

    write_as(avro.record(n="int"), {"n": 1})
    write_as(avro.record(n="long", s=("string", {"default": "x"})), {"n": 2, "s": "y"})
    with pytest.raises(EmberlogError, match="incompatible"):
        write_as(avro.record(n="string"), {"n": "3"})
    assert pairs(log, schema_registry_url=registry.url) == [(None, {"n": 1, "s": "x"}), (None, {"n": 2, "s": "y"})]
    narrow = json.dumps(avro.record(n="double"))
    assert pairs(log, schema_registry_url=registry.url, value_schema=narrow) == [(None, {"n": 1.0}), (None, {"n": 2.0})]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("TopicNameStrategy", confluent.topic_subject_name_strategy),
        ("RecordNameStrategy", confluent.record_subject_name_strategy),
        ("TopicRecordNameStrategy", confluent.topic_record_subject_name_strategy),
    ],
)
def test_subjects_are_named_as_confluents_serializer_names_them(write, log, registry, ours, theirs):
    schema = avro.record(f"R{log.topic[-12:]}", n="long") | {"namespace": "shop"}
    client, context = (
        confluent.SchemaRegistryClient({"url": registry.url}),
        SerializationContext(log.topic, MessageField.VALUE),
    )
    serialize = AvroSerializer(client, json.dumps(schema), conf={"subject.name.strategy": theirs})
    produce(log.address, log.topic, [(None, serialize({"n": 1}, context))])
    subjects = registry_client(registry.connection).subjects()
    options = {"schema_registry_url": registry.url, "value_subject_name_strategy": ours}
    write({"value": [{"n": 2}]}, **options, value_record_name=f"shop.{schema['name']}")
    write({"value": [{"n": 3}]}, **options, value_schema=json.dumps(schema))
    assert registry_client(registry.connection).subjects() == subjects
    expected = [{"n": 1}, {"n": 2}, {"n": 3}]
    assert [value for _, value in pairs(log, **options, value_record_name=f"shop.{schema['name']}")] == expected
    assert [AvroDeserializer(client)(one.value(), context) for one in consume(log.address, log.topic)[0]] == expected


@pytest.mark.parametrize("in_headers", [False, True])
@pytest.mark.parametrize("name", ["Payment", "Payment.Transfer", "Account"])
def test_protobuf_goes_to_and_from_confluents_serializers(write, log, registry, name, in_headers):
    kind = payment_class(name)
    fields = {"Payment": {"amount": {"cents": 2**64 - 1}, "kind": 7, "tags": {1: "a"}, "card": ""}}
    fields |= {"Payment.Transfer": {"days": 0}, "Account": {"id": "é"}}
    given = [kind(**fields[name]), kind(), None]
    produce_with_serializers(log.address, registry.url, log.topic, [(given[0], each) for each in given], in_headers)
    options = {"schema_registry_url": registry.url, "key_format": f"protobuf:{name}", "value_record_name": name}
    reader = batch_reader(**log.options, **options, includeHeaders=True)
    (batch,) = (batch for task in reader.partitions() for batch in reader.read(task))
    write({column: batch[column] for column in ("key", "value", "headers")}, **options)
    assert consume_protobuf(log.address, registry.url, log.topic, kind) == given * 2
    assert consume(log.address, log.topic)[0][-1].headers() == [("trace", b"1")]
    assert [key for key, _ in pairs(log, **options)] == [pairs(log, **options)[0][1]] * 6
    assert registry_client(registry.connection).versions(f"{log.topic}-value") == [1]


@pytest.mark.parametrize(
    "schema", [avro.record(n="long"), {"title": "R", "type": "object", "properties": {"n": {"type": "integer"}}}]
)
def test_an_id_is_found_in_a_header_or_in_the_value(log, registry, schema):
    for n in range(4):
        produce_with_serializers(log.address, registry.url, log.topic, [({"n": -n}, {"n": n})], n % 2, schema)
    produce(log.address, log.topic, [(None, b"{}")], headers=[("__value_schema_id", b"\1" + bytes(16))])
    *rows, unknown = read(**log.options, schema_registry_url=registry.url, key_format="registry", badRecordColumn="bad")
    assert [(row["key"], row["value"]) for row in rows] == [({"n": -n}, {"n": n}) for n in range(4)]
    assert unknown["bad"]["reason"] == f"the registry has no schema with the id {uuid.UUID(int=0)}"
    assert "headers" not in unknown


def test_a_recursive_record_is_read_to_the_depth_given(write, log, registry):
    options = {
        "schema_registry_url": registry.url,
        "value_schema": json.dumps(avro.record("Link", next=["null", "Link"])),
    }
    with pytest.raises(EmberlogError, match="is recursive"):
        pairs(log, **options, value_recursion_depth=0)
    write({"value": [{"next": {"next": None}}]}, **options)
    assert pairs(log, **options, value_recursion_depth=2) == [(None, {"next": {"next": None}})]


def test_plain_formats_need_no_registry(write, log):
    write({"key": [{"a": 1, "b": "x;y"}], "value": [VALUE]}, key_format="csv", key_delimiter=";", value_format="json")
    assert pairs(log, key_format="bytes", value_format="string") == [(b'1;"x;y"', '{"name":"é","tags":["a"]}')]
    typed = {"key_format": "csv", "key_delimiter": ";", "key_schema": "a int, b string", "value_format": "json"}
    assert pairs(log, **typed, value_schema="tags array<string>") == [({"a": 1, "b": "x;y"}, {"tags": ["a"]})]


def test_good_truncated_good_and_a_version_registered_after_the_start(log, registry):
    old, new = avro.record(n="int"), avro.record(n="int", s=("string", {"default": ""}))
    client = registry_client(registry.connection)
    first = avro.frame(old, {"n": 1}, client.register(f"{log.topic}-value", json.dumps(old)))
    options = log.create().options | {"schema_registry_url": registry.url, "key_format": "string"}
    stream = Stream(**options, badRecordColumn="bad", startingOffsets="earliest")
    second = avro.frame(new, {"n": 2, "s": "x"}, client.register(f"{log.topic}-value", json.dumps(new)))
    produce(log.address, log.topic, [("a", first), ("b", first[:-1]), ("c", second), (b"\xff", first), ("e", None)])
    rows = stream.next()
    assert [row["value"] for row in rows] == [{"n": 1}, None, {"n": 2}, {"n": 1}, None]
    assert [row["bad"] for row in rows] == [
        None,
        {"key": b"b", "value": first[:-1], "reason": "field n: truncated: the record ends before this value does"},
        None,
        {"key": b"\xff", "value": first, "reason": "key: it is not UTF-8"},
        None,
    ]
    with pytest.raises(EmberlogError, match=rf"at offset \d of {log.topic}-0 can't be read"):
        read(**options)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"value_format": "avro"}, "set schema.registry.url"),
        ({"value_schema": '"string"'}, "set schema.registry.url"),
        ({"value_format": "csv"}, "set value.schema"),
        ({"value_format": "xml"}, "value.format must be"),
        ({"value_format": "json", "value_delimiter": ";"}, "value.delimiter needs value.format to be csv"),
        ({"value_format": "csv", "value_delimiter": "ab"}, "one ASCII character"),
        ({"key_subject_name_strategy": "RecordNameStrategy"}, "needs key.record.name"),
        ({"badRecordColumn": "Value"}, "must name a new column"),
        ({"value_shema": "a int"}, "the nearest is value.schema"),
    ],
)
def test_refuses_options(log, options, problem):
    with pytest.raises(EmberlogError, match=problem):
        source(**log.options, **options).schema()
