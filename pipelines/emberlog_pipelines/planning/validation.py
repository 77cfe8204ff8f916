"""A validation as the user declared it, and how it becomes a plan."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar, cast

import pyarrow as pa

from emberlog_common.errors import DefinitionError
from emberlog_connectors.formats import Format
from emberlog_pipelines.api.keys import POSITION, key_name, paths_of
from emberlog_pipelines.api.lookups import lookups_of
from emberlog_pipelines.api.validators import (
    Audit,
    AwaitingValidator,
    Check,
    ColumnValidator,
    Feed,
    FrameValidator,
    KeyedValidator,
    ReservingValidator,
    Validator,
    is_async,
)
from emberlog_pipelines.contracts.sources import Source
from emberlog_pipelines.contracts.validator import Contract
from emberlog_pipelines.planning.declarations import check_attributes, check_key, check_stays_personal, check_validator
from emberlog_pipelines.planning.plan import ENRICH, Enrichment, InputTopic, Lane, Plan, TopicNames
from emberlog_pipelines.planning.requirements import requirements

C = TypeVar("C", bound=Check)

REPEAT_WINDOW = timedelta(days=30)

# Takes a topic and the format as it was declared, and gives it with its schema.
Resolve = Callable[[str, Format], Format]


class Planned(NamedTuple):
    plan: Plan
    column_validators: tuple[ColumnValidator, ...]  # these stay on the driver


@dataclass(frozen=True)
class Validation:
    topic: str
    format: Format
    id: str
    validators: tuple[Check, ...]
    topics: TopicNames
    repeat_window: timedelta
    max_error_rate: float
    enrichment: Enrichment | None = None
    taken_as_passed: frozenset[str] = frozenset()  # checks that others may require, though they are not here

    def __post_init__(self) -> None:
        if not self.validators:
            raise DefinitionError("validate() needs at least one validator")
        if not isinstance(self.repeat_window, timedelta) or self.repeat_window < timedelta(0):
            raise DefinitionError(f"repeat_window must be a timedelta of zero or more, not {self.repeat_window!r}")
        if not 0 <= self.max_error_rate <= 1:
            raise DefinitionError("max_error_rate is a share, from 0 to 1")
        for validator in self.validators:
            check_validator(validator)
        if repeated := _repeated(validator.name for validator in self.validators):
            raise DefinitionError(f"two validators are named {repeated}: give one a `name` of its own")
        if len({key_name(each.key) for each in self.validators if isinstance(each, ReservingValidator)}) > 1:
            raise DefinitionError("reserving validators decide together, so they must all have the same `key`")
        requirements(self.validators, self.taken_as_passed)
        if self.enrichment and not (self.topics.passed and callable(self.enrichment.function)):
            raise DefinitionError("enrich must be a function, and needs `passed`, the topic for what it makes")
        if self.enrichment and self.format.envelope:
            raise DefinitionError("`passed` keeps a table's changes in their envelopes, so they can't be enriched")
        if self.enrichment and any(each.name == ENRICH for each in self.validators):
            raise DefinitionError(f"the name {ENRICH} stands for the App's own `enrich`: rename that validator")
        topics, feeds = self.topics, [feed for validator in self.validators if (feed := _feed(validator))]
        asked = [each.ask for each in self.validators if isinstance(each, AwaitingValidator)]
        written = [topics.into, topics.verdicts, topics.dead_letters, topics.passed, topics.failed, *topics.own()]
        written += [*asked, *{feed.reports_topic for feed in feeds}]
        if repeated := _repeated(
            filter(None, [self.topic, *(feed.topic for feed in feeds), *self._lookups(), *written])
        ):
            raise DefinitionError(f"the topic {repeated} is used for two purposes")

    def without(self, names: Sequence[str]) -> "Validation":
        known = [each.name for each in self.validators]
        if unknown := [name for name in names if name not in known]:
            raise DefinitionError(f"no check is named {unknown[0]}; there are {', '.join(known)}")
        kept = tuple(each for each in self.validators if each.name not in names)
        return replace(self, validators=kept, taken_as_passed=frozenset(names))

    def with_contracts(self, source: Callable[[], Source]) -> "Validation":
        """Tells each `Contract` where its rules are."""
        if not any(isinstance(each, Contract) for each in self.validators):
            return self
        from emberlog_pipelines.contracts.bound import BoundContract  # CEL is optional, and slow to import

        bound = (BoundContract(each, source()) if isinstance(each, Contract) else each for each in self.validators)
        return replace(self, validators=tuple(bound))

    def declared_formats(self) -> dict[str, Format]:
        feeds = {feed.topic: format_of(feed) for validator in self.validators if (feed := _feed(validator))}
        return {self.topic: self.format, **feeds, **self._lookups()}

    def plan(self, resolve: Resolve, *, columns: bool = True) -> Planned:
        """Checks the validators against the schemas. `columns` says whether a JVM is there to run expressions."""
        formats = {topic: resolve(topic, format) for topic, format in self.declared_formats().items()}
        requires = requirements(self.validators, self.taken_as_passed)
        parts = self._parts(InputTopic(self.topic, formats[self.topic]), columns)
        reserving, awaiting = _of_kind(ReservingValidator, parts), _of_kind(AwaitingValidator, parts)
        in_columns = _of_kind(ColumnValidator, parts)
        source = InputTopic(self.topic, formats[self.topic], self.id, key_name(reserving[0].key) if reserving else None)
        _check_fields(source, parts)
        plan = Plan(
            source=source,
            feeds=tuple(_feed_input(each, each.feed, formats[each.feed.topic]) for each in reserving if each.feed),
            lookups=tuple(InputTopic(topic, formats[topic]) for topic in self._lookups()),
            topics=self.topics,
            needs={validator.name: _needs(validator) for validator in self.validators},
            column_checks=tuple((each.name, each.severity, each._part) for each in in_columns),
            lanes=_lanes(parts),
            frames=_of_kind(FrameValidator, parts),
            audits=_of_kind(Audit, parts),
            reserving=tuple(sorted(reserving, key=lambda each: len(requires.get(each.name, ())))),
            repeat_window=self.repeat_window,
            max_error_rate=self.max_error_rate,
            awaiting=awaiting,
            awaited=tuple(_awaited_input(each, formats[each.feed.topic], self.id) for each in awaiting),
            calls=tuple(each.name for each in parts if is_async(each)),
            severities={validator.name: validator.severity for validator in self.validators},
            requires=requires,
            enrichment=self._enrichment(resolve, source),
        )
        return Planned(plan, in_columns)

    def _parts(self, source: InputTopic, columns: bool) -> list[Check]:
        parts = []
        for validator in self.validators:
            for index, part in enumerate(validator.parts(columns, source.record_type)):
                object.__setattr__(part, "_part", index)  # it may be a frozen dataclass
                if validator.severity == "shadow" != part.severity:
                    object.__setattr__(part, "severity", "shadow")
                parts.append(part)
        return parts

    def _enrichment(self, resolve: Resolve, source: InputTopic) -> Enrichment | None:
        if not (self.enrichment and self.topics.passed):
            return None
        format = resolve(self.topics.passed, self.enrichment.format)
        if not pa.types.is_struct(format.arrow_type()):
            raise DefinitionError(f"enrich sets fields, so {self.topics.passed} needs a schema of records")
        check_stays_personal(source.format.shape(), format.shape())
        return replace(self.enrichment, format=format)

    def _lookups(self) -> dict[str, Format]:
        formats: dict[str, Format] = {}
        for validator in self.validators:
            for lookup in lookups_of(validator):
                if isinstance(validator, ColumnValidator):
                    raise DefinitionError(f"{type(validator).__name__} runs in the JVM, so it can't use a Lookup")
                if format_of(lookup).envelope:
                    raise DefinitionError(f"the look-up {lookup.topic} needs plain rows: a connector can make them")
                if formats.setdefault(lookup.topic, format_of(lookup)) != format_of(lookup):
                    raise DefinitionError(f"two look-ups read {lookup.topic} with different schemas")
        return formats


def format_of(declared: Any) -> Format:
    return Format(declared.format or "registry", declared.schema)


def _of_kind(kind: Callable[..., C], parts: Sequence[Check]) -> tuple[C, ...]:
    return tuple(cast(C, each) for each in parts if isinstance(each, cast(type, kind)))


def _feed(validator: Check) -> Feed | None:
    return validator.feed if isinstance(validator, ReservingValidator | AwaitingValidator) else None


def _needs(validator: Check) -> tuple[str, ...]:
    return tuple(each.topic for each in (_feed(validator), *lookups_of(validator)) if each is not None)


def _lanes(parts: Sequence[Check]) -> tuple[Lane, ...]:
    keyed = _of_kind(KeyedValidator, parts)
    stateless = tuple(each for each in _of_kind(Validator, parts) if not is_async(each))
    shadows_last = sorted(keyed, key=lambda each: each.severity == "shadow")
    keys: list[str | None] = list(dict.fromkeys(key_name(each.key) for each in shadows_last))
    return tuple(
        Lane(key, tuple(each for each in keyed if key_name(each.key) == key), () if index else stateless)
        for index, key in enumerate(keys or [None])
    )


def _check_fields(source: InputTopic, parts: Sequence[Check]) -> None:
    if source.id != POSITION:
        check_key(source, source.id or "", "id")
    for part in parts:
        owner = type(part).__name__
        if isinstance(part, KeyedValidator | ReservingValidator):
            check_key(source, key_name(part.key), f"{owner}.key")
        if isinstance(part, Validator | KeyedValidator | ReservingValidator | AwaitingValidator):
            check_attributes(source, part.check, f"{owner}.check")
        elif not isinstance(part, ColumnValidator | FrameValidator | Audit):
            raise DefinitionError(f"{owner} is not a validator: extend emberlog.Validator, or another kind")


def _feed_input(validator: ReservingValidator, feed: Feed, format: Format) -> InputTopic:
    source = _events(validator, feed, format, key_name(validator.key))
    check_attributes(source, validator.apply, f"{type(validator).__name__}.apply")
    return source


def _awaited_input(validator: AwaitingValidator, format: Format, id: str) -> InputTopic:
    source = _events(validator, validator.feed, format, id)
    check_attributes(source, validator.check, f"{type(validator).__name__}.check", argument=2)
    return InputTopic(source.topic, format, id=source.pool)


def _events(validator: Check, feed: Feed, format: Format, matched: str) -> InputTopic:
    """`matched` is the record's key that the events name: by as many fields, or by one that has the whole text."""
    owner = f"{type(validator).__name__}.feed"
    id, key = key_name(feed.id, f"the id of {owner}"), key_name(feed.key, f"the key of {owner}")
    source = InputTopic(feed.topic, format, id, key)
    check_key(source, id, f"the id of {owner}")
    check_key(source, key, f"the key of {owner}")
    if len(paths_of(key)) not in (1, len(paths_of(matched))):
        raise DefinitionError(f"the key of {owner} is {key}, which can never equal {matched}")
    return source


def _repeated(names: Iterable[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)
