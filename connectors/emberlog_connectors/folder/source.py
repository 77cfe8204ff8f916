"""`emberlog.FolderSource`, which plans and reads batches. A position has a mark for each file that is still there."""

import hashlib
import json
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from crc32c import crc32c

from emberlog_common.errors import DefinitionError
from emberlog_connectors.connect.batch import OpenedSource, PathName, check_pace, noted, streamed
from emberlog_connectors.errors import BadDataError
from emberlog_connectors.folder.csv_lines import CsvLines
from emberlog_connectors.folder.lines import MAX_QUOTED_BYTES, Lines, LogLines, UnreadableFile, records_of
from emberlog_connectors.folder.tracking import (
    HEAD_BYTES,
    FileEntry,
    Folder,
    FolderChanged,
    FolderError,
    Mark,
    first_line,
    rotated_from,
)
from emberlog_connectors.formats import Format
from emberlog_connectors.formats.scalars import concatenated

BATCH_BYTES = 16 * 2**20  # also the longest line

_UNFINISHED = (".tmp", ".part", ".partial", ".filepart", ".crdownload", "~")
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zip", ".lz4")


class _NotGiven(str):
    """Tells the default comma, which a file's header may overrule, from one that the user gave."""


_USUAL_DELIMITER = _NotGiven(",")


@dataclass(frozen=True)
class FolderSource:
    """A `Connector`'s source: the files in a folder, as they appear, grow and rotate.

    >>> source = FolderSource("logs", format="log", glob="*.log", pattern="(?P<level>[A-Z]+) (?P<message>.*)")

    Args:
        path: The folder. Folders inside it are not read.
        format: The format of the files, which are in UTF-8.
        schema: The columns, such as "id string, total int". A log needs none.
        glob: The names of the files to read.
        delimiter: The character between the fields of a CSV file. Unless you give one, its header may show another.
        header: Whether a CSV file has a line that names its columns.
        pattern: For a log, an RE2 expression whose named groups are the columns. By default, there is one, `line`.
        settle_seconds: How long a CSV file or rotated log must stay unchanged before an unended last line is taken.
        max_rows: The most rows in a batch.
    """

    path: PathName
    _: KW_ONLY
    format: Literal["csv", "jsonl", "log"]
    schema: Any = None
    glob: str = "*"
    delimiter: str = _USUAL_DELIMITER
    header: bool = True
    pattern: str | None = None
    settle_seconds: float = 5
    max_rows: int = 100_000

    def open(self, connector: str) -> OpenedSource:
        reader = self._reader()
        identity = f"a folder of {self.format} files"
        return OpenedSource(identity, reader.schema, streamed(reader), reader.warnings, news=reader.news)

    def _reader(self) -> "FolderReader":
        check_pace(self.max_rows, self.settle_seconds)
        if not (path := Path(self.path).absolute()).is_dir():
            raise DefinitionError(f"{path} is not a folder")
        if "/" in self.glob:
            raise DefinitionError("glob matches the names in one folder, so it has no slash")
        return FolderReader(path, self.glob, self._lines(), self.settle_seconds, self.max_rows)

    def _lines(self) -> Lines:
        if self.format not in ("csv", "jsonl", "log"):
            raise DefinitionError(f"a folder's format is csv, jsonl or log, not {self.format!r}")
        if self.format != "csv" and (self.delimiter != "," or not self.header):
            raise DefinitionError("delimiter and header are for the format csv")
        schema = self.schema.jsonValue() if hasattr(self.schema, "jsonValue") else self.schema
        if self.format == "log":
            return LogLines(self.pattern, schema)
        if self.pattern is not None:
            raise DefinitionError("pattern is for the format log; glob chooses the files")
        if schema is None:
            raise DefinitionError(f"the format {self.format} needs a schema, such as 'id string, price decimal(9,2)'")
        if self.format == "csv":
            return CsvLines(schema, None if isinstance(self.delimiter, _NotGiven) else self.delimiter, self.header)
        return Lines(Format("json", schema, part="source"))


