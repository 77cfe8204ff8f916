"""The plan: a checked validation, laid out for the stages. This is what Spark's workers receive."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Any, Self

import pyarrow as pa

from emberlog_common.errors import DefinitionError
from emberlog_connectors.formats import Format
from emberlog_pipelines import schemas
from emberlog_pipelines.api.validators import (
    Audit,
    AwaitingValidator,
    Check,
    FrameValidator,
    KeyedValidator,
    ReservingValidator,
    Validator,
)
from emberlog_pipelines.api.verdicts import Severity

# The settings of a topic whose records wrap other records, and so may be larger than any of those.
LARGE_RECORDS = {"max.message.bytes": str(64 * 1024 * 1024)}
# Such a topic is read whole, so its segments are small enough to be compacted soon.
SMALL_TABLE = {"cleanup.policy": "compact", "segment.bytes": str(2**20)}

# Stands for a check's name in the status of a record that could not be enriched.
ENRICH = "enrich"


def own_topic(app: str, purpose: str) -> str:
    return f"_emberlog.{app}.{purpose}"


@dataclass(frozen=True)
class InputTopic:
    """A topic of records, a feed or a look-up. `id` and `pool` name the fields that hold a record's id and pool.

    The `id` of an awaited event is that of the record that it answers.
    """

    topic: str
    format: Format
    id: str | None = None
    pool: str | None = None

    @property
    def record_type(self) -> pa.StructType:
        kind = self.format.arrow_type()
        return kind if pa.types.is_struct(kind) else pa.struct([("value", kind)])


def framed_topics(inputs: Iterable[InputTopic]) -> list[str]:
    return [each.topic for each in inputs if each.format.frame_size]


@dataclass(frozen=True)
class OutputTopic:
    topic: str
    schema: Mapping[str, Any] | None
    settings: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class TopicNames:
    into: str
    verdicts: str
    dead_letters: str
    passed: str | None
    failed: str | None
    app: str

    @classmethod
    def of(cls, app: str, topic: str, into: str, *others: str | None) -> Self:
        """`others` are the next four fields, each None for its default."""
        if not all(isinstance(name, str) for name in (topic, into, *filter(None, others))):
            raise DefinitionError("each topic is one name, as text. To validate several, make an App for each")
        verdicts, dead_letters, passed, failed = others
        return cls(into, verdicts or f"{topic}-verdicts", dead_letters or f"{topic}-dead-letters", passed, failed, app)

    @property
    def batches(self) -> str:
        return own_topic(self.app, "batches")

    @property
    def errors(self) -> str:
        return own_topic(self.app, "errors")

    @property
    def retries(self) -> str:
        return own_topic(self.app, "retries")

    @property
    def answers(self) -> str:
        return own_topic(self.app, "answers")

    @property
    def waiting(self) -> str:
        return own_topic(self.app, "waiting")

    @property
    def agenda(self) -> str:
        return own_topic(self.app, "agenda")

    def calls(self, check: str) -> str:
        return own_topic(self.app, f"calls.{check}")

    def own(self, calls: tuple[str, ...] = ()) -> dict[str, Mapping[str, str]]:
        """Returns the settings of the App's own topics, each of which has one partition."""
        logs = (self.batches, self.errors, self.retries, self.answers, *map(self.calls, calls))
        return {
            **dict.fromkeys(logs, LARGE_RECORDS),
            self.waiting: LARGE_RECORDS | SMALL_TABLE,
            self.agenda: SMALL_TABLE,
        }


@dataclass(frozen=True)
class Enrichment:
    """`function` takes a record and its checks' values, and returns the fields to set in the copy for `passed`."""

    function: Callable[[Any, Mapping[str, Mapping[str, Any]]], Mapping[str, Any]]
    format: Format


@dataclass(frozen=True)
class Lane:
    """The keyed validators that share a key. The first lane also has the stateless ones."""

    key: str | None
    keyed: tuple[KeyedValidator, ...]
    stateless: tuple[Validator, ...]


