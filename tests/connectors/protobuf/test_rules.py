"""What Google's library leaves open: changed types, limits, casts and derived schemas."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

from emberlog import EmberlogError, encrypt_personal
from emberlog_connectors.formats import Format
from emberlog_connectors.formats.json_text import to_json
from emberlog_connectors.protobuf.casts import proto_schema
from emberlog_connectors.protobuf.encoder import ProtobufEncoder
from emberlog_connectors.tables.definition import column_type
from emberlog_connectors.tables.values import bound_values
from emberlog_registry.formats.protobuf import serialized
from tests.support.protobuf import FRAME, PROTO3, class_of, message_of, read

OLD = f"""{PROTO3} message M {{
    int64 narrowed = 1; int32 unsigned = 2; sint32 zigzag = 3; repeated int32 list = 4; bytes text = 5; int32 wide = 6;
    int32 one = 7; int32 kind = 8; google.protobuf.Timestamp at = 9; }}"""
NEW = f"""{PROTO3} package moved; message M {{
    int32 narrowed = 1; uint64 unsigned = 2; int32 zigzag = 3; int32 list = 4; string text = 5; int64 wide = 6;
    repeated int64 one = 7; Kind kind = 8; google.protobuf.Timestamp at = 9;
    enum Kind {{ option allow_alias = true; A = 0; B = 1; ALSO_B = 1; }} }}"""
WRITTEN = """syntax = "proto2"; import "google/protobuf/struct.proto"; import "google/protobuf/timestamp.proto";
    message M { optional uint32 small = 1; optional uint64 large = 2; optional float real = 3; optional Kind kind = 4;
        repeated int32 list = 5; map<string, int32> counts = 6; oneof x { int32 a = 7; string b = 8; }
        optional Need need = 9; optional google.protobuf.Struct any = 10; optional google.protobuf.Timestamp at = 11; }
    message Need { required int32 n = 1; optional int32 other = 2; }
    enum Kind { A = 0; }"""
TREE = 'syntax = "proto3"; message Tree { int32 n = 1; Tree next = 2; }'


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"narrowed": -(2**31)}, -(2**31)),
        ({"narrowed": 2**31}, "field narrowed: 2147483648 is out of range"),
        ({"unsigned": -1}, "field unsigned: -1 is out of range"),
        ({"zigzag": 1}, "field zigzag: the writer's sint32 can't be read as int32"),
        ({"list": [1]}, "field list: the writer's repeated int32 can't be read as int32"),
        ({"text": b"\xff"}, "field text: the string is not valid UTF-8"),
        ({"wide": -3}, -3),
        ({"one": 4}, [4]),
        ({"kind": 1}, "B"),
        ({"kind": 9}, "9"),
        ({"at": {"seconds": -1, "nanos": 1999}}, datetime(1969, 12, 31, 23, 59, 59, 1, UTC)),
        ({"at": {"seconds": 2**62}}, f"field at: {2**62} is out of range"),
    ],
)
def test_a_changed_type_keeps_the_value_or_makes_a_bad_record(fields, expected):
    (row, other), (error, _) = read(
        message_of(NEW), [class_of(OLD)(**fields).SerializeToString(), b""], message_of(OLD)
    )
    assert (error or row[next(iter(fields))]) == expected
    assert other["narrowed"] == 0


@pytest.mark.parametrize(
    ("old", "new", "fits", "misfit", "problem"),
    [
        ("repeated string a = 1;", "string a = 1;", {"a": ["x"]}, {"a": ["x", "y"]}, "has several items"),
        ("repeated M a = 1;", "M a = 1;", {"a": [{}]}, {"a": [{}, {}]}, "has several items"),
        ("int32 a = 1; int32 b = 2;", "oneof x { int32 a = 1; int32 b = 2; }", {"b": 2}, {"a": 1, "b": 2}, "a is set"),
    ],
)
def test_a_field_that_holds_less_than_it_did_drops_nothing(old, new, fits, misfit, problem):
    old, new = (f"{PROTO3} message M {{ {fields} }}" for fields in (old, new))
    bodies = [class_of(old)(**fields).SerializeToString() for fields in (misfit, fits)]
    rows, errors = read(message_of(new), bodies, message_of(old))
    assert problem in errors[0]
    assert rows[1][next(iter(fits))] is not None


def test_an_entry_that_leaves_out_a_key_of_another_type_is_a_bad_record():
    old, new = (message_of(f"{PROTO3} message M {{ map<{key}, int32> m = 1; }}") for key in ("int32", "string"))
    rows, errors = read(new, [b"\x0a\2\x10\1", b""], old)
    assert (rows[1], errors[0]) == ({"m": {}}, "field m: the writer's int32 can't be read as string")


@pytest.mark.parametrize("item", [b"\x08\0", b"\x12\0"], ids=["enum", "default"])
def test_text_from_the_schema_counts_against_a_records_budget(item):
    long = "A" * 20_000
    message = message_of(f"""syntax = "proto2"; message M {{ repeated Kind kinds = 1; repeated Part parts = 2; }}
        message Part {{ optional string s = 1 [default = "{long}"]; }} enum Kind {{ {long} = 0; }}""")
    assert ["too many" in str(error) for error in read(message, [item * 100, item])[1]] == [True, False]


def test_a_byte_that_is_not_utf_8_is_found_at_any_place():
    texts = [b"a" * at + b"\x80" + b"a" * (size - at - 1) for size in range(1, 26) for at in range(size)]
    _, errors = read(message_of(NEW), [bytes([0x2A, len(text)]) + text for text in texts])
    assert set(errors) == {"field text: the string is not valid UTF-8"}


def test_a_duration_reaches_json_and_tables():
    spans = pa.array([None, -1_500_000, 0, 1, None], pa.duration("us"))[1:]
    texts = ["-1.500000s", "0.000000s", "0.000001s", None]
    assert to_json(spans, None).to_pylist() == [text and f'"{text}"' for text in texts]
    assert bound_values(spans, column_type(spans.type, "sqlite"), "sqlite") == texts


def test_a_record_must_be_of_the_readers_message_and_have_what_is_required():
    bodies = [b"\2\2\x08\1", b"\2\2", b"\0", b"\2\4", b"\4\0\0", b"\1", b""]
    rows, errors = read(message_of(WRITTEN, "Need"), bodies, frame=FRAME[:5])
    assert rows[0] == {"n": 1, "other": None}
    assert errors[1:] == [
        "field n: it is required, and missing",
        "the writer's message M can't be read as Need; the format protobuf:M reads it",
        "schema 1: it has no message at the indexes [2]",
        "the writer's message M.CountsEntry can't be read as Need; the format protobuf:M.CountsEntry reads it",
        "bad framing: it claims -1 message indexes",
        "truncated: the record ends before this value does",
    ]


def test_a_recursive_message_is_unrolled():
    def chain(levels):
        return class_of(TREE)(n=levels, next=chain(levels - 1) if levels > 1 else None)

    tree, bodies = message_of(TREE), [chain(levels).SerializeToString() for levels in (2, 3, 56, 57)]
    rows, errors = read(tree, bodies[:2], recursion_depth=2)
    assert rows == [{"n": 2, "next": {"n": 1, "next": None}}, None]
    assert errors[1] == "field next.next: a recursive message is nested deeper than the recursion depth allows"
    assert [error is None for error in read(tree, bodies)[1]] == [True, True, True, False]
    with pytest.raises(EmberlogError, match="nested deeper"):
        ProtobufEncoder(tree, 1, 1).encode(pa.array([{"next": {"n": 1}}]))
    with pytest.raises(EmberlogError, match="Tree is recursive"):
        read(tree, [], recursion_depth=0)


UNDER_A_CAP = r"""
import resource
import pyarrow as pa
from emberlog import EmberlogError
from emberlog_connectors.protobuf.schema import unroll
from tests.support.protobuf import PROTO3, message_of, read

