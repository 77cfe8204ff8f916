"""Writes at a position in a file. They raise `OSError`; callers know what a failure means."""

import os
from collections.abc import Sequence
from pathlib import Path

from emberlog_common.files import FILE_MODE
from emberlog_common.kafka.records.compression import Buffer

_MAX_PIECES = 1024  # IOV_MAX


def write_at(descriptor: int, pieces: Sequence[Buffer], position: int, length: int) -> None:
    """Makes one system call, unless the disk takes only a part."""
    written = os.pwritev(descriptor, pieces, position) if len(pieces) <= _MAX_PIECES else 0
    if written < length:
        whole = memoryview(b"".join(pieces))
        while written < length:
            written += os.pwritev(descriptor, [whole[written:]], position + written)


def write_tail(path: Path, data: Buffer, position: int = 0) -> None:
    """Make `data` the end of the file from `position` on. A failure leaves no part of it."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, FILE_MODE)
    end = position
    try:
        if data:
            write_at(descriptor, [data], position, len(data))
        end += len(data)
    finally:
        try:
            os.ftruncate(descriptor, end)
        finally:
            os.close(descriptor)
