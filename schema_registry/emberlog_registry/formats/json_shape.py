"""A JSON Schema as a graph of shapes: one spelling for all drafts, with each `$ref` turned into an edge.

`Facts` are what is known of a value that fits several shapes at once, and which simple keywords that satisfies.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any

from pydantic_core import SchemaError, SchemaValidator, core_schema

from emberlog_registry.formats.document import dump
from emberlog_registry.formats.problem import StepBudget

# "number" is "integer" and "fraction", so that no two types overlap.
ALL_TYPES = frozenset({"null", "boolean", "integer", "fraction", "string", "array", "object"})
NUMBERS = frozenset({"integer", "fraction"})

_SIZED = {"string": "Length", "array": "Items", "object": "Properties"}
_STEPS_TO_COMPILE = 1000


@dataclass(eq=False)
class Shape:
    """A value fits when it meets the shape's own keywords, fits all of `all_of`, and fits one in each of `choices`."""

    source: dict[str, Any] = field(default_factory=dict)  # the keywords that need no translation are read from here
    types: frozenset[str] = ALL_TYPES
    values: dict[str, Any] | None = None  # enum and const, by `value_key`
    all_of: list["Shape"] = field(default_factory=list)
    choices: list[list["Shape"]] = field(default_factory=list)  # anyOf and oneOf
    properties: dict[str, "Shape"] = field(default_factory=dict)
    pattern_properties: dict[str, "Shape"] = field(default_factory=dict)
    other_properties: "Shape | None" = None
    dependent_required: dict[str, list[str]] = field(default_factory=dict)
    dependent_schemas: dict[str, "Shape"] = field(default_factory=dict)
    first_items: list["Shape"] = field(default_factory=list)
    other_items: "Shape | None" = None
    rare: dict[str, "Shape"] = field(default_factory=dict)  # not, if, then, else, contains, propertyNames
    frozen_by: str | None = None  # a keyword whose meaning depends on its surroundings, so that we can't reason on it

    @cached_property
    def text(self) -> str:
        return dump(self.source, sort_keys=True)

    def item(self, index: int) -> "Shape":
        return self.first_items[index] if index < len(self.first_items) else self.other_items or ANYTHING


ANYTHING = Shape()
NOTHING = Shape(types=frozenset())


def value_key(value: Any) -> str:
    return dump(int(value) if type_of(value) == "integer" else value, sort_keys=True)


def type_of(value: Any) -> str:
    if isinstance(value, float):
        return "integer" if value.is_integer() else "fraction"
    return {bool: "boolean", int: "integer", str: "string", list: "array", dict: "object"}.get(type(value), "null")


class Patterns:
    """Matches in linear time, so that a user's pattern can't stall the registry."""

    def __init__(self, budget: StepBudget) -> None:
        self._budget = budget
        self._compiled: dict[str, SchemaValidator | None] = {}

    def matches(self, pattern: str, text: str) -> bool | None:
        """None for a pattern that needs backtracking."""
        self._budget.spend()
        if pattern not in self._compiled:
            self._budget.spend(_STEPS_TO_COMPILE)
            try:
                self._compiled[pattern] = SchemaValidator(
                    core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")
                )
            except SchemaError:
                self._compiled[pattern] = None
        compiled = self._compiled[pattern]
        return None if compiled is None else compiled.isinstance_python(text)


def parts_of(shapes: Iterable[Shape]) -> tuple[Shape, ...]:
    """The shapes with all that they include, each once."""
    found: dict[Shape, None] = {}
    pending = list(shapes)
    for shape in pending:
        if shape not in found and shape is not ANYTHING:
            found[shape] = None
            pending += shape.all_of
    return tuple(found)


