"""`unfinished-append`: where each partition ended before an all-or-nothing append began.

While the file exists, the append has not happened: readers stop at those offsets, and the next
process to lock the directory truncates to them.
"""

from collections.abc import Mapping
from pathlib import Path

from emberlog_broker.log.checkpoints import PartitionKey, format_checkpoint, read_offsets
from emberlog_common.files import sync, write_atomically

_NAME = "unfinished-append"


def begin(directory: Path, end_offsets: Mapping[PartitionKey, int]) -> None:
    write_atomically(directory / _NAME, format_checkpoint((*key, end) for key, end in end_offsets.items()))


def read(directory: Path) -> dict[PartitionKey, int]:
    return read_offsets(directory / _NAME)


def end(directory: Path) -> None:
    (directory / _NAME).unlink(missing_ok=True)
    sync(directory)
