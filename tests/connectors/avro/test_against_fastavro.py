import contextlib
import copy
import io
import json
import random

import fastavro
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from emberlog_connectors.avro import AvroDecoder, AvroEncoder, AvroError, arrow_type, avro_schema
from tests.support.avro import HEADER, array, decode, frame, record, schemas_with_rows, unframe
from tests.support.samples import SAMPLES

APACHE = SAMPLES / "avro"
KINDS = ["own", "apache"] if APACHE.is_dir() else ["own"]


@given(schemas_with_rows())
def test_decodes_what_fastavro_writes(case):
    schema, rows = case
    assert decode(schema, [frame(schema, row) for row in rows]) == (rows, [None] * len(rows))


@given(schemas_with_rows())
def test_encodes_the_bytes_that_fastavro_writes(case):
    schema, rows = case
    values = pa.array([rows[-1], None, *rows], arrow_type(schema)).slice(1)
    assert AvroEncoder(schema, 1).encode(values).to_pylist() == [None] + [frame(schema, row) for row in rows]


@given(schemas_with_rows())
def test_a_derived_schema_holds_the_same_values(case):
    schema, rows = case
    derived = avro_schema(arrow_type(schema), "shop.Row")
    encoded = AvroEncoder(derived, 1).encode(pa.array(rows, arrow_type(schema)))
    assert [unframe(derived, framed) for framed in encoded.to_pylist()] == rows
    assert arrow_type(derived) == arrow_type(schema)


@given(schemas_with_rows(), st.randoms(use_true_random=False))
def test_drops_reorders_and_adds_fields_as_fastavro_does(case, chance):
    writer, rows = case
    kept = chance.sample(writer["fields"], chance.randrange(len(writer["fields"]) + 1))
    reader = writer | {"fields": [{"name": "added", "type": array("long"), "default": [1, -2]}, *kept]}
    records = [frame(writer, row) for row in rows]
    assert decode(reader, records, {1: writer})[0] == [unframe(writer, framed, reader) for framed in records]


@given(schemas_with_rows(), st.integers(0, 2**32))
def test_damaged_records_leave_their_neighbours_whole(case, seed):
    schema, rows = case
    chance, records = random.Random(seed), []
    for _ in range(100):
        damaged = bytearray(frame(schema, chance.choice(rows)))
        start = chance.randrange(5, len(damaged) + 1)
        noise = chance.choice([chance.randbytes(chance.randrange(4)), b"\xff" * chance.randrange(12) + b"\1"])
        damaged[start : start + chance.randrange(4)] = noise
        records += [bytes(damaged), frame(schema, rows[0])]
    for reader in (schema | {"fields": []}, schema):
        values, errors = AvroDecoder(reader, {1: schema}.get).decode(pa.array(records))
        values.validate(full=True)
        assert values.is_valid() == errors.is_null()
    assert values.take(list(range(1, 200, 2))).to_pylist(maps_as_pydicts="strict") == [rows[0]] * 100


@given(schemas_with_rows(), st.integers(0, 2**32))
def test_a_damaged_schema_is_used_or_refused_cleanly(case, seed):
    schema, rows = case
    chance, framed = random.Random(seed), frame(schema, rows[0])
    for _ in range(4):
        parent = damaged = copy.deepcopy(schema)
        while True:
            key = chance.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
            if isinstance(parent[key], dict | list) and chance.random() < 0.9:
                parent = parent[key]
            else:
                break
        parent[key] = chance.choice([None, -1, 10**30, 1.5, float("inf"), "T0", "int", "\ud800", [], {}, [[]], True])
        values, errors = AvroDecoder(schema, {1: damaged}.get).decode(pa.array([framed]))
        assert values.is_valid() == errors.is_null()
        with contextlib.suppress(AvroError):
            AvroDecoder(damaged, {1: schema}.get).decode(pa.array([framed]))[0].validate(full=True)


def weather(kind):
    """Returns a schema, a container file's bytes, and the rows in it."""
    if kind == "apache":
        rows = [json.loads(line) for line in (APACHE / "weather.json").read_text().splitlines()]
        return json.loads((APACHE / "weather.avsc").read_text()), (APACHE / "weather.avro").read_bytes(), rows
    schema, container = record("own.Weather", place="string", at="long", degrees="int"), io.BytesIO()
    rows = [{"place": f"mast-{step}", "at": step * 10**12, "degrees": step * 17} for step in range(-3, 4)]
    fastavro.writer(container, schema, rows)
    return schema, container.getvalue(), rows


def interop_schema(kind):
    """Has a field of every Avro type, and a recursive record."""
    if kind == "apache":
        return json.loads((APACHE / "interop.avsc").read_text())
    primitives = {f"{name}Field": name for name in ("int", "long", "string", "float", "double", "bytes", "null")}
    return record(
        "org.apache.avro.EveryType",
        **primitives,
        boolField="boolean",
        arrayField=array("double"),
        mapField={"type": "map", "values": record("Labelled", label="string")},
        unionField=["boolean", "double", array("bytes")],
        enumField={"type": "enum", "name": "Grade", "symbols": list("EDCBA")},
        fixedField={"type": "fixed", "name": "Digest", "size": 16},
        recordField=record("Node", label="string", children=array("Node")),
    )


@pytest.mark.parametrize("kind", KINDS)
def test_the_weather_sample_round_trips(kind):
    schema, container, rows = weather(kind)
    records = [frame(schema, row) for row in fastavro.reader(io.BytesIO(container))]
    values, _ = AvroDecoder(schema, {1: schema}.get).decode(pa.array(records))
    assert values.to_pylist() == rows
    assert AvroEncoder(schema, 1).encode(values).to_pylist() == records


@pytest.mark.parametrize("kind", KINDS)
def test_the_interop_sample_round_trips_to_a_given_depth(kind):
    schema = interop_schema(kind)
    row = {
        "intField": -7,
        "longField": 2**53 + 1,
        "stringField": "glöd",
        "boolField": True,
        "floatField": 0.5,
        "doubleField": -0.1,
        "bytesField": HEADER,
        "nullField": None,
        "arrayField": [1.0, 2.5],
        "mapField": {"a": {"label": "b"}},
        "enumField": "C",
        "fixedField": bytes(range(16)),
        "recordField": {"label": "root", "children": [{"label": "leaf", "children": []}]},
    }
    records = [frame(schema, row | {"unionField": member}) for member in (False, 1.5, [b"x"])]
    with pytest.raises(AvroError, match=r"org\.apache\.avro\.Node' is recursive"):
        arrow_type(schema, recursion_depth=0)
    values, _ = AvroDecoder(schema, {1: schema}.get, recursion_depth=2).decode(pa.array(records))
    members = {"member0": None, "member1": 1.5, "member2": None}
    assert values[1].as_py(maps_as_pydicts="strict") == row | {"unionField": members}
    assert AvroEncoder(schema, 1, recursion_depth=2).encode(values).to_pylist() == records
