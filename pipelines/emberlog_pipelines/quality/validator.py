"""`ExpectationValidator`, and the three ways in which its suite's expectations run."""

import logging
import re
from collections.abc import Sequence
from typing import Any, Literal

import pandas as pd
import pyarrow as pa
from great_expectations.expectations.expectation import Expectation
from pyspark.sql import Column
from pyspark.sql import functions as F

from emberlog_common.errors import DefinitionError, JobError
from emberlog_pipelines.api.records import has_times
from emberlog_pipelines.api.validators import Audit, Check, ColumnValidator, FrameValidator
from emberlog_pipelines.api.verdicts import Verdict, error, fail
from emberlog_pipelines.quality import results
from emberlog_pipelines.quality.compiler import Condition, compile_expectation
from emberlog_pipelines.quality.engine import evaluate, failing_rows
from emberlog_pipelines.quality.fields import fields_of, fit
from emberlog_pipelines.quality.suite import (
    Suite,
    columns_of,
    describe,
    is_built_in,
    is_critical,
    judges_batch,
    judges_rows,
    read_suite,
)

_log = logging.getLogger("emberlog.expectations")


class ExpectationError(Exception):
    """Great Expectations raised on a row. The class's name is the verdict's reason."""


class _RowPart(Check):
    def __init__(self, owner: Check, expectation: Expectation) -> None:
        self.name = owner.name
        # `mostly` allows for some bad rows, so it is the batch that fails.
        self.severity = owner.severity if is_critical(expectation) and not judges_batch(expectation) else "warning"
        self._reason, self._detail = expectation.expectation_type, describe(expectation)


class CompiledExpectation(_RowPart, ColumnValidator):
    def __init__(self, owner: Check, expectation: Expectation, fails: Condition) -> None:
        super().__init__(owner, expectation)
        self._fails = fails

    def check(self, record: Column, /) -> Column:
        verdict = F.struct(F.lit(self._reason).alias("reason"), F.lit(self._detail).alias("detail"))
        return F.when(self._fails(record), verdict)


class RowExpectation(_RowPart, FrameValidator):
    def __init__(self, owner: Check, expectation: Expectation) -> None:
        super().__init__(owner, expectation)
        self._expectation = expectation
        # A row condition, or someone's own metric, may read any column.
        is_narrow = is_built_in(expectation) and not getattr(expectation, "row_condition", None)
        self._columns = columns_of(expectation) if is_narrow else None

    def check(self, frame: pd.DataFrame, /) -> list[Verdict | None]:
        failed = fail(self._reason, self._detail)
        verdicts: list[Verdict | None] = [None] * len(frame)
        for row, problem in failing_rows(self._expectation, frame).items():
            verdicts[row] = (
                error(ExpectationError(f"{self._reason} ({self._detail}): {problem}")) if problem else failed
            )
        return verdicts


class AuditedRows(FrameValidator):
    """Passes every row. It is there to give an ERROR to one that no frame can hold, which the audit leaves out."""

    def __init__(self, name: str) -> None:
        self.name = name

    def check(self, frame: pd.DataFrame, /) -> list[None]:
        return [None] * len(frame)


class BatchAudit(Audit):
    schema = results.SCHEMA

    def __init__(self, name: str, suite: Suite, topic: str | None, stops: bool) -> None:
        self.name, self.topic, self._suite, self._stops = name, topic, suite, stops

    def audit(self, frame: pd.DataFrame, /) -> list[tuple[str, dict[str, Any]]]:
        if frame.empty:
            return []
        outcomes = list(zip(self._suite.expectations, evaluate(self._suite.expectations, frame), strict=True))
        for expectation, result in outcomes:
            if result.success:
                continue
            failure = f"{self.name}: {results.explain(expectation, result)}, in a micro-batch of {len(frame)} records"
            if self._stops and is_critical(expectation):
                raise JobError(f'{failure}; to go on, change the suite or set on_failure="warn"')
            _log.warning("%s", failure)
        return [(self.name, results.to_record(self.name, self._suite.name, len(frame), outcomes))]


class ExpectationValidator(Check):
    """A Great Expectations suite as a validator. The expectations about a row give that row its verdict.

    If there are others, or `results` is given, the whole suite also runs on each micro-batch, and publishes results.

    >>> from great_expectations.expectations import ExpectColumnValuesToBeBetween
    >>> quality = ExpectationValidator([ExpectColumnValuesToBeBetween(column="total", min_value=10)], name="quality")
    >>> Harness([quality], schema="total int").check({"total": 3}).reasons
    {'quality': 'expect_column_values_to_be_between'}

    Args:
        suite: An `ExpectationSuite`, the path of its JSON file, or a list of expectations.
        name: The check's name in verdicts. By default, the suite's.
        on_failure: With "stop", a critical expectation that fails in a micro-batch stops the job.
        results: The topic for each micro-batch's results. By default, `<topic>-quality`.

    Raises:
        EmberlogError: The suite can't be read, or `on_failure` is not valid.
    """

    def __init__(
        self,
        suite: Any,
        *,
        name: str | None = None,
        on_failure: Literal["warn", "stop"] = "warn",
        results: str | None = None,
    ) -> None:
        if on_failure not in ("warn", "stop"):
            raise DefinitionError(f'on_failure is "warn" or "stop", not {on_failure!r}')
        self._suite, self._stops, self._results = read_suite(suite), on_failure == "stop", results
        self.name = re.sub(r"[^\w.-]+", "_", self._suite.name)[:100] if name is None else name

    def parts(self, columns: bool, record: pa.StructType) -> Sequence[Check]:
        fields = fields_of(record)
        expectations = tuple(fit(expectation, fields, self.name) for expectation in self._suite.expectations)
        parts: list[Check] = []
        for expectation in filter(judges_rows, expectations):
            fails = compile_expectation(expectation, fields) if columns else None
            parts.append(CompiledExpectation(self, expectation, fails) if fails else RowExpectation(self, expectation))
        if self._stops or self._results or any(map(judges_batch, expectations)):
            parts += [AuditedRows(self.name)] if has_times(record) else []
            parts.append(BatchAudit(self.name, Suite(self._suite.name, expectations), self._results, self._stops))
        return parts
