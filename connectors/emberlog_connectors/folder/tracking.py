"""Knows a folder's files again after they grow, are renamed, copied away, truncated or replaced.

A name says little and an inode is soon used again, so a file is the one that begins with the bytes that were read.
"""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec
from crc32c import crc32c

from emberlog_common.errors import EmberlogError

HEAD_BYTES = 4096

_CHECKED_WHOLE_BYTES = 16 * 2**20  # a longer file that has only grown is known by its inode and its head
_ROTATED = re.compile(r"[.-]\d[\d._-]*$")


class FolderError(EmberlogError):
    """A folder or a file can't be read just now."""


class FolderChanged(Exception):
    """The folder changed while we looked."""


class FileEntry(NamedTuple):
    name: str
    inode: int
    size: int
    modified_ns: int


class Mark(msgspec.Struct, frozen=True, array_like=True):
    """How far a file has been read. The last three fields are CRC-32Cs of bytes before `position`."""

    id: str
    file: FileEntry
    position: int = 0
    lines: int = 0
    first_line: int = 0
    head: int = 0
    checksum: int = 0


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def entries(self) -> dict[str, FileEntry]:
        """Lists the files, oldest first. A file with several names comes once, under the one that is not a link."""
        found: dict[tuple[int, int], FileEntry] = {}
        try:
            with os.scandir(self.path) as listing:
                items = sorted(listing, key=lambda item: (item.is_symlink(), item.name))
            for item in items:
                if item.is_file():
                    stat = item.stat()
                    entry = FileEntry(item.name, stat.st_ino, stat.st_size, stat.st_mtime_ns)
                    found.setdefault((stat.st_dev, stat.st_ino), entry)
        except OSError as failure:
            if isinstance(failure, FileNotFoundError) and self.path.is_dir():
                raise FolderChanged from None
            raise FolderError(f"the folder {self.path} can't be read: {failure.strerror}") from None
        return {entry.name: entry for entry in sorted(found.values(), key=_age)}

    def read(self, entry: FileEntry, start: int, length: int) -> bytes:
        try:
            with (self.path / entry.name).open("rb") as file:
                data = os.pread(file.fileno(), max(length, 0), start)
                if os.fstat(file.fileno()).st_ino != entry.inode or len(data) < min(length, entry.size - start):
                    raise FolderChanged
                return data
        except FileNotFoundError:
            raise FolderChanged from None
        except OSError as failure:
            raise FolderError(f"{self.path / entry.name} can't be read: {failure.strerror}") from None

    def match(self, marks: Iterable[Mark], entries: Mapping[str, FileEntry], wanted: Iterable[str]) -> dict[str, Mark]:
        """Returns the marks by their files' present names. A mark whose file is gone is left out."""
        by_inode, matched, homeless = {entry.inode: entry for entry in entries.values()}, {}, []
        for mark in marks:
            entry = by_inode.get(mark.file.inode)
            if entry and entry.name not in matched and (entry[1:] == mark.file[1:] or self._continues(mark, entry)):
                matched[entry.name] = mark
            else:
                homeless.append(mark)
        names = set(wanted)
        for mark in sorted(homeless, key=lambda each: -each.position):
            free = [entry for entry in entries.values() if entry.name not in matched]
            copies = [entry for entry in free if rotated_from(entry.name) == mark.file.name]
            candidates = (entry for entry in free if entry.name in names or entry in copies)
            if entry := next((each for each in candidates if self._continues(mark, each)), None):
                matched[entry.name] = mark
            elif mark.file.inode in by_inode and (entry := self._shorter_copy(mark, copies)):
                # We read lines that were written after the copy was made and before the original was emptied.
                head, checksum = (self._checksum(entry, min(most, entry.size)) for most in (HEAD_BYTES, entry.size))
                matched[entry.name] = msgspec.structs.replace(mark, position=entry.size, head=head, checksum=checksum)
        return matched

    def is_copy(self, entry: FileEntry, entries: Mapping[str, FileEntry]) -> bool:
        """Tells whether this is a copy of a file that is about to be emptied, as by logrotate's copytruncate."""
        original, length = entries.get(rotated_from(entry.name) or ""), min(entry.size, HEAD_BYTES)
        if original is None or original.size < entry.size:
            return False
        starts = {0, entry.size - length}
        return all(self.read(original, start, length) == self.read(entry, start, length) for start in starts)

    def _shorter_copy(self, mark: Mark, copies: list[FileEntry]) -> FileEntry | None:
        for entry in copies:
            is_alike = entry.size < mark.position and first_line(self.read(entry, 0, HEAD_BYTES)) == mark.first_line
            if is_alike and (entry.size < HEAD_BYTES or self._has_head(mark, entry)):
                return entry
        return None

    def _continues(self, mark: Mark, entry: FileEntry) -> bool:
        if entry.size < mark.position or not self._has_head(mark, entry):
            return False
        has_grown = entry.inode == mark.file.inode and entry.size > mark.file.size
        if has_grown and mark.position > _CHECKED_WHOLE_BYTES:
            return True
        return self._checksum(entry, mark.position) == mark.checksum

    def _has_head(self, mark: Mark, entry: FileEntry) -> bool:
        return crc32c(self.read(entry, 0, min(mark.position, HEAD_BYTES))) == mark.head

    def _checksum(self, entry: FileEntry, length: int) -> int:
        checksum = 0
        for start in range(0, length, 2**22):
            checksum = crc32c(self.read(entry, start, min(2**22, length - start)), checksum)
        return checksum


def _age(entry: FileEntry) -> tuple[int, bool, str]:
    """Sorts the oldest first. A file and its rotated predecessor often share a tick of the file system's clock."""
    return entry.modified_ns, rotated_from(entry.name) is None, entry.name


def first_line(data: bytes) -> int:
    return crc32c(data[:HEAD_BYTES].partition(b"\n")[0])


def rotated_from(name: str) -> str | None:
    """Returns the name before rotation: `app.log` for `app.log.1` or `app.log-20240501`."""
    return name[: found.start()] if (found := _ROTATED.search(name)) else None
