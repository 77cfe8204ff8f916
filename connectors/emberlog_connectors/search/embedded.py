"""The index as one SQLite file, with FTS5. A deleted document leaves its id and version behind, and nothing else."""

import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from emberlog_common.files import make_directory
from emberlog_connectors.search.model import (
    FORMAT_VERSION,
    Document,
    Hits,
    SearchError,
    SearchQuery,
    Unavailable,
    words,
)

_APPLICATION_ID = int.from_bytes(b"EmbS")
_BUSY_SECONDS = 30
_PASSING = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR")
_SCHEMA = (
    "CREATE TABLE documents (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, version INTEGER NOT NULL,"
    " live INTEGER NOT NULL, time INTEGER)",
    "CREATE INDEX newest ON documents (time DESC, id) WHERE live",
    "CREATE TABLE fields (name TEXT, value TEXT, number INTEGER, PRIMARY KEY (name, value, number)) WITHOUT ROWID",
    "CREATE INDEX fields_of_document ON fields (number)",
    "CREATE VIRTUAL TABLE texts USING fts5 (words, tokenize = 'ascii')",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_CLAIM = """
    INSERT INTO documents (id, version, live, time) VALUES (:id, coalesce(:version, 0), :live, :time)
    ON CONFLICT (id) DO UPDATE SET version = coalesce(:version, version), live = :live, time = :time
    WHERE coalesce(:version, version) >= version RETURNING number
"""


class EmbeddedEngine:
    """Searches have a connection of their own, so that they don't wait for a write."""

    def __init__(self, path: Path) -> None:
        self._path, self._write_lock, self._read_lock = path, threading.Lock(), threading.Lock()
        with self._reported():
            if not path.parent.exists():
                make_directory(path.parent)
            with suppress(FileExistsError):  # closing a file that SQLite has open would drop its locks
                path.touch(0o600, exist_ok=False)
            self._writer, self._reader = (
                sqlite3.connect(path, _BUSY_SECONDS, isolation_level=None, check_same_thread=False) for _ in range(2)
            )
        try:
            self._prepare()
        except SearchError:
            self.close()
            raise

    def upsert(self, documents: Sequence[Document]) -> dict[str, str]:
        with self._writing() as database:
            for each in documents:
                if (number := self._emptied(each.id, each.version, True, each.time_ms)) is not None:
                    database.execute("INSERT INTO texts (rowid, words) VALUES (?, ?)", (number, words(each.text)))
                    exact = [(name, value, number) for name, values in each.fields.items() for value in values]
                    database.executemany("INSERT INTO fields VALUES (?, ?, ?)", exact)
        return {}

    def delete(self, versions: Mapping[str, int | None]) -> dict[str, str]:
        with self._writing():
            for id, version in versions.items():
                self._emptied(id, version, False, None)
        return {}

    def search(self, query: SearchQuery) -> Hits:
        conditions, values = ["live"], list[object]()
        if query.phrases:
            conditions.append("number IN (SELECT rowid FROM texts WHERE texts MATCH ?)")
            values.append(" ".join(f'"{phrase}"' for phrase in query.phrases))
        for name, wanted in query.fields.items():
            marks = ", ".join("?" * len(wanted))
            conditions.append(f"number IN (SELECT number FROM fields WHERE name = ? AND value IN ({marks}))")
            values += [name, *wanted]
        for condition, bound in (("time >= ?", query.since_ms), ("time < ?", query.until_ms)):
            if bound is not None:
                conditions.append(condition)
                values.append(bound)
        found = f"FROM documents WHERE {' AND '.join(conditions)}"
        with self._read_lock, self._reported(), self._reader as database:
            database.execute("BEGIN")
            (total,) = database.execute(f"SELECT count(*) {found}", values).fetchone()
            page = f"SELECT id {found} ORDER BY time DESC, id LIMIT ? OFFSET ?"
            return Hits([id for (id,) in database.execute(page, [*values, query.limit, query.offset])], total)

    def clear(self) -> None:
        with self._writing() as database:
            for table in ("documents", "fields", "texts"):
                database.execute(f"DELETE FROM {table}")

    def purge(self) -> None:
        """Old words linger in FTS5's segments, in free pages and in the write-ahead log."""
        with self._write_lock, self._reported():
            self._writer.execute("INSERT INTO texts (texts) VALUES ('rebuild')")
            self._writer.execute("VACUUM")
            deadline = time.monotonic() + _BUSY_SECONDS
            while self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                if time.monotonic() > deadline:
                    raise Unavailable(f"the search index {self._path} can't be purged while another program reads it")
                time.sleep(0.05)

    def close(self) -> None:
        with self._write_lock, self._read_lock:
            self._reader.close()
            self._writer.close()

    def _prepare(self) -> None:
        with self._writing() as database:
            if not database.execute("SELECT 1 FROM sqlite_master").fetchall():
                for statement in _SCHEMA:
                    database.execute(statement)
            if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
                raise SearchError(f"{self._path} is a database, but not a search index")
            if (version := database.execute("PRAGMA user_version").fetchone()[0]) != FORMAT_VERSION:
                raise SearchError(f"{self._path} has format {version}, and this Emberlog reads {FORMAT_VERSION}")
        # SQLite does not wait for the lock that this takes, and another program may be opening the new file too.
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                with self._reported():
                    self._writer.execute("PRAGMA journal_mode = WAL").fetchall()
                return
            except Unavailable:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)

    def _emptied(self, id: str, version: int | None, live: bool, time_ms: int | None) -> int | None:
        """Clears a document for new content and returns its number, or None if a newer version is there."""
        claimed = self._writer.execute(_CLAIM, {"id": id, "version": version, "live": live, "time": time_ms}).fetchall()
        if not claimed:
            return None
        self._writer.execute("DELETE FROM texts WHERE rowid = ?", claimed[0])
        self._writer.execute("DELETE FROM fields WHERE number = ?", claimed[0])
        return int(claimed[0][0])

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._write_lock, self._reported(), self._writer as database:
            database.execute("BEGIN IMMEDIATE")
            yield database

    @contextmanager
    def _reported(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as failure:
            kind = Unavailable if getattr(failure, "sqlite_errorname", "").startswith(_PASSING) else SearchError
            raise kind(f"the search index {self._path} can't be used: {failure}") from None
