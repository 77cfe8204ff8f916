"""PostgreSQL's text for each value, as typed columns. The types are those that a `TableSource` gives."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from psycopg import adapt, postgres, pq

from emberlog_connectors.formats.scalars import from_text

_TYPES = {
    "bool": pa.bool_(),
    "int2": pa.int64(),
    "int4": pa.int64(),
    "int8": pa.int64(),
    "float4": pa.float64(),
    "float8": pa.float64(),
    "bytea": pa.binary(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
}
_NO_TEXT = pa.scalar(None, pa.string())


class PgColumn(NamedTuple):
    name: str
    type_oid: int
    modifier: int


def row_type(columns: list[PgColumn], overrides: Mapping[str, pa.DataType]) -> pa.StructType:
    return pa.struct([(each.name, overrides.get(each.name) or _arrow_type(each)) for each in columns])


def text_type(kind: pa.StructType) -> pa.StructType:
    return pa.struct([(name, pa.string()) for name in kind.names])


def _arrow_type(column: PgColumn) -> pa.DataType:
    if (known := postgres.types.get(column.type_oid)) is None:
        return pa.string()
    kind = _TYPES.get(known.name, pa.string())
    if known.name == "numeric":
        precision, scale = divmod(column.modifier - 4, 2**16) if column.modifier >= 4 else (38, 18)
        kind = pa.decimal128(precision, scale) if scale <= precision <= 38 else kind
    is_array = column.type_oid == known.array_oid
    return (
        pa.list_(pa.field("element", kind))
        if is_array and known.delimiter == ","
        else pa.string()
        if is_array
        else kind
    )


def typed(texts: pa.StructArray, kind: pa.StructType) -> tuple[pa.StructArray, pa.StringArray]:
    """Returns the rows, with a null for each value that does not fit, and the reason for each row that has one."""
    if texts.null_count == len(texts):
        return pa.nulls(len(texts), kind), pa.nulls(len(texts), pa.string())
    columns, errors = [], pa.nulls(len(texts), pa.string())
    for field, column in zip(kind, texts.flatten(), strict=True):
        columns.append(values := _values(column, field.type))
        if values.null_count > column.null_count:
            reason = f"field {field.name}: it does not fit the type {field.type}"
            errors = pc.coalesce(errors, pc.if_else(pc.and_(column.is_valid(), values.is_null()), reason, _NO_TEXT))
    return pa.StructArray.from_arrays(columns, fields=list(kind), mask=texts.is_null()), errors


def _values(texts: pa.StringArray, kind: pa.DataType) -> pa.Array:
    if pa.types.is_string(kind):
        return texts
    if pa.types.is_boolean(kind):
        return pa.array([True, False]).take(pc.index_in(texts, pa.array(["t", "f"])))
    if pa.types.is_binary(kind):
        return pa.array([text and bytes.fromhex(text[2:]) for text in texts.to_pylist()], kind)
    if pa.types.is_list(kind):
        return _lists(texts, kind)
    if pa.types.is_integer(kind) or pa.types.is_temporal(kind):
        with suppress(pa.ArrowInvalid):  # PostgreSQL has one spelling for each, which Arrow reads as it is
            return texts.cast(kind)
    return from_text(texts, kind)


def _lists(texts: pa.StringArray, kind: pa.ListType) -> pa.Array:
    """An array of several dimensions does not fit, and neither does one with an item that does not."""
    load = adapt.Transformer().get_loader(postgres.types["text"].array_oid, pq.Format.TEXT).load
    parsed = [text and load(text) for text in texts.cast(pa.binary()).to_pylist()]
    flat = [None if items and isinstance(items[0], list) else items for items in parsed]
    lists = pa.array(flat, pa.list_(pa.string()))
    items = _values(lists.values, kind.value_type)
    unfit = lists.value_parent_indices().filter(pc.and_(items.is_null(), lists.values.is_valid()))
    is_null = pc.or_(lists.is_null(), pc.is_in(pa.array(range(len(lists))), unfit.cast(pa.int64())))
    return pa.ListArray.from_arrays(lists.offsets.fill_null(0), items, type=kind, mask=is_null)