@dataclass(frozen=True)
class Plan:
    source: InputTopic
    feeds: tuple[InputTopic, ...]
    lookups: tuple[InputTopic, ...]
    topics: TopicNames
    # Each check in the order declared, with the feeds and look-ups that it can't do without.
    needs: Mapping[str, tuple[str, ...]]
    column_checks: tuple[tuple[str, str, int], ...]  # (name, severity, part)
    lanes: tuple[Lane, ...]
    frames: tuple[FrameValidator, ...]
    audits: tuple[Audit, ...]
    reserving: tuple[ReservingValidator, ...]
    repeat_window: timedelta
    max_error_rate: float
    awaiting: tuple[AwaitingValidator, ...]
    awaited: tuple[InputTopic, ...]  # the feed of each of `awaiting`
    calls: tuple[str, ...]  # the async checks, whose code stays on the driver
    severities: Mapping[str, Severity]
    # The checks that wait, require others or are required. Each comes after all that it requires, directly or not.
    requires: Mapping[str, tuple[str, ...]]
    enrichment: Enrichment | None

    @cached_property
    def check_names(self) -> tuple[str, ...]:
        return tuple(self.needs)

    def all_but(self, checks: Collection[str]) -> tuple[str, ...]:
        return tuple(name for name in self.check_names if name not in checks)

    @property
    def timed_topics(self) -> tuple[str, ...]:
        """Returns the topics whose records take effect in order of time."""
        return (self.source.topic, self.topics.answers, *(each.topic for each in self.awaited))

    @property
    def circling(self) -> set[str]:
        """Returns the checks that only the judge stage can run."""
        return {each.name for each in (*self.frames, *(one for lane in self.lanes for one in lane.keyed))}

    @cached_property
    def gated(self) -> tuple[str, ...]:
        """Returns the checks that the judge stage runs only for records that have met their requirements, in order."""
        elsewhere = {*self.calls, *(each.name for each in (*self.awaiting, *self.reserving))}
        return tuple(name for name in self.requires if name not in elsewhere)

    @property
    def validators(self) -> tuple[Check, ...]:
        """Returns the validators that run in Python, which leaves out the column validators."""
        in_lanes = (validator for lane in self.lanes for validator in (*lane.stateless, *lane.keyed))
        return (*in_lanes, *self.frames, *self.audits, *self.awaiting, *self.reserving)

    @property
    def stateful(self) -> list[KeyedValidator | ReservingValidator]:
        return [each for each in self.validators if isinstance(each, KeyedValidator | ReservingValidator)]

    @property
    def inputs(self) -> tuple[InputTopic, ...]:
        return (self.source, *self.feeds, *self.awaited, *self.lookups)

    @property
    def copies(self) -> tuple[str, ...]:
        """Returns the topics that get records as the bytes that they came as."""
        passed = None if self.enrichment else self.topics.passed
        return tuple(filter(None, (passed, self.topics.failed, *(each.ask for each in self.awaiting))))

    @property
    def outputs(self) -> tuple[OutputTopic, ...]:
        topics = self.topics
        reports = {each.feed.reports_topic: schemas.VERDICT for each in self.reserving if each.feed}
        audits = {self.topic_of(audit): audit.schema for audit in self.audits}
        whole_records = filter(None, dict.fromkeys((topics.passed, *self.copies)))
        return (
            OutputTopic(topics.into, schemas.STATUS, {"cleanup.policy": "compact"}),
            OutputTopic(topics.verdicts, schemas.VERDICT),
            OutputTopic(topics.dead_letters, schemas.DEAD_LETTER, LARGE_RECORDS),
            *(OutputTopic(topic, schema) for topic, schema in {**reports, **audits}.items()),
            *(OutputTopic(topic, None, LARGE_RECORDS) for topic in whole_records),
        )

    def topic_of(self, audit: Audit) -> str:
        return audit.topic or f"{self.source.topic}-quality"
