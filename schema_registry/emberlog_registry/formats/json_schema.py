"""What makes a JSON Schema valid, and its translation to shapes.

A `$ref` resolves inside the document or in a registered reference. Nothing here can fetch a URL or open a file.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jsonschema
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from emberlog_registry.errors import InvalidSchemaError
from emberlog_registry.formats.document import dump, too_deep
from emberlog_registry.formats.json_patterns import unusable
from emberlog_registry.formats.json_shape import (
    ALL_TYPES,
    ANYTHING,
    DYNAMIC_REFS,
    NOTHING,
    NUMBERS,
    Choice,
    Shape,
    requiring,
    translate_unevaluated,
    value_key,
)
from emberlog_registry.formats.problem import StepBudget

MAX_MIXED_LIST = 2000  # jsonschema compares each pair of a list that it can't sort
MAX_APPLIED = 50_000  # with references expanded, which can double the count at every level

_DRAFTS: dict[str, tuple[int, Any]] = {
    "json-schema.org/draft-04/schema": (4, jsonschema.Draft4Validator),
    "json-schema.org/draft-06/schema": (6, jsonschema.Draft6Validator),
    "json-schema.org/draft-07/schema": (7, jsonschema.Draft7Validator),
    "json-schema.org/draft/2019-09/schema": (2019, jsonschema.Draft201909Validator),
    "json-schema.org/draft/2020-12/schema": (2020, jsonschema.Draft202012Validator),
}
_VALIDATORS = dict(_DRAFTS.values())
_DEFAULT_DRAFT = 7
_RARE_SINCE = {"not": 4, "contains": 6, "propertyNames": 6, "if": 7, "then": 7, "else": 7}


@dataclass(frozen=True)
class Parsed:
    root: Shape
    shapes: list[Shape]  # the unused definitions too


def parse(document: Any, referenced: Mapping[str, Any]) -> Parsed:
    """It takes every schema that has a meaning."""
    try:
        return _Translation(document, referenced).parsed
    except RecursionError:
        raise too_deep() from None
    except (ValueError, TypeError, AttributeError, OverflowError) as error:  # an `$id` or a pointer that is nonsense
        raise _invalid(str(error)) from None


def check_new(parsed: Parsed) -> None:
    """Refuses a parsed schema that may be stored or imported, but that no reader can validate a record by."""
    if _draft_of(parsed.root.source) is None:
        named = parsed.root.source["$schema"]
        raise _invalid(f"$schema must name draft 4, 6, 7, 2019-09 or 2020-12, not {named!r:.200}")
    patterns = [shape.source["pattern"] for shape in parsed.shapes if "pattern" in shape.source]
    patterns += [pattern for shape in parsed.shapes for pattern in shape.pattern_properties]
    if (pattern := unusable(patterns)) is not None:
        raise _invalid(f"{pattern!r:.200} is not a regular expression of ECMA-262, or is too large")
    counts: dict[Shape, int] = {}
    try:
        if any(_applied(shape, counts) > MAX_APPLIED for shape in parsed.shapes):
            raise _invalid(f"it applies more than {MAX_APPLIED:,} schemas to one value, or a $ref leads back to itself")
    except RecursionError:
        raise too_deep() from None


def _applied(shape: Shape, counts: dict[Shape, int]) -> int:
    if shape not in counts:
        counts[shape] = MAX_APPLIED  # for a loop that comes back here
        counts[shape] = 1 + sum(_applied(inner, counts) for inner in shape.beside())
    return counts[shape]


def normalized(document: Any) -> str:
    return dump(document, sort_keys=True)


class _Translation:
    def __init__(self, document: Any, referenced: Mapping[str, Any]) -> None:
        self._shapes: dict[int, Shape] = {}  # by the identity of their source
        self._unresolved: list[tuple[Shape, str, Any, int]] = []
        documents = {**referenced, "": document}
        self._unevaluated: list[tuple[Shape, str, Shape]] = []
        drafts = {name: _draft_of(one) or _DEFAULT_DRAFT for name, one in documents.items()}
        for name, one in documents.items():
            _check(dump(one), drafts[name])
        resources = {name: _specification(drafts[name]).create_resource(one) for name, one in documents.items()}
        self._registry = Registry[Any]().with_resources(resources.items()).crawl()
        # A dynamic reference can only lead elsewhere than a plain one if there is another resource.
        self._is_one_resource = not referenced and not any(_has_id(one) for one in resources[""].subresources())
        shapes = {
            name: self._shape(one, self._registry.resolver(name), drafts[name]) for name, one in documents.items()
        }
        while self._unresolved:
            self._resolve(*self._unresolved.pop())
        budget = StepBudget()
        for shape, keyword, rest in self._unevaluated:
            translate_unevaluated(shape, keyword, rest, budget)
        for shape in self._shapes.values():
            if shape.frozen_by in DYNAMIC_REFS.values():
                shape.surroundings = list(shapes.values())
        self.parsed = Parsed(shapes[""], list(self._shapes.values()))

    def _resolve(self, shape: Shape, ref: str, resolver: Any, draft: int) -> None:
        # A reference's name is the `$ref` as written, whatever `$id` surrounds it.
        for attempt in [resolver] if ref.startswith("#") else [resolver, self._registry.resolver()]:
            try:
                target = attempt.lookup(ref)
            except Unresolvable:
                continue
            if id(target.contents) not in self._shapes:
                _check(dump(target.contents), draft)
            shape.all_of.append(self._shape(target.contents, target.resolver, draft))
            return
        raise _invalid(f"the $ref {ref!r} is neither in the schema nor among its references, and is never fetched")

    def _shape(self, node: Any, resolver: Any, draft: int) -> Shape:
        if isinstance(node, bool):
            return ANYTHING if node else NOTHING
        if id(node) in self._shapes:
            return self._shapes[id(node)]
        resolver = resolver.in_subresource(_specification(draft).create_resource(node))
        shape = self._shapes[id(node)] = Shape(draft=draft)

        def child(inner: Any) -> Shape:
            return self._shape(inner, resolver, draft)

        for definition in (
            *node.get("definitions", {}).values(),
            *(node.get("$defs", {}) if draft > 7 else {}).values(),
        ):
            child(definition)
        if "$ref" in node:
            if not isinstance(node["$ref"], str):  # which draft 4's own schema lets through
                raise _invalid("a $ref must be a string")
            self._unresolved.append((shape, node["$ref"], resolver, draft))
            if draft <= 7:  # where the keywords beside a $ref are ignored
                shape.source = {key: node[key] for key in ("$schema", "$ref", "default") if key in node}
                return shape
        if (dynamic := DYNAMIC_REFS.get(draft)) in node:
            if self._is_one_resource:
                self._unresolved.append((shape, node[dynamic], resolver, draft))
            else:
                shape.frozen_by = dynamic
        shape.source = node
        _translate_values(shape, node, draft)
        shape.all_of += map(child, node.get("allOf", ()))
        for keyword in ("anyOf", "oneOf"):
            if keyword in node:  # each branch needs an identity of its own, which `true` and `false` lack
                branches = [
                    Shape(types=child(one).types) if isinstance(one, bool) else child(one) for one in node[keyword]
                ]
                shape.choices.append(Choice(branches, exclusive=keyword == "oneOf"))
        shape.rare = {name: child(node[name]) for name, since in _RARE_SINCE.items() if name in node and draft >= since}
        _translate_containers(shape, node, draft, child)
        for keyword in ("unevaluatedProperties", "unevaluatedItems") if draft > 7 else ():
            if keyword in node:
                self._unevaluated.append((shape, keyword, child(node[keyword])))
        return shape


def _translate_values(shape: Shape, node: dict[str, Any], draft: int) -> None:
    declared = node.get("type", ALL_TYPES)
    names = {declared} if isinstance(declared, str) else set(declared)
    names |= {"whole"} if "integer" in names and draft > 4 else set()
    shape.types = ALL_TYPES & (names | NUMBERS if "number" in names else names)
    if "enum" in node:
        shape.values = {value_key(value): value for value in node["enum"]}
    if "const" in node and draft >= 6:
        key = value_key(node["const"])
        shape.values = {key: node["const"]} if shape.values is None or key in shape.values else {}


def _translate_containers(shape: Shape, node: dict[str, Any], draft: int, child: Any) -> None:
    shape.properties = {name: child(inner) for name, inner in node.get("properties", {}).items()}
    shape.pattern_properties = {name: child(inner) for name, inner in node.get("patternProperties", {}).items()}
    for keyword in ("dependencies",) if draft <= 7 else ("dependentRequired", "dependentSchemas"):
        for name, inner in node.get(keyword, {}).items():
            shape.dependencies.setdefault(name, []).append(
                requiring(*inner) if isinstance(inner, list) else child(inner)
            )
    first, rest = ("items", "additionalItems") if isinstance(node.get("items"), list) else ("prefixItems", "items")
    shape.first_items = list(map(child, node.get(first, ()))) if first == "items" or draft >= 2020 else []
    shape.other_properties = child(node["additionalProperties"]) if "additionalProperties" in node else None
    shape.other_items = child(node[rest]) if rest in node else None
    if draft > 7:
        shape.contained = node.get("minContains", 1), node.get("maxContains", math.inf)


def _has_id(resource: Any) -> bool:
    return resource.id() is not None or any(map(_has_id, resource.subresources()))


def _draft_of(document: Any) -> int | None:
    if not isinstance(document, dict) or "$schema" not in document:
        return _DEFAULT_DRAFT
    address = str(document["$schema"]).partition("://")[2].rstrip("#")
    if address == "json-schema.org/schema":
        return _DEFAULT_DRAFT
    return _DRAFTS[address][0] if address in _DRAFTS else None


def _specification(draft: int) -> Any:
    return specification_with(_VALIDATORS[draft].META_SCHEMA["$schema"])


@lru_cache(maxsize=64)  # the slow step, and one request needs it several times
def _check(text: str, draft: int) -> None:
    document = json.loads(text)
    _check_lists(document)
    try:
        _VALIDATORS[draft].check_schema(document, format_checker=None)  # which takes patterns for Python's
    except jsonschema.SchemaError as error:
        cause = error.context[0] if error.context else error
        raise _invalid(f"at {cause.json_path!r}, {cause.message[:300]}") from None


def _check_lists(document: Any) -> None:
    pending, pairs = [document], 0
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            pending += node.values()
        elif isinstance(node, list) and not any(
            {type(item) for item in node} <= kinds for kinds in ({str}, {int, float})
        ):
            pending += node
            pairs += len(node) ** 2
    if pairs > MAX_MIXED_LIST**2:
        raise InvalidSchemaError(
            f"the schema's lists of objects exceed the limit of one with {MAX_MIXED_LIST:,} entries"
        )


def _invalid(reason: str) -> InvalidSchemaError:
    return InvalidSchemaError(f"invalid JSON Schema: {reason}")
