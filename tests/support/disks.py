"""A disk that fails on demand, and a way to stop time at every change to the files."""

import errno
import io
import os
import shutil
from contextlib import contextmanager

import pytest


class _PositionalFile(io.FileIO):
    """Writes with `os.pwritev`, where the tests can step in."""

    def write(self, data):
        written = os.pwritev(self.fileno(), [data], self.tell())
        self.seek(written, os.SEEK_CUR)
        return written


def _open_positional(path, mode):
    return io.BufferedWriter(_PositionalFile(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600)))


class FailingDisk:
    """Stands between this process and the kernel, for as long as the `monkeypatch` lasts."""

    def __init__(self, monkeypatch):
        self.free_bytes = None
        """None is unlimited. A write takes what is left, and the next one fails."""
        self.sync_fails = False
        self.synced_inodes = []
        self._pwritev, self._fsync = os.pwritev, os.fsync
        monkeypatch.setattr(os, "pwritev", self._write)
        monkeypatch.setattr(os, "fsync", self._sync)
        monkeypatch.setattr("emberlog_common.files.open_private", _open_positional)

    def _write(self, descriptor, pieces, position):
        if self.free_bytes is None:
            return self._pwritev(descriptor, pieces, position)
        if not self.free_bytes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        written = self._pwritev(descriptor, [b"".join(pieces)[: self.free_bytes]], position)
        self.free_bytes -= written
        return written

    def _sync(self, descriptor):
        if self.sync_fails:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        self.synced_inodes.append(os.fstat(descriptor).st_ino)
        self._fsync(descriptor)


@contextmanager
def before_each_change(callback):
    """Calls back before every write, rename, truncation, removal and sync."""
    inside = []

    def intercept(original):
        def call(*arguments, **options):
            if not inside:
                inside.append(True)
                callback()
                inside.clear()
            return original(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("emberlog_common.files.open_private", _open_positional)
        for name in ("pwritev", "rename", "replace", "ftruncate", "unlink", "fsync"):
            patch.setattr(os, name, intercept(getattr(os, name)))
        yield


def flip_a_bit(partition_folder, text):
    """Damages the one place in a partition's first segment that holds `text`, as a bad disk would."""
    with (partition_folder / f"{0:020}.log").open("r+b") as segment:
        stored = segment.read()
        assert stored.count(text) == 1
        segment.seek(stored.index(text))
        segment.write(bytes([text[0] ^ 2]))


def flip(path, position, bit=0):
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, position)[0] ^ 1 << bit]), position)


DAMAGE = {
    "deleted": lambda path, _: shutil.rmtree(path) if path.is_dir() else path.unlink(),
    "emptied": lambda path, _: os.truncate(path, 0),
    "cut": lambda path, rng: os.truncate(path, rng.randrange(path.stat().st_size)),
    "flipped": lambda path, rng: flip(path, rng.randrange(path.stat().st_size), rng.randrange(8)),
}
