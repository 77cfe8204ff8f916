"""A capture's checkpoint: the place in the server's log, and the batches up to it that the sink may not have yet.

A batch is stored before its place is, and the slot hears of a place only after that. So a batch that is written again
is the very one that was written before, though neither a snapshot nor the log can be read a second time.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import pyarrow as pa

from emberlog_common.errors import JobError, StateError
from emberlog_common.files import atomic_file, make_directory, sync, write_atomically

FORMAT_VERSION = 1


class LogPlace(msgspec.Struct, frozen=True):
    version: int
    slot: str
    batches: int = 0  # how many there have been. A file with a later number was never part of the checkpoint
    publication_entry: int = 0
    lsn: int | None = None  # None until the snapshot is whole
    taken: int = 0  # of the changes in the transaction after `lsn`


class Spool:
    def __init__(self, folder: Path) -> None:
        self._folder, self._file = folder, folder / "position.json"
        self.place: LogPlace | None = None
        try:
            if self._file.exists():
                if (version := msgspec.json.decode(stored := self._file.read_bytes())["version"]) != FORMAT_VERSION:
                    raise StateError(f"{folder} has format {version}, and this Emberlog reads {FORMAT_VERSION}")
                self.place = msgspec.json.decode(stored, type=LogPlace)
        except (OSError, msgspec.DecodeError, KeyError, TypeError) as damage:
            raise StateError(f"{self._file} is damaged: {damage}") from None
        self._next = self.place.batches if self.place else 0
        for path in folder.glob("*.arrow*"):
            if path.suffix != ".arrow" or int(path.stem) >= self._next:
                path.unlink()

    def add(self, rows: pa.Table) -> None:
        with self._writing(), atomic_file(self._folder / f"{self._next:010}.arrow") as file:
            with pa.ipc.new_stream(file, rows.schema) as writer:
                writer.write_table(rows)
            self._next += 1

    def save(self, place: LogPlace) -> None:
        """Makes the batches that were added part of the checkpoint."""
        place = msgspec.structs.replace(place, batches=self._next)
        with self._writing():
            make_directory(self._folder)
            write_atomically(self._file, msgspec.json.encode(place))
        self.place = place

    def pending(self) -> Iterator[tuple[pa.Table, int]]:
        """Yields each batch with its number, and forgets it when the next is asked for."""
        for path in sorted(self._folder.glob("*.arrow")):
            try:
                with pa.OSFile(str(path)) as file:
                    rows = pa.ipc.open_stream(file).read_all()
            except (OSError, pa.ArrowException) as damage:
                raise StateError(f"{path} is damaged: {damage}") from None
            yield rows, int(path.stem)
            path.unlink()
            sync(self._folder)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as failure:
            raise JobError(f"{self._folder} can't be written: {failure.strerror or failure}") from None
