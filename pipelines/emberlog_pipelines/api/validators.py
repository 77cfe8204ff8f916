"""The classes that users extend."""

from __future__ import annotations

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from emberlog_pipelines.api.keys import Fields
from emberlog_pipelines.api.verdicts import DEADLINE, Severity, Verdict

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    from pyspark.sql import Column

LONGEST_CALL = timedelta(minutes=1)  # unless a validator has a `timeout`


class Check:
    """The base of every kind of validator. A subclass's annotated attributes are settings, which `App` can override.

    Attributes:
        name: Labels the verdicts and owns the state. By default, the class's name in snake case.
        severity: With "warning", a failure becomes a warning and the record still passes. With "shadow", the verdicts
            are published and change nothing else.
        requires: The names of checks that must have passed. Otherwise this one is not run, and gives no verdict.
        timeout: The longest that one call may take, as a timedelta: a minute by default.
    """

    name: str
    severity: Severity = "error"
    # A value here would become the default of a subclass's dataclass field with the same name.
    requires: Sequence[str]
    timeout: timedelta
    _name_is_default = False
    _part = 0  # its place among the parts of a check

    def __init_subclass__(cls) -> None:
        # A name that someone chose is inherited; a default is not.
        named = next((vars(base) for base in cls.__mro__ if "name" in vars(base)), None)
        if cls.__module__ != __name__ and (named is None or named.get("_name_is_default")):
            cls.name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()
            cls._name_is_default = True

    def setup(self) -> None:
        """Runs once in each worker process, before its first record: the place to load a model."""

    def parts(self, columns: bool, record: pa.StructType) -> Sequence[Check]:
        """Returns the validators that do this one's work, all under its name. With no JVM, `columns` is false."""
        return [self]


class Validator(Check, ABC):
    """Judges one record at a time, in plain Python.

    >>> class Minimum(Validator):
    ...     least: int = 10
    ...     def check(self, order):
    ...         return PASS if order.total >= self.least else fail("too_small")
    >>> Harness([Minimum()], schema="total int").check({"total": 3}).reasons
    {'minimum': 'too_small'}

    With `async def check` it may call other systems. The record waits meanwhile, and the answer is logged.

    Attributes:
        concurrency: The most calls of an async check at once: 10 by default.
        retries: How often an async check is called again after it raised or timed out: 2 by default.
        backoff: The pause before the first retry, which then doubles: 0.2 seconds by default.
        fallback: The verdict when the retries have run out. By default it is an ERROR.
    """

    concurrency: int
    retries: int
    backoff: timedelta
    if TYPE_CHECKING:  # it is no setting
        fallback: Verdict | None

    @abstractmethod
    def check(self, record: Any, /) -> Verdict | Awaitable[Verdict]:
        """Judges `record`, a read-only object with the schema's fields. An exception is an ERROR verdict."""


class BytesValidator(Validator, ABC):
    """Judges a record by its bytes in the log. Not public: it does the work of a `Contract`."""

    @abstractmethod
    def prepare(self, value: bytes, timestamp: int, /) -> Any:
        """Returns what `check` gets, or an exception for an ERROR verdict. One that it raises fails the batch."""


class ColumnValidator(Check, ABC):
    """Judges with a Spark expression, so the records stay in the JVM.

    >>> from pyspark.sql.functions import when
    >>> class Minimum(ColumnValidator):
    ...     def check(self, order):
    ...         return when(order.total < 10, "too_small")
    >>> Harness([Minimum()], schema="total int", spark=session()).check({"total": 3}).reasons
    {'minimum': 'too_small'}
    """

    @abstractmethod
    def check(self, record: Column, /) -> Column:
        """Given `record` as a struct column, returns null to pass it, or a reason, or a struct(reason, detail)."""


class FrameValidator(Check, ABC):
    """Judges many records in one call, with pandas. How they are grouped into calls must not matter.

    >>> class Minimum(FrameValidator):
    ...     def check(self, orders):
    ...         return orders.total.lt(10).map({True: "too_small", False: None})
    >>> Harness([Minimum()], schema="total int").check({"total": 3}).reasons
    {'minimum': 'too_small'}
    """

    @abstractmethod
    def check(self, records: pd.DataFrame, /) -> Iterable[str | Verdict | None]:
        """Returns None to pass, a reason or a verdict for each row of `records`. A nested field is a column a.b."""


class Audit(Check, ABC):
    """Sees each whole micro-batch, and judges no record. Not public: it is a part of other validators."""

    topic: str | None = None
    schema: Mapping[str, Any]

    @abstractmethod
    def audit(self, records: pd.DataFrame, /) -> Iterable[tuple[str, Mapping[str, Any]]]:
        """Returns keys and values to publish with the batch. A JobError stops the job."""


