import json
import re

import avro.schema
import pytest
from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType
from hypothesis import given
from hypothesis import strategies as st

from emberlog_registry.errors import Code, InvalidSchemaError
from emberlog_registry.formats import document
from emberlog_registry.formats.avro import check_new, normalized, parse
from emberlog_registry.formats.avro_resolution import problems
from emberlog_registry.formats.problem import Direction
from tests.support.schemas import field, record


def backward(new, old):
    return problems(parse(new, {}), parse(old, {}), Direction(new_reads=True))


def enum(*symbols, **attributes):
    return {"type": "enum", "name": "Kind", "symbols": list(symbols), **attributes}


def decimal(precision, scale):
    return {"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale}


def lines(*fields):
    return record(field("lines", {"type": "array", "items": record(*fields, name="Line")}))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (record(), record(field("a")), "field 'a' is missing from the old schema .*: give it a default"),
        (lines(), lines(field("sku")), r"field 'lines\[\].sku' is missing"),
        (record(field("a", "long")), record(field("a", "int")), "field 'a' can be long .* can't read as int"),
        (record(field("a", ["null", "int"])), record(field("a", "int")), "field 'a' can be null"),
        (record(field("a", enum("X", "Y"))), record(field("a", enum("X"))), "field 'a' can be Y .* enum a default"),
        (record(field("a", decimal(9, 2))), record(field("a", decimal(9, 3))), r"field 'a' is decimal\(9, 2\)"),
        (record(field("a", decimal(9, 2))), record(field("a", decimal(8, 2))), "don't lower the precision"),
        (record(), record(name="Sale"), "the top level .* keep the name 'Order' or list it in 'aliases'"),
    ],
)
def test_a_refusal_names_the_field_and_the_remedy(old, new, expected):
    (problem,) = backward(new, old)
    assert re.search(expected, problem)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (record(field("a")), record(field("b", aliases=["a"]))),
        (record(), record(name="Sale", aliases=["Order"])),
        (record(namespace="x"), record(namespace="y")),
        (enum("X", "Y"), enum("X", default="X")),
        (decimal(9, 2), decimal(12, 2)),
        (record(field("next", ["null", "Order"])), record(field("next", ["null", "Order"]), field("a", default=""))),
    ],
)
def test_changes_that_old_data_survives(old, new):
    assert backward(new, old) == []


def types(depth, name="T"):
    simple = st.sampled_from(["null", "int", "long", "double", "string", "bytes"])
    named = st.one_of(
        st.builds(lambda size: {"type": "fixed", "name": f"{name}F", "size": size}, st.integers(1, 2)),
        st.builds(lambda count: enum(*"XYZ"[:count], name=f"{name}E"), st.integers(1, 3)),
    )
    leaves = simple | named | st.lists(simple, min_size=1, max_size=3, unique=True)
    if depth == 0:
        return leaves
    optional = st.just(field("c", ["null", "int"], default=None))
    fields = [st.none() | st.builds(field, st.just(key), types(depth - 1, name + key)) for key in "ab"]
    return st.one_of(
        st.builds(lambda *chosen: record(*filter(None, chosen), name=name), *fields, st.none() | optional),
        st.builds(lambda items: {"type": "array", "items": items}, types(depth - 1, name)),
        leaves,
    )


@given(st.lists(types(2), min_size=4, max_size=4))
def test_verdicts_agree_with_apache_avros_checker(schemas):
    for reader in schemas:
        for writer in schemas:
            theirs = ReaderWriterCompatibilityChecker().get_compatibility(
                avro.schema.parse(json.dumps(reader)), avro.schema.parse(json.dumps(writer))
            )
            assert (not backward(reader, writer)) == (theirs.compatibility is SchemaCompatibilityType.compatible)


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        ("strnig", "unknown type 'strnig'"),
        (7, "has 7 for a type"),
        ({"type": "record", "name": "R"}, "needs a valid 'fields'"),
        (record(field("a"), field("a")), "field 'a' twice"),
        (record({"name": "a"}), "needs a 'name' and a 'type'"),
        (record(field("a", ["int", "int"])), "the type 'int' twice"),
        (record(field("a", [["int"]])), "union directly inside a union"),
        (record(field("a", record())), "defined twice"),
    ],
)
def test_invalid_schemas(schema, reason):
    with pytest.raises(InvalidSchemaError, match=reason):
        parse(schema, {})


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        (record(field("a", default=None)), "the default of field 'a' is not a valid string"),
        (record(field("a", "int", default="x")), "not a valid int"),
        (record(field("a", "Order", default={})), "not a valid record Order"),
        (record(field("a-b")), "'a-b' is not a name"),
        (enum("X", "1"), "'1' is not a name"),
        (enum("X", "X"), "the symbol 'X' twice"),
        (enum("X", default="Y"), "not one of its symbols"),
        (record(field("a", enum("X")), field("b", enum("X"))), "defined twice"),
        (record(field("a", enum("X")), field("b", {"type": "Kind"})), "no object around it"),
        (record(field("a", {"type": {"type": "array", "items": "int"}})), "no object around it"),
        (record(field("a", {"type": "string", "personal": "a"})), "belongs on a field"),
    ],
)
def test_what_only_a_new_schema_is_refused_for(schema, reason):
    assert backward(schema, schema) == []
    with pytest.raises(InvalidSchemaError, match=reason):
        check_new(parse(schema, {}))


