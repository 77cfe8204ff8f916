"""Rewrites a Python regular expression for Java, where it can be made to mean the same.

The dialects differ in `$`, `.`, `\\d`, `\\w`, `\\s` and much of their syntax, so the pattern is parsed by Python and
written out afresh. Java matches a repeated group by recursion and overflows its stack on long text: such patterns,
and those with flags, look-around, word boundaries or back-references, are left to Python.
"""

import re
from importlib import import_module
from typing import Any

_ANCHORS = {"AT_BEGINNING": r"\A", "AT_BEGINNING_STRING": r"\A", "AT_END": r"(?=\n?\z)", "AT_END_STRING": r"\z"}
_SPACE = r"\t-\r\x1c-\x20\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
_CATEGORIES = {"CATEGORY_DIGIT": r"\p{Nd}", "CATEGORY_WORD": r"\p{L}\p{N}_", "CATEGORY_SPACE": _SPACE}
_ONE_CHARACTER = {"LITERAL", "NOT_LITERAL", "ANY", "IN"}
_MOST_CHARACTERS, _MOST_GROUPS = 256, 8


class _UntranslatableError(Exception):
    pass


def for_java(pattern: str) -> str | None:
    """Returns the pattern in Java's dialect, or None if it has to stay in Python."""
    try:
        # The parser is private, and no public one is sure to read a pattern exactly as `re` does.
        parsed = import_module("re._parser").parse(pattern)
        return _sequence(parsed) if parsed.state.flags == re.UNICODE else None
    except (_UntranslatableError, re.error):
        return None


def _sequence(items: Any) -> str:
    return "".join(_item(str(operation), argument) for operation, argument in items)


def _item(operation: str, argument: Any) -> str:
    match operation:
        case "LITERAL":
            return _character(argument)
        case "NOT_LITERAL":
            return f"[^{_character(argument)}]"
        case "ANY":
            return r"[^\n]"
        case "IN":
            return f"[{''.join(_member(str(kind), value) for kind, value in argument)}]"
        case "AT" if str(argument) in _ANCHORS:
            return _ANCHORS[str(argument)]
        case "BRANCH":
            return f"(?:{'|'.join(map(_sequence, argument[1]))})"
        case "SUBPATTERN" if not argument[1] and not argument[2]:  # no flags are turned on or off
            return f"(?:{_sequence(argument[3])})"
        case "MAX_REPEAT" | "MIN_REPEAT":  # greed changes what is matched, not whether
            return _repeat(*argument)
    raise _UntranslatableError


def _repeat(least: int, most: Any, body: Any) -> str:
    if len(body) == 1 and str(body[0][0]) in _ONE_CHARACTER:
        if str(most) == "MAXREPEAT":
            return f"{_sequence(body)}{{{least},}}"
        if most <= _MOST_CHARACTERS:
            return f"{_sequence(body)}{{{least},{most}}}"
    elif most <= _MOST_GROUPS and body.getwidth()[0]:  # the engines part ways over a group that matches nothing
        return f"(?:{_sequence(body)}){{{least},{most}}}"
    raise _UntranslatableError


def _member(kind: str, value: Any) -> str:
    match kind:
        case "NEGATE":
            return "^"
        case "LITERAL":
            return _character(value)
        case "RANGE":
            return "-".join(map(_character, value))
        case "CATEGORY":
            members = _CATEGORIES[str(value).replace("_NOT", "")]
            return f"[^{members}]" if "_NOT" in str(value) else members
    raise _UntranslatableError


def _character(code: int) -> str:
    if 0xD800 <= code <= 0xDFFF:
        raise _UntranslatableError
    return f"\\x{{{code:x}}}"
