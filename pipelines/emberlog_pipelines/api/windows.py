"""A sliding window over a key's recent events, as a validator's state."""

from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar
from uuid import UUID

from emberlog_common.errors import DefinitionError
from emberlog_pipelines.state.timeline import EXACT, MICROSECOND, StoredEvent, Timeline

_MAX_EXPONENT = 400  # beyond any float's, and it bounds the digits of an exact sum


class LateEventError(ValueError):
    """Its name is the reason of the ERROR that a late event gets, unless the validator looks at `late` first."""


@dataclass(frozen=True, slots=True)
class Figures:
    """What `Window.add` returns."""

    _at: datetime
    _figures: tuple[int, Decimal, int] | None

    @property
    def late(self) -> bool:
        return self._figures is None

    @property
    def count(self) -> int:
        return self._known()[0]

    @property
    def sum(self) -> Decimal:
        return self._known()[1]

    @property
    def distinct(self) -> int:
        return self._known()[2]

    def _known(self) -> tuple[int, Decimal, int]:
        if self._figures is None:
            raise LateEventError(
                f"the window that ends at {self._at} has lost events: allow more `lateness`, or look at `late` first"
            )
        return self._figures


class Window:
    """A key's recent events, by their own times. `Window.over` makes a type for a `state`, or for a field of one.

    >>> from datetime import UTC, datetime, timedelta
    >>> class Velocity(KeyedValidator):
    ...     key, state = "card", Window.over(timedelta(minutes=10), lateness=timedelta(minutes=1))
    ...     def check(self, payment, recent):
    ...         return fail("velocity") if recent.add(payment.at, payment.amount).count > 2 else PASS
    >>> harness = Harness([Velocity()], schema="card string, at timestamp, amount int")
    >>> times = [datetime(2024, 6, 1, 12, minute, tzinfo=UTC) for minute in (0, 4, 8, 15)]
    >>> [harness.check({"card": "a", "at": at, "amount": 5}).status for at in times]
    ['VALIDATED', 'VALIDATED', 'FAILED', 'VALIDATED']
    >>> [event.at.minute for event in harness.state("velocity", "a").events]
    [0, 4, 8, 15]

    docs/guide/validators.md says when events are dropped, and what a late one gets.
    """

    _span: ClassVar[int]
    _lateness: ClassVar[int]
    if TYPE_CHECKING:
        timeline: Timeline

    @staticmethod
    def over(span: timedelta, *, lateness: timedelta = timedelta(0)) -> type["Window"]:
        """Returns a dataclass that is a window of this length.

        Args:
            span: How far back a window reaches. An event that is exactly so old is outside it.
            lateness: How far an event may be behind its key's newest, and be sure of its figures.

        Raises:
            EmberlogError: `span` is not a positive timedelta, or `lateness` is negative or no timedelta.
        """
        if not isinstance(span, timedelta) or span <= timedelta(0):
            raise DefinitionError(f"a window's span must be a positive timedelta, not {span!r}")
        if not isinstance(lateness, timedelta) or lateness < timedelta(0):
            raise DefinitionError(f"a window's lateness must be a timedelta and not negative, not {lateness!r}")
        return _window_type(span // MICROSECOND, lateness // MICROSECOND)

    @property
    def events(self) -> list[StoredEvent]:
        """The events that are held, oldest first. Each has `at`, `amount` and `distinct`."""
        return self.timeline.to_stored().events

    def add(self, at: datetime, amount: Decimal | float | None = None, *, distinct: object = None) -> Figures:
        """Adds an event, and returns the figures of the window that ends at its time, itself included.

        Args:
            at: The event's time, with a time zone. One event from the far future does not disturb the others.
            amount: A number to sum, or None. A float counts as the decimal that it prints as.
            distinct: Text, bytes, a number, a time, a UUID or an enum to count the different values of, or None.

        Returns:
            `count`, `sum` as an exact Decimal, `distinct`, and `late`. An event is late if it is beyond the lateness
            and its window has lost events. Reading its other figures then raises, which gives the record an ERROR.
            A validator that looks at `late` first can answer for itself, and the event then counts for later ones.

        Raises:
            TypeError: An argument has another type. That includes None, a date or a time with no zone for `at`.
            ValueError: A number is not finite.
        """
        if not isinstance(at, datetime) or at.utcoffset() is None:
            raise TypeError(f"a window needs a datetime with a time zone, such as tzinfo=UTC, not {at!r}")
        number, value = _as_decimal(0 if amount is None else amount), _as_stored(distinct)
        self.timeline = self.timeline.with_event(at.astimezone(UTC), number, value, self._span, self._lateness)
        return Figures(at, self.timeline.figures())


@cache
def _window_type(span: int, lateness: int) -> type[Window]:
    fields = [("timeline", Timeline, field(default_factory=Timeline))]
    return make_dataclass("Window", fields, bases=(Window,), namespace={"_span": span, "_lateness": lateness})


def _as_decimal(number: object) -> Decimal:
    if not isinstance(number, int | float | Decimal):
        raise TypeError(f"a window sums numbers, not {type(number).__name__}")
    exact = Decimal(str(number) if isinstance(number, float) else number)
    if not exact.is_finite() or abs(exact.adjusted()) > _MAX_EXPONENT:
        raise ValueError(f"a window needs finite numbers, with exponents up to {_MAX_EXPONENT}, not {exact}")
    return exact


def _as_stored(value: Any) -> str | bytes | None:
    """Returns what stands for a value, which is the same for equal values and after storing."""
    if isinstance(value, Enum):
        return _as_stored(value.value)
    if value is None or isinstance(value, bytes):
        return value and bytes(value)
    if isinstance(value, int | float | Decimal):
        return f"{EXACT.normalize(_as_decimal(value) or Decimal(0)):f}"
    if isinstance(value, datetime) and value.utcoffset() is not None:
        value = value.astimezone(UTC)
    if not isinstance(value, str | date | UUID):
        raise TypeError(f"a window can't count distinct values of {type(value).__name__}: make text of them")
    return str(value).encode().decode()  # a lone surrogate must fail this record, not the batch
