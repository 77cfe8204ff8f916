"""Turns the common row-level expectations into Spark expressions that fail the rows Great Expectations would.

Whether one compiles is decided without a JVM. Wherever the two could disagree (a set of mixed types, a regular
expression on a number), it doesn't, and Great Expectations runs it. As there, NaN counts as null.
"""

import math
import operator
from collections.abc import Callable
from datetime import date, datetime, timedelta
from functools import reduce
from typing import Any

import pyarrow as pa
from great_expectations import expectations as gx
from pyspark.sql import Column
from pyspark.sql import functions as F

from emberlog_pipelines.api.records import EPOCH
from emberlog_pipelines.quality.fields import FieldTypes, Leaf
from emberlog_pipelines.quality.patterns import for_java
from emberlog_pipelines.quality.suite import columns_of

Condition = Callable[[Column], Column]

_LONGS = range(-(2**63), 2**63)


class _NotCompiledError(Exception):
    pass


def compile_expectation(expectation: Any, fields: FieldTypes) -> Condition | None:
    """Gives a function from the record's column to whether it fails, or None."""
    if getattr(expectation, "row_condition", None):
        return None
    leaves = [fields[column] for column in columns_of(expectation)]
    if any(_has_namesake(leaf, fields) for leaf in leaves):
        return None
    kinds = [_kind(leaf.type) for leaf in leaves]
    try:
        fails = _compile(expectation, kinds)
    except _NotCompiledError:
        return None
    return lambda record: fails(*(_value(record, *each) for each in zip(leaves, kinds, strict=True)))


def _has_namesake(leaf: Leaf, fields: FieldTypes) -> bool:
    """Spark ignores the case of names, so it can't tell `id` from `ID`."""
    forks = (
        next(((a, b) for a, b in zip(leaf.path, other.path, strict=False) if a != b), None) for other in fields.values()
    )
    return any(a.lower() == b.lower() for a, b in filter(None, forks))


def _compile(expectation: Any, kinds: list[str]) -> Callable[..., Column]:
    # By exact class: a subclass may have changed the meaning.
    match type(expectation):
        case gx.ExpectColumnValuesToNotBeNull:
            return lambda value: value.isNull()
        case gx.ExpectColumnValuesToBeNull:
            return lambda value: value.isNotNull()
        case gx.ExpectColumnPairValuesToBeEqual:
            return _pair(expectation, kinds, operator.eq)
        case gx.ExpectColumnPairValuesAToBeGreaterThanB:
            return _pair(expectation, kinds, operator.ge if expectation.or_equal else operator.gt)
    if len(kinds) != 1:
        raise _NotCompiledError
    holds = _on_text(expectation) if kinds == ["text"] else None
    condition = holds or _on_values(expectation, kinds[0])
    return lambda value: value.isNotNull() & ~condition(value)


def _on_values(expectation: Any, kind: str) -> Condition:
    match type(expectation):
        case gx.ExpectColumnValuesToBeBetween if kind in ("integer", "real", "date", "instant"):
            return _between(expectation, kind)
        case gx.ExpectColumnValuesToBeInSet | gx.ExpectColumnValuesToNotBeInSet if expectation.value_set:
            members = [_literal(member, kind) for member in expectation.value_set]
            if isinstance(expectation, gx.ExpectColumnValuesToBeInSet):
                return lambda value: value.isin(members)
            return lambda value: ~value.isin(members)
    raise _NotCompiledError


