"""`emberlog.TableSink`. No value is rounded on its way to the database.

Upserts and deletes by key are safe to repeat, so the sink needs no table of its own.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.types import NullType, TypeEngine

from emberlog_common.errors import DefinitionError
from emberlog_connectors.connect.batch import KEY, ConnectorBatch, Names, RowKey, WriteBatch, key_names
from emberlog_connectors.formats.json_text import to_json
from emberlog_connectors.formats.scalars import to_text
from emberlog_connectors.tables.database import SqlDatabase

_UPSERTING = {"postgresql": postgresql.insert, "sqlite": sqlite.insert}

_DIGITS_OF_A_DOUBLE = 15


@dataclass(frozen=True)
class TableSink:
    """A `Connector`'s sink that keeps each key's latest row in a SQL table. A tombstone deletes its row.

    >>> sink = TableSink("sqlite:///shop.db", "orders", key="order_id")

    Args:
        url: The database's SQLAlchemy URL.
        table: The table. It is created if it is missing, and never altered.
        key: The column, or columns, that tell rows apart. By default, the source's own key for the row.
        password: The password, if it is not in the URL.
    """

    url: str = field(repr=False)
    table: str
    _: KW_ONLY
    key: Names = None
    password: str | None = field(default=None, repr=False)

    @contextmanager
    def open(self, schema: pa.Schema) -> Iterator[WriteBatch]:
        key = key_names(self.key, schema)
        columns = pa.schema([(KEY, pa.string()), *schema]) if KEY in key else schema
        yield _TableWriter(SqlDatabase(self.url, self.password, self.table), columns, key).write


class _TableWriter:
    def __init__(self, database: SqlDatabase, schema: pa.Schema, key: list[str]) -> None:
        self._database, self._key, self._names = database, key, schema.names
        with database.connect() as connection:
            if (table := database.reflect(connection)) is None:
                new = (
                    sa.Column(each.name, column_type(each.type, database.kind), autoincrement=False) for each in schema
                )
                primary = sa.PrimaryKeyConstraint(*key)
                table = sa.Table(database.table, sa.MetaData(), *new, primary, schema=database.namespace)
                table.create(connection)
                connection.commit()
        self._check(table)
        self._types = {name: table.columns[name].type for name in self._names}
        # Parameters go by number: a column's name may be anything, even the name that SQLAlchemy gives a parameter.
        self._marks = {
            name: sa.bindparam(f"emberlog_{at}", type_=bound_type(self._types[name], database.kind))
            for at, name in enumerate(self._names)
        }
        bare = (sa.column(name, mark.type) for name, mark in self._marks.items())
        self._table = sa.table(database.table, *bare, schema=database.namespace)
        self._same_key = sa.and_(*(self._table.c[name] == self._marks[name] for name in key))
        unique = [each for each in table.constraints if isinstance(each, sa.PrimaryKeyConstraint | sa.UniqueConstraint)]
        self._can_upsert = database.kind in _UPSERTING and set(key) in [set(each.columns.keys()) for each in unique]

    def write(self, batch: ConnectorBatch) -> None:
        given = {name: batch.rows[name].combine_chunks() for name in batch.rows.column_names}
        given |= dict(zip(self._key, batch.key_columns(self._key), strict=True))
        columns = [bound_values(given[name], self._types[name], self._database.kind) for name in self._names]
        marks, deleted = [mark.key for mark in self._marks.values()], batch.deleted.to_pylist()
        misfits = {
            row: f"its {name} has more decimal places than the table keeps"
            for name in self._names
            for row in would_round(given[name], self._types[name])
            if not deleted[row]
        }
        with self._database.connect() as connection:
            if batch.truncates:
                with connection.begin():
                    connection.execute(self._table.delete())

            def attempt(rows: list[int]) -> dict[int, str]:
                """One bad row fails its transaction, so halving finds it."""
                changes: dict[bool, list[dict[str, Any]]] = {True: [], False: []}
                for row in rows:
                    changes[deleted[row]].append(dict(zip(marks, (column[row] for column in columns), strict=True)))
                try:
                    with connection.begin():
                        self._apply(connection, changes[True], changes[False])
                    return {}
                except (sa.exc.StatementError, OverflowError) as failure:
                    if not _is_the_row_s_fault(failure):
                        raise
                    if len(rows) == 1:
                        return {rows[0]: self._database.cause(failure)}
                return attempt(rows[: len(rows) // 2]) | attempt(rows[len(rows) // 2 :])

            def apply(latest: dict[RowKey, int]) -> dict[int, str]:
                refused = {row: misfits[row] for row in latest.values() if row in misfits}
                return refused | attempt([row for row in latest.values() if row not in refused])

            batch.apply_latest(self._key, apply)

    def _apply(self, connection: sa.Connection, gone: list[dict[str, Any]], kept: list[dict[str, Any]]) -> None:
        if gone:
            connection.execute(self._table.delete().where(self._same_key), gone)
        others = [name for name in self._names if name not in self._key]
        if kept and self._can_upsert:
            insert: Any = _UPSERTING[self._database.kind](self._table).values(self._marks)
            changes = {name: insert.excluded[name] for name in others or self._key}
            connection.execute(insert.on_conflict_do_update(index_elements=self._key, set_=changes), kept)
            return
        update = self._table.update().where(self._same_key).values({n: self._marks[n] for n in others or self._key})
        for row in kept:
            if not connection.execute(update, row).rowcount:
                connection.execute(self._table.insert().values(self._marks), row)

    def _check(self, table: sa.Table) -> None:
        if missing := [name for name in self._names if name not in table.columns]:
            remedy = "set key to the columns that tell its rows apart" if missing[0] == KEY else "add it"
            raise DefinitionError(f"the table {table.name} has no column {missing[0]}: {remedy}")
        for column in table.columns:
            is_filled = column.nullable or column.server_default is not None or column is table.autoincrement_column
            if column.name not in self._names and not is_filled:
                raise DefinitionError(
                    f"the table {table.name} needs a value for {column.name}, and the source has none"
                )


def _is_the_row_s_fault(failure: Exception) -> bool:
    if isinstance(failure, sa.exc.DBAPIError):
        is_raised_by_trigger = getattr(failure.orig, "sqlstate", None) == "P0001"
        return is_raised_by_trigger or isinstance(failure, sa.exc.IntegrityError | sa.exc.DataError)
    return True


def column_type(kind: pa.DataType, database: str) -> TypeEngine[Any]:
    if pa.types.is_decimal(kind):  # SQLite's numbers are doubles
        is_exact = database != "sqlite" or kind.precision <= _DIGITS_OF_A_DOUBLE
        return sa.Numeric(kind.precision, kind.scale) if is_exact else sa.Text()
    if pa.types.is_timestamp(kind):
        return sa.DateTime(timezone=kind.tz is not None)
    if pa.types.is_nested(kind):
        return postgresql.JSONB() if database == "postgresql" else sa.JSON()
    simple: dict[Any, TypeEngine[Any]] = {
        pa.types.is_boolean: sa.Boolean(),
        pa.types.is_integer: sa.BigInteger(),
        pa.types.is_floating: sa.Double(),
        pa.types.is_date: sa.Date(),
        pa.types.is_binary: sa.LargeBinary(),
    }
    return next((found for fits, found in simple.items() if fits(kind)), sa.Text())


def bound_type(target: TypeEngine[Any], database: str) -> TypeEngine[Any]:
    """With no type, the database checks each value against its column. A cast would cut a long string short."""
    return target if database == "postgresql" and isinstance(target, sa.ARRAY) else NullType()


def bound_values(column: pa.Array, target: TypeEngine[Any], database: str) -> list[Any]:
    kind = column.type
    if pa.types.is_nested(kind) and not isinstance(target, sa.ARRAY):
        column = to_json(column, None)
    elif pa.types.is_timestamp(kind):
        if database == "sqlite" or (isinstance(target, sa.DateTime) and not target.timezone):
            column = column.cast(pa.timestamp("us")).cast(pa.string())  # in UTC, spelt as SQLite's functions read it
        else:
            column = to_text(column.cast(pa.timestamp("us", "UTC")))
    elif pa.types.is_date(kind) or pa.types.is_duration(kind):
        column = to_text(column)
    elif database == "sqlite" and pa.types.is_decimal(kind):
        return [None if value is None else f"{value:f}" for value in column.to_pylist()]
    return list(column.to_pylist())


def would_round(column: pa.Array, target: TypeEngine[Any]) -> list[int]:
    """Returns the rows with more decimal places than their column has. A database rounds them without a word."""
    scale = 0 if isinstance(target, sa.Integer) else target.scale if isinstance(target, sa.Numeric) else None
    if not pa.types.is_decimal(column.type) or scale is None or not 0 <= scale < column.type.scale:
        return []
    values = enumerate(column.to_pylist())
    return [row for row, value in values if value is not None and f"{value:f}".partition(".")[2][scale:].strip("0")]
