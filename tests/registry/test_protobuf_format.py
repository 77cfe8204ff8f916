import base64
import random
from itertools import product

import pyarrow as pa
import pytest
from google.protobuf import descriptor_pb2
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message_factory import GetMessageClass

from emberlog_connectors.protobuf.decoder import ProtobufDecoder
from emberlog_registry.errors import Code, InvalidSchemaError
from emberlog_registry.formats import protobuf, protobuf_resolution
from emberlog_registry.formats.problem import Direction
from emberlog_registry.formats.protobuf_text import to_text
from tests.support.protobuf import FRAME

PROTO2 = r"""
syntax = "proto2";
package shop;
import public "google/protobuf/descriptor.proto";
option java_package = "caf\303\251 \"shop\"";
extend google.protobuf.FieldOptions { repeated Note note = 50000; optional double weight = 50001; }
message Note { optional string text = 1; repeated bytes raw = 2; }
message Order {
  reserved 8, 20 to 29; reserved "gone";
  extensions 100 to max;
  optional string name = 7 [default = "a\n\"é", json_name = "N", (note) = {text: "}" raw: "\377"}, (note) = {}];
  optional bytes raw = 2 [default = "\000\377\"", (weight) = -inf];
  message First { enum Kind { option allow_alias = true; B = 2; A = -1; C = 2; reserved 9 to max; } }
  repeated group Line = 3 { required float price = 1 [default = nan]; }
  oneof how { int32 card = 4; group Cash = 5 { optional First.Kind kind = 1 [default = A]; } }
  message Last {}
  repeated sint64 marks = 6 [packed = true, deprecated = true];
}
extend Order { optional int32 extra = 100; }
service Shop { rpc Buy(stream Order) returns (Note) { option deprecated = true; } }
"""
PROTO3 = """
syntax = "proto3";  // import "no.proto";
/* option map_entry = true; { */
import "confluent/meta.proto";
import "confluent/type/decimal.proto";
import "google/protobuf/timestamp.proto";
import "google/type/money.proto";
message Order {
  map<string, google.type.Money> prices = 9;
  message Between {}
  optional string email = 1 [(confluent.field_meta).tags = "PII"];
  map<int64, confluent.type.Decimal> amounts = 2;
  oneof when { google.protobuf.Timestamp at = 4; bool never = 3; }
  message After {}
}
"""
EDITION = """
edition = "2023";
option features.field_presence = IMPLICIT;
message Order { reserved gone; Order next = 1 [features.message_encoding = DELIMITED]; repeated int32 all = 2; }
"""


def encoded(proto):
    return base64.b64encode(proto.SerializeToString()).decode()


def refusal(text, references=None):
    with pytest.raises(InvalidSchemaError) as refused:
        protobuf.stored(protobuf.parse(text, references or {}), references or {}, False)
    return str(refused.value)


@pytest.mark.parametrize("text", [PROTO2, PROTO3, EDITION], ids=["proto2", "proto3", "edition"])
def test_the_stored_text_compiles_to_the_same_descriptor(text):
    file = protobuf.parse(text, {})
    stored = protobuf.stored(file, {}, False)
    assert protobuf.parse(stored, {}).serialized_pb == file.serialized_pb
    assert protobuf.stored(protobuf.parse(protobuf.serialized(file), {}), {}, False) == stored


def test_googles_largest_file_is_written_without_loss():
    compiled = protobuf.parse(to_text(descriptor_pb2.DESCRIPTOR), {})
    assert to_text(compiled) == to_text(descriptor_pb2.DESCRIPTOR)


def test_normalising_sorts_fields_and_keeps_each_message_at_its_index():
    file = protobuf.parse(PROTO3, {})
    tidy = protobuf.parse(protobuf.stored(file, {}, True), {})
    order = tidy.message_types_by_name["Order"]
    assert [field.number for field in order.fields] == [1, 2, 3, 4, 9]
    assert [nested.name for nested in order.nested_types][1::2] == ["Between", "After"]
    assert protobuf.is_same(file, tidy)


