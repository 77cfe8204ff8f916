"""Files that appear whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from emberlog_broker.log.disk import sync
from emberlog_common.errors import DefinitionError, JobError
from emberlog_common.files import make_directory
from emberlog_connectors.connect.batch import Location


def made_folder(location: Location, purpose: str, *, private: bool) -> Path:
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
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """Until then it has a hidden name, which readers of a folder pass over and the next try writes over."""
    hidden = path.with_name(f".{path.name}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with hidden.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        hidden.replace(path)
        sync(path.parent)
    except OSError as failure:
        raise JobError(f"{path} can't be written: {failure.strerror or failure}") from None
