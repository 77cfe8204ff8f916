"""`emberlog.TableSink`. No value is rounded on its way to the database.

A batch is one transaction, in which the changes are applied in the source's order. The sink has no table of its own,
so after a crash it can't tell whether the last batch was committed. On a table that has the batch already, its early
changes may clash with what its later ones made. So the sink notes which rows it refused before it commits, and does
not judge that batch again.
"""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.dialects import mysql, postgresql, sqlite
from sqlalchemy.types import NullType

from emberlog_common.errors import StateError
from emberlog_connectors.connect.batch import KEY, ConnectorBatch, Names, WriteBatch, key_names
from emberlog_connectors.connect.disk import whole_file
from emberlog_connectors.tables.database import SqlDatabase
from emberlog_connectors.tables.definition import checked_table, prepared_table
from emberlog_connectors.tables.transaction import BatchTransaction
from emberlog_connectors.tables.values import bound_values, misfits

MEMO_VERSION = 1

_Change = tuple[bool, dict[str, Any]]  # whether it is a delete, and the statement's parameters
_Attempt = Callable[[list[_Change]], str | None]  # applies all of the changes, or else none and returns why


@dataclass(frozen=True)
class TableSink:
    """A `Connector`'s sink that keeps each key's latest row in a SQL table. A tombstone deletes its row.

    >>> sink = TableSink("sqlite:///shop.db", "orders", key="order_id")

    Args:
        url: The database's SQLAlchemy URL.
        table: The table. It is created if it is missing.
        key: The column, or columns, that tell rows apart. By default, the source's own key for the row.
        password: The password, if it is not in the URL.
        add_columns: Whether to add the columns that the table lacks. Otherwise it is never altered.
    """

    url: str = field(repr=False)
    table: str
    _: KW_ONLY
    key: Names = None
    password: str | None = field(default=None, repr=False)
    add_columns: bool = False

    @contextmanager
    def open(self, schema: pa.Schema) -> Iterator[WriteBatch]:
        key, database = key_names(self.key, schema), SqlDatabase(self.url, self.password, self.table)
        columns = pa.schema([(KEY, pa.string()), *schema]) if KEY in key else schema
        yield _TableWriter(database, prepared_table(database, columns, key, self.add_columns), columns.names, key).write


class _Memo(msgspec.Struct):
    """What the database said to a batch, which is known by a digest of its number and its changes."""

    version: int
    digest: str
    refused: dict[int, str]


