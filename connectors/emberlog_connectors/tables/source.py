"""`emberlog.TableSource`. A position is the last row's cursor: its tracked columns, then its primary key.

A transaction takes its ids and timestamps before it commits, so a row can appear behind one that is visible already.
The highest cursor is therefore only sighted at first. It is read up to once the writers of that moment have had time
to commit; PostgreSQL tells us who they are, so there we also wait until they have.
"""

import json
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, datetime
from time import monotonic, sleep
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from emberlog_common.errors import DefinitionError
from emberlog_connectors.connect.batch import OpenedSource, check_pace, key_text, noted, require_columns, streamed
from emberlog_connectors.tables.columns import TableColumns, is_zoned, text_if_valid
from emberlog_connectors.tables.database import SqlDatabase
from emberlog_connectors.tables.writers import OpenWriters

Cursor = list[Any]

_ROWS_AT_ONCE = 10_000
_SQLITE_MOMENT = "%Y-%m-%d %H:%M:%f"


@dataclass(frozen=True)
class TableSource:
    """A `Connector`'s source: the new rows of a SQL table, or its new and changed rows.

    >>> source = TableSource("sqlite:///shop.db", "orders", timestamp="updated_at")

    Args:
        url: The database's SQLAlchemy URL.
        table: A table or view, as `orders` or `shop.orders`.
        incrementing: A column of numbers that grow with each new row. This or `timestamp` is needed.
        timestamp: A column that each insert and update sets to the present.
        password: The password, if it is not in the URL.
        schema: Other types for some columns, such as "tags array<string>" for a JSON column.
        settle_seconds: How long a transaction may take to commit. The rows of a slower one may be missed.
        max_rows: The most rows in a batch.
    """

    url: str = field(repr=False)
    table: str
    _: KW_ONLY
    incrementing: str | None = None
    timestamp: str | None = None
    password: str | None = field(default=None, repr=False)
    schema: str | None = None
    settle_seconds: float = 5
    max_rows: int = 100_000

    def open(self, connector: str) -> OpenedSource:
        reader = self._reader()
        identity = f"the table {self.table} by {', '.join(reader.cursor_names)}"
        return OpenedSource(identity, reader.schema, streamed(reader), reader.warnings, news=reader.writers.news)

    def _reader(self) -> "TableReader":
        check_pace(self.max_rows, self.settle_seconds)
        if not (tracked := [name for name in (self.timestamp, self.incrementing) if name]):
            raise DefinitionError("a table source needs the name of an incrementing or a timestamp column")
        database = SqlDatabase(self.url, self.password, self.table)
        if database.file and not database.file.is_file():
            raise DefinitionError(f"there is no database {database.file}")
        with database.connect() as connection:
            table = database.reflect(connection)
        if table is None:
            raise DefinitionError(f"{database.name} has no table {self.table}")
        is_sqlite = database.kind == "sqlite"
        moments = (sa.DateTime, sa.Integer, sa.Float, *([sa.String] if is_sqlite else []))
        for setting, kinds in (("timestamp", moments), ("incrementing", (sa.Integer, sa.Numeric))):
            if name := getattr(self, setting):
                require_columns(setting, [name], table.columns.keys())
                if not isinstance(kind := table.columns[name].type, kinds):
                    raise DefinitionError(f"{name} is a {kind} column, so it can't be the {setting} column")
        columns = TableColumns(table, self.schema, is_sqlite)
        writers = OpenWriters(database, is_timed=bool(self.timestamp))
        return TableReader(database, table, columns, tracked, writers, self.settle_seconds, self.max_rows)


class PendingCursor(NamedTuple):
    cursor: Cursor | None
    ripe_at: float
    writers: set[str]


