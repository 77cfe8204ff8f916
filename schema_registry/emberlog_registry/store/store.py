"""Runs queries and changes against the log. Any number of threads and of registries may do so at once."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from emberlog_registry.errors import NotFoundError, RegistryUnavailableError
from emberlog_registry.model import Version
from emberlog_registry.store.catalog import Catalog
from emberlog_registry.store.records import SchemasRecord
from emberlog_registry.store.replay import Replay

T = TypeVar("T")

READ_TIMEOUT = 2.0  # seconds that a query waits for the broker before it answers from memory
WRITE_TIMEOUT = 15.0


class SchemasLog(Protocol):
    def end_offset(self, timeout: float) -> int: ...
    def read_to(self, end: int, timeout: float) -> list[SchemasRecord]: ...
    def append(self, records: Sequence[SchemasRecord]) -> None: ...


@dataclass(frozen=True)
class Change(Generic[T]):
    result: T
    sequenced: SchemasRecord | None = None  # if it loses its race, the change is decided afresh
    erased: Sequence[Version] = ()
    plain: Sequence[SchemasRecord] = ()  # the last writer wins


class RegistryStore:
    def __init__(self, log: SchemasLog) -> None:
        self._log = log
        self._replay = Replay()
        self._failure: RegistryUnavailableError | None = None
        self._state_lock = threading.Lock()
        self._read_lock = threading.Lock()
        self._write_lock = threading.Lock()
        self._catch_up(WRITE_TIMEOUT)

    def query(self, question: Callable[[Catalog], T], *, immutable: bool = False) -> T:
        """Sees every acknowledged change. With the broker away it answers from memory, but never "not found"."""
        if immutable:
            with suppress(NotFoundError):
                return self.remembered(question)
        try:
            self._catch_up(READ_TIMEOUT)
        except RegistryUnavailableError:
            with suppress(NotFoundError):
                return self.remembered(question)
            raise
        return self.remembered(question)

    def check(self) -> None:
        """Raises unless the log can be read to its end."""
        self._catch_up(READ_TIMEOUT)

    def remembered(self, question: Callable[[Catalog], T]) -> T:
        with self._state_lock:
            return question(self._replay.catalog)

    def change(self, decide: Callable[[Catalog, int], Change[T]]) -> T:
        """`decide` gets the catalog and the next `seq`."""
        deadline = time.monotonic() + 2 * WRITE_TIMEOUT
        if not self._write_lock.acquire(timeout=WRITE_TIMEOUT):
            raise RegistryUnavailableError("earlier writes to _schemas are still waiting for the broker")
        try:
            self._catch_up(WRITE_TIMEOUT)
            while time.monotonic() < deadline:
                with self._state_lock:
                    change = decide(self._replay.catalog, self._replay.next_seq)
                if change.sequenced is None or self._wins(change.sequenced):
                    self._finish(change)
                    return change.result
            raise RegistryUnavailableError("other registries kept writing to _schemas first")
        finally:
            self._write_lock.release()

    def _wins(self, record: SchemasRecord) -> bool:
        self._log.append([record])
        self._catch_up(WRITE_TIMEOUT)
        return record.key in self._replay.winners

    def _finish(self, change: Change[T]) -> None:
        with self._state_lock:
            records = [*(self._replay.tombstones(change.erased) if change.erased else ()), *change.plain]
        if records:
            self._log.append(records)
            self._catch_up(WRITE_TIMEOUT)

    def _catch_up(self, timeout: float) -> None:
        end = self._log.end_offset(timeout)
        with self._read_lock:
            if self._failure:
                raise self._failure
            records = self._log.read_to(end, timeout)
            with self._state_lock:
                try:
                    self._replay.apply(records)
                except RegistryUnavailableError as failure:
                    self._failure = failure  # past a record that we can't read, any id might be taken
                    raise
