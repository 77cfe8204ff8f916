"""`remote-range.json` tells those who read a folder with no broker which offsets are in an object store."""

from pathlib import Path
from typing import Literal

import msgspec

from emberlog_broker.log.errors import StorageError, as_storage_error
from emberlog_common.files import write_atomically

_NAME = "remote-range.json"


class RemoteNote(msgspec.Struct):
    """A broker only writes it, since the metadata has the last word."""

    version: Literal[1]
    url: str
    folder: str
    start: int
    end: int
    last_upload: int

    def write(self, partition_folder: Path) -> None:
        with as_storage_error("write", path := partition_folder / _NAME):
            write_atomically(path, msgspec.json.encode(self), durable=False)

    @classmethod
    def read(cls, partition_folder: Path) -> "RemoteNote | None":
        """Returns None if no offset is in a store."""
        try:
            note = msgspec.json.decode((path := partition_folder / _NAME).read_bytes(), type=cls)
        except FileNotFoundError:
            return None
        except ValueError:
            raise StorageError(f"{path} is damaged; a broker with tiered storage writes it anew") from None
        return note if note.start < note.end else None
