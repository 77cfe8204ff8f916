"""A table's rows to Arrow. They go by way of JSON, whose decoder names each row that does not fit."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.dialects import mysql, postgresql

from emberlog_common.errors import DefinitionError
from emberlog_connectors.connect.batch import require_columns
from emberlog_connectors.formats.json_text import JsonDecoder
from emberlog_connectors.formats.shape import ValueShape, ddl_shape, list_of, struct_of

_SIMPLE = (
    (sa.Boolean, pa.bool_()),
    ((sa.Integer, mysql.YEAR), pa.int64()),
    (sa.Float, pa.float64()),
    (sa.Date, pa.date32()),
    ((sa.LargeBinary, sa.BINARY, sa.VARBINARY, mysql.TINYBLOB, mysql.MEDIUMBLOB, mysql.LONGBLOB), pa.binary()),
)
_ENCODER = msgspec.json.Encoder(enc_hook=str)


class TableColumns:
    def __init__(self, table: sa.Table, overrides: str | None, is_sqlite: bool) -> None:
        given = {} if overrides is None else ddl_shape(overrides).fields
        if overrides is not None and not given:
            raise DefinitionError("the source's schema must list columns, such as 'price decimal(9,2)'")
        require_columns("schema", given, table.columns.keys())
        self._fields = [given.get(column.name) or _shape(column.type, str(column.name)) for column in table.columns]
        self.type = struct_of(self._fields).type
        # SQLite's values come as they are stored.
        self._casts = [None if is_sqlite else _cast_for(column.type) for column in table.columns]

    def selected(self) -> list[sa.ColumnElement[Any]]:
        columns: list[sa.ColumnElement[Any]] = [sa.column(field.name) for field in self._fields]
        return [sa.cast(each, kind) if kind else each for each, kind in zip(columns, self._casts, strict=True)]

    def decode(self, rows: Sequence[Sequence[Any]]) -> tuple[pa.Array, pa.Array, pa.Array]:
        """Returns the values, the errors, and each row as JSON."""
        plans = [(field.name, _converter(field.type)) for field in self._fields]
        objects = (
            {name: convert(value) for (name, convert), value in zip(plans, row, strict=False) if value is not None}
            for row in rows
        )
        texts = pa.array(map(_ENCODER.encode, objects), pa.binary(), size=len(rows))
        return *JsonDecoder(struct_of(self._fields)).decode(texts), texts


def _shape(kind: Any, name: str = "") -> ValueShape:
    if isinstance(kind, sa.ARRAY):
        item = list_of(_shape(kind.item_type))
        return ValueShape(item.type, item.children, name)
    if isinstance(kind, mysql.BIT) or (isinstance(kind, mysql.BIGINT) and kind.unsigned):
        is_huge = (getattr(kind, "length", 64) or 1) == 64
        return ValueShape(pa.decimal128(20, 0) if is_huge else pa.int64(), name=name)
    for family, simple in _SIMPLE:
        if isinstance(kind, family):
            return ValueShape(simple, name=name)
    if isinstance(kind, sa.DateTime):
        return ValueShape(pa.timestamp("us", "UTC" if is_zoned(kind) else None), name=name)
    if isinstance(kind, sa.Numeric):
        precision, scale = (kind.precision, kind.scale or 0) if kind.precision else (38, 18)
        if 0 <= scale <= precision <= 38:
            return ValueShape(pa.decimal128(precision, scale), name=name)
    return ValueShape(pa.string(), name=name)


def is_zoned(kind: Any) -> bool:
    return isinstance(kind, mysql.TIMESTAMP) or bool(getattr(kind, "timezone", False))


def _cast_for(kind: Any) -> sa.types.TypeEngine[Any] | None:
    """The database spells JSON, what Python would round, and times: a driver fails a query over one `infinity`."""
    if isinstance(kind, sa.ARRAY):
        is_text = _cast_for(kind.item_type) or isinstance(kind.item_type, sa.String)  # an enum is a String too
        return postgresql.ARRAY(sa.Text) if is_text else None
    if isinstance(kind, mysql.BIT):
        return mysql.BIGINT(unsigned=True)
    is_exotic = _shape(kind).type == pa.string() and not isinstance(kind, sa.String)
    return sa.Text() if is_exotic or isinstance(kind, sa.DateTime | sa.Date) else None


def _converter(kind: pa.DataType) -> Callable[[Any], Any]:
    if pa.types.is_list(kind) and pa.types.is_nested(kind.value_type):  # as for a jsonb[] that is given a schema
        return lambda value: list(map(_nested, value)) if isinstance(value, list) else _nested(value)
    if pa.types.is_nested(kind):
        return _nested
    if pa.types.is_boolean(kind):
        return lambda value: bool(value) if value in (0, 1) else value
    if pa.types.is_string(kind):
        return _text
    if pa.types.is_binary(kind):
        return lambda value: value.encode() if isinstance(value, str) else value
    return _finite


def text_if_valid(data: bytes) -> str | bytes:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def _text(value: Any) -> Any:
    if not isinstance(value, bytes):
        return str(value)
    return text if isinstance(text := text_if_valid(value), str) else {"base64": value}  # which makes a bad row


def _finite(value: Any) -> Any:
    """Spells NaN and the infinities as text, because JSON would turn them into nulls."""
    if isinstance(value, float) and not math.isfinite(value):
        return str(value).replace("nan", "NaN").replace("inf", "Infinity")
    return value


def _nested(value: Any) -> Any:
    if isinstance(value, list):
        return [_nested(item) if isinstance(item, list) else _finite(item) for item in value]
    try:
        return msgspec.json.decode(value, type=msgspec.Raw)
    except (msgspec.DecodeError, TypeError):
        return value