class TableReader:
    def __init__(
        self,
        database: SqlDatabase,
        table: sa.Table,
        columns: TableColumns,
        tracked: list[str],
        writers: OpenWriters,
        settle: float,
        most: int,
    ) -> None:
        self._database, self._columns, self._settle, self._most = database, columns, settle, most
        self._key = [str(column.name) for column in table.primary_key]
        self.cursor_names = list(dict.fromkeys([*tracked, *self._key]))
        self._types = [table.columns[name].type for name in self.cursor_names]
        self._sightings: deque[PendingCursor] = deque()
        self._safe: Cursor | None = None
        self._is_stopped = False
        self.schema, self.writers = pa.schema(columns.type), writers

    def stop_at_present_end(self) -> None:
        with self._database.connect() as connection:
            self._sight(connection)
        while self._sightings:
            sleep(max(self._sightings[0].ripe_at - monotonic(), 0.05))
            with self._database.connect() as connection:
                self._ripen(connection)
        self._is_stopped = True

    def advance(self, position: dict[str, Any]) -> dict[str, Any]:
        with self._database.connect() as connection:
            if not self._is_stopped:
                self._sight(connection)
                self._ripen(connection)
            if self._safe is None:
                return position
            cursor = self._cursor()
            rows = self._between(position.get("after"), self._safe, *cursor)
            last = connection.execute(rows.order_by(*cursor).offset(self._most - 1).limit(1)).first()
            last = last or connection.execute(rows.order_by(*map(sa.desc, cursor)).limit(1)).first()
        return {"after": self._stored(last)} if last else position

    def parts(self, start: dict[str, Any], end: dict[str, Any]) -> list[tuple[Cursor | None, Cursor]]:
        return [] if start == end else [(start.get("after"), end["after"])]

    def read(self, part: tuple[Cursor | None, Cursor]) -> Iterator[pa.RecordBatch]:
        names = self._key or self.cursor_names
        places = [self.schema.names.index(name) for name in names]
        query = self._between(*part, *self._columns.selected()).order_by(*self._cursor())
        with self._database.connect() as connection:
            if self._database.kind == "postgresql":
                connection.exec_driver_sql("SET LOCAL TIME ZONE 'UTC'; SET LOCAL DateStyle = ISO")
            elif self._is_sqlite:  # it would fail the whole query over one value
                connection.connection.driver_connection.text_factory = text_if_valid  # type: ignore[union-attr]
            for rows in connection.execution_options(yield_per=_ROWS_AT_ONCE).execute(query).partitions():
                texts = [key_text(tuple(row[place] for place in places)) for row in rows]
                origins = pa.array([f"{self._database.table} {','.join(names)}={text}" for text in texts])
                keys = pa.array(texts) if self._key else pa.nulls(len(rows), pa.string())
                values, errors, raw = self._columns.decode(rows)
                yield noted(values, keys, origins, errors, raw)

    def warnings(self) -> list[str]:
        cursor, names = self._cursor(), " or ".join(self.cursor_names)
        causes = {f"rows with no usable {names} are never read": ~self._is_usable()}
        if self._is_timed:
            causes[f"rows whose {self.cursor_names[0]} is in the future wait for it"] = cursor[0] > self._now()
        with self._database.connect() as connection:
            counts = {why: connection.scalar(self._select(sa.func.count()).where(it)) for why, it in causes.items()}
        return [f"{cause}: {self._database.table} has {count}" for cause, count in counts.items() if count]

    def _sight(self, connection: sa.Connection) -> None:
        cursor = self._cursor()
        rows = self._between(None, None, *cursor).order_by(*map(sa.desc, cursor)).limit(1)
        # One row dated next year would otherwise carry the position past everything until then.
        last = connection.execute(rows.where(cursor[0] <= self._now()) if self._is_timed else rows).first()
        found = self._stored(last) if last else None
        if found != (self._sightings[-1].cursor if self._sightings else self._safe):
            writers = set(self.writers.now(connection))
            self._sightings.append(PendingCursor(found, monotonic() + self._settle, writers))

    def _ripen(self, connection: sa.Connection) -> None:
        writers = set(self.writers.now(connection))
        while self._sightings and self._sightings[0].ripe_at <= monotonic():
            if self._sightings[0].writers & writers:
                break
            self._safe = self._sightings.popleft().cursor

    @property
    def _is_timed(self) -> bool:
        return isinstance(self._types[0], sa.DateTime) or (self._is_sqlite and isinstance(self._types[0], sa.String))

    @property
    def _is_sqlite(self) -> bool:
        return self._database.kind == "sqlite"

    def _now(self) -> sa.ColumnElement[Any]:
        """A timestamp with no zone may be in UTC or in the database's own time, so the later one counts."""
        if self._is_sqlite:
            return sa.func.max(*(sa.func.strftime(_SQLITE_MOMENT, "now", *zone) for zone in ((), ("localtime",))))
        if self._database.kind == "postgresql" and not is_zoned(self._types[0]):
            return sa.literal_column("greatest(localtimestamp, now() AT TIME ZONE 'UTC')")
        if self._database.kind == "mysql":  # our session is in UTC
            local = "now(6)" if is_zoned(self._types[0]) else "convert_tz(now(6), '+00:00', @@global.time_zone)"
            return sa.literal_column(f"greatest(now(6), {local})")
        return sa.func.current_timestamp()

    def _cursor(self) -> list[sa.ColumnElement[Any]]:
        """SQLite keeps a timestamp as text in any of several spellings, and any value in any column."""
        columns: list[sa.ColumnElement[Any]] = [sa.column(name) for name in self.cursor_names]
        if self._is_sqlite and self._is_timed:
            columns[0] = sa.func.strftime(_SQLITE_MOMENT, columns[0], "auto")
        return columns

    def _is_usable(self) -> sa.ColumnElement[bool]:
        cursor = self._cursor()
        usable = sa.and_(*(column.is_not(None) for column in cursor))
        if self._is_sqlite and not self._is_timed:  # text sorts after every number
            return usable & sa.func.typeof(cursor[0]).in_(["integer", "real"])
        return usable

    def _between(self, after: Cursor | None, last: Cursor | None, *selected: Any) -> sa.Select[Any]:
        cursor = self._cursor()
        query = self._select(*selected).where(self._is_usable())
        if after is not None:
            query = query.where(cursor[0] >= self._bound(after)[0], _is_after(cursor, self._bound(after)))
        if last is not None:
            query = query.where(cursor[0] <= self._bound(last)[0], ~_is_after(cursor, self._bound(last)))
        return query

    def _bound(self, cursor: Cursor) -> list[Any]:
        bounds = []
        for value, kind in zip(cursor, self._types, strict=True):
            if isinstance(value, dict):
                bounds.append(sa.literal(bytes.fromhex(value["hex"])))
            elif self._is_sqlite:
                bounds.append(sa.literal(value))
            else:
                wanted = datetime if isinstance(kind, sa.DateTime) else kind.python_type
                bound: Any = sa.literal(msgspec.convert(value, wanted), kind)
                if isinstance(kind, mysql.TIMESTAMP) and not value.endswith("Z"):  # as version 0.1.0 stored it
                    bound = sa.func.convert_tz(bound, sa.text("@@global.time_zone"), "+00:00")
                bounds.append(bound)
        return bounds

    def _stored(self, row: Sequence[Any]) -> Cursor:
        values = []
        for value, kind in zip(row, self._types, strict=True):
            if isinstance(kind, mysql.TIMESTAMP) and isinstance(value, datetime):  # our session is in UTC
                value = value.replace(tzinfo=UTC)
            values.append({"hex": value.hex()} if isinstance(value, bytes) else value)
        return list(json.loads(msgspec.json.encode(values, enc_hook=str)))

    def _select(self, *selected: Any) -> sa.Select[Any]:
        return sa.select(*selected).select_from(self._table())

    def _table(self) -> sa.TableClause:
        return sa.table(self._database.table, schema=self._database.namespace)


def _is_after(columns: Sequence[sa.ColumnElement[Any]], values: Sequence[Any]) -> sa.ColumnElement[bool]:
    later: sa.ColumnElement[bool] = columns[0] > values[0]
    return later | ((columns[0] == values[0]) & _is_after(columns[1:], values[1:])) if columns[1:] else later