wide = " ".join(f"int64 f{n} = {n};" for n in range(1, 2000))
doubling = " ".join(f"message D{n} {{ D{n + 1} a = 1; D{n + 1} b = 2; }}" for n in range(40))
chain = " ".join(f"message C{n} {{ C{n + 1} a = 1; }}" for n in range(500))
text = f'''{PROTO3} message M {{ repeated W items = 1; oneof x {{ W a = 2; W b = 3; }} google.protobuf.Value v = 4; }}
    message W {{ {wide} }} {doubling} message D40 {{}} {chain} message C500 {{}}'''
message, value = message_of(text), b""
for _ in range(400):
    for tag in b"\x0a\x32":
        value = bytes([tag, len(value) & 127 | 128, len(value) >> 7]) + value
read(message, [b""])
with open("/proc/self/statm") as sizes:
    used = int(sizes.read().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (used + 2**29, used + 2**29))
for name in ("D0", "C0"):
    try:
        unroll(message_of(text, name), None)
    except EmberlogError as error:
        print(error)
bodies = [b"\x0a\0" * 500_000, b"\x12\0\x1a\0" * 250_000, b"\x7b" * 10**6, b"\x0a" + b"\xff" * 8 + b"\x7f"]
bodies += [bytes([0x22, len(value) & 127 | 128, len(value) >> 7]) + value, b""]
print(*read(message, bodies)[1], sep="\n")
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")
def test_huge_and_deep_schemas_and_records_are_refused_under_a_memory_cap():
    done = subprocess.run([sys.executable, "-c", UNDER_A_CAP], capture_output=True, text=True, timeout=120)
    expected = ["20,000 fields", "56 levels", "too many", "too many", "100 levels", "truncated", "no Value", "None"]
    assert len(lines := done.stdout.splitlines()) == len(expected), done.stderr
    assert all(part in line for part, line in zip(expected, lines, strict=True)), lines


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ({"small": -1}, "field small: a value of type int64 does not fit Protobuf's uint32"),
        ({"large": Decimal(2**64)}, "field large: .* does not fit Protobuf's uint64"),
        ({"large": 1.5}, "field large: .* does not fit"),
        ({"real": 0.1}, "0.1 would be rounded"),
        ({"small": "1"}, "string can't be written as Protobuf's uint32"),
        ({"kind": "Z"}, "'Z' is not a value of the enum Kind"),
        ({"kind": 7}, "'7' is not a value of the enum Kind"),
        ({"list": [1, None]}, "field list: an item is null"),
        ({"list": 1}, "can't be written as Protobuf's repeated int32"),
        ({"a": 0, "b": ""}, r"field x: two members of this oneof are set \(row 0"),
        ({"need": {"other": 1}}, "field need.n: it is required"),
        ({"need": {"n": None}}, "field need.n: it is null"),
        ({"any": "[]"}, "field any: a value is not the JSON of a Struct"),
        ({"at": datetime(2030, 1, 1)}, "can't be written as Protobuf's timestamp"),  # noqa: DTZ001
        ({"surprise": 1}, "field surprise: the schema's message has no such field"),
    ],
)
def test_a_value_that_does_not_fit_fails_the_write(row, problem):
    with pytest.raises(EmberlogError, match=problem):
        ProtobufEncoder(message_of(WRITTEN), 1).encode(pa.array([row]))


