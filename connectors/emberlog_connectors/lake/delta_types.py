"""Fits a source's columns to a Delta table's. No value is narrowed or rounded on the way."""

import pyarrow as pa

from emberlog_common.errors import DefinitionError

_KEPT = (pa.bool_(), pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.float32(), pa.float64(), pa.date32())


def stored_fields(
    source: pa.Schema | pa.StructType, table: pa.Schema | pa.StructType, path: str = ""
) -> list[pa.Field]:
    """Returns the source's fields as the table has them, or as it will once those that are new have been added."""
    fields, spelt = [], {name.lower(): name for name in table.names}
    for field in source:
        if (other := spelt.setdefault(field.name.lower(), field.name)) != field.name:
            raise DefinitionError(f"a Delta table can't have both {path}{other} and {path}{field.name}: rename one")
        kept = table.field(field.name) if field.name in table.names else None
        kind = _stored(field.type, getattr(kept, "type", None), path + field.name)
        fields.append(pa.field(field.name, kind, nullable=kept is None or kept.nullable))
    if needed := [field.name for field in table if not field.nullable and field.name not in source.names]:
        raise DefinitionError(f"the table needs a value for {path}{needed[0]}, and the source has none")
    return fields


def has_new_fields(stored: pa.DataType, kept: pa.DataType) -> bool:
    return any(
        (name := stored.field(index).name) not in kept.names
        or has_new_fields(stored.field(index).type, kept[name].type)
        if pa.types.is_struct(stored)
        else has_new_fields(stored.field(index).type, kept.field(index).type)
        for index in range(stored.num_fields)
    )


def can_partition(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or kind in (pa.string(), pa.bool_(), pa.date32())


def _stored(kind: pa.DataType, kept: pa.DataType | None, path: str) -> pa.DataType:
    if pa.types.is_struct(kind) and (kept is None or pa.types.is_struct(kept)):
        return pa.struct(stored_fields(kind, pa.struct([]) if kept is None else kept, f"{path}."))
    if pa.types.is_map(kind) and (kept is None or pa.types.is_map(kept)):
        keys = _stored(kind.key_type, getattr(kept, "key_type", None), path)
        return pa.map_(keys, _stored(kind.item_type, getattr(kept, "item_type", None), path))
    if pa.types.is_list(kind) and (kept is None or pa.types.is_list(kept)):
        return pa.list_(pa.field("element", _stored(kind.value_type, getattr(kept, "value_type", None), path)))
    own = kind if pa.types.is_nested(kind) else _plain(kind, path)
    if kept is None or _holds(kept, own):
        return own if kept is None else kept
    raise DefinitionError(f"the table's {path} is {kept}, which can't hold the source's {own}")


def _plain(kind: pa.DataType, path: str) -> pa.DataType:
    if kind in _KEPT or pa.types.is_decimal128(kind) or kind in (pa.string(), pa.binary()):
        return kind
    if pa.types.is_timestamp(kind) and kind.unit != "ns":
        return pa.timestamp("us", kind.tz and "UTC")
    if pa.types.is_fixed_size_binary(kind):
        return pa.binary()
    raise DefinitionError(f"a Delta table has no type for {path}, which is {kind}: cast it in the connector's select")


def _holds(kept: pa.DataType, kind: pa.DataType) -> bool:
    if any(is_of(kept) and is_of(kind) for is_of in (pa.types.is_signed_integer, pa.types.is_floating)):
        return bool(kept.bit_width >= kind.bit_width)
    if pa.types.is_decimal(kept) and pa.types.is_decimal(kind):
        return bool(kept.scale >= kind.scale and kept.precision - kept.scale >= kind.precision - kind.scale)
    return bool(kept == kind)
