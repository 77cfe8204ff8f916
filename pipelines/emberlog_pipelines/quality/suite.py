"""Reads a suite, and sorts its expectations into those about a row and those about a batch."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from great_expectations import ExpectationSuite
from great_expectations.expectations import expectation as bases
from great_expectations.expectations.expectation import Expectation
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration
from great_expectations.expectations.row_conditions import PassThroughCondition

from emberlog_common.errors import DefinitionError

_ROW_BASES = (bases.ColumnMapExpectation, bases.ColumnPairMapExpectation, bases.MulticolumnMapExpectation)
# These mark rows too, but by looking at other rows or at the column, so the marks would depend on the micro-batch.
_ACROSS_ROWS = {
    "column_values.decreasing",
    "column_values.in_type_list",
    "column_values.increasing",
    "column_values.not_outliers",
    "column_values.of_type",
    "column_values.unique",
    "column_values.z_score.under_threshold",
    "compound_columns.unique",
}
_COLUMN_ARGUMENTS = ("column", "column_A", "column_B")
_LONGEST_ARGUMENT = 120


@dataclass(frozen=True)
class Suite:
    name: str
    expectations: tuple[Expectation, ...]


def read_suite(given: Any) -> Suite:
    """Takes a suite, the path of its JSON file, or expectations. Suite parameters are filled in."""
    parameters: Mapping[str, Any] = {}
    if isinstance(given, str | os.PathLike):
        name, items, parameters = _read_file(Path(given))
    elif isinstance(given, ExpectationSuite):
        name, items, parameters = given.name, list(given.expectations), given.suite_parameters
    elif isinstance(given, Iterable) and not isinstance(given, Mapping | Expectation):
        name, items = "expectations", list(given)
    else:
        kind = type(given).__name__
        raise DefinitionError(f"give an ExpectationSuite, its JSON file or a list of expectations, not a {kind}")
    if not items:
        raise DefinitionError(f"the suite {name} has no expectations")
    expectations = []
    # One at a time, because ExpectationSuite would log a bad expectation and go on without it.
    for number, item in enumerate(items, 1):
        try:
            expectations.append(_expectation(item, parameters))
        except Exception as cause:
            raise DefinitionError(
                f"expectation {number} of the suite {name} is not valid: {one_line(cause)}"
            ) from cause
    return Suite(name, tuple(expectations))


def _read_file(path: Path) -> tuple[str, list[Any], Mapping[str, Any]]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as failure:
        raise DefinitionError(f"{path}: {failure.strerror}") from None
    except (ValueError, RecursionError) as failure:
        raise DefinitionError(f"{path} is not JSON: {failure}") from None
    if not isinstance(content, dict) or not isinstance(content.get("expectations"), list):
        raise DefinitionError(f'{path} is not a Great Expectations suite: it has no list of "expectations"')
    return str(content.get("name") or path.stem), content["expectations"], content.get("suite_parameters") or {}


def _expectation(item: Any, parameters: Mapping[str, Any]) -> Expectation:
    """Returns a copy that belongs to no suite, and so drags no data context along to the workers."""
    if isinstance(item, Expectation):
        configuration = item.configuration
    elif isinstance(item, Mapping):
        configuration = ExpectationConfiguration(**{key: item[key] for key in item if key != "rendered_content"})
    else:
        raise TypeError(f"{item!r} is not an expectation")
    configuration.process_suite_parameters(dict(parameters))
    return configuration.to_domain_obj()


def judges_rows(expectation: Expectation) -> bool:
    return isinstance(expectation, _ROW_BASES) and expectation.map_metric not in _ACROSS_ROWS


def judges_batch(expectation: Expectation) -> bool:
    return not judges_rows(expectation) or getattr(expectation, "mostly", 1) < 1


def is_critical(expectation: Expectation) -> bool:
    return bool(expectation.severity == "critical")


def columns_of(expectation: Expectation) -> list[str]:
    named = [getattr(expectation, argument) for argument in _COLUMN_ARGUMENTS if hasattr(expectation, argument)]
    return named or (list(getattr(expectation, "column_list", ())) if isinstance(expectation, _ROW_BASES) else [])


def sql_of(expectation: Any) -> str | None:
    """Returns the row condition, if it is text in Spark's dialect."""
    condition = getattr(expectation, "row_condition", None)
    is_sql = isinstance(condition, PassThroughCondition) and expectation.condition_parser == "spark"
    return expectation.row_condition.pass_through_filter if is_sql else None


def is_built_in(expectation: Expectation) -> bool:
    return type(expectation).__module__.startswith("great_expectations.")


def describe(expectation: Expectation) -> str:
    """Returns a line such as `amount: min_value=0.0`, which holds nothing of any record."""
    arguments = {
        name: json.dumps(value, ensure_ascii=False)[:_LONGEST_ARGUMENT]
        for name, value in expectation.configuration.to_json_dict()["kwargs"].items()  # type: ignore[union-attr]
        if name not in (*_COLUMN_ARGUMENTS, "column_list", "result_format", "catch_exceptions", "batch_id")
    }
    settings = ", ".join(f"{name}={value}" for name, value in arguments.items())
    return ": ".join(filter(None, [", ".join(columns_of(expectation)), expectation.description or settings]))


def one_line(cause: object) -> str:
    return " ".join(str(cause).split())
