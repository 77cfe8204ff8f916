"""What a validator answers, and how the answers add up to a status."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Literal

import msgspec

Result = Literal["PASS", "WARN", "FAIL", "ERROR"]
Status = Literal["VALIDATED", "FAILED", "ERROR"]

_GRAVITY = ("PASS", "WARN", "ERROR", "FAIL")

# Keeps a status with many findings far below the size limit of a record.
MAX_TEXT_LENGTH = 2000


@dataclass(frozen=True, slots=True)
class Verdict:
    """A validator's answer: `PASS`, or what `fail` or `warn` returns.

    >>> fail("too_small", "3 is less than 10")
    Verdict(result='FAIL', reason='too_small', detail='3 is less than 10')

    Args:
        result: "PASS", "WARN" or "FAIL", or "ERROR" if the validator raised.
        reason: A short code to count by.
        detail: Text for the person who looks into the record.
    """

    result: Result
    reason: str | None = None
    detail: str | None = None


PASS = Verdict("PASS")


def fail(reason: str, detail: str | None = None) -> Verdict:
    """Fails a record. `reason` is a short code to count by, as text or else a TypeError. `detail` is for a person."""
    return _objection("FAIL", reason, detail)


def warn(reason: str, detail: str | None = None) -> Verdict:
    """Passes a record with a warning in its status. `reason` and `detail` are as for `fail`."""
    return _objection("WARN", reason, detail)


def _objection(result: Result, reason: str, detail: str | None) -> Verdict:
    if not isinstance(reason, str) or not reason:
        raise TypeError(f"a verdict needs its reason as text, not {reason!r}")
    return Verdict(result, reason, None if detail is None else str(detail))


def error(cause: Exception) -> Verdict:
    return Verdict("ERROR", type(cause).__name__, str(cause))


class Finding(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """A verdict with the name of the check that gave it."""

    check: str
    result: Result
    reason: str | None = None
    detail: str | None = None
    part: int = 0


def finding(check: str, answer: object, severity: str = "error", part: int = 0) -> Finding:
    """Makes a finding of a validator's answer, which comes from user code and so may be anything."""
    if answer is PASS:
        return Finding(check, "PASS")
    if not isinstance(answer, Verdict) or not _is_well_made(answer):
        answer = error(TypeError(f"{check} returned {answer!r}; return PASS or fail(reason)"))
    result = "WARN" if answer.result == "FAIL" and severity == "warning" else answer.result
    return Finding(check, result, storable(answer.reason), storable(answer.detail), part)


def _is_well_made(verdict: Verdict) -> bool:
    return verdict.result in _GRAVITY and all(isinstance(text, str | None) for text in (verdict.reason, verdict.detail))


def merged(findings: Sequence[Finding]) -> Finding:
    """Merges the findings of one check's parts into the gravest. Its detail lists all that are as grave."""
    if len(findings) == 1:
        return findings[0]
    result = max((found.result for found in findings), key=_GRAVITY.index)
    first, *others = gravest = sorted({found for found in findings if found.result == result}, key=attrgetter("part"))
    detail = "; ".join(": ".join(filter(None, (found.reason, found.detail))) for found in gravest)
    return Finding(first.check, result, first.reason, storable(detail)) if others else first


def storable(text: str | None) -> str | None:
    return None if text is None else text[:MAX_TEXT_LENGTH].encode(errors="backslashreplace").decode()


def status_of(findings: Iterable[Finding]) -> Status:
    results = {found.result for found in findings}
    if "FAIL" in results:
        return "FAILED"
    return "ERROR" if "ERROR" in results else "VALIDATED"
