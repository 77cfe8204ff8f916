"""A data directory's lock, and `meta.properties`: whose directory it is, and in which format."""

import fcntl
import os
from pathlib import Path
from uuid import uuid4

from emberlog_broker.log import layout
from emberlog_broker.log.errors import DataDirectoryError
from emberlog_common.files import FILE_MODE, write_atomically

FORMAT = 1
META_PROPERTIES = "meta.properties"
FORMAT_KEY = "emberlog.format"
_LOCK = ".lock"


def read_properties(directory: Path) -> dict[str, str] | None:
    """None for a directory that no broker has used. Refuses a format that this version does not know."""
    try:
        lines = (directory / META_PROPERTIES).read_text(errors="replace").splitlines()
    except FileNotFoundError:
        return None
    pairs = (line.partition("=") for line in lines if not line.startswith("#"))
    properties = {key.strip(): value.strip() for key, _, value in pairs}
    if (found := properties.get(FORMAT_KEY, str(FORMAT))) != str(FORMAT):
        raise DataDirectoryError(f"{directory} has data format {found!r}, and this Emberlog knows only format {FORMAT}")
    return properties


def lock(directory: Path) -> int:
    """The lock lasts until the descriptor is closed, or the process ends."""
    _require_ours(directory, read_properties(directory))  # before the lock file is made in someone else's
    descriptor = os.open(directory / _LOCK, os.O_RDWR | os.O_CREAT, FILE_MODE)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        os.close(descriptor)
        if isinstance(error, BlockingIOError):
            raise DataDirectoryError(f"{directory} is locked: another broker or writer is using it") from None
        raise
    return descriptor


def _require_ours(directory: Path, properties: dict[str, str] | None) -> None:
    if properties is None:
        return
    if "cluster.id" not in properties:
        raise DataDirectoryError(f"{directory / META_PROPERTIES} is damaged: it names no cluster.id")
    if FORMAT_KEY not in properties:
        raise DataDirectoryError(f"{directory} belongs to Apache Kafka; Emberlog can read it, but not write to it")


def write_properties(directory: Path, node_id: int, cluster_id: str) -> None:
    text = f"version=1\nnode.id={node_id}\ncluster.id={cluster_id}\n{FORMAT_KEY}={FORMAT}\n"
    write_atomically(directory / META_PROPERTIES, text.encode())


def claim(directory: Path, node_id: int | None, cluster_id: str | None) -> tuple[int, str]:
    """The node and cluster ids of a locked directory. Those given must match; a new directory takes them."""
    properties = read_properties(directory)
    if properties is None:
        node_id, cluster_id = 1 if node_id is None else node_id, cluster_id or layout.format_id(uuid4())
        write_properties(directory, node_id, cluster_id)
        return node_id, cluster_id
    _require_ours(directory, properties)
    if not properties.get("node.id", "").isdecimal():
        raise DataDirectoryError(f"{directory / META_PROPERTIES} is damaged: it names no node.id")
    for key, expected in (("node.id", node_id), ("cluster.id", cluster_id)):
        if expected is not None and properties[key] != str(expected):
            raise DataDirectoryError(f"{directory} belongs to {key} {properties[key]}, not {expected}")
    return int(properties["node.id"]), properties["cluster.id"]