class PlannedRead(NamedTuple):
    start: Mark
    end: Mark | None  # None if the file went before the rest of it was read


class FolderReader:
    def __init__(self, path: Path, glob: str, lines: Lines, settle_seconds: float, max_rows: int) -> None:
        self._folder, self._glob, self._lines = Folder(path), glob, lines
        self._settle_seconds, self._max_rows = settle_seconds, max_rows
        self._last_sizes: dict[int, int] | None = None  # by inode
        self._unreadable: dict[FileEntry, str] = {}  # so that each is looked at once
        self._looked_at, self._told = set[FileEntry](), dict[str, str]()
        self.schema = pa.schema(lines.type)

    def stop_at_present_end(self) -> None:
        entries = self._entries()
        self._last_sizes = {entry.inode: entry.size for entry in entries.values()}
        waits = [self._wait(entry, entries) for entry in self._wanted(entries) if self._is_unfinished(entry)]
        time.sleep(max((min(wait, self._settle_seconds) for wait in waits if wait is not None), default=0))

    def advance(self, position: dict[str, Any]) -> dict[str, Any]:
        while True:
            with suppress(FolderChanged):
                marks = self._advanced(before := _marks(position))
                if self._last_sizes is not None and marks == before:
                    self._fail_if_unread(marks)
                return {"files": json.loads(json.dumps(msgspec.to_builtins(marks)))} if marks or position else {}
            time.sleep(0.05)

    def parts(self, start: dict[str, Any], end: dict[str, Any]) -> list[PlannedRead]:
        before, parts = {mark.id: mark for mark in _marks(start)}, []
        for mark in _marks(end):
            previous = before.pop(mark.id, None) or Mark(mark.id, mark.file)
            if mark.position > previous.position:
                parts.append(PlannedRead(previous, mark))
        return [*parts, *(PlannedRead(mark, None) for mark in before.values() if mark.position < mark.file.size)]

    def read(self, part: PlannedRead) -> Iterator[pa.RecordBatch]:
        start, end = part
        if end is None or (found := self._find(start, end)) is None:
            stop = end.position if end else start.file.size
            reason = f"the file was removed or replaced before its bytes {start.position} to {stop} were read"
            yield self._letter(start, reason)
            return
        head, data = found
        try:
            lines, first = self._lines.for_file(head, is_all=True) or (self._lines, end.position)
        except UnreadableFile as problem:  # the schema has changed since the file was begun
            yield self._letter(start, f"the file's bytes {start.position} to {end.position} were not read: {problem}")
            return
        skipped = max(first - start.position, 0)
        line, data = start.lines + data.count(b"\n", 0, skipped) + 1, data[skipped:]
        ends = lines.ends(data, is_all=True)
        records = records_of(data, ends)
        breaks = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        numbers = pa.array(line + np.searchsorted(breaks, [0, *ends][:-1])).cast(pa.string())
        kept = lines.are_rows(records)
        records, numbers = records.filter(kept), numbers.filter(kept)
        if len(records):
            values, errors = lines.decode(records)
            name = _shown(end.file)
            yield noted(values, concatenated(f"{end.id}:", numbers), concatenated(f"{name}:", numbers), errors, records)

    def warnings(self) -> list[str]:
        entries = self._entries()
        packed = [name for name in entries if name.endswith(_COMPRESSED) and self._is_named(name.rpartition(".")[0])]
        waiting = [
            each.name for each in self._wanted(entries) if self._wait(each, entries) is None and self._last_line(each)
        ]
        causes = {"compressed files are not read": packed, "a last line waits for its line end": waiting}
        lines = [f"{cause}: {', '.join(map(repr, names[:5]))}" for cause, names in causes.items() if names]
        return lines + self.news()

    def news(self) -> list[str]:
        """Names, once each, the files that are left unread. It may be called often, and never fails."""
        found = []
        with suppress(FolderChanged, FolderError):
            entries = self._folder.entries() if isinstance(self._lines, CsvLines) else {}
            self._looked_at &= set(entries.values())
            for entry in self._wanted(entries):
                if entry not in self._looked_at and self._layout(entry, entries, is_new=True):
                    self._looked_at.add(entry)
                if (problem := self._unreadable.get(entry)) and self._told.get(entry.name) != problem:
                    self._told[entry.name] = problem
                    found.append(f"{_shown(entry)!r} is not read, because {problem}")
        return found

    def _fail_if_unread(self, marks: list[Mark]) -> None:
        """Ends a run with `once`, after every other file has been copied."""
        finished = {mark.file for mark in marks if mark.position == mark.file.size}
        if unread := [each for each in self._entries().values() if each in self._unreadable and each not in finished]:
            others = f" (the first of {len(unread):,} such files)" * (len(unread) > 1)
            raise BadDataError(f"{_shown(unread[0])!r} is not read{others}, because {self._unreadable[unread[0]]}")

    def _letter(self, start: Mark, reason: str) -> pa.RecordBatch:
        origin, no_key = pa.array([f"{_shown(start.file)}:{start.lines + 1}"]), pa.nulls(1, pa.string())
        return noted(pa.nulls(1, self._lines.type), no_key, origin, pa.array([reason]), pa.nulls(1, pa.binary()))

    def _layout(self, entry: FileEntry, entries: Mapping[str, FileEntry], is_new: bool) -> tuple[Lines, int] | None:
        """Returns None while the file can't be read. It is not marked then, so it is read whole once it is mended."""
        if is_new and entry in self._unreadable:
            return None
        head = self._folder.read(entry, 0, min(entry.size, self._lines.head_bytes))
        is_all = len(head) == entry.size and self._wait(entry, entries) == 0
        try:
            if (layout := self._lines.for_file(head, is_all)) and is_new:
                layout[0].check_start(head, layout[1], is_all)
        except UnreadableFile as problem:
            present = {each: why for each, why in self._unreadable.items() if entries.get(each.name) == each}
            self._unreadable = present | {entry: str(problem)}
            return None
        return layout

    def _is_unfinished(self, entry: FileEntry) -> bool:
        """Tells whether the file's settling may change what is read of it, or said of it."""
        with suppress(FolderChanged, UnreadableFile):
            head = self._folder.read(entry, 0, min(entry.size, self._lines.head_bytes))
            return bool(self._last_line(entry)) or self._lines.for_file(head, is_all=False) is None
        return False

    def _advanced(self, marks: list[Mark]) -> list[Mark]:
        entries = self._folder.entries()
        wanted = {entry.name for entry in self._wanted(entries)}
        matched, advanced = self._folder.match(marks, entries, wanted), []
        room, rows = BATCH_BYTES, self._max_rows
        for entry in entries.values():
            mark = matched.get(entry.name)
            if mark is None:
                if entry.name not in wanted or min(room, rows) <= 0 or self._folder.is_copy(entry, entries):
                    continue
                mark = Mark(hashlib.blake2b(ascii(entry).encode(), digest_size=8).hexdigest(), entry)
            data, count = self._next(entry, mark.position, entries, rows) if min(room, rows) > 0 else (b"", 0)
            room, rows = room - len(data), rows - count
            if position := mark.position + len(data):
                head = crc32c(data[: max(HEAD_BYTES - mark.position, 0)], mark.head)
                lines = mark.lines + data.count(b"\n")
                first = mark.first_line if mark.position else first_line(data)
                advanced.append(Mark(mark.id, entry, position, lines, first, head, crc32c(data, mark.checksum)))
        if advanced != marks:
            self._check_still(entries, set(advanced) - set(marks))
        return advanced

    def _check_still(self, entries: Mapping[str, FileEntry], changed: set[Mark]) -> None:
        """A listing can miss a file that is being renamed, and a file can be emptied between two reads."""
        now = self._folder.entries()
        for entry in entries.values():
            if entry.name not in now or now[entry.name].inode != entry.inode:
                raise FolderChanged
        if any(rotated_from(name) for name in now.keys() - entries.keys()):
            raise FolderChanged
        for mark in changed:
            if crc32c(self._folder.read(mark.file, 0, min(mark.position, HEAD_BYTES))) != mark.head:
                raise FolderChanged

    def _next(self, entry: FileEntry, start: int, entries: Mapping[str, FileEntry], most: int) -> tuple[bytes, int]:
        """Returns the bytes of up to `most` whole records from `start`, and how many records that is."""
        size = entry.size if self._last_sizes is None else min(entry.size, self._last_sizes.get(entry.inode, 0))
        if size <= start or not (layout := self._layout(entry, entries, is_new=not start)):
            return b"", 0
        lines, skipped = layout[0], max(layout[1] - start, 0)
        data = self._folder.read(entry, start, min(size - start, BATCH_BYTES))
        is_all = start + len(data) == entry.size and self._wait(entry, entries) == 0
        ends = lines.ends(data[skipped:], is_all)[:most]
        if not ends and len(data) == BATCH_BYTES:
            raise BadDataError(f"{entry.name} has a line of more than {BATCH_BYTES // 2**20} MiB: move the file away")
        return data[: skipped + ends[-1] if ends else 0], len(ends)

    def _wait(self, entry: FileEntry, entries: Mapping[str, FileEntry]) -> float | None:
        """Returns the seconds until an unended last line counts as whole, or None if only more bytes can do that."""
        if rotated_from(entry.name) not in entries:
            if isinstance(self._lines, LogLines):
                return None
            if not isinstance(self._lines, CsvLines):
                return 0 if _is_object(self._last_line(entry)) else None
        return max(entry.modified_ns / 1e9 + self._settle_seconds - time.time(), 0)

    def _last_line(self, entry: FileEntry) -> bytes:
        with suppress(FolderChanged):
            if entry.size and self._folder.read(entry, entry.size - 1, 1) != b"\n":
                length = min(entry.size, MAX_QUOTED_BYTES)
                return self._folder.read(entry, entry.size - length, length).rpartition(b"\n")[2]
        return b""

    def _find(self, start: Mark, end: Mark) -> tuple[bytes, bytes] | None:
        """Returns the file's head and the planned bytes, wherever the file is by now."""
        with suppress(FolderChanged):
            if found := self._planned(end.file, start, end):
                return found
        while True:
            with suppress(FolderChanged):
                entries = self._folder.entries()
                for name in self._folder.match([end], entries, (entry.name for entry in self._wanted(entries))):
                    return self._planned(entries[name], start, end)
                return None

    def _planned(self, entry: FileEntry, start: Mark, end: Mark) -> tuple[bytes, bytes] | None:
        head = self._folder.read(entry, 0, min(end.position, self._lines.head_bytes))
        data = self._folder.read(entry, start.position, end.position - start.position)
        if crc32c(data, start.checksum) != end.checksum:
            return None
        return head, data

    def _entries(self) -> dict[str, FileEntry]:
        while True:
            with suppress(FolderChanged):
                return self._folder.entries()

    def _wanted(self, entries: Mapping[str, FileEntry]) -> list[FileEntry]:
        skipped = _UNFINISHED + _COMPRESSED
        return [entry for name, entry in entries.items() if self._is_named(name) and not name.endswith(skipped)]

    def _is_named(self, name: str) -> bool:
        is_match = fnmatchcase(name, self._glob) or fnmatchcase(rotated_from(name) or name, self._glob)
        return is_match and not name.startswith((".", "_"))


def _marks(position: Mapping[str, Any]) -> list[Mark]:
    return msgspec.convert(position.get("files", []), list[Mark])


def _shown(entry: FileEntry) -> str:
    return entry.name.encode(errors="replace").decode()


def _is_object(line: bytes) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False
