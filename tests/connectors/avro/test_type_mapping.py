import fastavro
import pyarrow as pa
import pytest

from emberlog_connectors.avro import AvroError, arrow_type, avro_schema
from emberlog_connectors.avro.schema import depth_for
from tests.support.avro import CLOUD_EVENT, array, decimal, enum, logical, map_of, record


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        (["null", "string"], pa.string()),
        (["null"], pa.null()),
        (["long", "null", "int"], pa.int64()),
        (["float", "double"], pa.float64()),
        (["null", "int", "string"], pa.struct([("member0", pa.int32()), ("member1", pa.string())])),
        ([logical("date", "int"), "long"], pa.struct([("member0", pa.date32()), ("member1", pa.int64())])),
        (enum("A"), pa.string()),
        (decimal(10, 2), pa.decimal128(10, 2)),
        (decimal(2, 10), pa.binary()),
        (logical("timestamp-millis"), pa.timestamp("us", "UTC")),
        (logical("local-timestamp-micros"), pa.timestamp("us")),
        (logical("timestamp-nanos"), pa.int64()),
        (logical("date", "string"), pa.string()),
        ({"type": "fixed", "name": "D", "size": 12, "logicalType": "duration"}, pa.binary()),
        ({"type": "map", "values": array("int")}, pa.map_(pa.string(), pa.list_(pa.int32()))),
        (record("shop.R", a=enum("A"), b="E", c="shop.E"), pa.struct(dict.fromkeys("abc", pa.string()))),
    ],
)
def test_arrow_type(schema, expected):
    assert arrow_type(schema) == expected


def nested(levels):
    return array(nested(levels - 1)) if levels else "int"


def doubling(levels):
    return record(f"L{levels}", a=doubling(levels - 1), b=f"L{levels - 1}") if levels else record("L0")


@pytest.mark.parametrize(
    ("schema", "problem"),
    [
        (record("Link", next=["null", "Link"]), "'Link' is recursive"),
        (nested(65), "more than 64 levels"),
        (doubling(60), "more than 20,000 types"),
        (record(**{"x" * 1001: "int"}), "longer than 1,000 characters"),
        (
            record(first=enum(*(f"S{n:0999}" for n in range(100))), **{f"f{n}": "E" for n in range(40)}),
            "more than 4,000,000 characters",
        ),
        (record(x="Missing"), "unknown type 'Missing'"),
        ({"type": "array"}, "needs a valid 'items'"),
        (["int", "int"], "the type 'int' twice"),
        (record(a=enum("A"), b=enum("B")), "defined twice"),
        (decimal(60, 40), "larger scale"),
    ],
)
def test_refuses_schemas(schema, problem):
    with pytest.raises(AvroError, match=problem):
        arrow_type(schema, recursion_depth=0)


@pytest.mark.parametrize(
    ("schema", "depth"),
    [
        (record(x="int"), 1),
        (record("Link", next=["null", "Link"]), 32),
        (record("Tree", children=array("Tree")), 28),
        (record("Tree", children=map_of("Tree")), 18),
        (record("Pair", left=["null", "Pair"], right=["null", "Pair"]), 8),
        (CLOUD_EVENT, 6),
        (record("Wide", parent=["null", "Wide"], **{f"f{n}": "int" for n in range(2500)}), 3),
    ],
)
def test_a_recursive_schema_is_unrolled_as_far_as_arrows_streams_take_it(schema, depth):
    assert depth_for(schema) == depth
    rows = pa.schema([("record", arrow_type(schema))])
    assert pa.ipc.read_record_batch(pa.record_batch([pa.nulls(1, rows[0].type)], rows).serialize(), rows).num_rows


def test_a_derived_schema_keeps_nullability_and_gives_each_record_its_own_name():
    inner = pa.struct([("string", pa.struct([]))])
    schema = avro_schema(pa.struct([pa.field("id", pa.int16(), False), ("a", inner), ("b", inner)]), "shop.Order")
    fastavro.parse_schema(schema)
    assert schema["fields"][0] == {"name": "id", "type": "int"}
    assert (schema["fields"][1]["type"][0], schema["fields"][1]["default"]) == ("null", None)


@pytest.mark.parametrize(
    ("field", "problem"),
    [
        (("count(1)", pa.int64()), "can't name an Avro field"),
        (("m", pa.map_(pa.int32(), pa.int32())), "field m: an Avro map has string keys"),
        (("d", pa.duration("us")), "field d: Avro has no type for duration"),
    ],
)
def test_refuses_arrow_types(field, problem):
    with pytest.raises(AvroError, match=problem):
        avro_schema(pa.struct([field]), "R")