class _TableWriter:
    def __init__(self, database: SqlDatabase, table: sa.Table, names: list[str], key: list[str]) -> None:
        self._database, self._key = database, key
        self._types = {name: table.columns[name].type for name in names}
        # Parameters go by number: a column's name may be anything, even the name that SQLAlchemy gives a parameter.
        self._marks = {name: sa.bindparam(f"emberlog_{at}", type_=NullType()) for at, name in enumerate(names)}
        self._table = bare = sa.table(database.table, *map(sa.column, names), schema=database.namespace)
        same_key = sa.and_(*(bare.c[name] == self._marks[name] for name in key))
        updated = [name for name in names if name not in key] or key
        self._delete, self._insert = bare.delete().where(same_key), bare.insert().values(self._marks)
        self._update = bare.update().where(same_key).values({name: self._marks[name] for name in updated})
        self._upsert = self._upsert_for(table, updated)
        rules: list[Any] = [*table.constraints, *(index for index in table.indexes if index.unique)]
        self._are_rows_independent = all(set(rule.columns.keys()) in (set(), set(key)) for rule in rules)
        self._key_of = itemgetter(*(self._marks[name].key for name in key))
        self._memo: _Memo | None = None

    def write(self, batch: ConnectorBatch) -> None:
        changes = self._changes(batch)
        digest = hashlib.sha256(msgspec.json.encode([batch.owner, batch.number, changes], enc_hook=str)).hexdigest()
        memo = self._memo or _read_memo(batch.memo)
        with self._database.connect() as connection, connection.begin():
            transaction = BatchTransaction(self._database, connection)

            def attempt(some: list[_Change]) -> str | None:
                return transaction.attempt(partial(self._apply, connection, some))

            if batch.truncates:
                transaction.do(partial(connection.execute, self._table.delete()))
            if not (memo and memo.digest == digest and self._repeat(attempt, changes, memo)):
                memo = _Memo(MEMO_VERSION, digest, _judge(attempt, changes, list(changes)))
                if memo.refused:  # the table may have been altered so that no row could fit
                    checked_table(self._database, connection, list(self._types), self._key)
                if batch.memo:
                    with whole_file(batch.memo) as file:
                        file.write(msgspec.json.encode(memo))
            self._memo = memo
        batch.refused |= memo.refused

    def _changes(self, batch: ConnectorBatch) -> dict[int, _Change]:
        """Returns the changes after the last truncate, less those that can be refused without asking the database."""
        given = {name: batch.rows[name].combine_chunks() for name in batch.rows.column_names}
        given |= dict(zip(self._key, batch.key_columns(self._key), strict=True))
        deleted, kind, first = batch.deleted.to_pylist(), self._database.kind, max(batch.truncates, default=-1) + 1
        values = {name: bound_values(given[name], target, kind) for name, target in self._types.items()}
        for name, target in self._types.items():
            found, is_key = misfits(given[name], target, kind), name in self._key
            if is_key:
                found |= {row: "is null" for row, value in enumerate(values[name]) if value is None}
            for row, problem in found.items():
                if row >= first and (is_key or not deleted[row]):
                    batch.refused[row] = f"its {'key ' * is_key}{name} {problem}"
        marks = [mark.key for mark in self._marks.values()]
        rows = islice(enumerate(zip(*values.values(), strict=True)), first, None)
        return {at: (deleted[at], dict(zip(marks, row, strict=True))) for at, row in rows if at not in batch.refused}

    def _repeat(self, attempt: _Attempt, changes: dict[int, _Change], memo: _Memo) -> bool:
        """If the table lacks the batch, its good changes apply. If it has it, each key's last one changes nothing."""
        good = [change for row, change in changes.items() if row not in memo.refused]
        last = {self._key_of(change[1]): change for change in good}
        return attempt(good) is None or attempt(list(last.values())) is None

    def _apply(self, connection: sa.Connection, changes: list[_Change]) -> None:
        needed = self._without_superseded(changes) if self._are_rows_independent else changes
        for is_delete, run in groupby(needed, lambda change: change[0]):
            rows = [parameters for _, parameters in run]
            if is_delete or self._upsert is not None:
                connection.execute(self._delete if is_delete else self._upsert, rows)
                continue
            for row in rows:
                if not connection.execute(self._update, row).rowcount:
                    connection.execute(self._insert, row)

    def _without_superseded(self, changes: list[_Change]) -> list[_Change]:
        """PostgreSQL takes longer for each further version that one transaction gives a row."""
        last = {self._key_of(parameters): at for at, (_, parameters) in enumerate(changes)}
        return [change for at, change in enumerate(changes) if change[0] or last[self._key_of(change[1])] == at]

    def _upsert_for(self, table: sa.Table, updated: list[str]) -> Any:
        """Returns the one statement that inserts or updates a row, or None if the table allows of none."""
        unique = [each for each in table.constraints if isinstance(each, sa.PrimaryKeyConstraint | sa.UniqueConstraint)]
        keys = [set(each.columns.keys()) for each in unique if len(each.columns)]
        if self._database.kind == "mysql":  # it would update whichever row clashes on any unique key
            keys += [set(index.columns.keys()) for index in table.indexes if index.unique]
            has_percent = "%" in "".join(updated)  # PyMySQL would leave it doubled in this clause
            if keys and all(each == set(self._key) for each in keys) and not has_percent:
                insert: Any = mysql.insert(self._table).values(self._marks)
                return insert.on_duplicate_key_update({name: insert.inserted[name] for name in updated})
        elif set(self._key) in keys and (
            dialect := {"postgresql": postgresql, "sqlite": sqlite}.get(self._database.kind)
        ):
            insert = dialect.insert(self._table).values(self._marks)
            return insert.on_conflict_do_update(index_elements=self._key, set_={n: insert.excluded[n] for n in updated})
        return None


def _judge(attempt: _Attempt, changes: dict[int, _Change], rows: list[int]) -> dict[int, str]:
    """Applies the good rows, and returns the others. One bad row fails its attempt, so halving finds it."""
    if (reason := attempt([changes[row] for row in rows])) is None:
        return {}
    if len(rows) <= 1:
        return dict.fromkeys(rows, reason)
    return _judge(attempt, changes, rows[: len(rows) // 2]) | _judge(attempt, changes, rows[len(rows) // 2 :])


def _read_memo(path: Path | None) -> _Memo | None:
    """A memo that is missing or damaged only means that the batch is judged again."""
    with suppress(OSError, msgspec.DecodeError, KeyError, TypeError):
        if path and (version := msgspec.json.decode(stored := path.read_bytes())["version"]) != MEMO_VERSION:
            raise StateError(f"{path} has format {version}, and this Emberlog reads {MEMO_VERSION}")
        return msgspec.json.decode(stored, type=_Memo) if path else None
    return None
