"""Whether every value that one JSON Schema allows is allowed by another.

Confluent's open and closed content models follow from that: an open object may already hold anything under a name that
it doesn't list. What can't be shown is refused, with Confluent's one exception: a property with a default may become
required.
"""

from collections.abc import Iterable, Iterator

from emberlog_registry.formats.json_facts import Facts
from emberlog_registry.formats.json_proof import Place, Proof
from emberlog_registry.formats.json_schema import Parsed
from emberlog_registry.formats.json_shape import ANYTHING, NOTHING, OF_TYPE, Shape, value_key
from emberlog_registry.formats.problem import Direction, child


def problems(reader: Parsed, writer: Parsed, direction: Direction) -> list[str]:
    return _Inclusion(direction).compare(reader.root, [writer.root], Place())


class _Inclusion(Proof):
    def _keywords(self, reader: Shape, at: Place, facts: Facts) -> Iterator[str]:
        sides = self._sides
        if extra := facts.types - reader.types:
            yield self._wrong_type(at, extra)
            return
        if reader.values is not None:
            unknown = (
                ["other values"] if facts.values is None else [key for key in facts.values if key not in reader.values]
            )
            if unknown:
                fault = f"can be {', '.join(unknown[:10]):.500} in {sides.writer} but not in {sides.reader}"
                yield sides.problem(at.path, fault, "allow them", "keep to the old values")
        for limit in (*facts.unmet(reader, self._patterns), *self._unmet_conditions(reader, at, facts)):
            fault = f"has {limit} in {sides.reader}, which {sides.writer} doesn't ensure"
            yield sides.problem(at.path, fault, "drop it, or leave it as it was", "keep it as it was")
        if "object" in facts.types:
            yield from self._named_properties(reader, at, facts)
            yield from self._other_properties(reader, at, facts)
        if "array" in facts.types and (reader.first_items or reader.other_items):
            listed = max(len(part.first_items) for part in (reader, *facts.parts))
            for index in range(int(min(listed + 1, facts.sizes("array")[1]))):
                place = at.item(index if index < listed else "")
                yield from self.compare(reader.item(index), [part.item(index) for part in facts.parts], place)

    def _named_properties(self, reader: Shape, at: Place, facts: Facts) -> Iterator[str]:
        sides = self._sides
        self._budget.spend(len(reader.source.get("required", ())) // 10)
        for name in reader.source.get("required", ()):
            is_excused = at.lenient and "default" in reader.properties.get(name, ANYTHING).source
            if name not in facts.required and not is_excused:
                fault = f"is required by {sides.reader} but not by {sides.writer}"
                yield sides.problem(
                    child(at.path, name), fault, "make it optional, or give it a default", "keep it required"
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
                yield from self._property(shape, writers, at.inside(name))

    def _property(self, reader: Shape, writers: list[Shape], at: Place) -> list[str]:
        sides, found = self._sides, self.compare(reader, writers, at)
        if found and reader is NOTHING:
            fault = f"is in {sides.writer}, and {sides.reader} is closed to it"
            return [sides.problem(at.path, fault, "keep it, or allow additionalProperties", "leave it out")]
        if found and not writers:
            fault = f"is not in {sides.writer}, which is open and so allows any value there"
            start_closed = 'only an object with "additionalProperties": false can gain typed properties'
            return [sides.problem(at.path, fault, f"give it the schema {{}}; {start_closed}", "keep it")]
        return found

    def _other_properties(self, reader: Shape, at: Place, facts: Facts) -> Iterator[str]:
        def fits(shape: Shape, writer: Shape) -> bool:
            return not self.compare(shape, [writer], at.inside())

        def all_unnamed_fit(shape: Shape, but: Iterable[str] = ()) -> bool:
            return any(
                fits(shape, part.other_properties or ANYTHING)
                and all(fits(shape, one) for pattern, one in part.pattern_properties.items() if pattern not in but)
                for part in facts.parts or [ANYTHING]
            )

        unmet = []
        for pattern, shape in reader.pattern_properties.items():
            if same := [part.pattern_properties[pattern] for part in facts.parts if pattern in part.pattern_properties]:
                yield from self.compare(shape, same, at.inside(f"/{pattern}/"))
            elif not all_unnamed_fit(shape):
                unmet.append(f"patternProperties {pattern!r}")
        if reader.other_properties and not all_unnamed_fit(reader.other_properties, but=reader.pattern_properties):
            unmet.append("additionalProperties")
        for keyword in unmet:
            fault = f"allows more in {self._sides.writer} than {keyword} does in {self._sides.reader}"
            yield self._sides.problem(at.path, fault, "keep it as open as it was", "keep it as closed as it was")

    def _unmet_conditions(self, reader: Shape, at: Place, facts: Facts) -> Iterator[str]:
        for name, needs in reader.dependencies.items() if "object" in facts.types else ():
            theirs = [shape for part in facts.parts for shape in part.dependencies.get(name, ())]
            writers = [*facts.parts, OF_TYPE["object"], self._requiring(name), *theirs]
            if not all(self._holds(at, need, *writers) for need in needs):
                yield f"a dependency of {name!r}"
        for keyword, is_met in (
            ("not", self._meets_not),
            ("if", self._meets_if),
            ("contains", self._meets_contains),
            ("propertyNames", self._meets_names),
        ):
            if keyword in reader.rare and not is_met(reader, at, facts):
                yield f"{keyword!r}"
        if reader.frozen_by and not any(self._is_same(part, reader) for part in facts.parts):
            yield f"{reader.frozen_by!r} among other schemas"

    def _meets_not(self, reader: Shape, at: Place, facts: Facts) -> bool:
        ours, theirs = reader.rare["not"], [part.rare["not"] for part in facts.parts if "not" in part.rare]
        return any(self._holds(at, one, ours) for one in theirs) or self._holds(at, NOTHING, ours, *facts.parts)

    def _meets_if(self, reader: Shape, at: Place, facts: Facts) -> bool:
        ours, theirs = reader.rare["if"], [part.rare for part in facts.parts if "if" in part.rare]
        when_true = [one.get("then") for one in theirs if self._holds(at, one["if"], ours)]
        when_false = [one.get("else") for one in theirs if self._holds(at, ours, one["if"])]
        return self._holds(at, reader.rare.get("then"), ours, *facts.parts, *when_true) and (
            self._holds(at, reader.rare.get("else"), *facts.parts, *when_false) or self._holds(at, ours, *facts.parts)
        )

    def _meets_contains(self, reader: Shape, at: Place, facts: Facts) -> bool:
        if "array" not in facts.types:
            return True
        ours, (least, most), inside = reader.rare["contains"], reader.contained, at.inside()
        theirs = [(part.rare["contains"], *part.contained) for part in facts.parts if "contains" in part.rare]
        has_enough = not least or any(low >= least and self._holds(inside, ours, one) for one, low, _ in theirs)
        return has_enough and (
            facts.sizes("array")[1] <= most
            or any(high <= most and self._holds(inside, one, ours) for one, _, high in theirs)
        )

    def _meets_names(self, reader: Shape, at: Place, facts: Facts) -> bool:
        ours, theirs = reader.rare["propertyNames"], [part.rare.get("propertyNames") for part in facts.parts]
        if "object" not in facts.types or self._holds(at.inside(), ours, OF_TYPE["string"], *theirs):
            return True
        names = (self._exactly(value_key(name), name) for name in facts.names or ())
        return facts.names is not None and all(self._holds(at.inside(), ours, name) for name in names)

    def _is_same(self, writer: Shape, reader: Shape) -> bool:
        if writer.text != reader.text:
            return False
        ours, theirs = reader.reachable(), writer.reachable()
        self._budget.spend(len(ours) + len(theirs))
        return [(one.draft, one.text) for one in ours] == [(one.draft, one.text) for one in theirs]
