"""Finds the regions of the log that a filter can match, from the expression as Spark's optimiser leaves it.

A `Column` can't be looked into from Python. The public `pushFilters` needs a session setting, and never shows an OR.
"""

from functools import reduce
from operator import or_
from typing import Any

from pyspark.sql import DataFrame

from emberlog_connectors.source.pruning import ALL, Interval, Pruning, Region
from emberlog_connectors.spark.support import is_connect

_MIRRORED = {"=": "=", "<=>": "<=>", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_EVERYTHING = Pruning()


def pruning_for(filtered: DataFrame) -> Pruning:
    """`filtered` is a load of the source with one filter on it. What is not understood prunes nothing."""
    if is_connect(filtered.sparkSession):  # the optimiser is on the server
        return _EVERYTHING
    plan = filtered._jdf.queryExecution().optimizedPlan()
    while plan.nodeName() == "Project":
        plan = plan.child()
    return _pruning(plan.condition()) if plan.nodeName() == "Filter" else _EVERYTHING


def _pruning(expression: Any) -> Pruning:
    kind = expression.nodeName()
    if kind == "And":
        return _pruning(expression.left()) & _pruning(expression.right())
    if kind == "Or":
        return _pruning(expression.left()) | _pruning(expression.right())
    if kind in ("EqualTo", "EqualNullSafe", "LessThan", "LessThanOrEqual", "GreaterThan", "GreaterThanOrEqual"):
        left, symbol, right = expression.left(), expression.symbol(), expression.right()
        if left.nodeName() == "Literal":
            left, symbol, right = right, _MIRRORED[symbol], left
        return _compare(left, symbol, right.value()) if right.nodeName() == "Literal" else _EVERYTHING
    if kind == "In" and expression.inSetConvertible():
        return _any_of(expression.value(), [literal.value() for literal in _items(expression.list())])
    if kind == "InSet":
        return _any_of(expression.child(), _items(expression.hset().toList()))
    return _EVERYTHING


def _any_of(column: Any, values: list[Any]) -> Pruning:
    return reduce(or_, (_compare(column, "=", value) for value in values if value is not None), Pruning(()))


def _compare(column: Any, symbol: str, value: Any) -> Pruning:
    name = column.name() if column.nodeName() == "AttributeReference" and value is not None else None
    equal = symbol in ("=", "<=>")
    if name == "topic" and equal:
        return Pruning((Region(topics=frozenset([str(value)])),))
    if name == "partition":
        return Pruning((Region(partitions=_interval(symbol, value)),))
    if name == "offset":
        return Pruning((Region(offsets=_interval(symbol, value)),))
    if name == "timestamp" and symbol not in ("<", "<="):
        return Pruning((Region(since_ms=max(value // 1000, 0)),))
    return _EVERYTHING


def _interval(symbol: str, value: int) -> Interval:
    start = ALL[0] if symbol in ("<", "<=") else value + (symbol == ">")
    end = ALL[1] if symbol in (">", ">=") else value + (symbol != "<")
    return start, end


def _items(sequence: Any) -> list[Any]:
    return [sequence.apply(index) for index in range(sequence.size())]
