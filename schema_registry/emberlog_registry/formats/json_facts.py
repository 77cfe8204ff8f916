"""What is known of a JSON value that fits several shapes at once, and which simple keywords that satisfies."""

import math
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from functools import cached_property
from typing import Any

from emberlog_registry.formats.document import dump
from emberlog_registry.formats.json_patterns import Patterns
from emberlog_registry.formats.json_shape import ALL_TYPES, NUMBERS, Choice, Shape, exactly, parts_of, type_of

_SIZED = {"string": "Length", "array": "Items", "object": "Properties"}
_FEW_VALUES = {"null": None, "true": True, "false": False}
_MOST_COUNTED = 20  # a range of this many integers is taken as a list of them

_Bound = tuple[float, bool]  # a limit and whether it is inclusive; lower limits are negated, so the smaller is tighter


class Facts:
    def __init__(self, shapes: Iterable[Shape]) -> None:
        self.parts = parts_of(shapes)

    @cached_property
    def values(self) -> dict[str, Any] | None:
        """Every value possible, if they are listed or few."""
        listed = sorted((part.values for part in self.parts if part.values is not None), key=len)
        types = self._declared_types
        if not listed and types <= {"null", "boolean"}:
            listed = [_FEW_VALUES]
        elif not listed and types <= {"integer", "whole"}:
            low, high = -self._bound(-1, whole=True)[0], self._bound(1, whole=True)[0]
            if -math.inf < low and high < low + _MOST_COUNTED:
                listed = [{str(number): number for number in range(int(low), int(high) + 1)}]
        if not listed:
            return None
        return {
            key: value
            for key, value in listed[0].items()
            if _types_of(value) & types and all(key in one for one in listed)
        }

    @cached_property
    def types(self) -> frozenset[str]:
        if self.values is None:
            return self._declared_types
        return self._declared_types.intersection(kind for value in self.values.values() for kind in _types_of(value))

    @cached_property
    def _declared_types(self) -> frozenset[str]:
        return ALL_TYPES.intersection(*(part.types for part in self.parts))

    @cached_property
    def required(self) -> dict[str, None]:
        return dict.fromkeys(name for names in self.declared("required") for name in names)

    @cached_property
    def names(self) -> list[str] | None:
        """Every name that a property may have, if an object is closed to the rest."""
        closed = (part for part in self.parts if _is_nothing(part.other_properties) and not part.pattern_properties)
        return min((list(part.properties) for part in closed), key=len, default=None)

    def open_choices(self) -> list[Choice]:
        """Returns the choices whose branch is not known."""
        return [choice for part in self.parts for choice in part.choices if choice.members.isdisjoint(self.parts)]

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

    def sizes(self, kind: str) -> tuple[float, float]:
        """Returns the least and the greatest length of a string, an array or an object."""
        lows, highs = [0, *self.declared(f"min{_SIZED[kind]}")], [math.inf, *self.declared(f"max{_SIZED[kind]}")]
        if listed := [len(value) for value in (self.values or {}).values() if type_of(value) == kind]:
            lows, highs = [*lows, min(listed)], [*highs, max(listed)]
        if kind == "array":
            highs += [len(part.first_items) for part in self.parts if _is_nothing(part.other_items)]
        elif kind == "object":
            lows.append(len(self.required))
            highs += [] if self.names is None else [len(self.names)]
        return max(lows), min(highs)

    def limits_exclude(self, kind: str, patterns: Patterns) -> bool:
        """Tells whether the limits leave no value of this type."""
        if kind in NUMBERS:
            (low, from_low), (high, to_high) = (self._bound(sign, whole=kind != "fraction") for sign in (-1, 1))
            if -low > high or (-low == high and not (from_low and to_high)):
                return True
        elif kind in _SIZED and (sizes := self.sizes(kind))[0] > sizes[1]:
            return True
        if self.values is None or len(self.values) > 1:
            return False
        (value,) = self.values.values()
        if kind == "string":
            return any(patterns.matches(pattern, value) is False for pattern in self.declared("pattern"))
        alone = Facts([exactly(value)])
        return any(next(alone.unmet(part, patterns), None) for part in self.parts)

    def unmet(self, reader: Shape, patterns: Patterns) -> Iterator[str]:
        """The reader's limits that such a value might break, as they are written."""
        for keyword, implied in self._limits(reader.source, patterns):
            if not implied:
                yield f"{keyword} {dump(reader.source[keyword]):.200}"

    def _limits(self, wanted: dict[str, Any], patterns: Patterns) -> Iterator[tuple[str, bool]]:
        for kind, size in _SIZED.items():
            if kind in self.types and f"min{size}" in wanted:
                yield f"min{size}", self.sizes(kind)[0] >= wanted[f"min{size}"]
            if kind in self.types and f"max{size}" in wanted:
                yield f"max{size}", self.sizes(kind)[1] <= wanted[f"max{size}"]
        if self.types & NUMBERS:
            yield from self._number_limits(wanted)
        if "pattern" in wanted and "string" in self.types:
            pattern = wanted["pattern"]
            is_same = pattern in self.declared("pattern")
            yield "pattern", is_same or self._all({"string"}, lambda value: patterns.matches(pattern, value))
        if wanted.get("uniqueItems") and "array" in self.types:
            yield "uniqueItems", any(self.declared("uniqueItems")) or self.sizes("array")[1] <= 1

    def _number_limits(self, wanted: dict[str, Any]) -> Iterator[tuple[str, bool]]:
        listed = [value for value in (self.values or {}).values() if type_of(value) in NUMBERS]
        for sign in (-1, 1):
            for keyword, bound in _bounds(wanted, sign):
                known = [self._bound(sign, whole="fraction" not in self.types)]
                known += [(max(sign * value for value in listed), True)] if listed else []
                yield keyword, min(known) <= bound
        if "multipleOf" in wanted:
            step = Fraction(str(wanted["multipleOf"]))

            def is_multiple(number: float) -> bool:
                return Fraction(str(number)) % step == 0

            steps = self.declared("multipleOf") + ([] if "fraction" in self.types else [1])
            yield "multipleOf", any(map(is_multiple, steps)) or self._all(NUMBERS, is_multiple)

    def _bound(self, sign: int, *, whole: bool) -> _Bound:
        bounds = [bound for part in self.parts for _, bound in _bounds(part.source, sign)]
        if whole:
            bounds = [(math.floor(limit) if inclusive else math.ceil(limit) - 1, True) for limit, inclusive in bounds]
        return min(bounds, default=(math.inf, True))

    def _all(self, types: Iterable[str], holds: Callable[[Any], object]) -> bool:
        return self.values is not None and all(
            holds(value) for value in self.values.values() if type_of(value) in types
        )


def _types_of(value: Any) -> set[str]:
    """Returns the types of the values that are equal to this one."""
    return {"integer", "whole"} if (kind := type_of(value)) == "integer" else {kind}


def _is_nothing(shape: Shape | None) -> bool:
    return shape is not None and not shape.types


def _bounds(source: dict[str, Any], sign: int) -> Iterator[tuple[str, _Bound]]:
    plain, exclusive = ("minimum", "exclusiveMinimum") if sign < 0 else ("maximum", "exclusiveMaximum")
    if plain in source:
        yield plain, (sign * source[plain], source.get(exclusive) is not True)  # a flag in draft 4
    if not isinstance(source.get(exclusive, False), bool):
        yield exclusive, (sign * source[exclusive], False)