def test_a_derived_schema_holds_the_columns():
    row = {"n": 0, "s": None, "at": datetime(1969, 1, 1, 0, 0, 0, 1, UTC), "took": timedelta(microseconds=-1_500_000)}
    row |= {"big": Decimal(2**64 - 1), "lines": [{"price": 1.5}], "message": {"bytes": b"\0"}, "by": {7: {"on": True}}}
    by = pa.map_(pa.int32(), pa.struct({"on": "bool"}))
    kind = pa.struct({name: by if name == "by" else pa.infer_type([each]) for name, each in (row | {"s": ""}).items()})
    message = message_of(proto_schema(kind, "shop.Row"))
    assert message.full_name == "shop.Row"
    assert read(message, ProtobufEncoder(message, 1).encode(pa.array([row], kind)).to_pylist(), frame=b"")[0] == [row]
    for unfit in (pa.date32(), pa.list_(pa.list_(pa.int32())), pa.decimal128(5, 2)):
        with pytest.raises(EmberlogError, match="field x: Protobuf has no type for"):
            proto_schema(pa.struct({"x": unfit}), "Row")


def test_a_personal_field_is_never_written_in_plain_text():
    text = """syntax = "proto3"; import "google/protobuf/descriptor.proto";
        extend google.protobuf.FieldOptions { string personal = 50000; }
        message Person { string id = 1; string email = 2 [(personal) = "id"]; }"""
    parameter = """syntax = "proto3"; import "confluent/meta.proto";
        message Person { string email = 1 [(confluent.field_meta) = { params: [{ key: "personal" value: "id" }] }]; }"""
    importer = 'syntax = "proto3"; import "person.proto"; message Order { Person by = 1; }'
    for marked in (text, parameter):
        served = serialized(message_of(marked).file)  # as a writer gets it from the registry
        for schema, references in ((marked, {}), (served, {}), (importer, {"person.proto": served})):
            with pytest.raises(EmberlogError, match="marks a field as personal"):
                Format("protobuf", schema, schema_id=1, references=references).encoder()
    with pytest.raises(EmberlogError, match="personal fields need Avro or JSON Schema"):
        encrypt_personal([{"id": "ann", "email": "ann@example.com"}], text, "127.0.0.1:1")
