"""`ExpectationValidator`."""

import re
from collections.abc import Sequence
from typing import Any, Literal

import pyarrow as pa

from emberlog_common.errors import DefinitionError
from emberlog_pipelines.api.validators import Check
from emberlog_pipelines.quality.compiler import compile_expectation
from emberlog_pipelines.quality.fields import fields_of, fit
from emberlog_pipelines.quality.parts import BatchAudit, CompiledExpectation, RowExpectation
from emberlog_pipelines.quality.suite import Suite, judges_batch, judges_rows, read_suite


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
            parts.append(BatchAudit(self.name, Suite(self._suite.name, expectations), self._results, self._stops))
        return parts
