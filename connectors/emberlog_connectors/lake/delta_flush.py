"""Flushes a local Delta table's commits. `deltalake` does not, so a checkpoint could outlast them in a power cut."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

from deltalake import DeltaTable

from emberlog_common.errors import StateError
from emberlog_common.files import sync
from emberlog_connectors.lake.location import LakeFolder, LakeLocation

APPLICATION = "emberlog-connect-"  # begins the id in each commit of a connector's batch


@contextmanager
def flushed(location: LakeLocation, table: DeltaTable) -> Iterator[None]:
    """Covers the commits made inside, and the one before them, whose writer may have been killed too soon."""
    first = table.version()
    yield
    if isinstance(location, LakeFolder):
        table.update_incremental()
        for version in range(first, table.version() + 1):
            _flush(Path(location.url), version)


def _flush(root: Path, version: int) -> None:
    log = root / "_delta_log"
    commit = log / f"{version:020}.json"
    text, files = commit.read_text("utf-8") if commit.exists() else "", []
    for line in text.split("\n") if APPLICATION in text else ():
        if added := json.loads(line or "{}").get("add"):
            files.append(name := Path(unquote(added["path"])))
            if not (root / name).exists() or (root / name).stat().st_size != added["size"]:
                raise StateError(
                    f"{root / name} is not whole, as after a power cut: if {commit} is the last, remove it"
                )
    folders = {folder for name in files for folder in name.parents}
    notes = [commit.with_suffix(".checkpoint.parquet"), log / "_last_checkpoint", commit, log, root]
    for path in [*(root / name for name in (*files, *folders)), *filter(Path.exists, notes)]:
        sync(path)
