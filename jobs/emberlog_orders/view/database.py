"""The view's file, and what it knows of an order, a stock event and a SKU."""

import fcntl
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from sqlite3 import Connection
from typing import Any, Literal, NamedTuple

from msgspec import json

from emberlog import EmberlogError
from emberlog_orders.model import Decision, Order, StockEvent

VERSION = 1

_TABLES = {
    "notes": "name TEXT PRIMARY KEY, value",
    "positions": "topic TEXT, part INT, topic_id TEXT, next INT, PRIMARY KEY (topic, part)",
    "claims": "name BLOB PRIMARY KEY, first INT",
    "orders": "id TEXT PRIMARY KEY, logged_ms INT, part INT, position INT, person BLOB, forgotten INT, body BLOB",
    "decisions": "id TEXT PRIMARY KEY, logged_ms INT, body BLOB",
    "closings": "id TEXT, warehouse TEXT, kind TEXT, position INT, PRIMARY KEY (id, warehouse)",
    "events": "id TEXT PRIMARY KEY, logged_ms INT, body BLOB",
    # The amounts are text, because a sum of 64-bit quantities may not fit SQLite's integers.
    "stock": "warehouse TEXT, sku TEXT, on_hand TEXT, held TEXT, counted_at INT, PRIMARY KEY (warehouse, sku)",
    "emails": "id TEXT PRIMARY KEY",
    "forgotten": "person BLOB PRIMARY KEY, logged_ms INT",
    # The orders that the view's owner, the indexer or the mailer, has yet to look at.
    "changes": "serial INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE, shard INT, tries INT, since REAL, due REAL",
}

Status = Literal["PENDING", "VALIDATED", "FAILED", "ERROR", "SHIPPED", "CANCELLED"]


class Database:
    """Has one writer at a time, and a connection for each thread that reads."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "view.sqlite"
        self._lock, self._local = threading.RLock(), threading.local()
        self._connections: list[sqlite3.Connection] = []
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.touch(0o600)
            self._lock_file = (folder / "lock").open("w")
        except OSError as failure:
            raise EmberlogError(f"{folder}: {failure.strerror}") from None
        try:
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._writer = self._connect()
            self._create()
        except BlockingIOError:
            self.close()
            raise EmberlogError(f"{folder} is in use: give each instance a --data-dir of its own") from None
        except sqlite3.Error as failure:
            self.close()
            raise EmberlogError(f"{self.path}: {failure}. Delete {folder}, and it is rebuilt from the log") from None

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            yield self._writer

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """One snapshot. Nothing may be awaited inside."""
        if not hasattr(self._local, "connection"):
            self._local.connection = self._connect()
        with self._local.connection as connection:
            connection.execute("BEGIN")
            yield connection

    def note(self, name: str) -> Any:
        with self.reading() as db:
            return value_of(db, "SELECT value FROM notes WHERE name = ?", name)

    def set_note(self, name: str, value: object) -> None:
        with self.writing() as db:
            db.execute("REPLACE INTO notes VALUES (?, ?)", (name, value))

    def empty(self) -> None:
        with self.writing() as db:
            for table in _TABLES.keys() - {"notes"}:
                db.execute(f"DELETE FROM {table}")
            count(db, "resets")
            count(db, "erasures")

    def purge(self) -> None:
        """Takes erased rows off the disk. They linger in free pages, in the gaps of full ones, and in the WAL."""
        erasures = self.note("erasures")
        if erasures != self.note("erasures_purged"):
            with self._lock:
                self._writer.execute("VACUUM")
                is_busy = self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
            if not is_busy:
                self.set_note("erasures_purged", erasures)

    def close(self) -> None:
        with self._lock:
            for connection in self._connections:
                connection.close()
        self._lock_file.close()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self.path, timeout=30, isolation_level=None, check_same_thread=False)
        self._connections.append(connection)
        return connection

    def _create(self) -> None:
        version = value_of(self._writer, "PRAGMA user_version")
        if version not in (0, VERSION):
            raise sqlite3.DatabaseError(f"its format is version {version}, and this Emberlog reads {VERSION}")
        # A power cut may take the last commits, with their positions: those records are simply read again.
        self._writer.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        if version == 0:
            with self.writing() as db:
                for table, columns in _TABLES.items():
                    db.execute(f"CREATE TABLE {table} ({columns})")
                db.execute("CREATE INDEX by_person ON orders (person) WHERE person IS NOT NULL")
                db.execute("CREATE INDEX by_shard ON changes (shard, due)")
                db.execute(f"PRAGMA user_version = {VERSION}")


def value_of(db: sqlite3.Connection, query: str, *arguments: object) -> Any:
    row = db.execute(query, arguments).fetchone()
    return row[0] if row else None


def count(db: sqlite3.Connection, note: str) -> None:
    db.execute("INSERT INTO notes VALUES (?, 1) ON CONFLICT DO UPDATE SET value = value + 1", (note,))


class Closing(NamedTuple):
    kind: Literal["SHIPPED", "CANCELLED"]
    position: int


class StockLevel(NamedTuple):
    on_hand: int = 0
    held: int = 0
    counted_at: int = -1  # the offset of the latest count


@dataclass(frozen=True, slots=True)
class OrderState:
    order: Order
    is_forgotten: bool
    decision: Decision | None
    decided_ms: int | None
    closing: Closing | None

    @property
    def verdict(self) -> str | None:
        return self.decision.status if self.decision else None

    @property
    def status(self) -> str:
        if self.closing and (self.closing.kind == "CANCELLED" or self.verdict == "VALIDATED"):
            return self.closing.kind
        return self.verdict or "PENDING"


def find_order(db: Connection, id: str) -> OrderState | None:
    row = db.execute(
        "SELECT orders.body, forgotten, decisions.body, decisions.logged_ms"
        " FROM orders LEFT JOIN decisions USING (id) WHERE id = ?",
        (id,),
    ).fetchone()
    if row is None:
        return None
    order, decision = json.decode(row[0], type=Order), json.decode(row[2], type=Decision) if row[2] else None
    closing = db.execute(
        "SELECT kind, position FROM closings WHERE id = ? AND warehouse = ?", (id, order.warehouse)
    ).fetchone()
    return OrderState(order, bool(row[1]), decision, row[3], Closing(*closing) if closing else None)


def find_event(db: Connection, id: str) -> StockEvent | None:
    body = value_of(db, "SELECT body FROM events WHERE id = ?", id)
    return json.decode(body, type=StockEvent) if body else None


def find_level(db: Connection, warehouse: str, sku: str) -> StockLevel | None:
    row = db.execute(
        "SELECT on_hand, held, counted_at FROM stock WHERE warehouse = ? AND sku = ?", (warehouse, sku)
    ).fetchone()
    return StockLevel(*map(int, row)) if row else None
