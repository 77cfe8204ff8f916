"""Whatever change of an Avro schema a level approves, our decoder reads the records that the level promises."""

import copy
import json
import random
import struct
from itertools import product

import pyarrow as pa
import pytest

from emberlog_connectors.avro import AvroDecoder
from emberlog_registry.formats.avro import TypeGraph
from emberlog_registry.formats.avro_defaults import varint
from emberlog_registry.formats.avro_resolution import problems
from emberlog_registry.formats.avro_types import CLOCKS
from emberlog_registry.formats.problem import Direction
from tests.support.avro import HEADER, array, decimal, enum, logical, map_of, record
from tests.support.fuzzing import FUZZ_FACTOR
from tests.support.registry import Api

FIXED = {"type": "fixed", "name": "F", "size": 8}
SCALARS = [
    *("null", "boolean", "int", "long", "float", "double", "bytes", "string", logical("uuid", "string"), FIXED),
    *(logical(name, clock.kind) for name, clock in CLOCKS.items()),
    *(decimal(9, 2), decimal(12, 2), decimal(12, 4), decimal(2, 9), decimal(9, 2) | FIXED, decimal(12, 2) | FIXED),
    *(enum("A"), enum("A", "B"), enum("B", "C", default="C"), enum("A", name="G", aliases=["E"])),
]
DEFAULTS = [None, 0, 2**62, 1.5, "", "A", "\xff" * 8, "\x7f" * 8, False, [], {}]


def written(node, rng, depth=0):
    """Returns a random value's bytes. Text is UTF-8 and times are within a column's range, as the manual demands."""
    match node.kind:
        case "union":
            index = rng.randrange(len(node.children)) if depth < 3 else 0
            return varint(index) + written(node.children[index], rng, depth)
        case "record":
            return b"".join(written(field.type, rng, depth + 1) for field in node.fields)
        case "array" | "map":
            return b"\2" + b"\2k" * (node.kind == "map") + written(node.children[0], rng, depth) + b"\0"
        case "int" | "long":
            return varint(rng.choice([-1, 1]) * rng.choice([0, 7, 2**31 - 1 if node.kind == "int" else 2**52 + 1]))
        case "enum":
            return varint(rng.randrange(len(node.symbols)))
        case "bytes" | "string" | "fixed":
            most = rng.choice([-1, 1]) * (10**node.precision - 1)
            data = most.to_bytes(8, signed=True) if node.logical == "decimal" else "éééé".encode()
            return data if node.kind == "fixed" else varint(8) + data
    return {"null": b"", "boolean": b"\1", "float": struct.pack("<f", 0.1), "double": struct.pack("<d", 1e300)}[
        node.kind
    ]


def assert_reads(reader, writer, rng):
    root = TypeGraph(writer).root
    records = pa.array([HEADER + written(root, rng) for _ in range(12)])
    values, errors = AvroDecoder(reader, {1: writer}.get).decode(records)
    assert (errors.drop_null().to_pylist(), values.null_count) == ([], 0), (reader, writer)


def test_each_approved_change_of_a_scalar_is_read():
    approved = []
    for old, new in product(SCALARS, repeat=2):
        if not problems(record(a=new), record(a=old), Direction(new_reads=True)):
            approved.append((old, new))
            assert_reads(record(a=new), record(a=old), random.Random(1))
    assert (logical("timestamp-millis"), logical("timestamp-micros")) in approved
    assert (logical("date", "int"), logical("timestamp-millis")) not in approved
    assert ("bytes", decimal(9, 2)) not in approved


def any_type(rng, depth):
    kind = rng.choice(["scalar", "scalar", "union", "array", "map", "record", "itself"][: None if depth else 2])
    if kind == "union":
        return [any_type(rng, 0), any_type(rng, depth - 1)]
    if kind == "record":
        return record(f"R{rng.randrange(9)}", a=any_type(rng, depth - 1))
    if kind in ("array", "map"):
        return (array if kind == "array" else map_of)(any_type(rng, depth - 1))
    return ["null", "R"] if kind == "itself" else copy.deepcopy(rng.choice(SCALARS))


def changed(rng, schema):
    owner = schema = copy.deepcopy(schema)
    field = rng.choice(owner["fields"])
    while isinstance(field["type"], dict) and "fields" in field["type"] and rng.random() < 0.7:
        owner = field["type"]
        field = rng.choice(owner["fields"])
    match rng.randrange(7):
        case 0:
            field["type"] = any_type(rng, 1)
        case 1:
            field["type"] = rng.sample([field["type"], any_type(rng, 0)], 2)
        case 2:
            field |= {"name": rng.choice("abcd"), "aliases": [field["name"], rng.choice("abcd")]}
        case 3 if len(owner["fields"]) > 1:
            owner["fields"].remove(field)
        case 4:
            field["default"] = rng.choice(DEFAULTS)
        case _:
            added = {"name": rng.choice("cde"), "type": any_type(rng, 1), "default": rng.choice(DEFAULTS)}
            owner["fields"].insert(0, added)
    return schema


@pytest.mark.parametrize("reach", ["", "_TRANSITIVE"])
@pytest.mark.parametrize("way", ["BACKWARD", "FORWARD", "FULL"])
def test_each_version_that_a_level_takes_is_read(way, reach):
    api, rng, approved = Api(), random.Random(way + reach), 0
    api("PUT /config", compatibility=way + reach)
    for subject in range(12 * FUZZ_FACTOR):
        history = []
        for _ in range(15):
            new = changed(rng, history[-1]) if history else record(a=any_type(rng, 2), b=any_type(rng, 2))
            answer = api(f"POST /subjects/{subject}/versions", schema=json.dumps(new))
            if answer in (409, 42201) or answer["version"] <= len(history):
                continue
            for old in history if reach else history[-1:]:
                approved += 1
                if way != "FORWARD":
                    assert_reads(new, old, rng)
                if way != "BACKWARD":
                    assert_reads(old, new, rng)
            history.append(new)
    assert approved >= 12
