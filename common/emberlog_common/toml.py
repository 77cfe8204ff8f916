"""Settings files in TOML."""

import os
import tomllib
from pathlib import Path
from typing import TypeVar

import msgspec

from emberlog_common.errors import DefinitionError

T = TypeVar("T")


def read_toml(path: str | os.PathLike[str], kind: type[T]) -> T:
    """Reads a TOML file, with or without a byte order mark, and checks it against a type.

    >>> import msgspec
    >>> from tempfile import NamedTemporaryFile
    >>> class Limits(msgspec.Struct):
    ...     most_lines: int = 100
    >>> with NamedTemporaryFile("w") as file:
    ...     print("most_lines = 5", file=file, flush=True)
    ...     read_toml(file.name, Limits)
    Limits(most_lines=5)

    Args:
        path: The file.
        kind: A dataclass, a `msgspec.Struct`, or `dict` for the tables as they are.

    Raises:
        EmberlogError: The file can't be read, is not TOML, or does not fit `kind`. The message names the file.
    """
    try:
        return msgspec.convert(tomllib.loads(Path(path).read_text("utf-8-sig")), kind)
    except (OSError, ValueError, msgspec.ValidationError) as failure:
        raise DefinitionError(f"{path}: {getattr(failure, 'strerror', failure)}") from None
