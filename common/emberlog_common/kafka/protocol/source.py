"""What the reader and the writer compilers share. Only layouts, never a client's bytes, reach the generated text."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from struct import Struct
from typing import Any

from emberlog_common.kafka.protocol.layout import Field, Fields

FORMATS = {"bool": "?", "float64": "d", "int8": "b", "int16": "h", "int32": "i", "int64": "q"}
FORMATS |= {"uint16": "H", "uint32": "I", "uint64": "Q"}

Path = tuple[str, ...]
FindElsewhere = Callable[[Path], Field | None]
"""Looks a field up in the message's other versions."""


class GeneratedCode:
    """A function under construction, and the constants it refers to."""

    def __init__(self, signature: str, **constants: Any) -> None:
        self._lines = [f"def compiled({signature}):"]
        self._constants = constants
        self._depth = 1
        self._names = 0

    def add(self, *lines: str) -> None:
        self._lines += ["    " * self._depth + line for line in lines]

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        self.add(opening)
        self._depth += 1
        yield
        self._depth -= 1

    def variable(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def constant(self, value: Any) -> str:
        name = self.variable()
        self._constants[name] = value
        return name

    def compile(self) -> Any:
        exec(compile("\n".join(self._lines), "<codec>", "exec"), self._constants)
        return self._constants["compiled"]


def packer(fields: Iterable[Field]) -> Struct:
    return Struct(">" + "".join(FORMATS[str(field.type)] for field in fields))


def runs(fields: Fields) -> Iterator[tuple[bool, list[Field]]]:
    """The untagged fields, with neighbours of fixed width (True) together, so that one struct call serves them."""
    untagged = (field for field in fields if field.tag is None)
    for fixed, run in groupby(untagged, lambda f: not f.array and isinstance(f.type, str) and f.type in FORMATS):
        yield fixed, list(run)
