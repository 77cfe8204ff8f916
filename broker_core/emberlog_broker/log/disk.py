"""Reads and writes the logs' files.

Open files are a cache: a pool closes the least recently used, and a file reopens when it is next needed.
`write_at` and `write_tail` raise `OSError`; their callers know what a failure means.
"""

import errno
import os
import resource
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from emberlog_broker.log.errors import StorageError, UnreadableError
from emberlog_common.files import FILE_MODE
from emberlog_common.kafka.records.compression import Buffer

_PREFETCH_BYTES = 1 << 20
_NO_WAIT: int | None = getattr(os, "RWF_NOWAIT", None)
_MAX_PIECES = 1024  # IOV_MAX


class Holder(Protocol):
    """Holds one descriptor while it is in the pool."""

    def close(self) -> None: ...


class FilePool:
    def __init__(self, capacity: int | None = None) -> None:
        if capacity is None:
            limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
            capacity = 65_536 if limit == resource.RLIM_INFINITY else limit // 3
        self.capacity = max(capacity, 4)
        self._holders: OrderedDict[Holder, None] = OrderedDict()
        self.touch = self._holders.move_to_end

    def add(self, holder: Holder) -> None:
        while len(self._holders) >= self.capacity:
            next(iter(self._holders)).close()
        self._holders[holder] = None

    def remove(self, holder: Holder) -> None:
        del self._holders[holder]

    def close(self) -> None:
        for holder in list(self._holders):
            holder.close()


class PooledFile:
    """One inode. Whoever renames it updates `path`."""

    def __init__(self, path: Path, pool: FilePool, *, writable: bool) -> None:
        status = path.stat()
        self.path, self.device, self.inode, self.size = path, status.st_dev, status.st_ino, status.st_size
        self.truncations = 0
        self._pool = pool
        self._flags = os.O_RDWR if writable else os.O_RDONLY
        self._descriptor: int | None = None

    def descriptor(self) -> int:
        """Valid until the pool is next used."""
        if self._descriptor is None:
            self._descriptor = self.open(self._flags)
            self._pool.add(self)
        else:
            self._pool.touch(self)
        return self._descriptor

    def open(self, flags: int = os.O_RDONLY) -> int:
        """Returns a descriptor outside the pool, for any thread. The caller closes it."""
        try:
            descriptor = os.open(self.path, flags)
        except FileNotFoundError:
            raise UnreadableError(self.path, "the file is missing") from None
        except OSError as error:
            raise StorageError.of("open", self.path, error) from error
        if os.fstat(descriptor).st_ino != self.inode:
            os.close(descriptor)
            raise UnreadableError(self.path, "the file has been replaced")
        return descriptor

    def read(self, position: int, length: int) -> bytes:
        return read_exactly(self.descriptor(), self.path, position, length)

    def close(self) -> None:
        if (descriptor := self._descriptor) is not None:
            self._descriptor = None
            self._pool.remove(self)
            with suppress(OSError):  # the descriptor is gone all the same, and only fsync promises anything
                os.close(descriptor)


def read_exactly(descriptor: int, path: Path, position: int, length: int) -> bytes:
    try:
        data = os.pread(descriptor, length, position)
        while len(data) < length and (more := os.pread(descriptor, length - len(data), position + len(data))):
            data += more
    except OSError as error:
        if error.errno == errno.EIO:
            raise UnreadableError(path, os.strerror(error.errno)) from error
        raise StorageError.of("read", path, error) from error
    if len(data) < length:
        raise UnreadableError(path, f"the file ends before byte {position + length}")
    return data


@dataclass(slots=True)
class FileRange:
    """Whole batches in one segment. It holds nothing open, and stays readable until the file is unlinked."""

    file: PooledFile
    position: int
    length: int
    next_offset: int
    truncations: int

    @property
    def path(self) -> Path:
        return self.file.path

    @property
    def device(self) -> int:
        return self.file.device

    @property
    def inode(self) -> int:
        return self.file.inode

    @property
    def descriptor(self) -> int:
        """Ask for it anew at each use, on the thread that owns the log."""
        if self.truncations != self.file.truncations:
            raise StorageError(f"{self.path} was truncated while it was being read")
        return self.file.descriptor()

    def read(self) -> bytes:
        return read_exactly(self.descriptor, self.path, self.position, self.length)

    def is_cached(self) -> bool:
        """Whether the last byte is in memory. True where the system cannot tell."""
        if _NO_WAIT is None:
            return True
        try:
            os.preadv(self.descriptor, [bytearray(1)], self.position + self.length - 1, _NO_WAIT)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True

    def prefetch(self) -> None:
        """Pull the range into the page cache, from any thread. The read that follows reports any failure."""
        with suppress(OSError, StorageError):
            descriptor = self.file.open()
            try:
                scratch = [bytearray(min(self.length, _PREFETCH_BYTES))]
                for position in range(self.position, self.position + self.length, _PREFETCH_BYTES):
                    os.preadv(descriptor, scratch, position)
            finally:
                os.close(descriptor)


class FileRegion:
    """What is still to be sent of a range. It stands in an answer for records that have not left their file."""

    __slots__ = ("length", "position", "source")

    def __init__(self, source: FileRange) -> None:
        self.source, self.position, self.length = source, source.position, source.length

    def __len__(self) -> int:
        return self.length


def write_at(descriptor: int, pieces: Sequence[Buffer], position: int, length: int) -> None:
    """Makes one system call, unless the disk takes only a part."""
    written = os.pwritev(descriptor, pieces, position) if len(pieces) <= _MAX_PIECES else 0
    if written < length:
        whole = memoryview(b"".join(pieces))
        while written < length:
            written += os.pwritev(descriptor, [whole[written:]], position + written)


def holds(path: Path, data: Buffer) -> bool:
    """Recovery makes each small file anew, and need not write one that is right already."""
    try:
        return path.stat().st_size == len(data) and (not data or path.read_bytes() == data)
    except OSError:
        return False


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
