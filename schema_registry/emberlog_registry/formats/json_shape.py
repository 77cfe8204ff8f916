"""A JSON Schema as a graph of shapes: one spelling for all drafts, with each `$ref` turned into an edge."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from emberlog_registry.formats.document import dump
from emberlog_registry.formats.problem import StepBudget

# No two types overlap. A "whole" number is written like 1.0, which is an integer in every draft but the fourth.
NUMBERS = frozenset({"integer", "whole", "fraction"})
ALL_TYPES = NUMBERS | {"null", "boolean", "string", "array", "object"}
DYNAMIC_REFS = {2019: "$recursiveRef", 2020: "$dynamicRef"}


@dataclass(eq=False)
class Shape:
    """A value fits when it meets the shape's own keywords, fits all of `all_of`, and satisfies each of `choices`."""

    source: dict[str, Any] = field(default_factory=dict)  # the keywords that need no translation are read from here
    draft: int = 0  # or 0 for a shape that no schema spells out
    types: frozenset[str] = ALL_TYPES
    values: dict[str, Any] | None = None  # enum and const, by `value_key`
    all_of: list["Shape"] = field(default_factory=list)
    choices: list["Choice"] = field(default_factory=list)
    properties: dict[str, "Shape"] = field(default_factory=dict)
    pattern_properties: dict[str, "Shape"] = field(default_factory=dict)
    other_properties: "Shape | None" = None
    dependencies: dict[str, list["Shape"]] = field(default_factory=dict)  # what an object with that property fits
    first_items: list["Shape"] = field(default_factory=list)
    other_items: "Shape | None" = None
    rare: dict[str, "Shape"] = field(default_factory=dict)  # not, if, then, else, contains, propertyNames
    contained: tuple[float, float] = (1, math.inf)  # how many items fit `contains`
    frozen_by: str | None = None  # a keyword whose meaning depends on its surroundings, so that we can't reason on it
    surroundings: list["Shape"] = field(default_factory=list)  # what else that meaning depends on

    @cached_property
    def text(self) -> str:
        return dump(self.source, sort_keys=True)

    def item(self, index: int) -> "Shape":
        return self.first_items[index] if index < len(self.first_items) else self.other_items or ANYTHING

    def beside(self) -> list["Shape"]:
        """Returns the shapes that this one applies to the same value."""
        conditions = [self.rare[name] for name in ("not", "if", "then", "else") if name in self.rare]
        groups = [*(choice.branches for choice in self.choices), *self.dependencies.values()]
        return [*self.all_of, *conditions, *(shape for group in groups for shape in group)]

    def reachable(self) -> list["Shape"]:
        found, seen = [self], {self}
        for shape in found:
            named = (*shape.properties.values(), *shape.pattern_properties.values(), *shape.rare.values())
            others = filter(None, (shape.other_properties, shape.other_items))
            for inner in (*shape.beside(), *named, *shape.first_items, *others, *shape.surroundings):
                if inner not in seen:
                    seen.add(inner)
                    found.append(inner)
        return found


@dataclass(eq=False)
class Choice:
    """`anyOf`, or `oneOf` if exclusive."""

    branches: list[Shape]
    exclusive: bool

    @cached_property
    def members(self) -> frozenset[Shape]:
        return frozenset(self.branches)

    @cached_property
    def by_text(self) -> dict[str, Shape]:
        return {branch.text: branch for branch in self.branches}

    @cached_property
    def _by_value(self) -> dict[str | None, list[Shape]]:
        index: dict[str | None, list[Shape]] = {}
        for branch in self.branches:
            for key in [None] if branch.values is None else branch.values:
                index.setdefault(key, []).append(branch)
        return index

    def open_to(self, values: Iterable[str] | None) -> list[Shape]:
        """Returns the branches without those that list only other values."""
        if values is None:
            return self.branches
        return list(dict.fromkeys(branch for key in (*values, None) for branch in self._by_value.get(key, ())))


ANYTHING = Shape()
NOTHING = Shape(types=frozenset())
OF_TYPE = {name: Shape(types=frozenset({name})) for name in ALL_TYPES}


def requiring(*names: str) -> Shape:
    return Shape({"required": list(names)})


def exactly(value: Any) -> Shape:
    """Returns the shape of one value, with keywords that say all there is to know of it."""
    shape = Shape(values={value_key(value): value})
    if isinstance(value, dict):
        shape.source = {"required": list(value)}
        shape.properties, shape.other_properties = {name: exactly(inner) for name, inner in value.items()}, NOTHING
    elif isinstance(value, list):
        shape.source = {"minItems": len(value), "uniqueItems": len(set(map(value_key, value))) == len(value)}
        shape.first_items, shape.other_items = list(map(exactly, value)), NOTHING
    return shape


def value_key(value: Any) -> str:
    """Equal for the values that JSON Schema counts as equal, such as [1] and [1.0]."""

    def plain(inner: Any) -> Any:
        if isinstance(inner, dict):
            return {name: plain(item) for name, item in inner.items()}
        if isinstance(inner, list):
            return list(map(plain, inner))
        return int(inner) if type_of(inner) == "integer" else inner

    return dump(plain(value), sort_keys=True)


def type_of(value: Any) -> str:
    if isinstance(value, float):
        return "integer" if value.is_integer() else "fraction"
    return {bool: "boolean", int: "integer", str: "string", list: "array", dict: "object"}.get(type(value), "null")


def parts_of(shapes: Iterable[Shape]) -> tuple[Shape, ...]:
    """The shapes with all that they include, each once."""
    found: dict[Shape, None] = {}
    pending = list(shapes)
    for shape in pending:
        if shape not in found and shape is not ANYTHING:
            found[shape] = None
            pending += shape.all_of
    return tuple(found)


def translate_unevaluated(shape: Shape, keyword: str, rest: Shape, budget: StepBudget) -> None:
    """Where the same schemas apply to every value, "unevaluated" is "additional" to all that they name."""
    parts, of_items = parts_of([shape]), keyword == "unevaluatedItems"
    budget.spend(sum(1 + len(part.properties) + len(part.first_items) + len(part.pattern_properties) for part in parts))
    written = [part for part in parts if part.draft]
    if any(part.other_items if of_items else part.other_properties for part in written):
        return
    if any(keyword in part.source and part.draft > 7 for part in written if part is not shape):
        return
    if any(
        part.choices
        or part.frozen_by in DYNAMIC_REFS.values()
        or "if" in part.rare
        or ("contains" in part.rare if of_items else any(one.draft for one in part.beside() if one not in parts))
        for part in written
    ):
        shape.frozen_by = shape.frozen_by or keyword
        shape.surroundings.append(rest)
    elif of_items:
        listed = max(len(part.first_items) for part in written)
        shape.all_of.append(Shape(first_items=[ANYTHING] * listed, other_items=rest))
    else:
        names = {name: ANYTHING for part in written for name in part.properties}
        patterns = {pattern: ANYTHING for part in written for pattern in part.pattern_properties}
        shape.all_of.append(Shape(properties=names, pattern_properties=patterns, other_properties=rest))