class Facts:
    def __init__(self, shapes: Iterable[Shape]) -> None:
        self.parts = parts_of(shapes)

    @cached_property
    def values(self) -> dict[str, Any] | None:
        """Every value possible, if they are listed."""
        listed = sorted((part.values for part in self.parts if part.values is not None), key=len)
        if not listed:
            return None
        types = self._declared_types
        return {
            key: value
            for key, value in listed[0].items()
            if type_of(value) in types and all(key in one for one in listed)
        }

    @cached_property
    def types(self) -> frozenset[str]:
        return self._declared_types if self.values is None else frozenset(map(type_of, self.values.values()))

    @cached_property
    def _declared_types(self) -> frozenset[str]:
        return ALL_TYPES.intersection(*(part.types for part in self.parts))

    @cached_property
    def required(self) -> set[str]:
        return {name for names in self.declared("required") for name in names}

    def declared(self, keyword: str) -> list[Any]:
        return [part.source[keyword] for part in self.parts if keyword in part.source]

    def property(self, name: str, patterns: Patterns) -> Iterator[Shape]:
        """The shapes that a property surely fits."""
        for part in self.parts:
            matches = {pattern: patterns.matches(pattern, name) for pattern in part.pattern_properties}
            yield from (part.pattern_properties[pattern] for pattern, match in matches.items() if match)
            if name in part.properties:
                yield part.properties[name]
            elif part.other_properties and all(match is False for match in matches.values()):
                yield part.other_properties

    def unmet(self, reader: Shape, patterns: Patterns) -> Iterator[str]:
        """The reader's limits that such a value might break, as they are written."""
        for keyword, implied in self._limits(reader.source, patterns):
            if not implied:
                yield f"{keyword} {dump(reader.source[keyword])}"

    def _limits(self, wanted: dict[str, Any], patterns: Patterns) -> Iterator[tuple[str, bool]]:
        for kind, size in _SIZED.items():
            for keyword, sign in ((f"min{size}", -1), (f"max{size}", 1)):
                if keyword in wanted and kind in self.types:
                    limit = sign * wanted[keyword]
                    known = [0 if sign < 0 else math.inf, *(sign * one for one in self.declared(keyword))]
                    yield keyword, min(known) <= limit or self._all({kind}, lambda value: sign * len(value) <= limit)  # noqa: B023
        if self.types & NUMBERS:
            yield from self._number_limits(wanted)
        if "pattern" in wanted and "string" in self.types:
            pattern = wanted["pattern"]
            matching = self._all({"string"}, lambda value: patterns.matches(pattern, value))
            yield "pattern", matching or pattern in self.declared("pattern")
        if wanted.get("uniqueItems") and "array" in self.types:
            yield "uniqueItems", any(self.declared("uniqueItems"))

    def _number_limits(self, wanted: dict[str, Any]) -> Iterator[tuple[str, bool]]:
        listed = [value for value in (self.values or {}).values() if type_of(value) in NUMBERS]
        for sign in (-1, 1):
            known = [bound for part in self.parts for _, bound in _bounds(part.source, sign)]
            known += [(max(sign * value for value in listed), True)] if listed else []
            for keyword, bound in _bounds(wanted, sign):
                yield keyword, any(one <= bound for one in known)
        if "multipleOf" in wanted:
            step = Fraction(str(wanted["multipleOf"]))

            def is_multiple(number: float) -> bool:
                return Fraction(str(number)) % step == 0

            steps = self.declared("multipleOf") + ([] if "fraction" in self.types else [1])
            yield "multipleOf", any(map(is_multiple, steps)) or self._all(NUMBERS, is_multiple)

    def _all(self, types: Iterable[str], holds: Callable[[Any], object]) -> bool:
        return self.values is not None and all(
            holds(value) for value in self.values.values() if type_of(value) in types
        )


def _bounds(source: dict[str, Any], sign: int) -> Iterator[tuple[str, tuple[float, bool]]]:
    """Each as (limit, inclusive), with lower limits negated, so that the smaller is always the tighter."""
    plain, exclusive = ("minimum", "exclusiveMinimum") if sign < 0 else ("maximum", "exclusiveMaximum")
    if plain in source:
        yield plain, (sign * source[plain], source.get(exclusive) is not True)  # a flag in draft 4
    if not isinstance(source.get(exclusive, False), bool):
        yield exclusive, (sign * source[exclusive], False)
