"""`emberlog.TableSource`."""

from dataclasses import KW_ONLY, dataclass, field

import sqlalchemy as sa

from emberlog_common.errors import DefinitionError
from emberlog_connectors.connect.batch import require_columns
from emberlog_connectors.connect.source import OpenedSource, check_pace, streamed
from emberlog_connectors.tables.columns import TableColumns
from emberlog_connectors.tables.database import SqlDatabase
from emberlog_connectors.tables.reader import TableReader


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
        return OpenedSource(identity, reader.schema, streamed(reader), reader.warnings)

    def _reader(self) -> TableReader:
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
        return TableReader(database, table, columns, tracked, self.settle_seconds, self.max_rows)
