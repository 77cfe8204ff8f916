"""Checks a data directory that no broker is using, and gives up offsets of which there is no good copy."""

import asyncio
import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from emberlog_broker.log import layout
from emberlog_broker.log.checkpoints import LogCheckpoint, PartitionKey, read_checkpoints
from emberlog_broker.log.directory import identity
from emberlog_broker.log.directory.offline import OfflineDirectory
from emberlog_broker.log.errors import DataDirectoryError, StorageError, as_storage_error
from emberlog_broker.log.partition import patching, survey
from emberlog_broker.log.partition.remote_note import RemoteNote
from emberlog_broker.metadata.embedded_store import EmbeddedStore
from emberlog_broker.metadata.joining import ClusterFile
from emberlog_broker.metadata.store import CLUSTER_FILE, StoreError
from emberlog_broker.remote.verifying import unreadable_offsets
from emberlog_common.errors import SettingError


class Finding(NamedTuple):
    problem: str
    """A sentence with the path and the remedy."""
    path: str | None = None
    partition: str | None = None
    byte: int | None = None
    first_offset: int | None = None
    last_offset: int | None = None


def verify(path: Path, report: Callable[[int, int], object]) -> list[Finding]:
    """Returns what a start can't rebuild, and changes nothing. `report` is told the bytes read, and of how many."""
    findings: list[Finding] = []

    @contextmanager
    def noting() -> Iterator[None]:
        try:
            yield
        except (StorageError, StoreError, SettingError) as error:
            findings.append(Finding(str(error)))
        except OSError as error:
            findings.append(Finding(str(StorageError.of("read", error.filename or path, error))))

    with as_storage_error("read", path):
        _require_ours(path)
        identity.require_stopped(path)
        stored = layout.stored_partitions(path)
        done, total = 0, sum(file.stat().st_size for file in path.glob(f"*/*{layout.LOG}"))
    keys, checkpoints = {(found.topic, found.partition) for found in stored}, {}
    with noting():
        identity.read_properties(path)
    with noting():
        checkpoints = read_checkpoints(path)
    with noting():
        if ClusterFile.read(path) is None:
            metadata = EmbeddedStore(path).read()
            ids = {(one.name, index): one.topic_id for one in metadata.topics for index in range(len(one.partitions))}
            deleted = {topic.topic_id for topic in metadata.deleted_topics}
            for topic, index, topic_id in stored:
                with noting():
                    folder, expected = layout.partition_folder(path, topic, index), ids.get((topic, index))
                    if expected:
                        identity.require_topic(folder, expected)
                    elif topic_id not in deleted:
                        identity.require_no_records(folder)
            keys = set(ids)

    def advance(size: int) -> None:
        nonlocal done
        report(done := done + size, total)

    for key in sorted(keys):
        with noting():
            losses = survey.survey(layout.partition_folder(path, *key), checkpoints.get(key, LogCheckpoint()), advance)
            findings += [_finding(path, loss) for loss in losses]
        with noting():
            findings += _remote_findings(layout.partition_folder(path, *key))
    return findings


def _remote_findings(folder: Path) -> list[Finding]:
    note = RemoteNote.read(folder)
    return [
        Finding(
            f"offsets {_name(offsets)} of {folder.name} can't be read: {error}. Unless the topic was trimmed after "
            f"this broker stopped, restore the object, or trim the partition to {offsets.stop}",
            partition=folder.name,
            first_offset=offsets[0],
            last_offset=offsets[-1],
        )
        for offsets, error in (asyncio.run(unreadable_offsets(note)) if note else ())
    ]


def _name(offsets: range) -> str:
    return f"{offsets.start}-{offsets.stop - 1}" if offsets else "none"


def _finding(path: Path, loss: survey.Loss) -> Finding:
    folder, offsets, byte = loss.path.parent, loss.offsets, loss.positions.start if loss.positions else None
    where = folder if byte is None else loss.path
    command = shlex.join(["emberlog", "give-up", str(folder), "--offsets", _name(offsets)])
    remedy = f"Restore it from a copy, or run: {command}"
    if (path / CLUSTER_FILE).exists():
        remedy = f"A started broker copies it from the other replicas. If none has it, run: {command}"
    at = "" if byte is None else f" at byte {byte}"
    problem = f"{where} is damaged{at} ({loss.reason}); offsets known to be lost: {_name(offsets)}. {remedy}"
    return Finding(problem, str(where), folder.name, byte, *((offsets[0], offsets[-1]) if offsets else ()))


def give_up(folder: Path, offsets: str) -> None:
    """`offsets` must name a lost range of that partition exactly as `verify` does, so no sound record can go."""
    path = folder.absolute().parent
    with as_storage_error("change", folder):
        _require_ours(path)
        lock = identity.lock(path)
        try:
            key = _partition_named(path, folder.name)
            losses = survey.survey(path / folder.name, read_checkpoints(path).get(key, LogCheckpoint()), lambda _: None)
            if (loss := next((loss for loss in losses if _name(loss.offsets) == offsets), None)) is None:
                lost = ", ".join(_name(loss.offsets) for loss in losses)
                raise StorageError(f"{folder} has lost {f'offsets {lost}, not {offsets}' if lost else 'nothing'}")
            patching.give_up(loss)
        finally:
            os.close(lock)


def _partition_named(path: Path, name: str) -> PartitionKey:
    with OfflineDirectory(path) as view:
        for topic, stored in view.topics().items():
            for index in stored.partitions:
                if name == f"{topic}-{index}":
                    return topic, index
    raise StorageError(f"{path} has no partition {name}")


def _require_ours(path: Path) -> None:
    if not identity.is_used(path) and identity.FORMAT_KEY not in (identity.read_properties(path) or {}):
        raise DataDirectoryError(f"{path} is not a data directory of Emberlog's")
