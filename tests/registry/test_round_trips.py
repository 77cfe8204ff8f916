"""What `consume --decode` prints, `produce --encode` stores as the same bytes."""

import math
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from emberlog_connectors.formats import Format
from tests.support import avro
from tests.support.commands import Commands
from tests.support.confluent import consume, create_topic, produce

NOT_FINITE = [math.nan, math.inf, -math.inf]
MOMENTS = [datetime.fromisoformat(text) for text in ("0001-01-02", "1969-12-31T23:59:59.999", "9999-12-30T01:02:03")]
TYPES = [
    ("double", [*NOT_FINITE, -0.0, 5e-324, 1.7976931348623157e308, 0.1]),
    ("float", [*NOT_FINITE, -0.0, 1e-45, 3.4028234e38, 19.99]),
    ("long", [-(2**63), 2**63 - 1]),
    ("string", ["", "NaN", '\0\n"\\\u2028😀']),
    ("bytes", [b"", b"text", b"\xff\0"]),
    (avro.decimal(38, 10), [Decimal(0), Decimal("-1e-10"), Decimal("9" * 28 + "." + "9" * 10)]),
    (avro.logical("date", "int"), [date.min, date.max]),
    (avro.logical("timestamp-millis"), [moment.replace(tzinfo=UTC) for moment in MOMENTS]),
    (avro.logical("local-timestamp-micros"), MOMENTS),
    (avro.logical("timestamp-nanos"), [2**63 - 1]),
    (avro.logical("time-micros"), [86_399_999_999]),
    (avro.map_of(avro.array(["null", "double"])), [{}, {"": [], "base64": [None, *NOT_FINITE]}]),
    (["null", "double", "string", avro.record("Empty")], [None, math.nan, "NaN", {}]),
]


@pytest.fixture
def piped(broker, registry, topic):
    """Stores the records, pipes them into another topic, and returns that one's."""

    def pipe(records):
        cli, url = Commands(broker.address), ("--registry-url", registry.url)
        create_topic(broker.address, f"{topic}-copy")
        produce(broker.address, topic, [(None, record) for record in records])
        printed = cli.run("consume", topic, "--exit", "--decode", *url)
        cli.run("produce", f"{topic}-copy", "--subject", f"{topic}-value", *url, stdin=printed)
        return [message.value() for message in consume(broker.address, f"{topic}-copy")[0]]

    return pipe


def test_avro(piped, registry, topic):
    schema, rng = avro.record(**{f"f{index}": kind for index, (kind, _) in enumerate(TYPES)}), random.Random(1)
    schema_id = Format(schema=schema).register(topic, registry.connection).schema_id
    columns = [rng.sample(values, len(values)) for _, values in TYPES]
    rows = [{f"f{index}": values[row % len(values)] for index, values in enumerate(columns)} for row in range(7)]
    records = [avro.frame(schema, row, schema_id) for row in rows]
    assert piped(records) == records


def test_json_keeps_every_digit(piped, registry, topic):
    schema_id = (
        Format(schema={"type": "object", "properties": {"n": {"type": "number"}}})
        .register(topic, registry.connection)
        .schema_id
    )
    texts = [b'{"n": 0.12345678901234567890123, "more": [1.50, -0.0]}', rb'{"n": 1e-400, "\u00e9": null}']
    records = [schema_id.to_bytes(5) + text for text in texts]
    assert piped(records) == records
