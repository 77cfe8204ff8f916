"""Deletion in two steps: a rename now, and the unlink once reads that are under way have had time to finish."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from emberlog_broker.log import layout
from emberlog_broker.log.disk import PooledFile
from emberlog_broker.log.segments.segment import Segment
from emberlog_broker.log.steps import Steps, off_loop

logger = logging.getLogger(__name__)

_MAX_NAME = 255


class _Item(NamedTuple):
    due: int
    path: Path
    files: Sequence[PooledFile]


class Trash:
    def __init__(self) -> None:
        self._items: list[_Item] = []

    def add(self, path: Path, due: int, files: Sequence[PooledFile] = ()) -> None:
        self._items.append(_Item(due, path, files))

    def add_segment(self, segment: Segment, due: int) -> None:
        # The name is unique because a cleaned segment takes over the base offset, and may soon follow.
        path = segment.path(f"{layout.LOG}.{uuid4().hex[:8]}{layout.DELETED}")
        segment.file.path = segment.file.path.rename(path)
        self.add(path, due, [segment.file])
        segment.close()
        for index in (layout.TRANSACTION_INDEX + layout.CHECKSUM, *layout.INDEXES):
            segment.path(index).unlink(missing_ok=True)

    def add_folder(self, folder: Path, due: int, files: Sequence[PooledFile] = ()) -> None:
        ending = f".{uuid4().hex}{layout.DELETED_FOLDER}"
        path = folder.rename(folder.with_name(folder.name[: _MAX_NAME - len(ending)] + ending))
        for file in files:
            file.path = path / file.path.name
        self.add(path, due, files)

    def empty(self, now: int) -> Steps:
        if due := [item for item in self._items if item.due <= now]:
            self._items = [item for item in self._items if item.due > now]
            files = [file for item in due for file in item.files]
            for file in files:  # or else the last close would free the blocks, on this thread
                file.close()
            yield from off_loop(_remove, [item.path for item in due])
            for file in files:  # a late reader may have reopened it
                file.close()


def _remove(paths: list[Path]) -> None:
    for path in paths:
        try:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        except OSError as error:
            logger.error("cannot remove %s: %s", path, error.strerror)
