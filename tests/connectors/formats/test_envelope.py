"""Envelopes as Debezium itself writes them."""

import base64
import hashlib
import json
import uuid

import pyarrow as pa
import pytest

from emberlog import EmberlogError
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.formats import Format
from tests.support.avro import frame, record
from tests.support.connect import batch_of

MARK = "__debezium_unavailable_value"
ROW = record("Value", id="int", note=["null", "string"])
ENVELOPE = record(
    "Envelope",
    before=["null", ROW],
    after=["null", "Value"],
    source=record("Source", connector="string"),
    op="string",
    ts_ms=["null", "long"],
)
CHANGES = [
    {"op": "u", "before": {"id": 1, "note": "a"}, "after": {"id": 1, "note": "b"}},
    {"op": "d", "before": {"id": 1, "note": None}, "after": None},
    {"op": "t", "before": None, "after": None},
    {"op": "u", "before": None, "after": {"id": 2, "note": MARK}},
]


@pytest.mark.parametrize("spelling", ["avro", "json", "json with a schema"])
def test_each_change_is_read_as_its_row(registry, topic, spelling):
    connection = Connection(registry_url=registry.url)
    envelopes = [each | {"source": {"connector": "postgresql"}, "ts_ms": 1} for each in CHANGES]
    if spelling == "avro":
        id = Format("avro", ENVELOPE).register(topic, connection).schema_id
        reader, values = Format("debezium"), [frame(ENVELOPE, each, id) for each in envelopes]
    else:
        wrapped = envelopes if spelling == "json" else [{"schema": {}, "payload": each} for each in envelopes]
        reader, values = Format("debezium-json", "id int, note string"), [json.dumps(each) for each in wrapped]
    rows, problems = (
        reader.resolve([topic], connection).decoder(connection).decode(pa.array([*values, None], pa.binary()))
    )
    assert rows.to_pylist() == [
        {"id": 1, "note": "b", "_change": "update", "_before": {"id": 1, "note": "a"}},
        {"id": 1, "note": None, "_change": "delete", "_before": {"id": 1, "note": None}},
        {"id": None, "note": None, "_change": "truncate", "_before": None},
        None,
        None,
    ]
    assert ["REPLICA IDENTITY FULL" in each for each in problems.drop_null().to_pylist()] == [True]


@pytest.mark.parametrize(
    ("kind", "mark"),
    [
        ("array<string>", [MARK]),
        ("array<string>", [str(uuid.UUID(bytes=hashlib.md5(MARK.encode()).digest(), version=3))]),
        ("array<int>", list(MARK.encode())),
        ("array<binary>", [base64.b64encode(MARK.encode()).decode()]),
        ("string", f'{{"{MARK}":"{MARK}"}}'),
    ],
)
def test_the_mark_for_a_missing_value_is_known_in_each_type(kind, mark):
    values = [json.dumps({"op": "u", "after": {"id": 1, "v": each}}) for each in (mark, mark[:0], mark * 2, None)]
    decoder = Format("debezium-json", f"id int, v {kind}").resolve([], None).decoder()
    assert decoder.decode(pa.array(values, pa.binary()))[1].is_valid().to_pylist() == [True, False, False, False]


def test_a_tombstone_s_key_may_be_in_a_payload():
    keys = ['{"id": 1}', '{"schema": {}, "payload": {"id": 2}}']
    batch = batch_of(pa.table({"id": pa.nulls(2, pa.int64())}), keys=keys, deleted=[True, True])
    assert batch.key_columns(["id"])[0].to_pylist() == [1, 2]


def test_a_schema_that_is_no_envelope_is_refused():
    with pytest.raises(EmberlogError, match="no Debezium envelope"):
        Format("debezium", ROW).resolve([], None)
