"""`produce --encode` and `consume --decode`."""

import json

import pytest

from emberlog_common.kafka.connection import Connection
from emberlog_connectors.formats import Format
from emberlog_connectors.personal.forgetting import delete_keys
from tests.support import avro
from tests.support.confluent import consume, produce
from tests.support.protobuf import payment_class
from tests.support.serializers import consume_protobuf, produce_with_serializers

AVRO = avro.record(
    id="string",
    email=(["null", "string"], {"personal": "id"}),
    size=(avro.enum("S", "M"), {"default": "M"}),
    total=["null", avro.decimal(9, 2)],
    at=["null", avro.logical("timestamp-millis")],
    either=["null", "bytes", "int"],
)
JSON = {
    "type": "object",
    "properties": {"id": {"type": "string"}, "email": {"type": "string", "personal": "id"}, "size": {"enum": ["S"]}},
}
ROW = {"id": "ann", "email": "ann@example.com", "size": "S", "total": "3.10", "at": "2031-05-06T07:08:09+00:00"}
ROW |= {"either": {"member0": {"base64": "/w=="}, "member1": None}}


@pytest.fixture
def typed(cli, topic, registry):
    cli.run("topic", "create", topic)
    return topic, "--registry-url", registry.url


@pytest.mark.parametrize("schema", [AVRO, JSON], ids=["avro", "json-schema"])
def test_json_goes_in_and_comes_out_until_its_person_is_forgotten(cli, typed, topic, registry, schema):
    Format(schema=schema).register(topic, registry.connection)
    Format(schema='"long"', part="key").register(topic, registry.connection)
    cli.run("produce", *typed, "--encode", "-K", "|", "-Z", stdin=f"7|{json.dumps(ROW)}\n8|")
    stored = consume(cli.address, topic)[0][0]
    assert (stored.key()[5:], stored.value()[0], b"example.com" in stored.value()) == (b"\x0e", 0, False)
    printed = cli.json_lines("consume", *typed, "-e", "--decode")
    assert [(one["key"], one["value"]) for one in printed] == [(7, ROW), (8, None)]
    delete_keys(Connection(cli.address), ["ann"])
    assert json.loads(cli.run("consume", *typed, "-n", 1, "--decode")) == ROW | {"email": None}


@pytest.mark.parametrize(
    ("schema", "line", "problem"),
    [
        (AVRO, '{"id": "a", "size": "XL"}', "field size: 'XL' is not a symbol"),
        (AVRO, '{"id": "a", "emial": "b"}', "field emial: the schema has no such field"),
        (JSON, '{"id": "a", "size": "XL"}', "field size: "),
        (JSON, "", "it is not JSON"),
    ],
)
def test_stops_at_the_first_line_that_does_not_fit(cli, typed, topic, registry, schema, line, problem):
    Format(schema=schema).register(f"{topic}-other", registry.connection)
    lines = "\n".join(['{"id": "a"}', '{"id": "b"}', line, '{"id": "c"}'])
    error = cli.failure("produce", *typed, "--subject", f"{topic}-other-value", stdin=lines)
    assert error.startswith(f"line 3 does not fit the schema: {problem}")
    assert error.endswith("(records stored: 2)")


def test_says_how_to_register_a_missing_schema(cli, typed, topic):
    assert f"emberlog schema register {topic}-value" in cli.failure("produce", *typed, "--encode", stdin="{}")


def test_protobuf_is_printed_and_taken_as_its_own_json(cli, typed, topic, registry):
    where, payment = (cli.address, registry.url, topic), payment_class()
    given = payment(id="1", amount={"cents": 2**64 - 1}, kind=7, tags={1: "a"}, transfer={}, at={"nanos": 1})
    produce_with_serializers(*where, [(payment_class("Account")(id="a"), given)], in_headers=True)
    (printed,) = cli.json_lines("consume", *typed, "-e", "--decode")
    expected = {"id": "1", "account": "", "amount": {"cents": str(2**64 - 1)}, "kind": 7, "tags": {"1": "a"}}
    assert printed["key"] == {"id": "a"}
    assert printed["value"] == expected | {"transfer": {}, "at": "1970-01-01T00:00:00.000000001Z"}
    cli.run("produce", *typed, "--message", "Payment", stdin=json.dumps(printed["value"]))
    assert consume_protobuf(*where, payment) == [given, given]
    assert "line 2 does not fit" in cli.failure("produce", *typed, "--encode", stdin='{"id": "a"}\n{"card": "1"}')
    assert "it has Account, Payment" in cli.failure("produce", *typed, "--message", "Refund", stdin="{}")


@pytest.mark.parametrize("more", ["", 'import "google/protobuf/any.proto";'])
def test_a_protobuf_record_that_would_fill_the_memory_is_not_decoded(cli, typed, topic, registry, more):
    wide = " ".join(f"int64 f{number} = {number};" for number in range(1, 1000))
    schema = f'syntax = "proto3"; {more} message M {{ repeated W items = 1; string s = 2; }} message W {{ {wide} }}'
    frame = Format(schema=schema).register(topic, registry.connection).schema_id.to_bytes(5) + b"\0"
    bodies = [b"\x0a\0" * 10_000, b"\x12\x80\x80\1" + b"x" * 2**14, b"\x12\5"]
    produce(cli.address, topic, [(None, frame + body) for body in bodies])
    outcome = cli.attempt("consume", *typed, "-e", "--decode")
    assert json.loads(outcome.data.splitlines()[1]) == {"items": [], "s": "x" * 2**14}
    many, cut = outcome.error.splitlines()
    assert ("too many" in many, "field s: truncated" in cut) == (True, True)
