"""The plan: a checked validation, laid out for the stages. This is what Spark's workers receive."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import pyarrow as pa

from emberlog_connectors.formats import Format
from emberlog_pipelines import schemas
from emberlog_pipelines.api.validators import (
    Audit,
    Check,
    FrameValidator,
    KeyedValidator,
    ReservingValidator,
    Validator,
)

# The settings of a topic whose records wrap other records, and so may be larger than any of those.
LARGE_RECORDS = {"max.message.bytes": str(64 * 1024 * 1024)}


def own_topic(app: str, purpose: str) -> str:
    return f"_emberlog.{app}.{purpose}"


@dataclass(frozen=True)
class InputTopic:
    """A topic of records, a feed or a look-up. `id` and `pool` name the fields that hold a record's id and pool."""

    topic: str
    format: Format
    id: str | None = None
    pool: str | None = None

    @property
    def record_type(self) -> pa.StructType:
        kind = self.format.arrow_type()
        return kind if pa.types.is_struct(kind) else pa.struct([("value", kind)])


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
    # These are the App's own topics, which only Emberlog reads.
    batches: str
    errors: str
    retries: str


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

    @property
    def check_names(self) -> tuple[str, ...]:
        return tuple(self.needs)

    @property
    def validators(self) -> tuple[Check, ...]:
        """Returns the validators that run in Python, which leaves out the column validators."""
        in_lanes = (validator for lane in self.lanes for validator in (*lane.stateless, *lane.keyed))
        return (*in_lanes, *self.frames, *self.audits, *self.reserving)

    @property
    def stateful(self) -> list[KeyedValidator | ReservingValidator]:
        return [each for each in self.validators if isinstance(each, KeyedValidator | ReservingValidator)]

    @property
    def inputs(self) -> tuple[InputTopic, ...]:
        return (self.source, *self.feeds, *self.lookups)

    @property
    def copies(self) -> tuple[str, ...]:
        """Returns the topics that get records as the bytes that they came as."""
        return tuple(filter(None, (self.topics.passed, self.topics.failed)))

    @property
    def outputs(self) -> tuple[OutputTopic, ...]:
        topics = self.topics
        reports = {each.feed.reports_topic: schemas.VERDICT for each in self.reserving if each.feed}
        audits = {self.topic_of(audit): audit.schema for audit in self.audits}
        return (
            OutputTopic(topics.into, schemas.STATUS, {"cleanup.policy": "compact"}),
            OutputTopic(topics.verdicts, schemas.VERDICT),
            OutputTopic(topics.dead_letters, schemas.DEAD_LETTER, LARGE_RECORDS),
            *(OutputTopic(topic, schema) for topic, schema in {**reports, **audits}.items()),
            *(OutputTopic(topic, None, LARGE_RECORDS) for topic in (topics.passed, topics.failed) if topic),
        )

    def topic_of(self, audit: Audit) -> str:
        return audit.topic or f"{self.source.topic}-quality"
