"""A micro-batch's results as a record of the results topic."""

import json
import math
from collections.abc import Iterable, Mapping
from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd
from great_expectations.core import ExpectationValidationResult
from great_expectations.expectations.expectation import Expectation

from emberlog_pipelines.api.verdicts import storable
from emberlog_pipelines.quality.engine import problem_of
from emberlog_pipelines.quality.suite import describe

SCHEMA = json.loads(files(__package__).joinpath("batch_results.avsc").read_text())

# An observed value may list a whole column, and the record has to fit in the log.
_MOST_ITEMS, _LONGEST_TEXT, _LONGEST_RESULT = 20, 200, 20_000


def to_record(
    check: str, suite: str, records: int, outcomes: Iterable[tuple[Expectation, ExpectationValidationResult]]
) -> dict[str, Any]:
    results = [_entry(expectation, result) for expectation, result in outcomes]
    success = all(result["success"] for result in results)
    return {"check": check, "suite": suite, "success": success, "records": records, "results": results}


def explain(expectation: Expectation, result: ExpectationValidationResult) -> str:
    if problem := problem_of(result):
        outcome = f"raised: {problem[:_LONGEST_TEXT]}"
    elif "element_count" in result.result and "unexpected_count" in result.result:
        outcome = f"failed on {result.result['unexpected_count']} records"
    else:
        outcome = f"failed, observing {json.dumps(_bounded(result.result.get('observed_value')))[:_LONGEST_TEXT]}"
    return f"{expectation.expectation_type} ({describe(expectation)}) {outcome}"


def _entry(expectation: Expectation, result: ExpectationValidationResult) -> dict[str, Any]:
    return {
        "expectation": expectation.expectation_type,
        "detail": storable(describe(expectation)),
        "severity": expectation.severity.value,
        "success": bool(result.success),
        "error": storable(problem_of(result)),
        "configuration": json.dumps(_bounded(expectation.configuration.to_json_dict(), 10 * _MOST_ITEMS)),
        "result": _short_json(result.result),
    }


def _short_json(result: Mapping[str, Any]) -> str:
    """Lists inside lists multiply, so they are cut further until the whole is short."""
    for most_items in (_MOST_ITEMS, 5, 2, 1):
        text = json.dumps({name: _bounded(value, most_items) for name, value in result.items()})
        if len(text) <= _LONGEST_RESULT:
            break
    return text


def _bounded(value: Any, most_items: int = _MOST_ITEMS) -> Any:
    """Converts a value to JSON's types, and cuts it short."""
    if isinstance(value, pd.Series):
        value = [{"value": key, "count": count} for key, count in value.iloc[:most_items].items()]
    elif isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    elif isinstance(value, np.ndarray | np.number | np.bool_):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key)[:_LONGEST_TEXT]: _bounded(item, most_items) for key, item in list(value.items())[:most_items]}
    if isinstance(value, list | tuple):
        return [_bounded(item, most_items) for item in value[:most_items]]
    if isinstance(value, float):
        return value if math.isfinite(value) else None if math.isnan(value) else str(value)
    if value is None or value is pd.NA or value is pd.NaT:
        return None
    return value if isinstance(value, int) else str(value)[:_LONGEST_TEXT]
