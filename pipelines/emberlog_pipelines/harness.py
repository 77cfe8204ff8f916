"""Runs validators on plain records, through the very stages that Spark runs, with no JVM and no broker."""

from __future__ import annotations

import io
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal
from uuid import UUID

import fastavro
import pyarrow as pa

from emberlog_common.errors import DefinitionError
from emberlog_connectors.avro import AvroDecoder, avro_schema
from emberlog_connectors.formats import Format
from emberlog_pipelines.api.records import EPOCH, SERIAL
from emberlog_pipelines.api.validators import Check, ReservingValidator
from emberlog_pipelines.app import App
from emberlog_pipelines.planning.plan import InputTopic
from emberlog_pipelines.planning.validation import Validation
from emberlog_pipelines.runtime.local import LocalRun
from emberlog_pipelines.stages.inputs import Decoders
from emberlog_pipelines.stages.messages import InputRecord, Round
from emberlog_pipelines.stages.outputs import RoundOutput
from emberlog_pipelines.stages.placement import Place
from emberlog_pipelines.state.clock import LogClock, RecordPosition
from emberlog_pipelines.state.codec_kernel import StateCodec
from emberlog_pipelines.state.pools import OpenPool, PoolLayout, Pools
from emberlog_pipelines.state.reading import no_such_state, stored_value
from emberlog_pipelines.state.store import keyed_map

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_FRAME = bytes(5)  # the registry's framing, with the schema id 0


@dataclass(frozen=True)
class Outcome:
    """What became of one record in a `Harness`.

    >>> Outcome("FAILED", {"paid": "unpaid"}, {"paid": "owes 5"}) == Outcome("FAILED", {"paid": "unpaid"})
    True

    Args:
        status: The record's status, or why it got none: it was a REPEAT or a DEAD_LETTER.
        reasons: The reason of each check that did not simply pass, by name. A dead letter's is under "".
        details: The details that go with those reasons. Comparisons ignore them.
    """

    status: Literal["VALIDATED", "FAILED", "ERROR", "REPEAT", "DEAD_LETTER"]
    reasons: dict[str, str] = field(default_factory=dict)
    details: dict[str, str | None] = field(default_factory=dict, compare=False)


