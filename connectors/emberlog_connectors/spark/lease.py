"""Keeps a checkpoint to one process where there are no file locks, as in an object store.

The holder rewrites `lease.json` every few seconds, and deletes it at the end. A newcomer watches the file: one that
changes has a holder, and one that stands still was left by a crash. No clocks are compared. A holder that was only
paused has then lost the lease, so it calls `check` before each write.
"""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Self

import msgspec

from emberlog_common.errors import EmberlogError, StateError
from emberlog_connectors.spark_internals.checkpoint_files import CheckpointFiles
from emberlog_connectors.spark_internals.jvm import JvmError

RENEWAL_SECONDS = 4.0
_MISSED_RENEWALS = 5
_FILE = "lease.json"


class _Stored(msgspec.Struct):
    holder: str
    renewals: int
    version: int = 1


class Lease:
    def __init__(self, files: CheckpointFiles, location: str) -> None:
        self._files, self._location = files, location
        self._mine = _Stored(uuid.uuid4().hex, 0)
        self._released, self._using_file = threading.Event(), threading.RLock()

    @contextmanager
    def held(self, say: Callable[[str], None]) -> Iterator[Self]:
        self._outwait_holder(say)
        self._write()
        renewing = threading.Thread(target=self._renew, name="emberlog-lease", daemon=True)
        renewing.start()
        try:
            yield self
        finally:
            self._released.set()
            renewing.join()
            with suppress(EmberlogError, JvmError, OSError):  # it then runs out by itself
                self.check()
                self._files.delete(_FILE)

    def check(self) -> None:
        try:
            with self._using_file:
                stored = self._files.read(_FILE)
        except StateError as outage:  # unlike a lost lease, this is worth another try
            raise EmberlogError(str(outage)) from None
        if stored is None or self._decode(stored).holder != self._mine.holder:
            raise StateError(f"another connector has taken over the checkpoint {self._location}")

    def _outwait_holder(self, say: Callable[[str], None]) -> None:
        if (first := self._files.read(_FILE)) is None:
            return
        self._decode(first)
        seconds = RENEWAL_SECONDS * _MISSED_RENEWALS
        say(f"the checkpoint was not released, so waiting {seconds:.0f} s for a sign of its holder")
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            time.sleep(RENEWAL_SECONDS / 4)
            if (latest := self._files.read(_FILE)) is None:
                return
            if latest != first:
                raise StateError(f"another connector is running on the checkpoint {self._location}")

    def _renew(self) -> None:
        while not self._released.wait(RENEWAL_SECONDS):
            with suppress(EmberlogError, JvmError, OSError), self._using_file:  # the next `check` tells of either
                self.check()
                self._write()

    def _write(self) -> None:
        self._mine.renewals += 1
        self._files.write(_FILE, msgspec.json.encode(self._mine))

    def _decode(self, text: bytes) -> _Stored:
        try:
            stored = msgspec.json.decode(text, type=_Stored)
        except msgspec.DecodeError as damage:
            raise StateError(f"{self._location}/{_FILE} is damaged, and may be deleted: {damage}") from None
        if stored.version != 1:
            raise StateError(f"{self._location}/{_FILE} has format {stored.version}, and this Emberlog reads 1")
        return stored
