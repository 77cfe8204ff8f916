"""`produce --encode` and `consume --decode`."""

import json

import pytest

from emberlog_common.kafka.connection import Connection
from emberlog_connectors.formats import Format
from emberlog_connectors.personal.forgetting import delete_keys
from tests.support import avro
from tests.support.confluent import consume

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