class Harness:
    """Runs validators on plain records, through the stages that Spark runs, with no JVM and no broker.

    >>> class Paid(Validator):
    ...     def check(self, order):
    ...         return PASS if order.paid else fail("unpaid")
    >>> [each.status for each in Harness([Paid()], schema="paid boolean").check_all([{"paid": True}, {"paid": False}])]
    ['VALIDATED', 'FAILED']

    Args:
        subject: An App that validates a topic, or a list of validators.
        schema: The records' schema: Avro, or columns such as "id string, n long". By default, the App's.
        id: For a list of validators, the field that tells records apart. Without it, no record is a repeat.
        schemas: The schemas of feeds and look-ups that declare none, by topic.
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
        id: str | None = None,
        schemas: Mapping[str, Any] | None = None,
        now: datetime | None = None,
        spark: SparkSession | None = None,
    ) -> None:
        if not isinstance(subject, App):
            subject = App("test").validate("records", id=id or SERIAL, validators=subject, into="status")
        self._validation: Validation = replace(subject._declared(), max_error_rate=1)
        self._given = {**(schemas or {}), self._validation.topic: schema}
        self._schemas: dict[str, Any] = {}
        planned = self._validation.plan(self._as_avro, columns=spark is not None)
        decoders = {topic: AvroDecoder(avro, {0: avro}.__getitem__) for topic, avro in self._schemas.items()}
        self._run = LocalRun(planned, Decoders(decoders), spark)
        self._parsed = {topic: fastavro.parse_schema(avro) for topic, avro in self._schemas.items()}
        self._offsets: Counter[str] = Counter()
        if now and now.tzinfo is None:
            raise DefinitionError("now needs a time zone, such as tzinfo=UTC")
        self.now = now or datetime.now(UTC)

    def check(self, record: Mapping[str, Any]) -> Outcome:
        """Judges `record` as a micro-batch of its own."""
        return self.check_all([record])[0]

    def check_all(self, records: Iterable[Mapping[str, Any]]) -> list[Outcome]:
        """Judges `records` as one micro-batch, and returns their outcomes in the same order."""
        inputs = [self._input(self._validation.topic, None, record) for record in records]
        outcomes = _by_position(self._run.batch([(Round(), inputs)]))
        return [outcomes.get(each.position, Outcome("REPEAT")) for each in inputs]

    def send(self, topic: str, value: Mapping[str, Any] | None, *, key: str | None = None) -> None:
        """Writes an event to a feed, or a key's value to a look-up.

        Args:
            topic: The topic of one of the validators' feeds or look-ups.
            value: The event or the value. None deletes a look-up's key.
            key: The record's key, which a look-up needs.

        Raises:
            EmberlogError: No validator reads the topic, or the record would become a dead letter.
        """
        if topic == self._validation.topic or topic not in self._schemas:
            raise DefinitionError(f"no validator has {topic} as its feed or look-up")
        for output in self._run.batch([(Round(), [self._input(topic, key, value)])]):
            for letter in output.dead_letters:
                raise DefinitionError(f"this would be a dead letter: {letter.detail}")

    def advance(self, by: timedelta) -> None:
        """Moves the log's time forward `by` so much."""
        self.now += by

    def state(self, name: str, key: object) -> Any:
        """Returns a copy of the state that a validator has for a key.

        Args:
            name: The name of a keyed or a reserving validator.
            key: The value of its key field.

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
        if isinstance(validator, ReservingValidator):
            return OpenPool(Pools(PoolLayout(name, validator.state), store, LogClock(store)), text).state
        stored = stored_value(store, keyed_map(name), text, self._now_ms)
        return stored and StateCodec(name, validator.state).decode(stored)

    @property
    def _now_ms(self) -> int:
        return (self.now - EPOCH) // timedelta(milliseconds=1)

    def _as_avro(self, topic: str, declared: Format) -> Format:
        """Uses Avro for every topic, since validators see the same objects whatever the format."""
        schema = self._given.get(topic) or declared.schema
        if schema is None and declared.kind not in ("string", "bytes"):
            raise DefinitionError(f"there is no registry here, so give the Harness a schema for {topic}")
        is_columns = isinstance(schema, str) and not schema.lstrip().startswith("{")
        resolved = Format("json" if is_columns else declared.kind, schema).resolve([topic], None)
        avro = (
            resolved.schema
            if resolved.kind == "avro"
            else avro_schema(InputTopic(topic, resolved).record_type, "Record")
        )
        if topic == self._validation.topic and self._validation.id == SERIAL:
            avro = {**avro, "fields": [*avro["fields"], {"name": SERIAL, "type": "long"}]}
        self._schemas[topic] = avro
        return Format("avro", avro).resolve([topic], None)

    def _input(self, topic: str, key: str | None, record: Mapping[str, Any] | None) -> InputRecord:
        position = RecordPosition(topic, 0, self._offsets[topic], self._now_ms)
        self._offsets[topic] += 1
        value = None
        if record is not None:
            serial = (
                {SERIAL: position.offset} if (topic, self._validation.id) == (self._validation.topic, SERIAL) else {}
            )
            written = io.BytesIO()
            try:
                fastavro.validate({**record, **serial}, self._parsed[topic])
                fastavro.schemaless_writer(
                    written, self._parsed[topic], {**record, **serial}, strict_allow_default=True
                )
            except (fastavro.validation.ValidationError, ValueError, TypeError) as misfit:
                raise DefinitionError(
                    f"the record does not fit the schema of {topic}: {' '.join(str(misfit).split())}"
                ) from None
            value = _FRAME + written.getvalue()
        return InputRecord(position, position.timestamp, None if key is None else str(key).encode(), value)


def _as_key(value: object) -> str:
    """Returns the text that the stages make of a key field's value."""
    try:
        text: str | None = pa.scalar(str(value) if isinstance(value, UUID) else value).cast(pa.string()).as_py()
    except (pa.ArrowException, OverflowError):
        text = None
    if text is None:
        raise DefinitionError(f"{value!r} can't have state: a key is text, a whole number, a date or a time")
    return text


def _by_position(batch: list[RoundOutput]) -> dict[RecordPosition, Outcome]:
    found = {}
    for output in batch:
        for letter in output.dead_letters:
            found[letter.position] = Outcome("DEAD_LETTER", {"": letter.reason}, {"": letter.detail})
        for decision in output.decisions:
            remarks = [each for each in decision.findings if each.result != "PASS"]
            reasons = {each.check: each.reason or "" for each in remarks}
            found[decision.record.position] = Outcome(
                decision.status, reasons, {each.check: each.detail for each in remarks}
            )
    return found