@pytest.mark.parametrize(
    "schema",
    [
        *(record(field("a", {"type": kind}, default=0)) for kind in ("int", "long", "float", "double")),
        record(field("a", ["null", {"type": "double"}], default="NaN")),
        *(decimal(*digits) for digits in [(2, 10), (0, 0), (-1, -1), ("9", "2"), (1.5, None)]),
        {"type": "bytes", "logicalType": "decimal"},
        {"type": "fixed", "name": "F", "size": 1, "logicalType": "decimal", "precision": 9},
        {"type": "string", "logicalType": "date"},
        {"type": "long", "logicalType": ["date"]},
    ],
)
def test_a_whole_number_is_a_default_for_a_real_and_an_invalid_logical_type_is_ignored(schema):
    check_new(parse(schema, {}))
    if "logicalType" in schema:
        plain = {key: value for key, value in schema.items() if key != "logicalType"}
        assert backward(schema, plain) == backward(plain, schema) == []


WORDS = st.sampled_from(["record", "enum", "fixed", "array", "map", "int", "bytes", "decimal", "A", "a.B", ""])
KEYS = "type name namespace fields symbols size items values default aliases logicalType precision scale"
JUNK = st.recursive(
    WORDS | st.integers(-1, 3) | st.none(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3),
    max_leaves=6,
)


@given(types(1), st.sampled_from(KEYS.split()), JUNK)
def test_a_mangled_schema_is_refused_or_can_read_itself(schema, key, junk):
    mangled = {**(schema if isinstance(schema, dict) else {"type": schema}), key: junk}
    try:
        parsed = parse(mangled, {})
    except InvalidSchemaError:
        return
    assert problems(parsed, parsed, Direction(new_reads=True)) == []


def test_spellings_of_one_schema_normalize_alike():
    short = record(field("a", {"type": "int"}), field("b", enum("X")), field("c", "Kind"), namespace="shop")
    full = record(
        field("a", "int"), field("b", enum("X", name="shop.Kind")), field("c", "shop.Kind"), name="shop.Order"
    )
    assert normalized(short) == normalized(dict(reversed(full.items())))
    assert normalized(short) != normalized({**short, "doc": "differs"})


def test_a_referenced_type_is_defined_once_where_it_is_first_used():
    money = record(field("cents", "long"), name="shop.Money")
    assert parse(record(field("a", "Money"), field("b", "Money"), namespace="shop"), {"shop.Money": money}) == record(
        field("a", money), field("b", "shop.Money"), name="shop.Order"
    )


def test_limits_on_size_and_nesting():
    assert document.load("[" * 100 + "]" * 100)
    for depth in (101, 100_000):
        with pytest.raises(InvalidSchemaError, match="deeper than the limit of 100"):
            document.load("[" * depth + "]" * depth)
    assert document.load('"int"'.ljust(document.MAX_SCHEMA_BYTES)) == "int"
    with pytest.raises(InvalidSchemaError) as refusal:
        document.load('"int"'.ljust(document.MAX_SCHEMA_BYTES + 1))
    assert refusal.value.code == Code.SCHEMA_TOO_LARGE


@pytest.mark.parametrize("text", ["{", "NaN", "1e999", r'"\ud800"'])
def test_text_that_is_not_json(text):
    with pytest.raises(InvalidSchemaError, match="not JSON"):
        document.load(text)
