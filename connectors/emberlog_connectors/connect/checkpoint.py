"""A connector's checkpoint: `connector.json`, a lock, and Spark's own folder."""

import fcntl
import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from emberlog_common.errors import StateError
from emberlog_connectors.connect.disk import whole_file
from emberlog_connectors.spark_internals.checkpoint_layout import is_query, last_batches

FORMAT_VERSION = 1  # covers the sources' positions in Spark's folder too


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
    path = folder / "connector.json"
    if (folder / "emberlog.json").exists() or is_query(folder):
        raise StateError(f"{folder} is the checkpoint of a job that is no connector")
    # Until a batch has been planned there is nothing to keep, and Spark would count from 0 again under an old id.
    if last_batches(folder / "spark").planned < 0:
        with whole_file(path) as file:
            file.write(json.dumps({"version": FORMAT_VERSION, "id": uuid.uuid4().hex[:16], "source": source}).encode())
    try:
        stored = json.loads(path.read_bytes())
        if stored["version"] != FORMAT_VERSION:
            raise StateError(f"{folder} has format {stored['version']}, and this Emberlog reads {FORMAT_VERSION}")
        if stored["source"] != source:
            raise StateError(f"{folder} is the checkpoint of {stored['source']}, not of {source}: choose a new name")
        return str(stored["id"])
    except (OSError, ValueError, KeyError, TypeError) as damage:
        raise StateError(f"{path} is damaged: {damage}") from None
