"""Whether every value that one JSON Schema allows is allowed by another.

Confluent's open and closed content models follow from that: an open object may already hold anything under a name that
it doesn't list. What can't be shown is refused, with Confluent's two exceptions: a property with a default may become
required, and `oneOf` is judged as `anyOf`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from emberlog_registry.formats.json_shape import ALL_TYPES, ANYTHING, NOTHING, Facts, Patterns, Shape, parts_of
from emberlog_registry.formats.problem import Direction, StepBudget, child

_Demand = Callable[[Facts], Iterable[str]]
_OF_TYPE = {name: Shape(types=frozenset({name})) for name in ALL_TYPES}


def problems(reader: Shape, writer: Shape, direction: Direction) -> list[str]:
    return _Inclusion(direction).compare(reader, [writer], "")


class _Inclusion:
    def __init__(self, sides: Direction) -> None:
        self._sides = sides
        self._budget = StepBudget()
        self._patterns = Patterns(self._budget)
        self._assumed: dict[object, None] = {}  # holds, or is being shown; a recursive schema meets itself here
        self._refuted: dict[object, list[str]] = {}
        self._branches_by_text: dict[int, dict[str, Shape]] = {}

    def compare(self, reader: Shape, writers: Iterable[Shape], path: str, *, split: bool = True) -> list[str]:
        """The value fits all of `writers`. With `split`, their choices are tried branch by branch."""
        facts = Facts(writers)
        self._budget.spend(1 + len(facts.parts) // 4)
        key = (reader, facts.parts, split)
        if key in self._assumed or key in self._refuted:
            return self._refuted.get(key, [])
        assumed_before = len(self._assumed)
        self._assumed[key] = None
        choices = [choice for part in facts.parts for choice in part.choices] if split else []
        found = []
        for part in parts_of([reader]):
            demands = [partial(self._keywords, part, path), *(partial(self._choice, one, path) for one in part.choices)]
            found += [problem for demand in demands for problem in self._by_cases(demand, facts, choices)]
        if found:
            self._refuted[key] = found = list(dict.fromkeys(found))
            while len(self._assumed) > assumed_before:  # they may have leaned on this one
                self._assumed.popitem()
        return found

    def _holds(self, reader: Shape | None, *writers: Shape | None) -> bool:
        return not self.compare(reader or ANYTHING, filter(None, writers), "")

    def _by_cases(self, demand: _Demand, facts: Facts, choices: Sequence[list[Shape]]) -> list[str]:
        self._budget.spend(1 + len(facts.values or ()) // 50)
        found = list(demand(facts)) if facts.types else []
        for choice in choices:
            if not found:
                break
            found = []
            for branch in choice:
                case = Facts([*facts.parts, branch])
                inner = [one for part in case.parts if part not in facts.parts for one in part.choices]
                found += self._by_cases(demand, case, inner)
        return found

    def _choice(self, branches: list[Shape], path: str, facts: Facts) -> Iterator[str]:
        if id(branches) not in self._branches_by_text:
            self._branches_by_text[id(branches)] = {branch.text: branch for branch in branches}
        by_text = self._branches_by_text[id(branches)]
        likeliest = [by_text[part.text] for part in facts.parts if part.text in by_text]
        for kind in sorted(facts.types):
            writers, near_misses = [*facts.parts, _OF_TYPE[kind]], []
            for branch in (*likeliest, *branches):
                if not (found := self.compare(branch, writers, path, split=False)):
                    break
                if kind in Facts([branch]).types:
                    near_misses.append(found)
            else:
                yield from min(near_misses, key=len, default=[self._wrong_type(path, {kind})])

    def _keywords(self, reader: Shape, path: str, facts: Facts) -> Iterator[str]:
        sides = self._sides
        if extra := facts.types - reader.types:
            yield self._wrong_type(path, extra)
            return
        if reader.values is not None:
            unknown = (
                ["other values"] if facts.values is None else [key for key in facts.values if key not in reader.values]
            )
            if unknown:
                fault = f"can be {', '.join(unknown[:10])} in {sides.writer} but not in {sides.reader}"
                yield sides.problem(path, fault, "allow them", "keep to the old values")
        for limit in (*facts.unmet(reader, self._patterns), *self._unmet_conditions(reader, facts)):
            fault = f"has {limit} in {sides.reader}, which {sides.writer} doesn't ensure"
            yield sides.problem(path, fault, "drop it, or leave it as it was", "keep it as it was")
        if "object" in facts.types:
            yield from self._named_properties(reader, path, facts)
            yield from self._other_properties(reader, path, facts)
        if "array" in facts.types and (reader.first_items or reader.other_items):
            listed = max(len(part.first_items) for part in (reader, *facts.parts))
            for index in range(min([listed + 1, *map(int, facts.declared("maxItems"))])):
                place = f"{path}[{index if index < listed else ''}]"
                yield from self.compare(reader.item(index), [part.item(index) for part in facts.parts], place)

    def _named_properties(self, reader: Shape, path: str, facts: Facts) -> Iterator[str]:
        sides = self._sides
        for name in reader.source.get("required", ()):
            if name not in facts.required and "default" not in reader.properties.get(name, ANYTHING).source:
                fault = f"is required by {sides.reader} but not by {sides.writer}"
                yield sides.problem(
                    child(path, name), fault, "make it optional, or give it a default", "keep it required"
                )
        if not (reader.properties or reader.pattern_properties or reader.other_properties):
            return
        shared_patterns = {pattern for part in facts.parts for pattern in part.pattern_properties}
        for name in dict.fromkeys(name for part in (reader, *facts.parts) for name in part.properties):
            matches = {pattern: self._patterns.matches(pattern, name) for pattern in reader.pattern_properties}
            shapes = [
                reader.pattern_properties[one] for one in matches.keys() - shared_patterns if matches[one] is not False
            ]
            if name in reader.properties or not any(matches.values()):
                shapes.append(reader.properties.get(name) or reader.other_properties or ANYTHING)
            writers = list(facts.property(name, self._patterns))
            for shape in shapes:
                yield from self._property(shape, writers, child(path, name))

    def _property(self, reader: Shape, writers: list[Shape], path: str) -> list[str]:
        sides, found = self._sides, self.compare(reader, writers, path)
        if found and reader is NOTHING:
            fault = f"is in {sides.writer}, and {sides.reader} is closed to it"
            return [sides.problem(path, fault, "keep it, or allow additionalProperties", "leave it out")]
        if found and not writers:
            fault = f"is not in {sides.writer}, which is open and so allows any value there"
            start_closed = 'only an object with "additionalProperties": false can gain typed properties'
            return [sides.problem(path, fault, f"give it the schema {{}}; {start_closed}", "keep it")]
        return found

    def _other_properties(self, reader: Shape, path: str, facts: Facts) -> Iterator[str]:
        def all_unnamed_fit(shape: Shape | None, but: Iterable[str] = ()) -> bool:
            return any(
                self._holds(shape, part.other_properties)
                and all(
                    self._holds(shape, one) for pattern, one in part.pattern_properties.items() if pattern not in but
                )
                for part in facts.parts or [ANYTHING]
            )

        unmet = []
        for pattern, shape in reader.pattern_properties.items():
            if same := [part.pattern_properties[pattern] for part in facts.parts if pattern in part.pattern_properties]:
                yield from self.compare(shape, same, child(path, f"/{pattern}/"))
            elif not all_unnamed_fit(shape):
                unmet.append(f"patternProperties {pattern!r}")
        if reader.other_properties and not all_unnamed_fit(reader.other_properties, but=reader.pattern_properties):
            unmet.append("additionalProperties")
        for keyword in unmet:
            fault = f"allows more in {self._sides.writer} than {keyword} does in {self._sides.reader}"
            yield self._sides.problem(path, fault, "keep it as open as it was", "keep it as closed as it was")

    def _unmet_conditions(self, reader: Shape, facts: Facts) -> Iterator[str]:
        if "object" in facts.types:
            for name, needed in reader.dependent_required.items():
                if set(needed) - facts.required.union(*(part.dependent_required.get(name, ()) for part in facts.parts)):
                    yield f"a dependency of {name!r}"
            for name, shape in reader.dependent_schemas.items():
                if not self._holds(shape, *(part.dependent_schemas.get(name) for part in facts.parts)):
                    yield f"a dependency of {name!r}"
        for keyword, kinds in (
            ("not", ALL_TYPES),
            ("if", ALL_TYPES),
            ("contains", {"array"}),
            ("propertyNames", {"object"}),
        ):
            writers = [part for part in facts.parts if keyword in part.rare]
            if (
                keyword in reader.rare
                and facts.types & kinds
                and not any(self._implies(one, reader, keyword) for one in writers)
            ):
                yield f"{keyword!r}"
        if reader.frozen_by and not any(part.text == reader.text and self._holds(part, reader) for part in facts.parts):
            yield f"{reader.frozen_by!r} among other schemas"

    def _implies(self, writer: Shape, reader: Shape, keyword: str) -> bool:
        ours, theirs = reader.rare[keyword], writer.rare[keyword]
        if keyword == "not":
            return self._holds(theirs, ours)
        if keyword == "if":
            outcomes = (self._holds(reader.rare.get(name), writer.rare.get(name)) for name in ("then", "else"))
            return self._holds(ours, theirs) and self._holds(theirs, ours) and all(outcomes)
        if keyword == "contains":
            if any(reader.source.get(count) != writer.source.get(count) for count in ("minContains", "maxContains")):
                return False
            if "maxContains" in reader.source and not self._holds(theirs, ours):
                return False
        return self._holds(ours, theirs)

    def _wrong_type(self, path: str, types: Iterable[str]) -> str:
        names = " or ".join(sorted("a number with a fraction" if name == "fraction" else name for name in types))
        fault = f"can be {names} in {self._sides.writer} but not in {self._sides.reader}"
        return self._sides.problem(
            path, fault, "keep the old type, alone or in a list of types", "keep to the old type"
        )
