import datetime as dt
import json
import random
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emberlog import EmberlogError
from emberlog_connectors.formats import Format
from tests.support import avro
from tests.support.formats import DOCUMENTS, decode, encode


def one(kind, text):
    (value,), (error,) = decode(Format("json", f"v {kind}"), [b'{"v": %s}' % text.encode()])
    return error or value["v"]


@settings(max_examples=60)
@given(avro.schemas_with_rows())
def test_every_type_round_trips_and_is_json_to_python(case):
    schema, rows = case
    format = Format("json", schema)
    records = encode(format, pa.array(rows, format.arrow_type()))
    assert all(isinstance(json.loads(record, parse_constant=pytest.fail), dict) for record in records)
    assert decode(format, records) == (rows, [None] * len(rows))


@settings(max_examples=60)
@given(st.lists(DOCUMENTS, min_size=1, max_size=4), st.integers(0, 2**32), st.booleans())
def test_takes_the_damaged_documents_that_python_takes(documents, seed, escaped):
    chance, records = random.Random(seed), []
    for document in documents * 10:
        text = bytearray(json.dumps({"v": document}, ensure_ascii=escaped).encode())
        for _ in range(chance.randrange(3)):
            at = chance.randrange(len(text))
            text[at : at + chance.randrange(2)] = chance.choice(
                [b"", *(bytes([one]) for one in b'"\\,:{}[]0-.eu \n\xff')]
            )
        records.append(bytes(text))
    values, errors = decode(Format("json", {"$schema": "http://json-schema.org/draft-07/schema#"}), records)
    for record, value, error in zip(records, values, errors, strict=True):
        try:
            expected = json.loads(record.decode())
            json.dumps(expected, ensure_ascii=False, allow_nan=False).encode()
        except ValueError:
            assert error, record
        else:
            assert (error, json.loads(value)) == (None, expected)


@given(st.text(), st.booleans())
def test_strings_are_unescaped(text, escaped):
    assert one("array<string>", json.dumps([text], ensure_ascii=escaped)) == [text]


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        ("long", "9007199254740993", 2**53 + 1),
        ("long", "-9223372036854775808", -(2**63)),
        ("int", "1.0", 1),
        ("int", "1e3", 1000),
        ("double", '"-Infinity"', float("-inf")),
        ("decimal(9,2)", "3.140", Decimal("3.14")),
        (
            "decimal(38,2)",
            '"123456789012345678901234567890123456.78"',
            Decimal("123456789012345678901234567890123456.78"),
        ),
        ("timestamp", '"2031-05-06T07:08:09+02:00"', dt.datetime(2031, 5, 6, 5, 8, 9, tzinfo=dt.UTC)),
        ("timestamp", '"2031-05-06 07:08:09"', dt.datetime(2031, 5, 6, 7, 8, 9, tzinfo=dt.UTC)),
        ("timestamp", '"2031-05-06"', dt.datetime(2031, 5, 6, tzinfo=dt.UTC)),
        ("binary", '{"base64": "/w=="}', b"\xff"),
        ("struct<`a b`: int>", '{"other": [{}], "a\\u0020b": 1}', {"a b": 1}),
    ],
)
def test_reads(kind, text, expected):
    assert one(kind, text) == expected


@pytest.mark.parametrize(
    ("kind", "text", "problem"),
    [
        ("int", "2147483648", "does not fit"),
        ("long", "9223372036854775808", "does not fit"),
        ("int", "1.5", "does not fit"),
        ("int", "1e999999999", "does not fit"),
        ("int", '"1"', "not a number"),
        ("float", "1e60", "does not fit"),
        ("double", '"1.5"', "not a number"),
        ("string", "1", "not a string"),
        ("decimal(9,2)", "3.141", "does not fit"),
        ("decimal(38,10)", "9" * 38, "does not fit"),
        ("timestamp", "1700000000", "ISO 8601"),
        ("timestamp", '"2031-02-30T00:00:00Z"', "does not fit"),
        ("timestamp_ntz", '"2031-02-03T00:00:00Z"', "does not fit"),
        ("binary", '"!"', "does not fit"),
        ("map<string,int>", '{"a": 1, "a": 2}', "one key twice"),
        ("array<struct<n: int not null>>", '[{"n": 1}, {}]', "field v.n: it is missing"),
        ("int not null", "null", "allows no null"),
        ("string", '"\\ud800"', "not JSON"),
        ("string", "[" * 100_000, "nests too deep"),
    ],
    ids=lambda value: value[:20],
)
def test_refuses(kind, text, problem):
    assert problem in one(kind, text)


def test_bad_records_leave_their_neighbours_alone_and_a_tombstone_is_not_one():
    records = [b'{"n":[1]}', b'{"n":[2,"x"]}', None, b"", b"null", b"\xff", b"{}{}", b' {"n":[3]}\n']
    values, errors = decode(Format("json", "n array<int>"), records)
    assert values == [{"n": [1]}, *[None] * 6, {"n": [3]}]
    assert [error is not None for error in errors] == [False, True, False, True, True, True, True, False]


@pytest.mark.parametrize("format", [Format("json", "a int, b string"), Format("csv", "a int"), Format("string")])
@pytest.mark.parametrize("records", [[], [None]])
def test_a_batch_with_no_values_keeps_its_type(format, records):
    assert decode(format, records) == (records, records)
    assert encode(format, pa.array(records, format.arrow_type())) == records


def test_an_avro_default_fills_a_missing_field_but_not_a_null():
    format = Format("json", avro.record(a=(["string", "null"], {"default": "main"})))
    assert decode(format, [b"{}", b'{"a": null}'])[0] == [{"a": "main"}, {"a": None}]


def test_writing_needs_no_schema_and_is_checked_against_one():
    rows = pa.array([{"a": "cut off"}, {"a": None, "b": [0.5, None]}, None])[1:]
    assert encode(Format("json"), rows) == [b'{"b":[0.5,null]}', None]
    with pytest.raises(EmberlogError, match="field b: the schema has no such field"):
        encode(Format("json", "a string"), rows)
    with pytest.raises(EmberlogError, match="field a: it is missing"):
        encode(Format("json", "a string not null, b array<double>"), rows)


@pytest.mark.parametrize(
    ("kind", "schema", "problem"),
    [
        ("json", None, "takes a schema"),
        ("json", "a strng", "'strng' where a type should be"),
        ("json", "a int b int", "'b' where"),
        ("json", "a int, a int", "two fields with one name"),
        ("json", "a " + "array<" * 5000, "nested more than"),
        ("json", "[" * 100_000, "not JSON"),
        ("json", "a int," * 100_000, "longer than"),
        ("json", {"type": "object", "properties": {"a": {"type": "nothing"}}}, "invalid JSON Schema"),
        ("csv", "a array<int>", "can't hold"),
        ("string", "a int", "takes no schema"),
        ("thrift", None, "format must be"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refuses_schemas(kind, schema, problem):
    with pytest.raises(EmberlogError, match=problem):
        Format(kind, schema).resolve([], None)


def test_takes_a_struct_type():
    from pyspark.sql import types as sql

    schema = sql.StructType().add("a", sql.DecimalType(5, 1), False).add("b", sql.ArrayType(sql.DateType()))
    assert (
        Format("json", schema.json()).resolve([], None).arrow_type()
        == Format("json", schema.simpleString()).arrow_type()
    )
