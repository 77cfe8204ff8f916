import json
import re
import socket

import pytest

from emberlog_connectors.formats.json_schema import SchemaValidator
from emberlog_registry.errors import InvalidSchemaError
from emberlog_registry.formats.json_inclusion import problems
from emberlog_registry.formats.json_schema import check_new, parse
from emberlog_registry.formats.problem import Direction

STRING, INTEGER, NUMBER, NULL = ({"type": name} for name in ("string", "integer", "number", "null"))
DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_2020 = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


def backward(new, old, referenced=None):
    return problems(parse(new, referenced or {}), parse(old, referenced or {}), Direction(new_reads=True))


def opened(**properties):
    return {"type": "object", "properties": properties}


def closed(**properties):
    return opened(**properties) | {"additionalProperties": False}


def tree(value):
    return closed(value=value, children={"type": "array", "items": {"$ref": "#"}})


@pytest.mark.parametrize(
    ("narrow", "wide", "refusal"),
    [
        (opened(a=STRING, b=STRING), opened(a=STRING), "field 'b' is not in the old schema, which is open"),
        (closed(a=STRING), closed(a=STRING, b=STRING), "field 'b' is in the old schema, and the new schema is closed"),
        (closed(a=STRING), opened(a=STRING), "the top level allows more .* additionalProperties"),
        (closed(a=STRING) | {"required": ["a"]}, closed(a=STRING), "field 'a' is required .* give it a default"),
        (closed(n_a=INTEGER), closed() | {"patternProperties": {"^n_": NUMBER}}, "field 'n_a' can be a number with"),
        (closed(a=INTEGER), opened() | {"additionalProperties": NUMBER}, "field 'a' can be a number with"),
        (opened(a=STRING), opened(a={"type": ["string", "null"]}), "field 'a' can be null"),
        (opened(a=STRING), opened(a={"oneOf": [NULL, STRING]}), "field 'a' can be null"),
        ({"anyOf": [NULL, closed(a=INTEGER)]}, {"anyOf": [closed(a=NUMBER), NULL]}, "field 'a' can be a number with"),
        ({"enum": ["a"]}, {"enum": ["a", "b"]}, 'can be "b" in the old schema'),
        ({"enum": ["ab"]}, STRING | {"maxLength": 2, "pattern": "^a"}, "can be other values"),
        (STRING | {"maxLength": 3}, STRING | {"maxLength": 4}, "has maxLength 3 in the new schema"),
        (STRING | {"pattern": "^a"}, STRING, 'has pattern "\\^a"'),
        (NUMBER | {"exclusiveMinimum": 0}, NUMBER | {"minimum": 0}, "has exclusiveMinimum 0"),
        (DRAFT_4 | {"maximum": 1, "exclusiveMaximum": True}, DRAFT_4 | {"maximum": 1}, "has maximum 1"),
        (NUMBER | {"multipleOf": 0.1}, NUMBER | {"multipleOf": 0.01}, "has multipleOf 0.1"),
        (
            {"items": [STRING], "additionalItems": False},
            {"items": [STRING, NULL], "additionalItems": False},
            r"'\[1\]'",
        ),
        (DRAFT_2020 | {"prefixItems": [INTEGER]}, {"items": [NUMBER]}, r"field '\[0\]'"),
        (DRAFT_2020 | opened() | {"unevaluatedProperties": False}, closed(a=STRING), "field 'a' is in the old"),
        ({"allOf": [opened(a=STRING), opened(b=STRING)]}, opened(a=STRING), "field 'b'"),
        ({"not": NUMBER}, {"not": INTEGER}, "has 'not'"),
        ({"dependencies": {"a": ["b", "c"]}}, {"dependencies": {"a": ["b"]}}, "a dependency of 'a'"),
        (tree(INTEGER), tree(NUMBER), "field 'value' can be a number with"),
    ],
)
def test_a_schema_may_widen_but_not_narrow(narrow, wide, refusal):
    assert backward(wide, narrow) == []
    assert re.search(refusal, "; ".join(backward(narrow, wide)))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (opened(), opened(a={"description": "anything"})),
        (closed(), closed(a=STRING | {"default": ""}) | {"required": ["a"]}),
        (STRING, STRING | {"title": "Name", "format": "email"}),
        ({"type": ["string", "null"]}, {"oneOf": [NULL, STRING]}),
        (closed(a=STRING), closed(a={"$ref": "#/$defs/text"}) | {"$defs": {"text": STRING}}),
        ({"oneOf": [{"const": n} for n in range(1000)]}, {"oneOf": [{"const": n} for n in range(1001)]}),
    ],
)
def test_other_changes_that_pass(old, new):
    assert backward(new, old) == []


