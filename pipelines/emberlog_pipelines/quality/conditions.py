"""Evaluates a row condition in Spark's SQL without Spark: the executors' Python and the testing kit have no session.

As in SQL, a null makes a comparison null, and only rows for which the condition is true are chosen. As in Spark, text
that is compared with another type is cast to it, and raises if it can't be. What is not listed here is refused.
"""

import math
import operator
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time
from functools import partial, reduce
from typing import Any

import pandas as pd
import sqlglot
from sqlglot import exp

_FLAGS = {"true": True, "false": False}
_NULL_TESTS = {"isnull": operator.is_, "isnotnull": operator.is_not}


def rows_where(condition: str, frame: pd.DataFrame) -> list[bool]:
    try:
        tree = sqlglot.parse_one(condition, read="spark")
    except sqlglot.errors.SqlglotError:
        raise ValueError(f"{condition} is not valid in Spark's SQL") from None
    answers = _values(tree, frame)
    if not all(isinstance(answer, bool | None) for answer in answers):
        raise TypeError(f"{condition} is not true or false")
    return [answer is True for answer in answers]


def _values(node: Any, frame: pd.DataFrame) -> list[Any]:
    """Returns the node's value for each row, with None for null."""
    match node:
        case exp.Column():
            column = _column(".".join(part.name for part in node.parts), frame)
            return [None if absent else value for value, absent in zip(column.tolist(), column.isna(), strict=True)]
        case exp.Literal() | exp.Boolean() | exp.Null():
            value: Any = node.to_py()
            return [float(value) if node.is_number and not node.is_int else value] * len(frame)
    function, operands = _operation(node)
    answers = map(function, *(_values(operand, frame) for operand in operands))
    return list(map(_NOT, answers) if node.args.get("negate") else answers)


def _column(name: str, frame: pd.DataFrame) -> Any:
    for candidate in (name, *(other for other in frame.columns if other.lower() == name.lower())):
        if candidate in frame:
            return frame[candidate]
    raise ValueError(f"the row condition names the column {name}, which the records don't have")


def _operation(node: Any) -> tuple[Callable[..., Any], list[Any]]:
    """Returns a function of one row's operands, and the operands."""
    given = {name for name, argument in node.args.items() if argument}
    match node:
        case exp.In() if given == {"this", "expressions"}:
            return _is_in, [node.this, *node.expressions]
        case exp.Between():
            return _is_between, [node.this, node.args["low"], node.args["high"]]
        case exp.Anonymous() if node.name.lower() in _NULL_TESTS:
            return partial(_NULL_TESTS[node.name.lower()], None), node.expressions
        case exp.Coalesce():
            return _coalesce, [node.this, *node.expressions]
        case exp.Cast() if node.to.is_type("date"):
            return _strict(lambda value: _instant(value).date()), [node.this]
        case exp.Cast() if node.to.is_type("timestamp", "timestamptz", "timestampntz"):
            return _strict(_instant), [node.this]
        case exp.Trim() if given == {"this"}:
            return _strict(lambda text: str.strip(text, " ")), [node.this]
    if type(node) not in _FUNCTIONS:
        raise ValueError(f"a row condition can't use {node.sql('spark')}")
    return _FUNCTIONS[type(node)], [node.args[name] for name in ("this", "expression") if name in given]


def _strict(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a function give null if any operand is null."""
    return lambda *operands: None if any(each is None for each in operands) else function(*operands)


def _of_alike(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return _strict(lambda a, b: function(_cast(a, b), _cast(b, a)))


def _cast(value: Any, other: Any) -> Any:
    if isinstance(value, date) or isinstance(other, date):
        return _instant(value)
    if not isinstance(value, str) or isinstance(other, str):
        return value
    if isinstance(other, bytes):
        return value.encode()
    return _FLAGS[value.lower()] if isinstance(other, bool) else type(other)(value)


def _instant(value: Any) -> datetime:
    """A time without a zone is in UTC, as everywhere in a suite."""
    moment = datetime.fromisoformat(value) if isinstance(value, str) else value
    moment = moment if isinstance(moment, datetime) else datetime.combine(moment, time())
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def _connective(decisive: bool, a: bool | None, b: bool | None) -> bool | None:
    return decisive if decisive in (a, b) else None if None in (a, b) else not decisive


def _is_in(value: Any, *members: Any) -> Any:
    return reduce(_FUNCTIONS[exp.Or], (_FUNCTIONS[exp.EQ](value, member) for member in members))


def _is_between(value: Any, low: Any, high: Any) -> Any:
    return _FUNCTIONS[exp.And](_FUNCTIONS[exp.GTE](value, low), _FUNCTIONS[exp.LTE](value, high))


def _is_same(a: Any, b: Any) -> bool:
    return a is b or bool(_FUNCTIONS[exp.EQ](a, b))


def _coalesce(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)


def _remainder(a: Any, b: Any) -> Any:
    """The result has the sign of `a`, where Python's has that of `b`."""
    return math.fmod(a, b) if isinstance(a + b, float) else abs(a) % abs(b) * (-1 if a < 0 else 1)


def _is_like(flags: int, text: str, pattern: str) -> bool:
    """Each piece between two % is matched at its first place and never again, so long text takes linear time."""
    pieces = [""]
    for token in re.findall(r"\\.|.", pattern, re.DOTALL):
        if token == "%":
            pieces.append("")
        else:
            pieces[-1] += "." if token == "_" else re.escape(token[-1])
    middle = "".join(f"(?>.*?{piece})" for piece in pieces[1:-1])
    regex = f"{pieces[0]}{middle}.*{pieces[-1]}" if len(pieces) > 1 else pieces[0]
    return bool(re.fullmatch(regex, text, flags | re.DOTALL))


_NOT = _strict(operator.not_)
_FUNCTIONS: dict[type, Callable[..., Any]] = {
    exp.Paren: lambda value: value,
    exp.And: partial(_connective, False),
    exp.Or: partial(_connective, True),
    exp.Not: _NOT,
    exp.Is: operator.is_,
    exp.NullSafeEQ: _is_same,
    exp.NullSafeNEQ: lambda a, b: not _is_same(a, b),
    exp.EQ: _of_alike(operator.eq),
    exp.NEQ: _of_alike(operator.ne),
    exp.LT: _of_alike(operator.lt),
    exp.LTE: _of_alike(operator.le),
    exp.GT: _of_alike(operator.gt),
    exp.GTE: _of_alike(operator.ge),
    exp.Add: _of_alike(operator.add),
    exp.Sub: _of_alike(operator.sub),
    exp.Mul: _of_alike(operator.mul),
    exp.Div: _of_alike(operator.truediv),
    exp.Mod: _of_alike(_remainder),
    exp.Neg: _strict(operator.neg),
    exp.Abs: _strict(abs),
    exp.Length: _strict(len),
    exp.Lower: _strict(str.lower),
    exp.Upper: _strict(str.upper),
    exp.Like: _strict(partial(_is_like, 0)),
    exp.ILike: _strict(partial(_is_like, re.IGNORECASE)),
    exp.RegexpLike: _strict(lambda text, pattern: bool(re.search(pattern, text, re.ASCII))),
}
