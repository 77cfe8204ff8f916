"""One setting: its type, its default and the values it takes."""

import math
import re
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal, NamedTuple

from emberlog_common.errors import SettingError

INT_MAX = 2**31 - 1
LONG_MAX = 2**63 - 1
_MAX_LENGTH = 8000  # in UTF-8 this always fits the protocol's strings
_LARGEST = {"short": 2**15 - 1, "int": INT_MAX, "long": LONG_MAX}

SettingType = Literal["boolean", "string", "int", "short", "long", "double", "list", "password"]


class SettingSource(IntEnum):
    """Where a value comes from, strongest first, numbered as on the wire."""

    TOPIC = 1
    THIS_BROKER = 2
    ALL_BROKERS = 3
    FILE = 4
    DEFAULT = 5


class SettingValue(NamedTuple):
    """A value for a setting, under the name that it was given with."""

    name: str
    value: Any
    source: SettingSource


@dataclass(frozen=True)
class Setting:
    name: str
    type: SettingType
    default: Any
    doc: str
    minimum: float | None = None
    maximum: float | None = None
    choices: tuple[str, ...] = ()
    dynamic: bool = False  # may change while the broker runs

    def parse(self, text: str) -> Any:
        try:
            return self._parse(text.strip())
        except ValueError as error:
            shown = "" if self.type == "password" else f" {text[:100]!r}"
            raise SettingError(f"invalid value{shown} for {self.name}: {error}") from None

    def _parse(self, text: str) -> Any:
        if len(text) > _MAX_LENGTH:
            raise ValueError(f"it is longer than {_MAX_LENGTH} characters")
        if self.type == "boolean":
            if text.lower() not in ("true", "false"):
                raise ValueError("expected true or false")
            return text.lower() == "true"
        if self.type in ("string", "password"):
            return self._chosen(text)
        if self.type == "list":
            return tuple(dict.fromkeys(self._chosen(item.strip()) for item in text.split(",") if item.strip()))
        return self._number(text)

    def _chosen(self, text: str) -> str:
        if self.choices and text not in self.choices:
            raise ValueError(f"expected one of {', '.join(filter(None, self.choices))}")
        return text

    def _number(self, text: str) -> float:
        if self.type == "double":
            if not re.fullmatch(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?", text):
                raise ValueError("expected a number")
            number, largest = float(text), math.inf
        else:
            if not re.fullmatch(r"[-+]?[0-9]{1,30}", text):
                raise ValueError("expected a whole number")
            number, largest = int(text), _LARGEST[self.type]
        minimum = -largest - 1 if self.minimum is None else self.minimum
        maximum = largest if self.maximum is None else self.maximum
        if number < minimum:
            raise ValueError(f"the least allowed is {minimum}")
        if number > maximum:
            raise ValueError(f"the most allowed is {maximum}")
        return number


def as_text(value: Any) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        return ",".join(value)
    return None if value is None else str(value)