def _on_text(expectation: Any) -> Condition | None:
    match type(expectation):
        case gx.ExpectColumnValueLengthsToBeBetween:
            within = _between(expectation, "integer")
            return lambda text: within(F.length(text))
        case gx.ExpectColumnValueLengthsToEqual:
            length = _literal(expectation.value, "integer")
            return lambda text: F.length(text) == F.lit(length)
        case gx.ExpectColumnValuesToMatchRegex:
            return _matches([expectation.regex], operator.or_)
        case gx.ExpectColumnValuesToMatchRegexList:
            return _matches(expectation.regex_list, operator.and_ if expectation.match_on == "all" else operator.or_)
        case gx.ExpectColumnValuesToNotMatchRegex | gx.ExpectColumnValuesToNotMatchRegexList:
            patterns = expectation.regex_list if hasattr(expectation, "regex_list") else [expectation.regex]
            matches = _matches(patterns, operator.or_)
            return lambda text: ~matches(text)
    return None


def _matches(patterns: list[str], combine: Callable[[Column, Column], Column]) -> Condition:
    translated = [java for pattern in patterns if (java := for_java(pattern)) is not None]
    if not translated or len(translated) < len(patterns):
        raise _NotCompiledError
    return lambda text: reduce(combine, map(text.rlike, translated))


def _between(expectation: Any, kind: str) -> Condition:
    # For integers, a bound is rounded to the one that admits the same values: comparing as doubles would lose digits.
    lower = (operator.gt, math.floor) if expectation.strict_min else (operator.ge, math.ceil)
    upper = (operator.lt, math.ceil) if expectation.strict_max else (operator.le, math.floor)
    limits = []
    for bound, (compare, rounded) in ((expectation.min_value, lower), (expectation.max_value, upper)):
        if bound is not None:
            whole = kind == "integer" and isinstance(bound, float) and math.isfinite(bound)
            limits.append((compare, _literal(rounded(bound) if whole else bound, kind)))
    if not limits:
        raise _NotCompiledError
    return lambda value: reduce(operator.and_, (compare(value, F.lit(limit)) for compare, limit in limits))


def _pair(expectation: Any, kinds: list[str], compare: Callable[[Any, Any], Any]) -> Callable[..., Column]:
    if kinds[0] != kinds[1] or kinds[0] in ("other", "flag"):
        raise _NotCompiledError
    ignore = expectation.ignore_row_if

    def fails(a: Column, b: Column) -> Column:
        judged = {
            "both_values_are_missing": a.isNotNull() | b.isNotNull(),
            "either_value_is_missing": a.isNotNull() & b.isNotNull(),
        }.get(ignore, F.lit(True))
        return judged & ~F.coalesce(compare(a, b), F.lit(False))

    return fails


def _kind(kind: pa.DataType) -> str:
    tests = {
        "integer": pa.types.is_integer(kind),
        "real": pa.types.is_floating(kind) or pa.types.is_decimal(kind),
        "text": pa.types.is_string(kind),
        "flag": pa.types.is_boolean(kind),
        "date": pa.types.is_date(kind),
        "instant": pa.types.is_timestamp(kind) and kind.tz,
    }
    return next((name for name, passed in tests.items() if passed), "other")


def _value(record: Column, leaf: Leaf, kind: str) -> Column:
    """Dates and instants become numbers, so that no time zone or calendar has a say."""
    value = reduce(operator.getitem, leaf.path, record)
    if kind == "real":
        return F.nanvl(value.cast("double"), F.lit(None).cast("double")) + 0.0  # -0.0 becomes 0.0
    return F.unix_date(value) if kind == "date" else F.unix_micros(value) if kind == "instant" else value


def _literal(given: Any, kind: str) -> Any:
    """Converts a constant in the way that `_value` converts a column."""
    is_number = type(given) in (int, float)
    if kind == "integer" and is_number and given % 1 == 0 and int(given) in _LONGS:
        return int(given)
    if kind == "real" and is_number and (abs(given) <= 2**53 or (type(given) is float and not math.isnan(given))):
        return given + 0.0
    if (kind == "text" and type(given) is str) or (kind == "flag" and type(given) is bool):
        return given
    if kind == "date" and type(given) is date:
        return (given - EPOCH.date()).days
    if kind == "instant" and type(given) is datetime:
        return (given - EPOCH) // timedelta(microseconds=1)
    raise _NotCompiledError
