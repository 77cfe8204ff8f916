import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pytest

from emberlog_connectors.avro import AvroDecoder, arrow_type
from emberlog_registry.client import NotFoundError, RegistryUnavailableError
from emberlog_registry.formats.avro_defaults import varint
from tests.support.avro import HEADER, UUID, array, decimal, decode, enum, frame, logical, record

ORDER = record(id="string", lines=array(record("Line", sku="string", quantity="int")))
GOOD = {"id": "a", "lines": [{"sku": "x", "quantity": 1}, {"sku": "y", "quantity": 2}]}
MOMENT = dt.datetime(2011, 3, 4, 5, 6, 7, 8000, dt.UTC)


def read_as(written, value, read):
    writer = record(x=written)
    (row,), (error,) = decode(record(x=read), [frame(writer, {"x": value})], {1: writer})
    return (row and row["x"]), error


def test_good_truncated_good():
    whole = frame(ORDER, GOOD)
    values, errors = decode(ORDER, [whole, whole[:-2], whole])
    assert values == [GOOD, None, GOOD]
    assert errors == [None, "field lines.quantity: truncated: the record ends before this value does", None]


def test_a_tombstone_is_no_error_but_zero_bytes_and_unframed_bytes_are():
    values, errors = decode(ORDER, [None, b"", b'{"id": "a"}', HEADER[:4]])
    assert values == [None] * 4
    assert [error and error.split(":")[0] for error in errors] == [None] + ["bad framing"] * 3


@pytest.mark.parametrize("records", [[], [None, None]])
def test_a_batch_with_no_values_keeps_its_type(records):
    values, errors = AvroDecoder(ORDER, {}.__getitem__).decode(pa.array(records, pa.binary()))
    assert (values.type, errors.type, len(values)) == (arrow_type(ORDER), pa.string(), len(records))


def test_reads_sliced_and_chunked_input_and_leaves_earlier_results_alone():
    decoder = AvroDecoder("long", {1: "long"}.get)
    records = pa.array([frame("long", number) for number in range(5)])
    first, _ = decoder.decode(records.slice(3))
    second, _ = decoder.decode(pa.chunked_array([records[1:2], records[:1]]))
    assert (first.to_pylist(), second.to_pylist()) == ([3, 4], [1, 0])


def test_one_batch_mixes_versions_and_one_may_be_registered_later():
    old, new = record(n="int"), record(total="long", note="string", extra="double")
    reader = record(total=("long", {"aliases": ["n"]}), note=("string", {"default": "none"}))
    writers = {1: old}
    decoder = AvroDecoder(reader, writers.__getitem__)
    records = pa.array([frame(old, {"n": 1}), frame(new, {"total": 2, "note": "b", "extra": 0}, 2**31 + 5)] * 2)
    assert decoder.decode(records)[1].to_pylist() == [None, f"the registry has no schema with the id {2**31 + 5}"] * 2
    writers[2**31 + 5] = new
    assert decoder.decode(records)[0].to_pylist() == [{"total": 1, "note": "none"}, {"total": 2, "note": "b"}] * 2


def test_an_outage_propagates_and_the_retry_starts_clean():
    answers = [ORDER, RegistryUnavailableError("down"), NotFoundError("no such id")]

    def writer_by_id(_):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    decoder = AvroDecoder(ORDER, writer_by_id)
    records = pa.array([frame(ORDER, GOOD, schema_id) for schema_id in (1, 2, 1, 2)])
    with pytest.raises(RegistryUnavailableError):
        decoder.decode(records)
    assert decoder.decode(records)[0].to_pylist() == [GOOD, None, GOOD, None]


@pytest.mark.parametrize(
    ("written", "value", "read", "expected"),
    [
        ("int", -(2**31), "long", -(2**31)),
        ("int", 3, "float", 3.0),
        ("long", 2**40, "double", 2.0**40),
        ("float", 0.5, "double", 0.5),
        ("string", "é", "bytes", "é".encode()),
        ("bytes", "é".encode(), "string", "é"),
        ("int", 3, ["null", "long"], 3),
        (["null", "int"], 3, "int", 3),
        (["int", "long"], 3, ["int", "long"], 3),
        (["null", "float", "double"], ("float", 0.5), ["null", "float", "double"], 0.5),
        ("int", 3, ["string", "double", "int"], {"member0": None, "member1": None, "member2": 3}),
        (["null", "int", "string"], None, ["int", "null", "string"], None),
        (enum("A", "B"), "B", enum("B", "C", "A"), "B"),
        (enum("A", "B"), "B", enum("A", "OTHER", default="OTHER"), "OTHER"),
        (record("a.Old", n="int"), {"n": 1}, record("b.New", n="int") | {"aliases": ["Old"]}, {"n": 1}),
        (decimal(5, 2), Decimal("3.14"), decimal(6, 3), Decimal("3.140")),
        (decimal(5, 2), Decimal("-3.14"), decimal(38, 30), Decimal("-3.14")),
        (decimal(5, 3), Decimal("-3.140"), decimal(3, 2), Decimal("-3.14")),
        (decimal(64, 2), Decimal("3.14"), decimal(64, 2), Decimal("3.14")),
        (logical("timestamp-millis"), MOMENT, logical("timestamp-micros"), MOMENT),
        (logical("timestamp-micros"), MOMENT, logical("timestamp-millis"), MOMENT),
        (logical("timestamp-nanos"), 1299215167008000000, logical("timestamp-micros"), MOMENT),
        ("long", 1299215167008, logical("timestamp-millis"), MOMENT),
        (logical("timestamp-millis"), MOMENT, logical("timestamp-nanos"), 1299215167008000000),
        (logical("time-millis", "int"), dt.time(0, 0, 1), logical("time-micros"), 1_000_000),
        (logical("uuid", "string"), UUID, logical("uuid", "string"), str(UUID)),
    ],
)
def test_resolves(written, value, read, expected):
    assert read_as(written, value, read) == (expected, None)


