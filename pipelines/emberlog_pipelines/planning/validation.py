"""A validation as the user declared it, and how it becomes a plan."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple

from emberlog_common.errors import DefinitionError
from emberlog_connectors.formats import Format
from emberlog_pipelines.api.lookups import lookups_of
from emberlog_pipelines.api.validators import (
    Audit,
    Check,
    ColumnValidator,
    Feed,
    FrameValidator,
    KeyedValidator,
    ReservingValidator,
    Validator,
)
from emberlog_pipelines.planning.declarations import check_attributes, check_key, check_validator
from emberlog_pipelines.planning.plan import InputTopic, Lane, Plan, TopicNames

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
        if len({each.key for each in self.validators if isinstance(each, ReservingValidator)}) > 1:
            raise DefinitionError("reserving validators decide together, so they must all have the same `key`")
        feeds = [feed for validator in self.validators if (feed := _feed(validator))]
        written = [*vars(self.topics).values(), *{feed.reports_topic for feed in feeds}]
        if repeated := _repeated(
            filter(None, [self.topic, *(feed.topic for feed in feeds), *self._lookups(), *written])
        ):
            raise DefinitionError(f"the topic {repeated} is used for two purposes")

    def declared_formats(self) -> dict[str, Format]:
        feeds = {feed.topic: format_of(feed) for validator in self.validators if (feed := _feed(validator))}
        return {self.topic: self.format, **feeds, **self._lookups()}

    def plan(self, resolve: Resolve, *, columns: bool = True) -> Planned:
        """Checks the validators against the schemas. `columns` says whether a JVM is there to run expressions."""
        formats = {topic: resolve(topic, format) for topic, format in self.declared_formats().items()}
        record, parts = InputTopic(self.topic, formats[self.topic]).record_type, []
        for validator in self.validators:
            for index, part in enumerate(validator.parts(columns, record)):
                object.__setattr__(part, "_part", index)  # it may be a frozen dataclass
                parts.append(part)
        reserving = tuple(each for each in parts if isinstance(each, ReservingValidator))
        in_columns = tuple(each for each in parts if isinstance(each, ColumnValidator))
        source = InputTopic(self.topic, formats[self.topic], self.id, reserving[0].key if reserving else None)
        _check_fields(source, parts)
        plan = Plan(
            source=source,
            feeds=tuple(_feed_input(each, each.feed, formats[each.feed.topic]) for each in reserving if each.feed),
            lookups=tuple(InputTopic(topic, formats[topic]) for topic in self._lookups()),
            topics=self.topics,
            needs={validator.name: _needs(validator) for validator in self.validators},
            column_checks=tuple((each.name, each.severity, each._part) for each in in_columns),
            lanes=_lanes(parts),
            frames=tuple(each for each in parts if isinstance(each, FrameValidator)),
            audits=tuple(each for each in parts if isinstance(each, Audit)),
            reserving=reserving,
            repeat_window=self.repeat_window,
            max_error_rate=self.max_error_rate,
        )
        return Planned(plan, in_columns)

    def _lookups(self) -> dict[str, Format]:
        formats: dict[str, Format] = {}
        for validator in self.validators:
            for lookup in lookups_of(validator):
                if isinstance(validator, ColumnValidator):
                    raise DefinitionError(f"{type(validator).__name__} runs in the JVM, so it can't use a Lookup")
                if formats.setdefault(lookup.topic, format_of(lookup)) != format_of(lookup):
                    raise DefinitionError(f"two look-ups read {lookup.topic} with different schemas")
        return formats


def format_of(declared: Any) -> Format:
    return Format(declared.format or "registry", declared.schema)


def _feed(validator: Check) -> Feed | None:
    return validator.feed if isinstance(validator, ReservingValidator) else None


def _needs(validator: Check) -> tuple[str, ...]:
    return tuple(each.topic for each in (_feed(validator), *lookups_of(validator)) if each is not None)


def _lanes(parts: Sequence[Check]) -> tuple[Lane, ...]:
    keyed = [each for each in parts if isinstance(each, KeyedValidator)]
    stateless = tuple(each for each in parts if isinstance(each, Validator))
    keys: list[str | None] = list(dict.fromkeys(each.key for each in keyed))
    return tuple(
        Lane(key, tuple(each for each in keyed if each.key == key), () if index else stateless)
        for index, key in enumerate(keys or [None])
    )


def _check_fields(source: InputTopic, parts: Sequence[Check]) -> None:
    check_key(source, source.id or "", "id")
    for part in parts:
        owner = type(part).__name__
        if isinstance(part, KeyedValidator | ReservingValidator):
            check_key(source, part.key, f"{owner}.key")
        if isinstance(part, Validator | KeyedValidator | ReservingValidator):
            check_attributes(source, part.check, f"{owner}.check")
        elif not isinstance(part, ColumnValidator | FrameValidator | Audit):
            raise DefinitionError(f"{owner} is not a validator: extend emberlog.Validator, or another kind")


def _feed_input(validator: ReservingValidator, feed: Feed, format: Format) -> InputTopic:
    source, owner = InputTopic(feed.topic, format, feed.id, feed.key), type(validator).__name__
    check_key(source, feed.id, f"the id of {owner}.feed")
    check_key(source, feed.key, f"the key of {owner}.feed")
    check_attributes(source, validator.apply, f"{owner}.apply")
    return source


def _repeated(names: Iterable[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)
