"""A data directory's lock, whose directory it is and in which format, and which topic a folder belongs to."""

import fcntl
import os
from pathlib import Path
from uuid import UUID, uuid4

from crc32c import crc32c

from emberlog_broker.log import layout
from emberlog_broker.log.errors import DamageError, DataDirectoryError
from emberlog_common.files import FILE_MODE, write_atomically

FORMAT = 1
# A directory has this one from the first time that `metadata/leader-epochs.json` is written.
FORMAT_WITH_EPOCH_RAISES = 2
META_PROPERTIES = "meta.properties"
FORMAT_KEY = "emberlog.format"
_CHECKSUM_KEY = "emberlog.crc32c"
_LOCK = ".lock"


def is_used(directory: Path) -> bool:
    """Whether Emberlog has kept metadata there, whatever has become of `meta.properties`."""
    return (directory / layout.METADATA).is_dir() and any(
        (directory / name).exists() for name in (_LOCK, META_PROPERTIES)
    )


def _damaged(directory: Path, how: str) -> DataDirectoryError:
    return DataDirectoryError(
        f"{directory / META_PROPERTIES} is damaged: {how}; restore it from a copy, or write it anew with the lines "
        f"node.id=NUMBER, cluster.id=ID and {FORMAT_KEY}={FORMAT} (a single broker may take any cluster id)"
    )


def _checksum(node_id: object, cluster_id: object) -> str:
    return f"{crc32c(f'{node_id} {cluster_id}'.encode()):08x}"


def read_properties(directory: Path) -> dict[str, str] | None:
    """None for a directory that no broker has used. Refuses a format that this version does not know."""
    try:
        lines = (directory / META_PROPERTIES).read_text(errors="replace").splitlines()
    except FileNotFoundError:
        if is_used(directory):
            raise _damaged(directory, "it is missing") from None
        return None
    pairs = (line.partition("=") for line in lines if not line.startswith("#"))
    properties = {key.strip(): value.strip() for key, _, value in pairs}
    if is_used(directory) and not properties.get(FORMAT_KEY):
        raise _damaged(directory, f"its {(directory / META_PROPERTIES).stat().st_size} bytes name no {FORMAT_KEY}")
    if (found := properties.get(FORMAT_KEY, str(FORMAT))) not in (str(FORMAT), str(FORMAT_WITH_EPOCH_RAISES)):
        raise DataDirectoryError(f"{directory} has data format {found!r}, and this Emberlog knows only formats 1 and 2")
    checksum = _checksum(properties.get("node.id"), properties.get("cluster.id"))
    if properties.get(_CHECKSUM_KEY, checksum) != checksum:
        raise _damaged(directory, "its ids fail their checksum")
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


def require_stopped(directory: Path) -> None:
    """Works on a read-only copy too."""
    try:
        with (directory / _LOCK).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        raise DataDirectoryError(f"{directory} is in use: stop its broker first") from None
    except FileNotFoundError:
        return


def _require_ours(directory: Path, properties: dict[str, str] | None) -> None:
    if properties is None:
        return
    if "cluster.id" not in properties:
        raise _damaged(directory, "it names no cluster.id")
    if FORMAT_KEY not in properties:
        raise DataDirectoryError(f"{directory} belongs to Apache Kafka; Emberlog can read it, but not write to it")


def write_properties(directory: Path, node_id: int, cluster_id: str, format: int = FORMAT) -> None:
    text = f"version=1\nnode.id={node_id}\ncluster.id={cluster_id}\n{FORMAT_KEY}={format}\n"
    text += f"{_CHECKSUM_KEY}={_checksum(node_id, cluster_id)}\n"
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
        raise _damaged(directory, "it names no node.id")
    for key, expected in (("node.id", node_id), ("cluster.id", cluster_id)):
        if expected is not None and properties[key] != str(expected):
            raise DataDirectoryError(f"{directory} belongs to {key} {properties[key]}, not {expected}")
    return int(properties["node.id"]), properties["cluster.id"]


def require_topic(folder: Path, topic_id: UUID) -> None:
    if (found := layout.read_topic_id(folder)) not in (None, topic_id):
        raise DamageError(
            f"{folder / layout.PARTITION_METADATA} names the topic id {found}, not {topic_id}; "
            "if the folder does hold this topic's records, stop the broker and remove that file"
        )


def require_no_records(folder: Path) -> None:
    """A new topic must not quietly take the place of one whose metadata was lost."""
    if any(segment.stat().st_size for segment in folder.glob(f"*{layout.LOG}")):
        topic_id = layout.read_topic_id(folder)
        file = folder.parent / layout.METADATA / f"topic-{topic_id.hex if topic_id else 'ID'}.json"
        raise DamageError(
            f"{folder} holds records of a topic that the metadata lacks; stop the broker and restore {file} "
            "from a copy, or move the folder away"
        )
