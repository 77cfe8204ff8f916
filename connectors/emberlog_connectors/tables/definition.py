"""The sink's table: creates it, adds columns to it, and checks that it can take the source's rows."""

from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.dialects import mysql, postgresql
from sqlalchemy.schema import CreateColumn
from sqlalchemy.types import TypeEngine

from emberlog_common.errors import DefinitionError
from emberlog_connectors.connect.batch import KEY
from emberlog_connectors.tables.database import SqlDatabase

_DIGITS_OF_A_DOUBLE = 15
_POSTGRESQL_NAME_BYTES = 63
_MYSQL_NAME_LENGTH = 64
_MYSQL_SCALE = 30
_MYSQL_KEY_LENGTH = 768  # in characters of four bytes
_MYSQL_OTHER_KEY_LENGTH = 5  # of those, the most that a number or a time takes


def prepared_table(database: SqlDatabase, schema: pa.Schema, key: list[str], add_columns: bool) -> sa.Table:
    for name in (database.table, *schema.names):
        _check_name(name, database.kind)
    with database.connect() as connection:
        if (table := database.reflect(connection)) is None:
            _new_table(database, connection.dialect, schema, key).create(connection)
        elif add_columns:
            name = connection.dialect.identifier_preparer.format_table(table)
            for each in schema:
                if each.name not in table.columns and each.name not in key:
                    column = CreateColumn(sa.Column(each.name, column_type(each.type, database.kind)))
                    connection.exec_driver_sql(f"ALTER TABLE {name} ADD COLUMN {column.compile(connection)}")
        connection.commit()
        return checked_table(database, connection, schema.names, key)


def checked_table(database: SqlDatabase, connection: sa.Connection, names: list[str], key: list[str]) -> sa.Table:
    if (table := database.reflect(connection)) is None:
        raise DefinitionError(f"{database.name} no longer has the table {database.table}")
    for name in names:
        if name not in table.columns:
            remedy = "add it" if name in key else "add it, or set add_columns"
            remedy = "set key to the columns that tell its rows apart" if name == KEY else remedy
            raise DefinitionError(f"the table {table.name} has no column {name}: {remedy}")
    for column in table.columns:
        is_filled = column.nullable or column.server_default is not None or column is table.autoincrement_column
        if column.name not in names and not is_filled:
            raise DefinitionError(f"the table {table.name} needs a value for {column.name}, and the source has none")
    return table


def _check_name(name: str, database: str) -> None:
    """PostgreSQL would cut a long name short, and the next start would not find it."""
    if database == "postgresql" and len(name.encode()) > _POSTGRESQL_NAME_BYTES:
        limit = f"PostgreSQL's {_POSTGRESQL_NAME_BYTES} bytes"
    elif database == "mysql" and len(name) > _MYSQL_NAME_LENGTH:
        limit = f"MySQL's {_MYSQL_NAME_LENGTH} characters"
    else:
        return
    raise DefinitionError(f"the name {name} is longer than {limit}: choose another, for a column with select")


def _new_table(database: SqlDatabase, dialect: Any, schema: pa.Schema, key: list[str]) -> sa.Table:
    types = {each.name: column_type(each.type, database.kind) for each in schema}
    if database.kind == "mysql":
        # A key needs a length there, and the usual collations would take "a", "A" and "a " for one key.
        long = [name for name in key if isinstance(types[name], mysql.LONGTEXT | mysql.LONGBLOB)]
        collation = "utf8mb4_nopad_bin" if dialect.is_mariadb else "utf8mb4_0900_bin"
        for name in long:
            length = (_MYSQL_KEY_LENGTH - _MYSQL_OTHER_KEY_LENGTH * (len(key) - len(long))) // len(long)
            is_text = isinstance(types[name], mysql.LONGTEXT)
            types[name] = sa.String(length, collation) if is_text else sa.VARBINARY(4 * length)
    columns = (sa.Column(name, kind, autoincrement=False) for name, kind in types.items())
    return sa.Table(database.table, sa.MetaData(), *columns, sa.PrimaryKeyConstraint(*key), schema=database.namespace)


def column_type(kind: pa.DataType, database: str) -> TypeEngine[Any]:
    is_mysql = database == "mysql"
    text = mysql.LONGTEXT(charset="utf8mb4") if is_mysql else sa.Text()
    if pa.types.is_decimal(kind):
        is_exact = {"sqlite": kind.precision <= _DIGITS_OF_A_DOUBLE, "mysql": kind.scale <= _MYSQL_SCALE}
        return sa.Numeric(kind.precision, kind.scale) if is_exact.get(database, True) else text
    if pa.types.is_timestamp(kind):
        return mysql.DATETIME(fsp=6) if is_mysql else sa.DateTime(timezone=kind.tz is not None)
    if pa.types.is_nested(kind):
        if is_mysql and _holds_decimals(kind):  # its JSON keeps them as doubles
            return text
        return postgresql.JSONB() if database == "postgresql" else sa.JSON()
    simple: dict[Any, TypeEngine[Any]] = {
        pa.types.is_boolean: sa.Boolean(),
        pa.types.is_integer: sa.BigInteger(),
        pa.types.is_floating: sa.Double(),
        pa.types.is_date: sa.Date(),
        pa.types.is_binary: mysql.LONGBLOB() if is_mysql else sa.LargeBinary(),
    }
    return next((found for fits, found in simple.items() if fits(kind)), text)


def _holds_decimals(kind: pa.DataType) -> bool:
    return pa.types.is_decimal(kind) or any(_holds_decimals(kind.field(at).type) for at in range(kind.num_fields))
