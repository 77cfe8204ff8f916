"""JSON Schema's patterns, which are ECMA-262's. The registry and the readers match them with one engine.

The engine is jsonschema-rs's. It lacks a few of the standard's forms, so those are respelt for it. So are the anchors,
named groups and flags of Python and Java, which registered schemas use and the standard gives no other meaning.
"""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import jsonschema_rs

from emberlog_registry.errors import InvalidSchemaError
from emberlog_registry.formats.problem import StepBudget

MAX_PATTERN_COST = 5_000  # in small patterns; each takes a millisecond at most to compile
_SMALL_PATTERN_BYTES, _LARGE_PATTERN_COST = 100_000, 100
_STEPS_FOR_A_COST = 40

_ESCAPE = r"\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\[pPu]\{[\w=]*\}|\\."
_TOKEN = re.compile(rf"(?s){_ESCAPE}|\[(?:\\.?|[^\]\\])*+\]?|\{{\d+,?\d*\}}|\(\?P<|[{{}}]")
_IN_CLASS = re.compile(rf"(?s)\\[dDwWsS]-|-\\[dDwWsS]|{_ESCAPE}")
_FLAGS = re.compile(r"\(\?([ims]+)\)")
_SPELLINGS = {
    r"\b": r"(?:(?<=\w)(?!\w)|(?<!\w)(?=\w))",  # the engine's own counts every script's letters
    r"\B": r"(?:(?<=\w)(?=\w)|(?<!\w)(?!\w))",
    "[^]": r"[\s\S]",
    "[]": r"[^\s\S]",
    "{": r"\{",
    "}": r"\}",
    r"\A": "^",
    r"\Z": "$",
    r"\z": "$",
    "(?P<": "(?<",
}
_LOOKS_AROUND = re.compile(r"\(\?<?[=!]")
_BY_NAME = ("properties", "patternProperties", "definitions", "$defs", "dependencies", "dependentSchemas")
_VALUES = ("const", "enum", "default", "examples")


def for_engine(pattern: str) -> str:
    if flags := _FLAGS.match(pattern):
        pattern = f"(?{flags[1]}:{pattern[flags.end() :]})"
    return _TOKEN.sub(lambda token: _SPELLINGS.get(token[0]) or _IN_CLASS.sub(_respelt, token[0]), pattern)


def _respelt(match: re.Match[str]) -> str:
    token = match[0]
    if len(token) == len(r"\w-") and "-" in token:  # no range starts or ends at a class
        return token.replace("-", r"\-")
    if token.count(r"\u") == 2:
        return bytes.fromhex(token.replace(r"\u", "")).decode("utf-16-be")
    return token[1] if token in (r"\<", r"\>") else token


def with_patterns(schema: Any, change: Callable[[str], str]) -> Any:
    """Returns a copy of the schema with each of its patterns changed."""
    if isinstance(schema, list):
        return [with_patterns(inner, change) for inner in schema]
    if not isinstance(schema, dict):
        return schema
    copy = dict(schema)
    for keyword, inner in schema.items():
        if keyword == "pattern" and isinstance(inner, str):
            copy[keyword] = change(inner)
        elif keyword in _BY_NAME and isinstance(inner, dict):
            rename = change if keyword == "patternProperties" else str
            copy[keyword] = {rename(name): with_patterns(one, change) for name, one in inner.items()}
        elif keyword not in _VALUES:
            copy[keyword] = with_patterns(inner, change)
    return copy


def unusable(patterns: Iterable[str]) -> str | None:
    """Returns the first pattern that can't be compiled. Raises InvalidSchemaError if compiling all costs too much."""
    total = 0
    for pattern in dict.fromkeys(patterns):
        parts = 1 + len(_LOOKS_AROUND.findall(for_engine(pattern)))  # each is compiled on its own
        cost = _cost(pattern) if total + parts <= MAX_PATTERN_COST else 1
        if cost is None:
            return pattern
        total += cost * parts
        if total > MAX_PATTERN_COST:
            raise InvalidSchemaError(
                f"the schema's patterns exceed the limit of {MAX_PATTERN_COST:,}, "
                f"where a large one counts as {_LARGE_PATTERN_COST}"
            )
    return None


@lru_cache(maxsize=256)
def _cost(pattern: str) -> int | None:
    if _compiled(pattern, jsonschema_rs.FancyRegexOptions(size_limit=_SMALL_PATTERN_BYTES)):
        return 1
    is_affordable = len(_LOOKS_AROUND.findall(for_engine(pattern))) * _LARGE_PATTERN_COST < MAX_PATTERN_COST
    return _LARGE_PATTERN_COST if is_affordable and _compiled(pattern, jsonschema_rs.FancyRegexOptions()) else None


def _compiled(pattern: str, options: Any) -> Callable[[str], bool] | None:
    try:
        return jsonschema_rs.Draft7Validator({"pattern": for_engine(pattern)}, pattern_options=options).is_valid
    except ValueError:
        return None


class Patterns:
    """Matches in linear time, so that a user's pattern can't stall the registry."""

    def __init__(self, budget: StepBudget) -> None:
        self._budget = budget
        self._compiled: dict[str, Callable[[str], bool] | None] = {}

    def matches(self, pattern: str, text: str) -> bool | None:
        """None for a pattern that needs backtracking."""
        self._budget.spend(1 + len(text) // 100)
        if pattern not in self._compiled:
            self._budget.spend(_STEPS_FOR_A_COST * (_cost(pattern) or _LARGE_PATTERN_COST))
            self._compiled[pattern] = _compiled(pattern, jsonschema_rs.RegexOptions())
        compiled = self._compiled[pattern]
        return None if compiled is None else compiled(text)