class KeyedValidator(Check, ABC):
    """Judges each key's records in log order, with a state for each key.

    >>> from dataclasses import dataclass
    >>> @dataclass
    ... class Seen:
    ...     orders: int = 0
    >>> class OneEach(KeyedValidator):
    ...     key, state = "customer", Seen
    ...     def check(self, order, seen):
    ...         seen.orders += 1
    ...         return PASS if seen.orders == 1 else fail("not_the_first")
    >>> [each.status for each in Harness([OneEach()], schema="customer string").check_all([{"customer": "ann"}] * 2)]
    ['VALIDATED', 'FAILED']

    Attributes:
        key: The field that selects the state, or several. With a null in it, a record's state is not kept.
        state: A dataclass whose fields all have defaults.
        ttl: A key's state is forgotten once the log's time is this far past its last record. None keeps it.
    """

    key: Fields
    state: type[Any]
    ttl: timedelta | None = None

    @abstractmethod
    def check(self, record: Any, state: Any, /) -> Verdict:
        """Judges `record`. Changes to its key's `state` are kept whatever the verdict, unless this raises."""


@dataclass(frozen=True)
class Feed:
    """A topic of events: changes to a `ReservingValidator`'s pools, or the answers to an `AwaitingValidator`.

    >>> feed = Feed("deliveries", id="delivery_id", key="sku")

    Args:
        topic: The topic of the events.
        id: The field that tells events apart, so that a repeated one counts once.
        key: The field that selects the event's pool, or that holds the id of the record that it answers.
        schema: As for `App.validate`.
        format: As for `App.validate`.
        reports: The topic for the failures and warnings that `apply` returns. By default, `<topic>-reports`.
    """

    topic: str
    _: KW_ONLY
    id: Fields
    key: Fields
    schema: Any = None
    format: str | None = None
    reports: str | None = None

    @property
    def reports_topic(self) -> str:
        return self.reports or f"{self.topic}-reports"


class ReservingValidator(Check, ABC):
    """Takes from a pool (stock, credit, quota), but only for a record that passed every check.

    >>> from dataclasses import dataclass
    >>> @dataclass
    ... class Stock:
    ...     units: int = 0
    >>> class InStock(ReservingValidator):
    ...     key, state, feed = "sku", Stock, Feed("deliveries", id="id", key="sku")
    ...     def apply(self, delivery, stock):
    ...         stock.units += delivery.units
    ...     def check(self, order, stock):
    ...         stock.units -= 1
    ...         return PASS if stock.units >= 0 else fail("sold_out")
    >>> harness = Harness([InStock()], schema="sku string", schemas={"deliveries": "id int, sku string, units int"})
    >>> harness.send("deliveries", {"id": 1, "sku": "mug", "units": 1})
    >>> [each.status for each in harness.check_all([{"sku": "mug"}] * 2)]
    ['VALIDATED', 'FAILED']

    Attributes:
        key: The field that selects the pool, or several. All of an App's reserving validators must have the same.
        state: A dataclass whose fields all have defaults. Its `Table` fields may grow large.
        feed: The events for `apply`, if there are any.
    """

    key: Fields
    state: type[Any]
    feed: Feed | None = None

    @abstractmethod
    def check(self, record: Any, pool: Any, /) -> Verdict:
        """Judges `record`. Changes to `pool` are kept only if the record ends up VALIDATED."""

    def apply(self, event: Any, pool: Any, /) -> Verdict | None:
        """Changes `pool` by one `event` of the feed. If this raises, nothing is kept and the event is a dead letter."""
        raise NotImplementedError


class AwaitingValidator(Check, ABC):
    """Makes each record wait for an event in another topic, or for its deadline.

    >>> from datetime import timedelta
    >>> class Authorised(AwaitingValidator):
    ...     feed = Feed("grants", id="id", key="payment", format="json", schema="id int, payment string, amount int")
    ...     deadline = timedelta(minutes=10)
    ...     def check(self, payment, grant):
    ...         return PASS if grant.amount >= payment.amount else fail("short")
    >>> harness = Harness([Authorised()], schema="id string, amount int", id="id")
    >>> harness.check({"id": "p1", "amount": 5}).status
    'PENDING'
    >>> harness.send("grants", {"id": 1, "payment": "p1", "amount": 5})
    >>> harness.outcome("p1").status
    'VALIDATED'

    Attributes:
        feed: The events. A record's first one counts, and may come up to `deadline` before the record.
        deadline: How long a record waits, in log time.
        ask: A topic that gets each record that waits, with its id as the key, for a service to answer.
    """

    feed: Feed
    deadline: timedelta
    ask: str | None = None

    @abstractmethod
    def check(self, record: Any, event: Any, /) -> Verdict:
        """Judges `record` by its `event`."""

    def expired(self, record: Any, /) -> Verdict:
        """Judges a `record` whose deadline has passed. By default, it fails with the reason "deadline"."""
        return DEADLINE


def is_async(validator: Check) -> bool:
    return inspect.iscoroutinefunction(getattr(validator, "check", None))


def time_limit_of(validator: Check) -> timedelta:
    """A `timeout` that is no timedelta is the validator's own affair."""
    given = getattr(validator, "timeout", None)
    return given if isinstance(given, timedelta) and given > timedelta(0) else LONGEST_CALL
