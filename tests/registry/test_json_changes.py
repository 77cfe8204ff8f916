"""Random changes to random JSON Schemas, with the `jsonschema` library as the judge of what each schema allows."""

import copy
import random

import jsonschema
import pytest

from emberlog_registry.formats.json_inclusion import problems
from emberlog_registry.formats.json_schema import parse
from emberlog_registry.formats.problem import Direction

DRAFTS = {4: jsonschema.Draft4Validator, 7: jsonschema.Draft7Validator, 2020: jsonschema.Draft202012Validator}
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
SCALARS = [None, True, False, 0, 1, 1.0, 2, 3, 1.5, "", "a", "ab", "b"]
VALUES = [
    *SCALARS,
    *([], [1.0], {}, {"a": 1}, [1, 1], [1, "a"], ["a", 1], [None, 1.5, 2], [[1]], [{"a": 1}], {"a": [1]}),
    *({"a": 1, "b": "a"}, {"a": "a", "b": 1}, {"a": "a", "c": None}, {"a": {"a": 1}}, {"a": {}}, {"ab": 2}),
    *([scalar] for scalar in SCALARS[::2]),
    *({name: scalar} for name in "abc" for scalar in (None, 0, 2, 1.5, "a")),
]
LOWER = ["minimum", "minLength", "minItems", "minProperties"]
UPPER = ["maximum", "maxLength", "maxItems", "maxProperties"]


@pytest.fixture(autouse=True)
def no_check_against_the_draft(monkeypatch):
    """It would take most of the time, and these schemas are valid as they are made."""
    monkeypatch.setattr("emberlog_registry.formats.json_schema._check", lambda *_: None)


def random_schema(rng, draft, depth, refs=("#/definitions/shared",)):
    def same():
        return random_schema(rng, draft, depth - 1, refs[:1])

    def inner():
        return random_schema(rng, draft, depth - 1, refs and (refs[0], "#"))

    makers = {
        "type": lambda: rng.sample(TYPES, rng.randint(1, 3)),
        "enum": lambda: [VALUES[index] for index in rng.sample([*range(5), *range(6, 17)], rng.randint(1, 3))],
        "pattern": lambda: rng.choice(["^a", "b$", "(?=a)"]),
        "required": lambda: rng.sample("ab", 1),
        "uniqueItems": lambda: True,
    }
    numbers = [*LOWER, *UPPER, "multipleOf", *(["exclusiveMinimum", "exclusiveMaximum"] if draft > 4 else [])]
    makers |= {keyword: lambda: rng.randint(1, 2) for keyword in (*numbers, "minContains", "maxContains")}
    makers |= {"const": lambda: rng.choice(SCALARS)} | ({"$ref": lambda: rng.choice(refs)} if refs else {})
    if depth:
        makers |= dict.fromkeys(["not", "if", "then", "else"], same)
        makers |= dict.fromkeys(["items", "contains", "propertyNames"], inner)
        for keyword in ("additionalProperties", "unevaluatedProperties", "unevaluatedItems"):
            makers[keyword] = lambda: rng.choice([False, inner()])
        makers |= {keyword: lambda: [same(), same()] for keyword in ("anyOf", "oneOf", "allOf")}
        makers["prefixItems" if draft == 2020 else "items"] = lambda: [inner()]
        makers["properties"] = lambda: {name: inner() for name in rng.sample("ab", rng.randint(1, 2))}
        makers["patternProperties"] = lambda: {rng.choice(["^a", "[ac]", "(?=b)"]): inner()}
        makers["dependentSchemas" if draft == 2020 else "dependencies"] = lambda: {"a": same()}
        makers["dependentRequired" if draft == 2020 else "additionalItems"] = lambda: {"a": ["b"]}
    favoured = ["type", "properties", "additionalProperties", "anyOf", "oneOf"][: 5 if depth else 1]
    return {keyword: makers[keyword]() for keyword in rng.sample([*makers, *favoured * 4], rng.randint(1, 3))}


def document(rng, draft):
    shared = {"definitions": {"shared": random_schema(rng, draft, 1, ())}}
    return random_schema(rng, draft, 2) | shared | {"$schema": DRAFTS[draft].META_SCHEMA["$schema"]}