def test_a_keyword_that_depends_on_its_surroundings_must_stay_as_it_is():
    def extended(base):
        return DRAFT_2020 | {
            "anyOf": [{"$ref": "#/$defs/base"}],
            "unevaluatedProperties": False,
            "$defs": {"base": base},
        }

    assert backward(extended(opened(a=STRING)), extended(opened(a=STRING))) == []
    assert "'unevaluatedProperties'" in backward(extended(opened()), extended(opened(a={})))[0]


def test_references_resolve_by_name_under_any_id():
    money = {"definitions": {"cents": INTEGER}, "$id": "https://example.com/other/money"} | closed(
        cents={"$ref": "#/definitions/cents"}
    )
    order = {"$id": "https://example.com/order"} | closed(
        total={"$ref": "money.json"}, tip={"$ref": "money.json#/definitions/cents"}
    )
    assert backward(order, closed(total=closed(cents=INTEGER), tip=INTEGER), {"money.json": money}) == []
    assert "field 'total.cents'" in backward(order, closed(total=closed(cents=NUMBER)), {"money.json": money})[0]


def test_a_ref_is_never_fetched(tmp_path):
    (file := tmp_path / "schema.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        for ref in (f"http://127.0.0.1:{server.getsockname()[1]}/schema.json", file.as_uri(), str(file)):
            with pytest.raises(InvalidSchemaError, match="never fetched"):
                parse({"definitions": {"unused": {"$ref": ref}}}, {})
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        (opened(a={"type": "text"}), r"properties.a.type.*'text' is not one of"),
        ([], "is not of type"),
        ({"pattern": "("}, "is not a regular expression"),
        ({"anyOf": [NULL, {"$ref": "#"}]}, "leads back to itself"),
        ({"$schema": "http://example.com/mine"}, "must name draft"),
        ({"$ref": "#/definitions/absent"}, "neither in the schema"),
        ({"$ref": "#/required/0", "required": ["a"]}, "is not of type"),
        ({"$ref": "#/required/x", "required": ["a"]}, "invalid JSON Schema"),
        ({"$id": "http://[", "$ref": "x"}, "invalid JSON Schema"),
        (DRAFT_4 | {"$ref": 5}, "must be a string"),
        (DRAFT_4 | {"enum": [{"n": n} for n in range(2001)]}, "limit of one with 2,000 entries"),
    ],
)
def test_invalid_schemas(schema, reason):
    with pytest.raises(InvalidSchemaError, match=reason):
        check_new(parse(schema, {}))


@pytest.mark.parametrize(
    ("pattern", "fits", "misfits"),
    [
        (r"^\p{L}+$", "Åsa", "a1"),
        (r"^(?<y>\d{4})$", "2031", "٢٠٣١"),
        ("^a$", "a", "a\n"),
        (r"^[\w-.]+$", "a-.", "é"),
        ("^{a}$", "{a}", "a"),
        ("^[^]$", "\n", ""),
    ],
)
def test_the_registry_and_the_reader_match_patterns_as_ecma_262_does(pattern, fits, misfits):
    schema = {"pattern": pattern}
    check_new(parse(schema, {}))
    assert [bool(backward(schema, {"const": text})) for text in (fits, misfits)] == [False, True]
    assert list(SchemaValidator(schema, {}).problems([json.dumps(text).encode() for text in (fits, misfits)])) == [1]


def test_a_slow_pattern_and_a_huge_comparison_end(monkeypatch):
    monkeypatch.setattr("emberlog_registry.formats.problem.MAX_COMPARISON_STEPS", 5000)
    slow = {"patternProperties": {"^(a+)+$": STRING}, "properties": {"a" * 100 + "!": NULL}}
    assert backward(slow, slow) == []
    old, new = (
        {"anyOf": [{"minimum": n, "maximum": n, "title": title} for n in range(200)]} for title in ("old", "new")
    )
    with pytest.raises(InvalidSchemaError, match="limit of 5,000 steps"):
        backward(new, old)