def test_a_map_may_be_spelled_as_confluent_stores_it():
    entry = "message TagsEntry { option map_entry = true; string key = 1; int32 value = 2; }"
    file = protobuf.parse(f'syntax = "proto3"; message M {{ repeated TagsEntry tags = 1; {entry} }}', {})
    assert "map<string, int32> tags = 1;" in to_text(file)


def test_an_import_reads_no_file(tmp_path, monkeypatch):
    (tmp_path / "own.proto").write_text('syntax = "proto3"; message Own {}')
    monkeypatch.chdir(tmp_path)
    for name in ("own.proto", tmp_path / "own.proto", "google/protobuf/nothing.proto"):
        assert "neither a reference nor a well-known file" in refusal(f'import "{name}"; message M {{}}')
    # The compiler joins strings, so here it sees another name than the two that were resolved.
    folder = {f"{tmp_path}/": "message A {}", "own.proto": "message B {}"}
    assert "not found" in refusal(f'import "{tmp_path}/" "own.proto";', folder)


def test_mistakes_are_named():
    assert "line 2, column 15: " in refusal('syntax = "proto3";\nmessage M { a = 1; }')
    assert "a.proto -> b.proto -> a.proto" in refusal(
        'import "a.proto";', {"a.proto": 'import "b.proto";', "b.proto": 'import "a.proto";'}
    )
    assert "the import 'a.proto': " in refusal('import "a.proto";', {"a.proto": "message {"})
    assert "empty" in refusal(" ")
    assert "base64" in refusal("message")
    assert "not text" in refusal("// \ud800")


def test_huge_and_deep_schemas_are_refused():
    assert "nests deeper" in refusal("message M {" * 20_000 + "}" * 20_000)
    assert "not valid" in refusal("message M {" * 90 + "}" * 90)
    wide = FileDescriptorProto(message_type=[{"name": "M" * 200_000, "field": [{"name": "f"}] * 20_000}])
    assert "name longer" in refusal(encoded(wide))
    fields = "".join(f"A f{number}={number};" for number in range(1, 3000))
    assert "compiles to more" in refusal(f'syntax = "proto3"; package {"p" * 400}; message A {{ {fields} }}')
    with pytest.raises(InvalidSchemaError) as refused:
        protobuf.parse("/" * 600_000, {})
    assert refused.value.code == Code.SCHEMA_TOO_LARGE


def test_a_damaged_descriptor_is_refused_or_written():
    chance = random.Random(1)
    originals = [protobuf.parse(text, {}).serialized_pb for text in (PROTO2, PROTO3, EDITION)]
    for _ in range(600):
        damaged = bytearray(chance.choice(originals))
        damaged[chance.randrange(len(damaged))] = chance.randrange(chance.choice([20, 256]))
        try:
            file = protobuf.parse(base64.b64encode(damaged).decode(), {})
            to_text(file, sort=True)
            assert protobuf_resolution.problems(file, file, Direction(new_reads=True)) == []
        except InvalidSchemaError:
            pass


# Each is the old message's body, the new one's, and which of BACKWARD and FORWARD allow the change.
CHANGES = [
    ("int32 a = 1;", "int32 b = 1; string c = 2;", "BF"),
    ("int32 a = 1;", "optional int32 a = 1;", "BF"),
    ("int32 a = 1;", "int64 a = 1;", "B"),
    ("string a = 1;", "repeated bytes a = 1;", "B"),
    ("int32 a = 1;", "repeated int32 a = 1;", ""),
    ("map<string, int32> a = 1;", "map<string, int64> b = 1;", "B"),
    ("int32 a = 1;", "oneof o { int32 a = 1; }", "BF"),
    ("int32 a = 1; int32 b = 2;", "oneof o { int32 a = 1; int32 b = 2; }", "F"),
    ("oneof o { int32 a = 1; }", "oneof o { int32 a = 1; int32 b = 2; }", "B"),
    ("message A {}", "message B {} message A {}", "B"),
    ("message A {} message B {} A a = 1;", "message A {} message B {} B a = 1;", ""),
    ("enum E { A = 0; } E e = 1;", "enum E { A = 0; B = 1; } E e = 1;", "BF"),
]
PROTO2_CHANGES = [
    ("optional int32 a = 1;", "required int32 a = 1;", "F"),
    ("enum E { A = 0; } optional E e = 1;", "enum E { A = 0; B = 1; } optional E e = 1;", "B"),
]


