"""How to show that each JSON value that fits some shapes fits another: by cases, and by ruling cases out.

The *writers* are the shapes that a value is known to fit, and the *reader* is the one that it must be shown to fit. A
proof that fails returns its problems. No value fits `NOTHING`, so with that reader it shows that the writers exclude
each other. json_inclusion.py adds what each of a reader's own keywords demands.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from emberlog_registry.formats.json_facts import Facts
from emberlog_registry.formats.json_patterns import Patterns
from emberlog_registry.formats.json_shape import ANYTHING, NOTHING, OF_TYPE, Choice, Shape, exactly, parts_of, requiring
from emberlog_registry.formats.problem import MOST_PROBLEMS, Direction, StepBudget, child

_Demand = Callable[[Facts], Iterable[str]]
_FEW_BRANCHES = 4
_TYPE_NAMES = {"fraction": "a number with a fraction", "whole": "a number such as 1.0"}


@dataclass(frozen=True)
class Place:
    """The value that a question is about."""

    path: str = ""
    lenient: bool = True  # a required property may be missing if it has a default
    asked: tuple[object, ...] = ()  # the open questions about this very value, which no answer may lean on

    def inside(self, name: str = "") -> "Place":
        return Place(child(self.path, name), self.lenient)

    def item(self, index: int | str) -> "Place":
        return Place(f"{self.path}[{index}]", self.lenient)


class Proof(ABC):
    def __init__(self, sides: Direction) -> None:
        self._sides = sides
        self._budget = StepBudget()
        self._patterns = Patterns(self._budget)
        self._assumed: dict[object, None] = {}  # holds, or is being shown; a recursive schema meets itself here
        self._refuted: dict[object, list[str]] = {}
        self._exact: dict[str, Shape] = {}
        self._requiring = cache(requiring)  # with a new shape each time, a repeated question would go unnoticed
        self._pairings: dict[tuple[Choice, Choice], dict[Shape, Shape]] = {}

    @abstractmethod
    def _keywords(self, reader: Shape, at: Place, facts: Facts) -> Iterator[str]: ...

    def compare(self, reader: Shape, writers: Iterable[Shape], at: Place, *, split: bool = True) -> list[str]:
        """With `split`, the writers' choices are tried branch by branch."""
        facts = Facts(writers)
        self._budget.spend(1 + len(facts.parts) // 4)
        key = (reader, frozenset(facts.parts), split, at.lenient)
        if key in at.asked:
            return [self._sides.problem(at.path, "is defined by itself", "remove the loop", "remove the loop")]
        if key in self._assumed or key in self._refuted:
            return self._refuted.get(key, [])
        assumed_before, at = len(self._assumed), replace(at, asked=(*at.asked, key))
        self._assumed[key] = None
        choices = facts.open_choices() if split else []
        found = []
        for part in parts_of([reader]):
            demands = [partial(self._keywords, part, at), *(partial(self._choice, one, at) for one in part.choices)]
            found += [problem for demand in demands for problem in self._by_cases(demand, facts, choices, at)]
        if found:
            self._refuted[key] = found = list(dict.fromkeys(found))[:MOST_PROBLEMS]
            while len(self._assumed) > assumed_before:  # they may have leaned on this one
                self._assumed.popitem()
        return found

    def _holds(self, at: Place, reader: Shape | None, *writers: Shape | None) -> bool:
        """It makes no exception for defaults, so the answer may be used to rule a value out."""
        return not self.compare(reader or ANYTHING, filter(None, writers), replace(at, lenient=False))

    def _by_cases(self, demand: _Demand, facts: Facts, choices: Sequence[Choice], at: Place) -> list[str]:
        self._budget.spend(1 + len(facts.values or ()) // 50)
        found = list(demand(facts)) if facts.types else []
        if found and (self._is_impossible(facts, at) or self._value_by_value(demand, facts, at)):
            return []
        for choice in choices:
            if not found:
                break
            found = []
            for branch in choice.branches:
                case = Facts([*facts.parts, branch])
                inner = [one for part in case.parts if part not in facts.parts for one in part.choices]
                found += self._by_cases(demand, case, inner, at)
        return found

    def _value_by_value(self, demand: _Demand, facts: Facts, at: Place) -> bool:
        if facts.values is None or any(self._exact.get(key) in facts.parts for key in facts.values):
            return False
        cases = (Facts([*facts.parts, self._exactly(key, value)]) for key, value in facts.values.items())
        return not any(self._by_cases(demand, case, [], at) for case in cases)

    def _exactly(self, key: str, value: Any) -> Shape:
        if key not in self._exact:
            self._budget.spend(len(key) // 50)
            self._exact[key] = exactly(value)
        return self._exact[key]

    def _is_impossible(self, facts: Facts, at: Place) -> bool:
        if all(facts.limits_exclude(kind, self._patterns) or self._lacks_a_member(kind, facts) for kind in facts.types):
            return True
        return any(self._holds(at, part.rare["not"], *facts.parts) for part in facts.parts if "not" in part.rare)

    def _lacks_a_member(self, kind: str, facts: Facts) -> bool:
        """Tells whether there is a property or an item that must be there, and that nothing fits."""
        members: list[list[Shape]] = []
        if kind == "object":
            members = [list(facts.property(name, self._patterns)) for name in facts.required]
        elif kind == "array":
            listed = max((len(part.first_items) for part in facts.parts), default=0)
            count = int(min(listed + 1, facts.sizes(kind)[0]))
            members = [[part.item(index) for part in facts.parts] for index in range(count)]
        self._budget.spend(len(members) // 10)
        members.sort(key=lambda shapes: all(shape.values is None for shape in shapes))  # a tag settles it soonest
        return any(self._holds(Place(), NOTHING, *shapes) for shapes in members)

    def _choice(self, choice: Choice, at: Place, facts: Facts) -> Iterator[str]:
        twins = [choice.by_text[part.text] for part in facts.parts if part.text in choice.by_text]
        branches = choice.open_to(facts.values) or choice.branches[:_FEW_BRANCHES]
        for kind in sorted(facts.types):
            writers, near_misses = [*facts.parts, OF_TYPE[kind]], []
            for branch in (*twins, *branches):
                split = branch in twins or len(branches) <= _FEW_BRANCHES
                found = self.compare(branch, writers, at, split=split)
                if not found and choice.exclusive and not self._is_alone(branch, choice, Facts(writers), at):
                    fault = f"may fit two branches of 'oneOf' in {self._sides.reader}"
                    advice = "use 'anyOf', or tell the branches apart by a required property with a 'const'"
                    found = [self._sides.problem(at.path, fault, advice, "keep to values that fit one")]
                if not found:
                    break
                if kind in Facts([branch]).types:
                    near_misses.append(found)
            else:
                yield from min(near_misses, key=len, default=[self._wrong_type(at, {kind})])
                if choice.exclusive or len(branches) > _FEW_BRANCHES:
                    return  # the cases are tried next, and each costs as much again

    def _is_alone(self, branch: Shape, choice: Choice, facts: Facts, at: Place) -> bool:
        """Tells whether the value fits no other branch. It fits no other branch of a writer's `oneOf` either."""
        others = [other for other in choice.open_to(facts.values) if other is not branch]
        self._budget.spend(len(others) // 50)
        exclusive = (one for part in facts.parts for one in part.choices if one.exclusive)
        pairings = [
            (self._twins(choice, theirs), taken)
            for theirs in exclusive
            if (taken := theirs.members.intersection(facts.parts))
        ]
        for other in others:
            unfit = [twins[other] for twins, taken in pairings if other in twins and twins[other] not in taken]
            if not (
                any(self._holds(at, twin, other) for twin in unfit)
                or any(self._holds(at, one, other, *facts.parts) for one in (NOTHING, *unfit))
            ):
                return False
        return True

    def _twins(self, ours: Choice, theirs: Choice) -> dict[Shape, Shape]:
        """Returns the writer's branch that each of the reader's most likely stems from."""
        if (ours, theirs) not in self._pairings:
            twins = self._pairings[ours, theirs] = dict(zip(ours.branches, theirs.branches, strict=False))
            for branch in ours.branches:
                if branch.text in theirs.by_text and (branch not in twins or twins[branch].text != branch.text):
                    twins[branch] = theirs.by_text[branch.text]
        return self._pairings[ours, theirs]

    def _wrong_type(self, at: Place, types: Iterable[str]) -> str:
        kinds = set(types)
        kinds -= {"whole"} if kinds & {"integer", "fraction"} else set()
        names = " or ".join(sorted(_TYPE_NAMES.get(name, name) for name in kinds))
        fault = f"can be {names} in {self._sides.writer} but not in {self._sides.reader}"
        return self._sides.problem(
            at.path, fault, "keep the old type, alone or in a list of types", "keep to the old type"
        )
