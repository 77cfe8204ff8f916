"""Runs validators on plain records, through the very stages that Spark runs, with no JVM and no broker."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import wait
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal

from emberlog_common.errors import DefinitionError
from emberlog_connectors.formats import Format
from emberlog_pipelines.api.keys import Fields, id_name, key_name, key_text, paths_of
from emberlog_pipelines.api.records import EPOCH
from emberlog_pipelines.api.validators import Check, ReservingValidator, is_async
from emberlog_pipelines.api.verdicts import Verdict, milliseconds, values_of
from emberlog_pipelines.app import App
from emberlog_pipelines.contracts.sources import Given
from emberlog_pipelines.planning.declarations import checked_validators
from emberlog_pipelines.planning.plan import TopicNames
from emberlog_pipelines.planning.settings import Config
from emberlog_pipelines.planning.validation import REPEAT_WINDOW, Validation
from emberlog_pipelines.runtime.calling import CallLoop, answer_to
from emberlog_pipelines.runtime.deciding import decision
from emberlog_pipelines.runtime.local import LocalRun, written_to
from emberlog_pipelines.runtime.plain_records import PlainRecords
from emberlog_pipelines.stages.decisions import Decision
from emberlog_pipelines.stages.inputs import Decoders
from emberlog_pipelines.stages.messages import InputRecord, Round
from emberlog_pipelines.stages.outputs import RoundOutput
from emberlog_pipelines.stages.placement import Place
from emberlog_pipelines.stages.unfinished import UnfinishedRecord
from emberlog_pipelines.stages.waiting.formats import Listing
from emberlog_pipelines.state.clock import LogClock, RecordPosition
from emberlog_pipelines.state.codec_kernel import StateCodec
from emberlog_pipelines.state.pools import OpenPool, PoolLayout, Pools
from emberlog_pipelines.state.reading import no_such_state, stored_value
from emberlog_pipelines.state.store import keyed_map

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


@dataclass(frozen=True)
class Outcome:
    """What became of one record in a `Harness`.

    >>> Outcome("FAILED", {"paid": "unpaid"}, {"paid": "owes 5"}) == Outcome("FAILED", {"paid": "unpaid"})
    True

    Args:
        status: The record's status, or why it has none: it is PENDING, or was a REPEAT or a DEAD_LETTER.
        reasons: The reason of each check that objects, by name. A dead letter's is under "". A PENDING record has its
            holds' reasons, and "event" for each event that it awaits.
        details: The details that go with those reasons. Comparisons ignore them, and all that follows.
        id: The record's id as text, unless it was a repeat or a dead letter.
        shadows: The reason of each shadow check that did not pass.
        values: What each check gave to `passing`.
        enriched: The record for `passed`, if the App enriches it.
    """

    status: Literal["VALIDATED", "FAILED", "ERROR", "PENDING", "REPEAT", "DEAD_LETTER", "DELETED"]
    reasons: dict[str, str] = field(default_factory=dict)
    details: dict[str, str | None] = field(default_factory=dict, compare=False)
    id: str | None = field(default=None, compare=False, repr=False)
    shadows: dict[str, str] = field(default_factory=dict, compare=False, repr=False)
    values: dict[str, dict[str, Any]] = field(default_factory=dict, compare=False, repr=False)
    enriched: dict[str, Any] | None = field(default=None, compare=False, repr=False)


class Harness:
    """Runs validators on plain records, through the stages that Spark runs, with no JVM and no broker.

    An async check is really called, and each method returns once its calls have been answered.

    >>> class Paid(Validator):
    ...     def check(self, order):
    ...         return PASS if order.paid else fail("unpaid")
    >>> [each.status for each in Harness([Paid()], schema="paid boolean").check_all([{"paid": True}, {"paid": False}])]
    ['VALIDATED', 'FAILED']

    Args:
        subject: An App that validates a topic, or a list of validators.
        schema: The records' schema: Avro, Protobuf's text or a generated class, or columns such as
            "id string, n long". By default, the App's.
        id: For a list of validators, the field that tells records apart, or several. By default, their position.
        schemas: The schemas of feeds, look-ups and enriched records that declare none, by topic.
        contract: What a `Contract` finds in the registry: {"ruleSet": ...}, and "metadata" if its rules need tags.
        now: The log's time, with a time zone. It stands still until `advance` is called.
        spark: A session, which only a `ColumnValidator` needs.

    Raises:
        EmberlogError: A schema is missing or a validator is not valid. Methods raise it for an ill-fitting record.
    """

    def __init__(
        self,
        subject: App | Iterable[Check],
        *,
        schema: Any = None,
        id: Fields | None = None,
        schemas: Mapping[str, Any] | None = None,
        contract: Mapping[str, Any] | None = None,
        now: datetime | None = None,
        spark: SparkSession | None = None,
    ) -> None:
        if isinstance(subject, App):
            self._validation = replace(subject._declared(), max_error_rate=1)
        else:
            topics = TopicNames.of("test", "records", "status", None, None, None, None)
            validators = Config(None).configured(checked_validators(subject), are_all=False)
            self._validation = Validation("records", Format(), id_name(id), validators, topics, REPEAT_WINDOW, 1)
        given = {**(schemas or {}), self._validation.topic: schema}
        self._plain: dict[str, PlainRecords] = {}

        def resolve(topic: str, declared: Format) -> Format:
            self._plain[topic] = PlainRecords(topic, declared, given.get(topic), keep_format=contract is not None)
            return self._plain[topic].format

        topic, format = self._validation.topic, self._validation.format
        bound = self._validation.with_contracts(lambda: Given.of(topic, resolve(topic, format), contract))
        planned = bound.plan(resolve, columns=spark is not None)
        decoders = Decoders({source.topic: self._plain[source.topic].decoder for source in planned.plan.inputs})
        self._run, self._topics = LocalRun(planned, decoders, spark), planned.plan.topics
        self._loops = {each.name: CallLoop(each, decoders) for each in self._validation.validators if is_async(each)}
        for loop in self._loops.values():
            weakref.finalize(self, loop.close)
        self._offsets: Counter[str] = Counter()
        self._outcomes: dict[RecordPosition, Outcome] = {}
        self._origins: dict[str, RecordPosition] = {}  # of the latest record with each id
        self._listings: dict[RecordPosition, Listing] = {}
        if now and now.tzinfo is None:
            raise DefinitionError("now needs a time zone, such as tzinfo=UTC")
        self.now = now or datetime.now(UTC)

    def check(self, record: Mapping[str, Any]) -> Outcome:
        """Judges `record` as a micro-batch of its own."""
        return self.check_all([record])[0]

    def check_all(self, records: Iterable[Mapping[str, Any]]) -> list[Outcome]:
        """Judges `records` as one micro-batch, and returns their outcomes in the same order."""
        inputs = [self._input(self._validation.topic, None, record) for record in records]
        self._take(inputs)
        return [self._outcomes.get(each.position, Outcome("REPEAT")) for each in inputs]

    def send(self, topic: str, value: Mapping[str, Any] | None, *, key: object = None) -> None:
        """Writes an event to a feed, or a key's value to a look-up.

        Args:
            topic: The topic of one of the validators' feeds or look-ups.
            value: The event or the value. None deletes a look-up's key.
            key: The record's key, which a look-up needs.

        Raises:
            EmberlogError: No validator reads the topic, or the record would become a dead letter.
        """
        if topic not in [each.topic for each in self._run.plan.inputs[1:]]:
            raise DefinitionError(f"no validator has {topic} as its feed or look-up")
        self._take([incoming := self._input(topic, key, value)])
        if letter := self._outcomes.pop(incoming.position, None):
            raise DefinitionError(f"this would be a dead letter: {letter.details['']}")

    def advance(self, by: timedelta) -> None:
        """Moves the log's time forward `by` so much, and passes the deadlines up to then."""
        self.now += by
        self._take([])

    def outcome(self, id: object) -> Outcome:
        """Returns what has become of the record with this `id` by now. An unknown one raises EmberlogError."""
        return self._outcomes[self._origin_of(id)]

    def decide(self, id: object, verdict: Verdict, *, check: str | None = None) -> Outcome:
        """Answers a record's holds as `emberlog decide` does, and returns its outcome.

        Args:
            id: The record's id.
            verdict: PASS, `warn(reason)` or `fail(reason)`.
            check: The one check to answer, which may also be one that awaits an event.

        Raises:
            EmberlogError: The record is not held, or does not wait for `check`.
        """
        origin = self._origin_of(id)
        listing = self._listings.get(origin) if self._outcomes[origin].status == "PENDING" else None
        answer = decision(listing, str(id), verdict, "the harness", "a test", check)
        self._take([self._run.own(self._topics.answers, answer.encode(), self._now_ms)])
        return self._outcomes[origin]

    def state(self, name: str, key: object) -> Any:
        """Returns a copy of the state that a validator has for a key.

        Args:
            name: The name of a keyed or a reserving validator.
            key: The value of its key field, or a tuple for several.

        Returns:
            A keyed validator's state, or None if the key has none or it has expired. For a reserving validator it is
            the pool, in whose tables you can look entries up.

        Raises:
            EmberlogError: No validator of that name keeps state, or `key` is no possible key.
        """
        stateful = {each.name: each for each in self._run.plan.stateful}
        if name not in stateful:
            raise no_such_state(name, stateful)
        validator, store, text = stateful[name], self._run.stores[Place(0, 0)], _as_key(key)
        if isinstance(key, tuple) and len(key) != len(paths := paths_of(key_name(validator.key))):
            raise DefinitionError(f"{key!r} can't have state: the key of {name} is {', '.join(paths)}")
        if isinstance(validator, ReservingValidator):
            return OpenPool(Pools(PoolLayout(name, validator.state), store, LogClock(store)), text).state
        stored = stored_value(store, keyed_map(name), text, self._now_ms)
        return stored and StateCodec(name, validator.state).decode(stored)

    @property
    def _now_ms(self) -> int:
        return milliseconds(self.now - EPOCH)

    def _origin_of(self, id: object) -> RecordPosition:
        if (origin := self._origins.get(key_text(id) or "")) is None:
            raise DefinitionError(f"no record with the id {id!r} has been checked")
        return origin

    def _input(self, topic: str, key: object, record: Mapping[str, Any] | None) -> InputRecord:
        value = None if record is None else self._plain[topic].write(record)
        position = RecordPosition(topic, 0, self._offsets[topic], self._now_ms)
        self._offsets[topic] += 1
        text = None if key is None else _as_key(key) if isinstance(key, tuple) else str(key)
        return InputRecord(position, position.timestamp, None if text is None else text.encode(), value)

    def _take(self, inputs: list[InputRecord]) -> None:
        """Runs batches until nothing is left to do. A deadline has passed once the time has reached it."""
        while inputs := inputs or self._run.tick(self._now_ms + 1):
            outputs = self._run.batch_and_circles([(Round(), inputs)])
            for output in outputs:
                self._note(output)
            inputs = list(self._answers(outputs))

    def _answers(self, outputs: list[RoundOutput]) -> Iterator[InputRecord]:
        for name, loop in self._loops.items():
            requests = list(map(UnfinishedRecord.decode, written_to(self._topics.calls(name), outputs)))
            calls = loop.submit(requests)
            while wait(calls, timeout=1).not_done:
                loop.watch()
            for request, call in zip(requests, calls, strict=True):
                yield self._run.own(self._topics.answers, answer_to(request, name, call.result()), self._now_ms)

    def _note(self, output: RoundOutput) -> None:
        self._outcomes |= {position: Outcome("DELETED") for position in output.removed}
        for letter in output.dead_letters:
            self._outcomes[letter.position] = Outcome("DEAD_LETTER", {"": letter.reason}, {"": letter.detail})
        for listing in map(Listing.decode, written_to(self._topics.waiting, [output])):
            reasons = {each.check: each.reason or each.kind for each in listing.waits}
            details = {each.check: each.detail for each in listing.waits}
            self._listings[listing.origin], self._origins[listing.id] = listing, listing.origin
            self._outcomes[listing.origin] = Outcome("PENDING", reasons, details, listing.id)
        for decided in output.decisions:
            origin = decided.record.first_read
            if decided.status:
                self._origins[decided.record.id], self._outcomes[origin] = origin, self._outcome_of(decided)
            shadows = (each for each in decided.verdicts or () if each.is_shadow and each.result != "PASS")
            self._outcomes[origin].shadows.update({each.check: each.reason or "" for each in shadows})

    def _outcome_of(self, decided: Decision) -> Outcome:
        objections, passed = [each for each in decided.findings if each.objects], self._topics.passed or ""
        return Outcome(
            decided.status or "PENDING",
            {each.check: each.reason or "" for each in objections},
            {each.check: each.detail for each in objections},
            decided.record.id,
            values=values_of(decided.findings),
            enriched=self._plain[passed].read(decided.enriched) if decided.enriched else None,
        )


def _as_key(value: object) -> str:
    if (text := key_text(value)) is None:
        raise DefinitionError(f"{value!r} can't have state: a key is text, a whole number, a date or a time")
    return text
