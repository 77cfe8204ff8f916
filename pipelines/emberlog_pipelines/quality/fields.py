"""Fits expectations to the records' fields, and refuses those that can't work on them."""

import difflib
from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
from great_expectations.expectations.expectation import Expectation
from great_expectations.expectations.row_conditions import PassThroughCondition

from emberlog_common.errors import DefinitionError
from emberlog_pipelines.quality.engine import problem_with
from emberlog_pipelines.quality.suite import columns_of, is_built_in, one_line, sql_of


class Leaf(NamedTuple):
    path: tuple[str, ...]  # the column's name does not tell it, since a field's own name may have dots
    type: pa.DataType


FieldTypes = Mapping[str, Leaf]

_TAKE_VALUES = {
    "expect_column_values_to_be_between",
    "expect_column_values_to_be_in_set",
    "expect_column_values_to_not_be_in_set",
    "expect_column_min_to_be_between",
    "expect_column_max_to_be_between",
}


def fields_of(record: pa.StructType) -> FieldTypes:
    """Returns the columns that a suite sees: nested records are spread out under dotted names."""
    return {".".join(leaf.path): leaf for leaf in _leaves(record, ())}


def _leaves(record: pa.StructType, parents: tuple[str, ...]) -> Iterator[Leaf]:
    for field in record:
        if pa.types.is_struct(field.type):
            yield from _leaves(field.type, (*parents, field.name))
        else:
            yield Leaf((*parents, field.name), field.type)


def fit(expectation: Expectation, fields: FieldTypes, owner: str) -> Expectation:
    subject = f"{expectation.expectation_type} in {owner}"
    if expectation.expectation_type != "expect_column_to_exist":
        for column in columns_of(expectation):
            if column not in fields:
                inner = [name for name in fields if name.startswith(f"{column}.")]
                close = inner or difflib.get_close_matches(column, fields, n=1)
                hint = f"; did you mean {close[0]}?" if close else ""
                raise DefinitionError(f"{subject} names the column {column}, which the records don't have{hint}")
    try:
        expectation = _with_typed_moments(expectation, fields)
    except (TypeError, ValueError) as cause:
        raise DefinitionError(f"{subject} needs dates or times: {one_line(cause)}") from cause
    problems = []
    for reading in _readings(expectation):
        if not (problem := _trial(reading, fields)):
            return reading
        problems.append(problem)
    raise DefinitionError(f"{subject} can't run on these records: {'; or else '.join(dict.fromkeys(problems))}")


def _readings(expectation: Expectation) -> list[Expectation]:
    """A row condition given as text is read in the dialect that it names, by default pandas', and then in the other."""
    if not isinstance(getattr(expectation, "row_condition", None), PassThroughCondition):
        return [expectation]
    return [expectation, expectation.copy(update={"condition_parser": "pandas" if sql_of(expectation) else "spark"})]


def _with_typed_moments(expectation: Expectation, fields: FieldTypes) -> Expectation:
    """A suite's file holds dates and times as text, which would equal no value of the column."""
    if expectation.expectation_type not in _TAKE_VALUES:
        return expectation
    kind = fields[columns_of(expectation)[0]].type
    if not pa.types.is_date(kind) and not pa.types.is_timestamp(kind):
        return expectation
    changes: dict[str, Any] = {}
    for name in ("min_value", "max_value", "value_set"):
        if (given := getattr(expectation, name, None)) is not None:
            changes[name] = [_moment(each, kind) for each in given] if name == "value_set" else _moment(given, kind)
    return expectation.copy(update=changes)


def _moment(given: Any, kind: pa.DataType) -> date:
    if not isinstance(given, str | date):
        raise TypeError(f"{given!r} is neither")
    moment = datetime.fromisoformat(given if isinstance(given, str) else given.isoformat())
    if pa.types.is_date(kind):
        if moment.time() != time():
            raise ValueError(f"{given} has a time of day, and the column holds dates")
        return moment.date()
    moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    return moment if kind.tz else moment.replace(tzinfo=None)


def _trial(expectation: Expectation, fields: FieldTypes) -> str | None:
    """Runs the expectation on made-up records, to find at start-up what would fail on every real one."""
    frame = pd.DataFrame({name: _samples(leaf.type) for name, leaf in fields.items()})
    problem = problem_with(expectation, frame)
    if problem and "No provider found" in problem:
        return "Great Expectations has it only for SQL or Spark data sources"
    # Someone's own metric may need more of a value than the right type.
    return problem if is_built_in(expectation) else None


def _samples(kind: pa.DataType) -> "pd.Series[Any]":
    values: list[Any] = [None] * 3
    if pa.types.is_string(kind):
        values = ["1", "2", "3"]  # JSON too
    elif pa.types.is_decimal(kind):
        values = [Decimal(0)] * 3
    elif pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_temporal(kind):
        values = [1, 2, 3]
    series: pd.Series[Any] = pa.array(values, kind).to_pandas()
    return series