@pytest.mark.parametrize(
    ("written", "value", "read", "problem"),
    [
        ("long", 1, "int", "the writer's long can't be read as int"),
        (["null", "int"], None, "int", "the writer's null can't be read as int"),
        ("bytes", b"\xff", "string", "not valid UTF-8"),
        (enum("A", "B"), "B", enum("A"), "no symbol 'B'"),
        (record("In"), {}, record("In", y="int"), "x.y: the writer's schema lacks it"),
        (record("In"), {}, record("Other"), "record In can't be read as record Other"),
        (decimal(5, 2), Decimal("3.14"), decimal(5, 1), "does not fit decimal(5, 1) exactly"),
        (decimal(5, 2), Decimal("100.00"), decimal(5, 3), "does not fit decimal(5, 3) exactly"),
        (decimal(64, 0), Decimal(10**38), decimal(64, 0), "does not fit decimal(38, 0) exactly"),
        ("bytes", b"\1\x3a", decimal(5, 3), "bytes can't be read as decimal(5, 3)"),
        (logical("date", "int"), 1, logical("timestamp-millis"), "date can't be read as timestamp-millis"),
        (logical("timestamp-nanos"), 1, logical("timestamp-micros"), "finer than the reader's unit"),
        (logical("timestamp-millis"), 2**62, logical("timestamp-millis"), "out of range"),
    ],
)
def test_refuses_what_does_not_resolve(written, value, read, problem):
    row, error = read_as(written, value, read)
    assert row is None
    assert error.startswith("field x")
    assert problem in error


@pytest.mark.parametrize(
    ("kind", "default", "expected"),
    [
        (["null", "int"], None, None),
        (["null", "int"], 4, 4),
        ("double", 1, 1.0),
        ("bytes", "\xff", b"\xff"),
        (decimal(5, 2), "\x01\x3a", Decimal("3.14")),
        (logical("date", "int"), 1, dt.date(1970, 1, 2)),
        ({"type": "map", "values": enum("A", "B")}, {"k": "B"}, {"k": "B"}),
        (record("In", a="boolean", b=("int", {"default": 2})), {"a": True}, {"a": True, "b": 2}),
    ],
)
def test_defaults(kind, default, expected):
    assert decode(record(x=(kind, {"default": default})), [HEADER] * 2, {1: record()})[0] == [{"x": expected}] * 2


@pytest.mark.parametrize(
    ("kind", "body", "problem"),
    [
        ("string", varint(2**62), "truncated"),
        ("string", varint(-1), "the length -1 is negative"),
        (array("null"), varint(2**62), "too many"),
        (array("null"), varint(-(2**63)) + b"\0", "too many"),
        (array(array(record("Empty"))), varint(100) + (varint(100_000) + b"\0") * 100 + b"\0", "too many"),
        ({"type": "map", "values": "int"}, varint(2**30), "too many"),
        ("long", b"\xff" * 9 + b"\2", "longer than 64 bits"),
        (["null", "int"], varint(2), "not among the 2 choices"),
        ("int", b"\0\0", "1 bytes follow"),
    ],
)
def test_refuses_malformed_values_whether_read_or_skipped(kind, body, problem):
    for reader in (record(x=kind), record()):
        assert problem in decode(reader, [HEADER + body], {1: record(x=kind)})[1][0]


def test_refuses_values_outside_their_type():
    assert decode("int", [HEADER + varint(2**31)])[1] == ["2147483648 is out of range"]
    assert decode("boolean", [HEADER + b"\2"])[1] == ["the byte 2 is not a boolean"]


def test_reads_blocks_that_state_their_size():
    body = varint(-2) + varint(2) + varint(1) + varint(2) + varint(1) + varint(3) + b"\0"
    assert decode(array("int"), [HEADER + body])[0] == [[1, 2, 3]]


def test_a_record_deeper_than_the_recursion_depth_is_refused_and_not_cut_short():
    chain = record("Link", next=["null", "Link"])
    two, three = {"next": {"next": None}}, {"next": {"next": {"next": None}}}
    values, errors = decode(chain, [frame(chain, two), frame(chain, three)], recursion_depth=2)
    assert values == [two, None]
    assert "nested deeper" in errors[1]


def test_a_recursive_field_that_the_reader_lacks_is_skipped():
    writer = record(n="int", chain=record("Link", next=["null", "Link"]))
    written = frame(writer, {"n": 1, "chain": {"next": {"next": {"next": None}}}})
    assert decode(record(n="int"), [written], {1: writer}) == ([{"n": 1}], [None])
