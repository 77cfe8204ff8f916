"""Protobuf schemas, random messages, and the row that each should be read as, by Google's library."""

import json
import math
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
from google.protobuf import json_format
from google.protobuf.message_factory import GetMessageClass

from emberlog_connectors.protobuf.decoder import ProtobufDecoder
from emberlog_connectors.protobuf.files import message_named, parse_file
from emberlog_connectors.protobuf.schema import SCALARS, type_name

FRAME = b"\0\0\0\0\1\0"
PROTO3 = 'syntax = "proto3";\n' + "".join(
    f'import "google/protobuf/{name}.proto";\n'
    for name in ("any", "duration", "empty", "struct", "timestamp", "wrappers")
)
_WELL_KNOWN = ("Timestamp", "Duration", "UInt64Value", "StringValue", "BoolValue", "Struct", "Any", "Empty")
_TYPES = [*(name for name in SCALARS if name != "enum"), "Kind", "Part", *(f"google.protobuf.{n}" for n in _WELL_KNOWN)]


def message_of(text, name=None):
    return message_named(parse_file(text, {}), name)


def class_of(text, name=None):
    return GetMessageClass(message_of(text, name))


def everything(syntax):
    """A message with each type in each of the ways that a field can hold it."""
    optional = "optional" if syntax == "proto2" else ""
    keys, lines, members = ("string", "int32", "uint64", "bool", "sfixed64"), [], []
    for index, kind in enumerate(_TYPES):
        number, is_number = 1 + index**2 * 7, kind.islower() and kind not in ("string", "bytes")
        other_packing = f"[packed = {str(syntax == 'proto2').lower()}]" * is_number
        lines += [
            f"{optional} {kind} plain{index} = {number};",
            f"optional {kind} optional{index} = {number + 1};",
            f"repeated {kind} list{index} = {number + 2};",
            f"repeated {kind} other_list{index} = {number + 3} {other_packing};",
            f"map<{keys[index % len(keys)]}, {kind}> map{index} = {number + 4};",
        ]
        members.append(f"{kind} member{index} = {number + 5};")
    if syntax == "proto2":
        lines += [
            "optional group Old = 9001 { optional int32 n = 1; repeated group Inner = 2 { optional string s = 1; } }",
            'optional string named = 9002 [default = "é"]; optional float half = 9003 [default = -0.5];',
            "optional sint64 below = 9004 [default = -7]; optional Kind kind = 536870911 [default = B];",
        ]
    return f"""{PROTO3.replace("proto3", syntax)}
        message All {{ {" ".join(lines)} oneof choice {{ {" ".join(members)} }} }}
        message Part {{ {optional} string s = 1; repeated sint32 ns = 2; oneof x {{ int32 a = 3; Leaf b = 4; }} }}
        message Leaf {{ repeated string tags = 1; map<string, int32> counts = 2; }}
        enum Kind {{ A = 0; B = 1; C = -5; }}"""


def fill(message, rng, share=0.15):
    """Sets a random share of the fields, and returns the message."""
    name = message.DESCRIPTOR.name
    if name in ("Timestamp", "Duration"):
        message.FromMicroseconds(rng.choice([0, -1, 1, rng.randrange(-6 * 10**16, 2 * 10**17)]))
    elif name == "Struct":
        message.update(rng.choice([{}, {"é": [1.5, None, {"b": True}], "a": "x"}]))
    else:
        for field in message.DESCRIPTOR.fields:
            if rng.random() < share:
                _set(message, field, rng)
    return message


def _set(message, field, rng):
    held = getattr(message, field.name)
    if _is_map(field):
        key, value = field.message_type.fields
        for each in [_scalar(key, rng) for _ in range(rng.randrange(4))]:
            fill(held[each], rng, 0.6) if value.message_type else held.__setitem__(each, _scalar(value, rng))
    elif field.is_repeated:
        for _ in range(rng.randrange(4)):
            fill(held.add(), rng, 0.6) if field.message_type else held.append(_scalar(field, rng))
    elif field.message_type:
        fill(held, rng, 0.6).SetInParent()
    else:
        setattr(message, field.name, _scalar(field, rng))


