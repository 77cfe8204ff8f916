"""Copies a running query's checkpoint as it was at an earlier batch.

Spark only ever adds files for later batches and removes those of much earlier ones. So the copy may come after the
moment that it is to show, if it leaves out what is newer.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from emberlog.backup.files import read_file, write_file
from emberlog.backup.manifest import BackupError, FileDigest
from emberlog_connectors.spark_internals.checkpoint_layout import (
    LastBatches,
    commit_files,
    existed_at,
    first_state_needed,
    is_query,
)


def find_checkpoints(folders: Iterable[Path]) -> dict[str, Path]:
    """Each folder is a checkpoint, or holds some. An App's is listed beside those of its queries, which lie in it."""
    found: dict[str, Path] = {}
    for given in folders:
        if not given.is_dir():
            raise BackupError(f"{given} is not a directory")
        root = given.resolve()
        base = root.parent if is_query(root) or _is_app(root) else root
        for folder, inner, _ in os.walk(root, onerror=_unless_gone, followlinks=True):
            if is_query(path := Path(folder)):
                inner.clear()
            elif not _is_app(path):
                continue
            if not found.setdefault(name := path.relative_to(base).as_posix(), path).samefile(path):
                raise BackupError(f"two checkpoints are named {name}: {found[name]} and {path}")
    return dict(sorted(found.items()))


def copy_checkpoint(source: Path, batches: LastBatches, target: Path) -> dict[Path, FileDigest]:
    """A state folder is copied before its SSTs folder: Spark uploads a snapshot's SST files before the snapshot."""
    copied: dict[Path, FileDigest] = {}
    needed = commit_files(source, batches)
    for folder, inner, names in os.walk(source, onerror=_unless_gone):
        if not is_query(source):
            inner.clear()
        paths = [path for name in names if existed_at((path := Path(folder, name)).relative_to(source), batches)]
        needed += first_state_needed(paths)
        for path in paths:
            copy = target / path.relative_to(source)
            try:
                copied[copy] = write_file(copy, read_file(path))
            except FileNotFoundError:
                copy.unlink(missing_ok=True)
    if not all(path.exists() for path in needed):
        raise BackupError(
            f"the query removed batch {batches.committed} from {source} during the copy: "
            "raise spark.sql.streaming.minBatchesToRetain, or stop the query for the backup"
        )
    return copied


def _unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def _is_app(folder: Path) -> bool:
    return (folder / "emberlog.json").is_file()
