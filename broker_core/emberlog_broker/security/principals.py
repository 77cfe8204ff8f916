"""`ssl.principal.mapping.rules`: from the subject of a client's certificate to the name that ACLs use."""

import re
from typing import NamedTuple

from emberlog_common.errors import SettingError

ANONYMOUS = "User:ANONYMOUS"  # a client with neither a certificate nor a login
_RULE = re.compile(r"\s*(?:DEFAULT|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU]?))\s*(?:,|$)")
_JAVA_REPLACEMENT = re.compile(r"\$([0-9])|\\(.)")


class _Rule(NamedTuple):
    pattern: re.Pattern[str]
    replacement: str
    case: str


class PrincipalRules:
    def __init__(self, text: str) -> None:
        self._rules: list[_Rule] = []
        position = 0
        while position < len(text) or not self._rules:
            if not (match := _RULE.match(text, position)):
                raise _invalid(f"expected DEFAULT or RULE:PATTERN/REPLACEMENT/[L|U] at {text[position:][:100]!r}")
            self._rules.append(_parse(match))
            position = match.end()

    def name_of(self, subject: str) -> str | None:
        """Applies the first rule that matches the whole subject."""
        for rule in self._rules:
            if match := rule.pattern.fullmatch(subject):
                name = _expand(rule.replacement, match)
                return {"L": name.lower(), "U": name.upper()}.get(rule.case, name) or None
        return None


def _parse(match: re.Match[str]) -> _Rule:
    if match[1] is None:
        return _Rule(re.compile(".*", re.DOTALL), "$0", "")
    try:
        pattern = re.compile(match[1])
    except re.error as error:
        raise _invalid(f"{match[1][:100]!r}: {error}") from None
    if any(int(group or 0) > pattern.groups for group, _ in _JAVA_REPLACEMENT.findall(match[2])):
        raise _invalid(f"{match[2][:100]!r} names a group that its pattern lacks")
    return _Rule(pattern, match[2], match[3])


def _expand(replacement: str, found: re.Match[str]) -> str:
    return _JAVA_REPLACEMENT.sub(lambda part: part[2] or found[int(part[1])] or "", replacement)


def _invalid(problem: str) -> SettingError:
    return SettingError(f"invalid value for ssl.principal.mapping.rules: {problem}")
