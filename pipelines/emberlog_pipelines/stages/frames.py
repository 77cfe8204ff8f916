"""Runs a vectorised validator, and finds the records that make it raise."""

import pandas as pd
import pyarrow as pa

from emberlog_common.errors import JobError, StateError
from emberlog_pipelines.api.records import to_frame
from emberlog_pipelines.api.validators import FrameValidator
from emberlog_pipelines.api.verdicts import PASS, Verdict, error, fail

# Halving stops after this many, so that a validator that always raises is not called for each record.
_MAX_FAILURES_IN_A_ROW = 200


def check_frame(validator: FrameValidator, values: pa.StructArray) -> list[object]:
    """Returns one answer for each record. A call that raises is halved until the records that cause it stand alone."""
    answers: list[object] = []
    pending, failures = [values], 0
    while pending:
        part = pending.pop()
        try:
            answers += _answers(validator, part)
            failures = 0
        except (JobError, StateError):
            raise
        except Exception as cause:
            failures += 1
            if len(part) == 1 or failures > _MAX_FAILURES_IN_A_ROW:
                answers += [error(cause)] * len(part)
            else:
                pending += [part[len(part) // 2 :], part[: len(part) // 2]]
    return answers


def _answers(validator: FrameValidator, values: pa.StructArray) -> list[object]:
    returned = validator.check(to_frame(values))
    if isinstance(returned, pd.Series):  # it may have been sorted, or filtered down to the failures
        if not returned.index.isin(range(len(values))).all():
            raise ValueError(f"{validator.name} returned a Series whose index is not that of the records")
        returned = returned.astype(object).reindex(range(len(values)))
    answers = [_as_verdict(answer) for answer in returned]
    if len(answers) != len(values):
        raise ValueError(f"{validator.name} returned {len(answers)} answers for {len(values)} records")
    return answers


def _as_verdict(answer: object) -> object:
    if isinstance(answer, Verdict):
        return answer
    if isinstance(answer, str):
        return fail(answer) if answer else PASS
    return PASS if answer is None or answer is pd.NA or answer != answer else answer
