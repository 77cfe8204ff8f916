"""Runs expectations on a pandas frame.

Each run has an execution engine of its own and no data context. So nothing is cached, two queries can't see each
other's batch, the user's own context is left alone, and there are no analytics to send. The pandas engine is also the
one that lists every failing row: the others stop at 200.
"""

import math
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import pandas as pd
from great_expectations.core import ExpectationValidationResult
from great_expectations.core.batch import Batch
from great_expectations.execution_engine import PandasExecutionEngine
from great_expectations.expectations import (
    ExpectColumnKLDivergenceToBeLessThan,
    ExpectColumnMaxToBeBetween,
    ExpectColumnMinToBeBetween,
)
from great_expectations.expectations.expectation import Expectation
from great_expectations.validator.validator import Validator

from emberlog_pipelines.quality.conditions import rows_where
from emberlog_pipelines.quality.suite import judges_rows, one_line, sql_of

_SUMMARY = {"result_format": "SUMMARY"}
_EVERY_ROW = {"result_format": "COMPLETE", "partial_unexpected_count": 0, "return_unexpected_index_query": False}


class _QuietValidator(Validator):
    """Overrides a private method, because the public way to turn progress bars off takes a data context."""

    def _determine_progress_bars(self) -> bool:
        return False


def evaluate(expectations: Sequence[Expectation], frame: pd.DataFrame) -> list[ExpectationValidationResult]:
    """Returns one result for each expectation, in their order. An exception is part of its result."""
    whole = _converted(frame, _plain)
    by_row = _converted(whole, _exact) if any(map(judges_rows, expectations)) else whole
    # Run together, results would come back in another order, and one exception could spoil them all.
    return [_of_rows(each, by_row) if judges_rows(each) else _run(each, whole, _SUMMARY) for each in expectations]


def _of_rows(expectation: Expectation, frame: pd.DataFrame) -> ExpectationValidationResult:
    """A row that raises has an ERROR of its own, and the result is that of the others."""
    result = _run(expectation, frame, _SUMMARY)
    if problem_of(result) is None:
        return result
    others = frame.drop(index=[row for row, problem in _failing_rows(expectation, frame).items() if problem])
    return _run(expectation, others, _SUMMARY)


def problem_with(expectation: Expectation, frame: pd.DataFrame) -> str | None:
    """Returns the message of what any row, or the frame as a whole, makes the expectation raise."""
    whole = _converted(frame, _plain)
    return problem_of(_run(expectation, _converted(whole, _exact) if judges_rows(expectation) else whole, _SUMMARY))


def _run(expectation: Expectation, frame: pd.DataFrame, result_format: dict[str, Any]) -> ExpectationValidationResult:
    try:
        return _validate(expectation, frame, result_format)
    except Exception as cause:  # `catch_exceptions` leaves out the making of the result, and our own row conditions
        report = {"raised_exception": True, "exception_message": str(cause), "exception_traceback": None}
        return ExpectationValidationResult(success=False, exception_info=report)


def _validate(
    expectation: Expectation, frame: pd.DataFrame, result_format: dict[str, Any]
) -> ExpectationValidationResult:
    if sql := sql_of(expectation):
        frame = frame.loc[rows_where(sql, frame)]
        expectation = expectation.copy(update={"row_condition": None, "condition_parser": None})
    if isinstance(expectation, ExpectColumnKLDivergenceToBeLessThan):  # its histogram can't take a null integer
        frame = _converted(frame, lambda column: column.astype("float64") if _has_null_integers(column) else column)
    if isinstance(expectation, ExpectColumnMinToBeBetween | ExpectColumnMaxToBeBetween):
        frame = frame.dropna(subset=expectation.column)  # pandas can't compare a date or text with a null
    batch = Batch(data=frame)  # type: ignore[arg-type]
    validator = _QuietValidator(PandasExecutionEngine(caching=False), batches=[batch])
    settings = {"result_format": dict(result_format), "catch_exceptions": True}
    return validator.graph_validate([expectation.configuration], settings)[0]


def problem_of(result: ExpectationValidationResult) -> str | None:
    """Returns the message of what was raised, which is reported for the expectation or for each of its metrics."""
    info: Any = result.exception_info or {}
    for report in [info] if "raised_exception" in info else info.values():
        if report["raised_exception"]:
            return re.sub(r"^Error: ", "", one_line(report["exception_message"])) or "an exception was raised"
    return None


def failing_rows(expectation: Expectation, frame: pd.DataFrame) -> dict[int, str | None]:
    """Gives the position of each row that didn't pass, with the exception's message if it raised one."""
    return _failing_rows(expectation, _converted(_converted(frame.reset_index(drop=True), _plain), _exact))


def _failing_rows(expectation: Expectation, frame: pd.DataFrame) -> dict[int, str | None]:
    result = _run(expectation, frame, _EVERY_ROW)
    problem = problem_of(result)
    if problem is None:
        return dict.fromkeys(result.result["unexpected_index_list"])
    if len(frame) == 1:
        return {frame.index[0]: problem}
    # One value spoils the whole run, and the rows beside it must not pay for that.
    half = len(frame) // 2
    return _failing_rows(expectation, frame.iloc[:half]) | _failing_rows(expectation, frame.iloc[half:])


def _converted(frame: pd.DataFrame, convert: Callable[[Any], Any]) -> pd.DataFrame:
    return pd.DataFrame({name: convert(column) for name, column in frame.items()}, frame.index, copy=False)


def _plain(column: Any) -> Any:
    """A suite's numbers are doubles, and Decimal("0.01") is less than the double 0.01."""
    if column.dtype.kind == "f":
        return column.astype("float64")
    if column.dtype.kind == "O":
        present = column.dropna()
        return column.astype("float64") if len(present) and isinstance(present.iloc[0], Decimal) else column
    return column.astype("int64") if column.dtype.kind == "i" and not column.hasnans else column


def _exact(column: Any) -> Any:
    """Python's integers compare exactly, and in the same way whether or not another row holds a null."""
    if column.dtype.kind not in "ib":
        return column
    return pd.Series(column.to_numpy(dtype=object, na_value=math.nan), column.index, object)


def _has_null_integers(column: Any) -> bool:
    return bool(column.dtype.kind == "i" and column.hasnans)
