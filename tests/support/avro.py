"""Avro test helpers. fastavro writes and reads the bytes that our kernels are held against."""

import datetime as dt
import io
import itertools
import uuid
from decimal import Decimal

import fastavro
import pyarrow as pa
from hypothesis import strategies as st

from emberlog_connectors.avro import AvroDecoder

HEADER = b"\0\0\0\0\1"


def record(name="R", /, **fields):
    """A field is given as its type, or as a pair of its type and further attributes."""
    pairs = {key: value if isinstance(value, tuple) else (value, {}) for key, value in fields.items()}
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": k, "type": t, **more} for k, (t, more) in pairs.items()],
    }


def array(items):
    return {"type": "array", "items": items}


def map_of(values):
    return {"type": "map", "values": values}


_DATA = record("Data", value=map_of(["null", "boolean", map_of("Data"), array("Data"), "double", "string"]))
# The shape of CloudEvents' Avro format.
CLOUD_EVENT = record(
    "CloudEvent",
    attribute=map_of(["null", "boolean", "int", "string", "bytes"]),
    data=[
        "bytes",
        "null",
        "boolean",
        map_of(["null", "boolean", _DATA, "double", "string"]),
        array("Data"),
        "double",
        "string",
    ],
)


def decimal(precision, scale):
    return {"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale}


def logical(name, kind="long"):
    return {"type": kind, "logicalType": name}


def enum(*symbols, **more):
    return {"type": "enum", "name": "E", "symbols": list(symbols), **more}


def frame(schema, value, schema_id=1):
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, value)
    return b"\0" + schema_id.to_bytes(4, "big") + body.getvalue()


def unframe(schema, framed, reader=None):
    return fastavro.schemaless_reader(io.BytesIO(framed[5:]), schema, reader)


def decode(reader, records, writers=None, **options):
    decoder = AvroDecoder(reader, (writers or {1: reader}).__getitem__, **options)
    values, errors = decoder.decode(pa.array(records, pa.binary()))
    values.validate(full=True)
    return values.to_pylist(maps_as_pydicts="lossy"), errors.to_pylist()


def _decimals(precision, scale):
    return st.integers(1 - 10**precision, 10**precision - 1).map(lambda digits: Decimal(f"{digits}e-{scale}"))


def _to_millis(moment):
    return moment.replace(microsecond=moment.microsecond // 1000 * 1000)


_MOMENTS = st.datetimes(dt.datetime.fromisoformat("1800-01-01"), dt.datetime.fromisoformat("2200-01-01"))
_INSTANTS = _MOMENTS.map(lambda moment: moment.replace(tzinfo=dt.UTC))
_SCALARS = [
    ("null", st.none()),
    ("boolean", st.booleans()),
    ("int", st.integers(-(2**31), 2**31 - 1)),
    ("long", st.integers(-(2**63), 2**63 - 1)),
    ("float", st.floats(width=32, allow_nan=False)),
    ("double", st.floats(allow_nan=False)),
    ("string", st.text()),
    ("bytes", st.binary()),
    (enum("A", "BB", "CCC"), st.sampled_from(["A", "BB", "CCC"])),
    ({"type": "fixed", "name": "", "size": 3}, st.binary(min_size=3, max_size=3)),
    (decimal(9, 2), _decimals(9, 2)),
    (decimal(38, 10), _decimals(38, 10)),
    (decimal(22, 4) | {"type": "fixed", "name": "", "size": 17}, _decimals(22, 4)),
    (logical("date", "int"), st.dates()),
    (logical("timestamp-micros"), _INSTANTS),
    (logical("timestamp-millis"), _INSTANTS.map(_to_millis)),
    (logical("local-timestamp-micros"), _MOMENTS),
    (logical("local-timestamp-millis"), _MOMENTS.map(_to_millis)),
]
UUID = uuid.UUID("fd7af248-ce5c-46a5-93d7-1c0c9005b99d")


@st.composite
def schemas_with_rows(draw):
    """A random record schema and rows for it. Its unions are the nullable kind, which need no `member` fields."""
    names = (f"T{number}" for number in itertools.count())

    def any_type(depth):
        shape = draw(st.sampled_from(["scalar", "scalar", "record", "array", "map"] if depth else ["scalar"]))
        if shape == "scalar":
            schema, values = draw(st.sampled_from(_SCALARS))
            schema = schema | {"name": next(names)} if isinstance(schema, dict) and "name" in schema else schema
        elif shape == "record":
            schema, values = any_record(depth - 1)
        elif shape == "array":
            item, items = any_type(depth - 1)
            schema, values = array(item), st.lists(items, max_size=3)
        else:
            item, items = any_type(depth - 1)
            schema, values = {"type": "map", "values": item}, st.dictionaries(st.text(), items, max_size=3)
        if schema != "null" and draw(st.booleans()):
            return draw(st.permutations(["null", schema])), st.none() | values
        return schema, values

    def any_record(depth):
        fields = {f"f{index}": any_type(depth) for index in range(draw(st.integers(1, 4)))}
        schema = record(next(names), **{name: schema for name, (schema, _) in fields.items()})
        return schema, st.fixed_dictionaries({name: values for name, (_, values) in fields.items()})

    schema, rows = any_record(3)
    return schema, draw(st.lists(rows, min_size=1, max_size=5))