def places(schema, keywords):
    """Returns the schema and those inside it under the given keywords."""
    found = [schema]
    for one in found:
        for inner in (one[keyword] for keyword in keywords if keyword in one):
            is_by_name = any(inner is one.get(keyword) for keyword in BY_NAME)
            inner = list(inner.values()) if is_by_name else inner if isinstance(inner, list) else [inner]
            found += [each for each in inner if isinstance(each, dict)]
    return found


BY_NAME = ["properties", "patternProperties", "dependencies", "dependentSchemas", "definitions"]
# A wider schema in one of these places makes the whole wider.
WIDENING = [*BY_NAME[:4], "additionalProperties", "items", "prefixItems", "anyOf", "allOf", "then", "else"]
EVERY = [*WIDENING, "definitions", "oneOf", "not", "if", "contains", "propertyNames", "unevaluatedProperties"]


def changed(rng, schema, draft):
    schema = copy.deepcopy(schema)
    place = rng.choice(places(schema, EVERY))
    removable = [keyword for keyword in place if keyword not in ("definitions", "$schema")]
    if draft < 2020 and "const" not in str(schema) and "exclusive" not in str(schema) and rng.random() < 0.2:
        schema["$schema"] = DRAFTS[4 + 7 - draft].META_SCHEMA["$schema"]
    elif rng.random() < 0.3:
        del place[rng.choice(removable)]
    else:
        place |= random_schema(rng, draft, 1, ())
    return schema


def widened(rng, schema):
    schema = copy.deepcopy(schema)
    place = rng.choice(places(schema, WIDENING))
    keyword = rng.choice([keyword for keyword in place if keyword not in ("definitions", "$schema")])
    if rng.random() < 0.2 and place is not schema:
        inner = dict(place)
        place.clear()
        place["anyOf"] = [{"type": "null"}, inner]
    elif keyword in LOWER or keyword in UPPER:
        place[keyword] += 1 if keyword in UPPER else -1
    elif keyword in ("type", "enum", "anyOf"):
        extra = {"type": rng.choice(TYPES), "enum": "new", "anyOf": {"minimum": 2}}[keyword]
        place[keyword] += [] if extra in place[keyword] else [extra]
    elif keyword == "oneOf" and "anyOf" not in place:
        place["anyOf"] = place.pop("oneOf")
    elif place.get("additionalProperties") is False and "patternProperties" not in place:
        place.setdefault("properties", {})["c"] = {"type": "integer"}
    elif keyword not in ("$ref", "minContains") and not {"additionalProperties", "items"} & (place.keys() - {keyword}):
        del place[keyword]
    return schema


def refusals(reader, writer):
    return problems(parse(reader, {}), parse(copy.deepcopy(writer), {}), Direction(new_reads=True))


def assert_allows_no_less(reader, writer):
    reads, writes = (jsonschema.validators.validator_for(one)(one).is_valid for one in (reader, writer))
    assert not [value for value in VALUES if writes(value) and not reads(value)], (reader, writer)


ROUNDS = pytest.mark.parametrize("seeds", [range(150), pytest.param(range(150, 1500), marks=pytest.mark.slow)])


@ROUNDS
def test_an_approved_change_loses_no_value(seeds):
    approved = 0
    for rng in map(random.Random, seeds):
        old = document(rng, draft := rng.choice(list(DRAFTS)))
        new = changed(rng, old, draft) if rng.random() < 0.8 else document(rng, rng.choice(list(DRAFTS)))
        for reader, writer in ((new, old), (old, new)):
            if not refusals(reader, writer):
                approved += 1
                assert_allows_no_less(reader, writer)
    assert len(seeds) / 2 < approved < len(seeds) * 3 / 2


@ROUNDS
def test_a_plain_widening_is_approved(seeds):
    for rng in map(random.Random, seeds):
        old = document(rng, rng.choice(list(DRAFTS)))
        assert refusals(old, old) == [], old
        # Through these two, a wider part can make the whole narrower.
        if "'#'" not in str(old) and "unevaluated" not in str(old):
            new = widened(rng, old)
            assert refusals(new, old) == [], (new, old)
            assert_allows_no_less(new, old)