def _scalar(field, rng):
    match name := type_name(field):
        case "enum":
            return rng.choice([0, 1, -5] if field.enum_type.is_closed else [0, 1, -5, 7, -(2**31)])
        case "string":
            return rng.choice(["", "a", "é€😀", "x" * 127, "y" * 128, "z" * 20_000 if rng.random() < 0.05 else "z"])
        case "bytes":
            return rng.randbytes(rng.choice([0, 1, 200]))
        case "float" | "double":
            return rng.choice([0.0, -0.0, 1.5, math.inf, math.nan, rng.random()])
        case "bool":
            return rng.random() < 0.5
    low, high = SCALARS[name].bounds
    return rng.choice([0, 1, low, high, rng.randint(low, high)])


def _is_map(field):
    return field.message_type and field.message_type.GetOptions().map_entry


def row_of(message):
    return {field.name: _field(message, field) for field in message.DESCRIPTOR.fields}


def _field(message, field):
    held = getattr(message, field.name)
    if _is_map(field):
        key, value = field.message_type.fields
        return {_value(key, each): _value(value, held[each]) for each in held}
    if field.is_repeated:
        return [_value(field, each) for each in held]
    is_set = not field.has_presence or field.has_default_value or message.HasField(field.name)
    return _value(field, held) if is_set else None


def _value(field, value):
    if field.enum_type:
        return getattr(field.enum_type.values_by_number.get(value), "name", str(value))
    if not field.message_type:
        return Decimal(value) if type_name(field) in ("uint64", "fixed64") else value
    match field.message_type.name:
        case "Timestamp" | "Duration" as name:
            span = timedelta(seconds=value.seconds, microseconds=int(value.nanos / 1000))
            return span if name == "Duration" else datetime(1970, 1, 1, tzinfo=UTC) + span
        case "Struct":
            return json.dumps(json_format.MessageToDict(value), ensure_ascii=False, separators=",:", sort_keys=True)
        case name if name.endswith("Value"):
            return row_of(value)["value"]
    return row_of(value)


def comparable(value):
    """Makes a NaN equal to itself, and -0.0 unlike 0.0."""
    if isinstance(value, dict):
        return {key: comparable(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(comparable, value))
    return repr(value) if isinstance(value, float) else value


def read(reader, bodies, writer=None, frame=FRAME, **options):
    """Returns the rows and the errors of messages' bytes, which follow a record that is sliced off."""
    decoder = ProtobufDecoder(reader, lambda _: (writer or reader).file, **options)
    records = pa.array([b"cut off", *(None if body is None else frame + body for body in bodies)], pa.binary())
    values, errors = decoder.decode(records[1:])
    values.validate(full=True)
    assert values.type == decoder.type
    return values.to_pylist(maps_as_pydicts="strict"), errors.to_pylist()


MONEY = 'syntax = "proto3"; package money; message Money { uint64 cents = 1; }'
PAYMENTS = """syntax = "proto3"; package pay; import "money.proto"; import "google/protobuf/timestamp.proto";
    message Account { string id = 1; }
    message Payment {
        string id = 1; string account = 2; money.Money amount = 3; Kind kind = 4; map<int32, string> tags = 5;
        oneof by { string card = 6; Transfer transfer = 7; } google.protobuf.Timestamp at = 8; /* more */
        message Transfer { optional int32 days = 1; }
    }
    enum Kind { UNKNOWN = 0; SALE = 1; }"""


def payment_class(name="Payment", more=""):
    """A class as `protoc` makes it, from a file with an import. `more` has further fields of a payment."""
    file = parse_file(PAYMENTS.replace("/* more */", more), {"money.proto": MONEY})
    return GetMessageClass(message_named(file, name))