@pytest.mark.parametrize(("syntax", "changes"), [("proto3", CHANGES), ("proto2", PROTO2_CHANGES)])
def test_compatibility(syntax, changes):
    old, new = (
        protobuf.parse(
            f'syntax = "{syntax}";' + "".join(f"message M{n}_ {{ {row[side]} }}" for n, row in enumerate(changes)), {}
        )
        for side in (0, 1)
    )
    found = {
        "B": str(protobuf_resolution.problems(new, old, Direction(new_reads=True))),
        "F": str(protobuf_resolution.problems(old, new, Direction(new_reads=False))),
    }
    allowed = ["".join(way for way in "BF" if f"M{n}_" not in found[way]) for n in range(len(changes))]
    assert allowed == [row[2] for row in changes]


def test_a_change_in_an_imported_message_counts():
    text = 'syntax = "proto3"; import "a.proto"; message M { A a = 1; }'
    old, new = (
        protobuf.parse(text, {"a.proto": f'syntax = "proto3"; message A {{ {kind} n = 1; }}'})
        for kind in ("int32", "string")
    )
    [problem] = protobuf_resolution.problems(new, old, Direction(new_reads=True))
    assert problem.startswith("field 'A.n' (number 1) is int32 in the old schema, which can't be read as string")


def test_google_and_our_decoder_read_every_value_across_an_approved_change_of_type():
    signed, unsigned = [-(2**31), 2**31 - 1], [2**32 - 1]
    extremes = {
        **dict.fromkeys(["INT32", "SINT32", "SFIXED32", "ENUM"], signed),
        **dict.fromkeys(["INT64", "SINT64", "SFIXED64"], (-(2**63), 2**63 - 1)),
        **dict.fromkeys(["UINT32", "FIXED32"], unsigned),
        **dict.fromkeys(["UINT64", "FIXED64"], (2**64 - 1,)),
        **{"BOOL": [True], "FLOAT": [1.5], "DOUBLE": [0.1], "STRING": ["é"], "BYTES": [b"\xff"]},
    }

    def schema(kind, label):
        field = Field(name="a", number=1, type=f"TYPE_{kind}", label=label, type_name=".E" if kind == "ENUM" else None)
        enum = {"name": "E", "value": [{"name": "A", "number": 0}]}
        file = FileDescriptorProto(syntax="proto3", enum_type=[enum], message_type=[{"name": "M", "field": [field]}])
        return protobuf.parse(encoded(file), {})

    def values(message):
        found = message.a if message.DESCRIPTOR.fields[0].is_repeated else [message.a]
        return [each.encode() if isinstance(each, str) else each for each in found]

    schemas = {key: schema(*key) for key in product(extremes, ["LABEL_OPTIONAL", "LABEL_REPEATED"])}
    approved = 0
    for ((kind, label), writer), reader in product(schemas.items(), schemas.values()):
        if not protobuf_resolution.problems(reader, writer, Direction(new_reads=True)):
            approved += 1
            write, read = (GetMessageClass(file.message_types_by_name["M"]) for file in (writer, reader))
            for value in extremes[kind]:
                written = write(a=[value, value] if label == "LABEL_REPEATED" else value)
                assert values(read.FromString(written.SerializeToString())) == values(written)
                decoder = ProtobufDecoder(read.DESCRIPTOR, {1: writer}.get, None)
                assert decoder.decode(pa.array([FRAME + written.SerializeToString()]))[1].to_pylist() == [None]
    assert approved > len(schemas)
