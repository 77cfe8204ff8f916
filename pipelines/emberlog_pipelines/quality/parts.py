"""The three ways in which a suite's expectations run."""

import logging
from typing import Any

import pandas as pd
from great_expectations.expectations.expectation import Expectation
from pyspark.sql import Column
from pyspark.sql import functions as F

from emberlog_common.errors import JobError
from emberlog_pipelines.api.validators import Audit, Check, ColumnValidator, FrameValidator
from emberlog_pipelines.api.verdicts import Verdict, error, fail
from emberlog_pipelines.quality import results
from emberlog_pipelines.quality.compiler import Condition
from emberlog_pipelines.quality.engine import evaluate, failing_rows
from emberlog_pipelines.quality.suite import Suite, describe, is_critical, judges_batch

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

    def check(self, frame: pd.DataFrame, /) -> list[Verdict | None]:
        failed = fail(self._reason, self._detail)
        verdicts: list[Verdict | None] = [None] * len(frame)
        for row, problem in failing_rows(self._expectation, frame).items():
            verdicts[row] = (
                error(ExpectationError(f"{self._reason} ({self._detail}): {problem}")) if problem else failed
            )
        return verdicts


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
