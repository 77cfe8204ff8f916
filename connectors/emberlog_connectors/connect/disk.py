"""A connector's folders, and files that appear whole. A checkpoint is `connector.json`, a lock and Spark's folder."""

import fcntl
import json
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from emberlog_common.errors import DefinitionError, JobError, StateError
from emberlog_common.files import atomic_file, make_directory
from emberlog_connectors.connect.batch import PathName
from emberlog_connectors.spark.locations import is_url
from emberlog_connectors.spark_internals.checkpoint_layout import is_query, last_batches

FORMAT_VERSION = 1  # covers the sources' positions in Spark's folder too
MANIFEST = "connector.json"


@contextmanager
def held(folder: Path, source: str) -> Iterator[str]:
    """Gives the id under which this checkpoint writes."""
    try:
        lock = (folder / "lock").open("a")
    except OSError as failure:
        raise StateError(f"the checkpoint {folder} can't be used: {failure.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StateError(f"another connector is running on the checkpoint {folder}") from None
        yield _id(folder, source)


def _id(folder: Path, source: str) -> str:
    path = folder / MANIFEST
    if (folder / "emberlog.json").exists() or is_query(folder):
        raise StateError(f"{folder} is the checkpoint of a job that is no connector")
    # Until a batch has been planned there is nothing to keep, and Spark would count from 0 again under an old id.
    if last_batches(folder / "spark").planned < 0:
        with whole_file(path) as file:
            file.write(new_manifest(source))
    return id_in(path.read_bytes, folder, source)


def new_manifest(source: str) -> bytes:
    return json.dumps({"version": FORMAT_VERSION, "id": uuid.uuid4().hex[:16], "source": source}).encode()


def id_in(read_manifest: Callable[[], bytes], folder: PathName, source: str) -> str:
    try:
        stored = json.loads(read_manifest())
        if stored["version"] != FORMAT_VERSION:
            raise StateError(f"{folder} has format {stored['version']}, and this Emberlog reads {FORMAT_VERSION}")
        if stored["source"] != source:
            raise StateError(f"{folder} is the checkpoint of {stored['source']}, not of {source}: choose a new name")
        return str(stored["id"])
    except (OSError, ValueError, KeyError, TypeError) as damage:
        raise StateError(f"{folder}/{MANIFEST} is damaged: {damage}") from None


def made_folder(location: PathName, purpose: str, *, private: bool) -> Path:
    if is_url(location):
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
