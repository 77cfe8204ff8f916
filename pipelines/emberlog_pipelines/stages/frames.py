"""Runs a vectorised validator, and finds the records that make it raise."""

import pandas as pd
import pyarrow as pa

from emberlog_common.errors import JobError, StateError
from emberlog_pipelines.api.records import flat, out_of_range, to_frame
from emberlog_pipelines.api.validators import FrameValidator
from emberlog_pipelines.api.verdicts import PASS, Verdict, error, fail
from emberlog_pipelines.stages.calling_kernel import Caller

# After this many failed calls with no success, the validator is suspected of raising whatever it is given.
_SUSPICIOUS_FAILURES = 200


def check_frame(validator: FrameValidator, caller: Caller, values: pa.StructArray) -> list[object]:
    """Returns one answer for each record. A part of a suite names the `_columns` that it needs."""
    values = flat(values, getattr(validator, "_columns", None))
    unfit = out_of_range(values)
    if not unfit:
        return _by_halving(caller, values)
    others = iter(_by_halving(caller, values.filter([row not in unfit for row in range(len(values))])))
    return [error(unfit[row]) if row in unfit else next(others) for row in range(len(values))]


def _by_halving(caller: Caller, values: pa.StructArray) -> list[object]:
    """A call that raises is halved until the records that cause it stand alone."""
    answers: list[object] = []
    pending, failures, has_worked = [values] if len(values) else [], 0, False
    while pending:
        part = pending.pop()
        outcome = _attempt(caller, part)
        if isinstance(outcome, list):
            answers += outcome
            has_worked = True
            continue
        failures += 1
        if len(part) == 1:
            answers.append(outcome)
        else:
            pending += [part[len(part) // 2 :], part[: len(part) // 2]]
        if failures == _SUSPICIOUS_FAILURES and not has_worked and _always_raises(caller, values):
            return answers + [outcome] * (len(values) - len(answers))
    return answers


def _always_raises(caller: Caller, values: pa.StructArray) -> bool:
    """Spares a broken validator a call for each record. It raises with no record, and on each of a spread sample."""
    sample = (values[row : row + 1] for row in range(len(values) - 1, 0, -(len(values) // _SUSPICIOUS_FAILURES + 1)))
    return all(isinstance(_attempt(caller, part), Verdict) for part in (values[:0], *sample))


def _attempt(caller: Caller, values: pa.StructArray) -> list[object] | Verdict:
    try:
        return _answers(caller, values)
    except (JobError, StateError):
        raise
    except Exception as cause:
        return error(cause)


def _answers(caller: Caller, values: pa.StructArray) -> list[object]:
    returned = caller.call(to_frame(values))
    if isinstance(returned, pd.Series):  # it may have been sorted, or filtered down to the failures
        if not returned.index.isin(range(len(values))).all():
            raise ValueError(f"{caller.name} returned a Series whose index is not that of the records")
        returned = returned.astype(object).reindex(range(len(values)))
    answers = [_as_verdict(answer) for answer in returned]
    if len(answers) != len(values):
        raise ValueError(f"{caller.name} returned {len(answers)} answers for {len(values)} records")
    return answers


def _as_verdict(answer: object) -> object:
    if isinstance(answer, Verdict):
        return answer
    if isinstance(answer, str):
        return fail(answer) if answer else PASS
    return PASS if answer is None or answer is pd.NA or answer != answer else answer
