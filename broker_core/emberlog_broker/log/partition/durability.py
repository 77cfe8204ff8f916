"""Which of a log's files await an fsync, and whether one has failed.

After a failed fsync the kernel may have dropped the data and will report the next one as a success.
So a failure is final: the log refuses writes until it has been recovered from what the disk holds.
"""

import errno
import logging
import threading
from itertools import count
from pathlib import Path

from emberlog_broker.log.errors import StorageError
from emberlog_common.files import sync

logger = logging.getLogger(__name__)


class Durability:
    def __init__(self) -> None:
        self.failure: str | None = None
        self._unsynced: dict[Path, int] = {}
        self._serials = count()
        self._lock = threading.Lock()  # of two overlapping fsyncs, only one would hear of an error

    def mark(self, *paths: Path) -> None:
        self._unsynced.update(dict.fromkeys(paths, next(self._serials)))

    def unsynced(self) -> dict[Path, int]:
        return self._unsynced.copy()

    def sync(self, marks: dict[Path, int]) -> None:
        """Any thread may call it."""
        with self._lock:
            self.require_sound()
            for path in marks:
                try:
                    sync(path)
                except FileNotFoundError:
                    continue  # deleted or cleaned meanwhile
                except OSError as error:
                    if error.errno in (errno.EMFILE, errno.ENFILE):
                        raise StorageError.of("open", path, error) from error
                    raise self.fail("sync", path, error) from error

    def synced(self, marks: dict[Path, int]) -> None:
        """A path that was marked again meanwhile stays marked."""
        self._unsynced = {path: serial for path, serial in self._unsynced.items() if marks.get(path) != serial}

    def fail(self, action: str, path: Path, error: OSError) -> StorageError:
        self.failure = f"{StorageError.of(action, path, error)}; the partition is read-only until the broker restarts"
        logger.error("%s", self.failure)
        return StorageError(self.failure)

    def require_sound(self) -> None:
        if self.failure is not None:
            raise StorageError(self.failure)
