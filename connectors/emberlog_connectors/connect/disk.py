"""Makes a connector's folders, and writes files that appear whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from emberlog_common.errors import DefinitionError, JobError
from emberlog_common.files import atomic_file, make_directory
from emberlog_connectors.connect.batch import PathName


def made_folder(location: PathName, purpose: str, *, private: bool) -> Path:
    if "://" in os.fspath(location):
        raise DefinitionError(f"{purpose} must be a folder on a local or mounted disk, not a URL")
    try:
        path = Path(location).absolute()
        if private:
            make_directory(path)
        path.mkdir(parents=True, exist_ok=True)
    except OSError as failure:
        raise DefinitionError(f"{purpose} {location} can't be made: {failure.strerror}") from None
    return path


@contextmanager
def whole_file(path: Path) -> Iterator[IO[bytes]]:
    """The draft has a hidden name, which readers of a folder pass over and the next try writes over."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(path, draft=path.with_name(f".{path.name}.tmp"), private=False) as file:
            yield file
    except OSError as failure:
        raise JobError(f"{path} can't be written: {failure.strerror or failure}") from None
