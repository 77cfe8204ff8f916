"""Room on disk for what may not fit in memory."""

import sqlite3
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from emberlog import EmberlogError


class Scratch:
    """A temporary SQLite database. Its file has no name, so nothing is left of it however the process ends."""

    def __init__(self, schema: str) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        with _disk_errors():
            self._db.executescript(
                f"PRAGMA journal_mode=OFF; PRAGMA temp_store=FILE; PRAGMA cache_size=-16000;{schema}"
            )

    def write(self, statement: str, rows: Iterable[Sequence[object]]) -> int:
        """Returns how many rows changed."""
        with _disk_errors(), self._db:
            return self._db.executemany(statement, rows).rowcount

    def read(self, query: str, *parameters: object) -> Iterator[Any]:
        with _disk_errors():
            cursor = self._db.execute(query, parameters)
            while rows := cursor.fetchmany(16):
                yield from rows

    def value(self, query: str, *parameters: object) -> Any:
        return next(self.read(query, *parameters), [None])[0]


def storable(text: str) -> str:
    """Escapes the bytes that are not text in a file's name or a spoiled id, which SQLite would refuse."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


@contextmanager
def _disk_errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as failure:
        raise EmberlogError(f"temporary files: {failure}; set TMPDIR to a directory with more room") from None
