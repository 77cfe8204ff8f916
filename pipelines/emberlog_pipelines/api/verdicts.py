"""What a validator answers, and how the answers add up to a status."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from operator import attrgetter
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

Result = Literal["PASS", "WARN", "FAIL", "ERROR"]
Severity = Literal["error", "warning", "shadow"]
Status = Literal["VALIDATED", "FAILED", "ERROR"]

_GRAVITY = ("PASS", "WARN", "HOLD", "ERROR", "FAIL")

# Keeps a status with many findings far below the size limit of a record.
MAX_TEXT_LENGTH = 2000


@dataclass(frozen=True, slots=True)
class Verdict:
    """A validator's answer: `PASS`, or what `passing`, `warn`, `fail` or `hold` returns.

    >>> fail("too_small", "3 is less than 10")
    Verdict(result='FAIL', reason='too_small', detail='3 is less than 10')

    Args:
        result: "PASS", "WARN", "FAIL" or "HOLD", or "ERROR" if the validator raised.
        reason: A short code to count by.
        detail: Text for the person who looks into the record.
    """

    result: Result | Literal["HOLD"]
    reason: str | None = None
    detail: str | None = None


PASS = Verdict("PASS")
DEADLINE = Verdict("FAIL", "deadline")


@dataclass(frozen=True, slots=True)
class _Hold(Verdict):
    deadline: timedelta | None = None
    expired: Verdict = DEADLINE


def passing(**values: Any) -> Verdict:
    """Passes a record with `values`, such as a score, for the App's `enrich`. They are the verdict's detail, as JSON.

    Values that JSON can't hold, or that take more than 2,000 characters, raise TypeError or ValueError.
    """
    detail = json.dumps(values, allow_nan=False)
    if len(detail) > MAX_TEXT_LENGTH:
        raise ValueError(f"a verdict's values may take {MAX_TEXT_LENGTH:,} characters, and these take {len(detail):,}")
    return Verdict("PASS", "values", detail)


def fail(reason: str, detail: str | None = None) -> Verdict:
    """Fails a record. `reason` is a short code to count by, as text or else a TypeError. `detail` is for a person."""
    return _objection("FAIL", reason, detail)


def warn(reason: str, detail: str | None = None) -> Verdict:
    """Passes a record with a warning in its status. `reason` and `detail` are as for `fail`."""
    return _objection("WARN", reason, detail)


def hold(
    reason: str, detail: str | None = None, *, deadline: timedelta | None = None, expired: Verdict = DEADLINE
) -> Verdict:
    """Makes a record wait until a person answers, with `emberlog decide`.

    >>> class Large(Validator):
    ...     def check(self, payment):
    ...         return hold("large") if payment.amount > 5000 else PASS
    >>> harness = Harness([Large()], schema="id string, amount int", id="id")
    >>> harness.check({"id": "p1", "amount": 9000}).status
    'PENDING'
    >>> harness.decide("p1", PASS).status
    'VALIDATED'

    Args:
        reason: As for `fail`.
        detail: As for `fail`.
        deadline: How long it waits, in log time. By default, until someone decides.
        expired: The verdict once the deadline has passed. By default, `fail("deadline")`.

    Raises:
        TypeError: An argument is not valid.
    """
    if deadline is not None and (not isinstance(deadline, timedelta) or deadline <= timedelta(0)):
        raise TypeError(f"a hold's deadline must be a timedelta above zero, not {deadline!r}")
    if not is_verdict(expired) or expired.result == "HOLD":
        raise TypeError(f"a hold's `expired` must be PASS, warn(reason) or fail(reason), not {expired!r}")
    return _Hold("HOLD", reason, _objection("WARN", reason, detail).detail, deadline, expired)


def _objection(result: Result, reason: str, detail: str | None) -> Verdict:
    if not isinstance(reason, str) or not reason:
        raise TypeError(f"a verdict needs its reason as text, not {reason!r}")
    return Verdict(result, reason, None if detail is None else str(detail))


def error(cause: Exception) -> Verdict:
    return Verdict("ERROR", type(cause).__name__, str(cause))


class Finding(msgspec.Struct, array_like=True, frozen=True, gc=False, omit_defaults=True):
    """A verdict with the name of the check that gave it. It is stored, so new fields go last."""

    check: str
    result: Literal["PASS", "WARN", "FAIL", "ERROR", "HOLD"]
    reason: str | None = None
    detail: str | None = None
    part: int = 0
    is_shadow: bool = False
    expiry: "tuple[int, Finding] | None" = None  # a hold's deadline in milliseconds, and what it then becomes

    @property
    def objects(self) -> bool:
        """Tells whether a status lists it."""
        return self.result != "PASS" and not self.is_shadow


def finding(check: str, answer: object, severity: str = "error", part: int = 0) -> Finding:
    """Makes a finding of a validator's answer, which comes from user code and so may be anything."""
    if answer is PASS:
        return Finding(check, "PASS")
    if not isinstance(answer, Verdict) or not is_verdict(answer):
        answer = error(TypeError(f"{check} returned {answer!r}; return PASS or fail(reason)"))
    expiry = None
    if isinstance(answer, _Hold) and answer.deadline:
        expiry = milliseconds(answer.deadline), finding(check, answer.expired)
    found = Finding(check, answer.result, storable(answer.reason), storable(answer.detail), part, False, expiry)
    return weighed(found, severity)


def weighed(found: Finding, severity: str) -> Finding:
    """Only a check of the severity "error" can hold a record. For the others, a hold is a warning."""
    if severity == "error":
        return found
    if found.result == "HOLD" or (found.result, severity) == ("FAIL", "warning"):
        found = replace(found, result="WARN", expiry=None)
    return replace(found, is_shadow=True) if severity == "shadow" else found


def is_verdict(answer: object) -> bool:
    return (
        isinstance(answer, Verdict)
        and answer.result in _GRAVITY
        and all(isinstance(text, str | None) for text in (answer.reason, answer.detail))
    )


def milliseconds(span: timedelta) -> int:
    return span // timedelta(milliseconds=1)


def values_of(findings: Iterable[Finding]) -> dict[str, dict[str, Any]]:
    """Returns what each check gave to `passing`."""
    values: dict[str, dict[str, Any]] = {}
    for each in findings:
        if (each.result, each.reason) == ("PASS", "values") and not each.is_shadow:
            with suppress(msgspec.DecodeError):  # a person may give any reason, and text with it
                values[each.check] = msgspec.json.decode(each.detail or "", type=dict[str, Any])
    return values


def merged(findings: Sequence[Finding]) -> Finding:
    """Merges the findings of one check's parts into the gravest. Its detail lists all that are as grave."""
    if len(findings) == 1:
        return findings[0]
    result = max((found.result for found in findings), key=_GRAVITY.index)
    first, *others = gravest = sorted({found for found in findings if found.result == result}, key=attrgetter("part"))
    detail = "; ".join(": ".join(filter(None, (found.reason, found.detail))) for found in gravest)
    return replace(first, detail=storable(detail)) if others else first


def storable(text: str | None) -> str | None:
    return None if text is None else text[:MAX_TEXT_LENGTH].encode(errors="backslashreplace").decode()


def status_of(findings: Iterable[Finding]) -> Status:
    results = {found.result for found in findings if not found.is_shadow}
    if "FAIL" in results:
        return "FAILED"
    return "ERROR" if "ERROR" in results else "VALIDATED"


def is_held(findings: Iterable[Finding]) -> bool:
    return any(found.result == "HOLD" for found in findings)
