"""Arrow's columns as a driver's parameters. They are bound with no type, since a cast would cut a long string short."""

from decimal import Decimal, InvalidOperation
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from emberlog_connectors.formats.json_text import to_json
from emberlog_connectors.formats.scalars import to_text


def bound_values(column: pa.Array, target: TypeEngine[Any], database: str) -> list[Any]:
    kind = column.type
    if isinstance(target, sa.ARRAY) and pa.types.is_list(kind):
        items = iter(bound_values(column.flatten(), _item_target(kind, target), database))
        return [None if size is None else list(islice(items, size)) for size in column.value_lengths().to_pylist()]
    if pa.types.is_nested(kind):
        column = to_json(column, None)
    elif pa.types.is_timestamp(kind):
        if database in ("sqlite", "mysql") or (isinstance(target, sa.DateTime) and not target.timezone):
            column = column.cast(pa.timestamp("us")).cast(pa.string())  # in UTC, spelt as SQLite's functions read it
        else:
            column = to_text(column.cast(pa.timestamp("us", "UTC")))
    elif pa.types.is_date(kind) or pa.types.is_duration(kind):
        column = to_text(column)
    elif database == "sqlite" and pa.types.is_decimal(kind):
        return [None if value is None else f"{value:f}" for value in column.to_pylist()]
    return list(column.to_pylist())


def misfits(column: pa.Array, target: TypeEngine[Any], database: str) -> dict[int, str]:
    """Returns the rows that the database would round without a word, or that its driver can't send."""
    kind = column.type
    if isinstance(target, sa.ARRAY) and pa.types.is_list(kind):
        found = misfits(column.flatten(), _item_target(kind, target), database)
        rows = pc.list_parent_indices(column)
        return {rows[item].as_py(): problem for item, problem in found.items()}
    found = dict.fromkeys(_too_fine(column, target), "has more decimal places than the table keeps")
    if database == "mysql" and pa.types.is_floating(kind):
        rows = pc.indices_nonzero(pc.invert(pc.is_finite(column)))
        found |= dict.fromkeys(rows.to_pylist(), "is NaN or infinite, which MySQL can't keep")
    return found


def _item_target(kind: pa.ListType, target: sa.ARRAY[Any]) -> TypeEngine[Any]:
    """An array of arrays is one of two dimensions, unless its items are JSON."""
    return (
        target if pa.types.is_list(kind.value_type) and not isinstance(target.item_type, sa.JSON) else target.item_type
    )


def _too_fine(column: pa.Array, target: TypeEngine[Any]) -> list[int]:
    kind = column.type
    scale = 0 if isinstance(target, sa.Integer) else target.scale if isinstance(target, sa.Numeric) else None
    if scale is None or scale < 0:
        return []
    if not (kind.scale > scale if pa.types.is_decimal(kind) else pa.types.is_floating(kind) or kind == pa.string()):
        return []
    # A float counts by its shortest spelling, so 19.99 has two places.
    return [row for row, text in enumerate(column.cast(pa.string()).to_pylist()) if text and _places(text) > scale]


def _places(text: str) -> int:
    try:
        _, digits, exponent = Decimal(text).as_tuple()
    except InvalidOperation:  # the database refuses what is no number
        return 0
    significant = bytes(digits).rstrip(b"\0")
    return len(significant) - len(digits) - exponent if significant and isinstance(exponent, int) else 0
