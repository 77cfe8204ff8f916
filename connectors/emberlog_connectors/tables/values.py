"""Arrow columns as a database's types and parameters. No value is rounded on the way."""

from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql
from sqlalchemy.types import NullType, TypeEngine

from emberlog_connectors.formats.json_writing import to_json
from emberlog_connectors.formats.scalars import to_text

_DIGITS_OF_A_DOUBLE = 15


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
    elif pa.types.is_date(kind):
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
