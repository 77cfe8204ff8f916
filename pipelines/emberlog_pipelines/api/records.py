"""Turns Arrow columns into the read-only Python objects and the pandas frames that validators see."""

from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache
from itertools import pairwise
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emberlog_connectors.avro.type_mapping import items_of
from emberlog_pipelines.state.clock import RecordPosition

if TYPE_CHECKING:
    import pandas as pd

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_POSITION = "_emberlog_position"
# Python's first and last dates and times, as Arrow counts them.
_DAYS = (-719_162, 2_932_896)
_MICROSECONDS = (-62_135_596_800_000_000, 253_402_300_799_999_999)


class Origin(NamedTuple):
    """Where a record stands in the log."""

    topic: str
    partition: int
    offset: int
    timestamp: datetime


def origin(record: Any) -> Origin:
    """Returns the topic, partition, offset and log timestamp of a `record` or event that a validator was given."""
    at: RecordPosition = getattr(record, _POSITION)
    return Origin(at.topic, at.partition, at.offset, EPOCH + timedelta(0, 0, at.timestamp * 1000))


class DecodedRecord(msgspec.Struct, frozen=True, gc=False):
    __names__: ClassVar[tuple[str, ...]]

    def __repr__(self) -> str:
        shown = (f"{name}={getattr(self, name)!r}" for name in self.__names__ if name != _POSITION)
        return f"Record({', '.join(shown)})"


def to_records(values: pa.StructArray, positions: Sequence[RecordPosition]) -> list[DecodedRecord | Exception]:
    """Returns an object for each value, or an exception for one that is `out_of_range`."""
    if unfit := out_of_range(values):
        rows = [row for row in range(len(values)) if row not in unfit]
        others = iter(to_records(values.take(pa.array(rows, pa.int64())), [positions[row] for row in rows]))
        return [unfit.get(row) or next(others) for row in range(len(values))]
    try:
        make = _record_class((*values.type.names, _POSITION))
        return list(map(make, *map(to_objects, values.flatten()), positions))
    except (TypeError, ValueError) as cause:  # a field has a name that Python keeps for itself, such as `__dict__`
        return [cause] * len(values)


def to_frame(values: pa.StructArray) -> "pd.DataFrame":
    """Returns the values that are not `out_of_range`. Whole numbers keep their digits beside a null."""
    import pandas as pd

    if unfit := out_of_range(values):
        values = values.take(np.delete(np.arange(len(values)), list(unfit)))
    nullable = {
        pa.int8(): pd.Int8Dtype(),
        pa.int16(): pd.Int16Dtype(),
        pa.int32(): pd.Int32Dtype(),
        pa.int64(): pd.Int64Dtype(),
        pa.bool_(): pd.BooleanDtype(),
    }
    table = pa.Table.from_struct_array(flat(values))
    frame: pd.DataFrame = table.to_pandas(types_mapper=nullable.get, integer_object_nulls=True, maps_as_pydicts="lossy")
    return frame


def flat(values: pa.StructArray, only: Collection[str] | None = None) -> pa.StructArray:
    """Spreads nested records out under dotted names, and keeps `only` these if they are given."""
    table = pa.Table.from_struct_array(values)
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    kept = [at for at, name in enumerate(table.column_names) if only is None or name in only]
    columns = [table.column(at).combine_chunks() for at in kept]
    return pa.Array.from_buffers(pa.struct(map(table.field, kept)), len(values), [None], children=columns)


def out_of_range(values: pa.StructArray) -> dict[int, OverflowError]:
    """Finds the rows that Python can't hold. Of all that decodes, only a date or a time can be the cause."""
    return {
        row: OverflowError(f"field {'.'.join(path)}: Python has only the years 1 to 9999")
        for path, rows in _beyond_the_calendar(values, ())
        for row in rows.tolist()
    }


def _beyond_the_calendar(column: pa.Array, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    kind = column.type
    if not len(column) or not has_times(kind):
        return
    if pa.types.is_struct(kind):
        for name, field in zip(kind.names, column.flatten(), strict=True):
            yield from _beyond_the_calendar(field, (*path, name))
    elif pa.types.is_nested(kind):
        offsets, items = items_of(column)
        for inner, rows in _beyond_the_calendar(items.field(1) if pa.types.is_map(kind) else items, path):
            yield inner, np.unique(np.searchsorted(offsets, rows, "right") - 1)
    else:
        (first, last), number = (_DAYS, pa.int32()) if pa.types.is_date(kind) else (_MICROSECONDS, pa.int64())
        counts = column.view(number).fill_null(0).to_numpy()
        yield path, np.flatnonzero((counts < first) | (counts > last))


def field_as_text(values: pa.StructArray, path: str) -> pa.StringArray:
    """Returns an id or a key as text. They are compared as text, so widening the field's type keeps its state."""
    for step in steps_to(values.type, path):
        values = (
            pc.map_lookup(values, step, "last") if pa.types.is_map(values.type) else pc.struct_field(values, [step])
        )
    return values.cast(pa.string())


def steps_to(kind: pa.DataType, path: str) -> list[str]:
    """Splits a dotted path into fields and maps' keys. A field's own name may have dots, as `ev.code` does."""
    names = kind.names if pa.types.is_struct(kind) else []
    first = max((name for name in names if f"{path}.".startswith(f"{name}.")), key=len, default=path.partition(".")[0])
    if first == path:
        return [path]
    inner = kind.field(first).type if first in names else kind.item_type if pa.types.is_map(kind) else pa.null()
    return [first, *steps_to(inner, path[len(first) + 1 :])]


def has_times(kind: pa.DataType) -> bool:
    return pa.types.is_temporal(kind) or any(has_times(kind.field(index).type) for index in range(kind.num_fields))


def has_maps(kind: pa.DataType) -> bool:
    return pa.types.is_map(kind) or any(has_maps(kind.field(index).type) for index in range(kind.num_fields))


@cache
def _record_class(names: tuple[str, ...]) -> Any:
    """Makes the class for records with these fields. A name such as `user-id` can't be a slot, so it is a property."""
    slots = [name if _names_a_slot(name) else f"_emberlog_{index}" for index, name in enumerate(names)]
    aliases = {name: property(attrgetter(slot)) for name, slot in zip(names, slots, strict=True) if name != slot}
    return msgspec.defstruct("Record", slots, bases=(DecodedRecord,), namespace={**aliases, "__names__": names})


def _names_a_slot(name: str) -> bool:
    return name.isidentifier() and (name.endswith("__") or not name.startswith("__"))


def to_objects(column: pa.Array) -> list[Any]:
    """Converts a column at a time: `to_pylist` makes an Arrow scalar of each value and is ten times slower."""
    if column.null_count:
        present = iter(to_objects(column.drop_null()))
        return [next(present) if valid else None for valid in column.is_valid().to_numpy(zero_copy_only=False)]
    kind = column.type
    if pa.types.is_struct(kind):
        make = _record_class(tuple(kind.names))
        return list(map(make, *map(to_objects, column.flatten()))) if kind.num_fields else [make()] * len(column)
    if pa.types.is_list(kind) or pa.types.is_map(kind):
        return _collections(column)
    if pa.types.is_decimal(kind):
        return list(map(Decimal, to_objects(column.cast(pa.string()))))
    if pa.types.is_timestamp(kind):
        epoch = EPOCH if kind.tz else EPOCH.replace(tzinfo=None)
        return [epoch + since for since in column.cast(pa.int64()).to_numpy().view("timedelta64[us]").tolist()]
    plain = pa.types.is_temporal(kind) or pa.types.is_null(kind)
    objects: list[Any] = column.to_pylist() if plain else column.to_numpy(zero_copy_only=False).tolist()
    return objects


def _collections(column: pa.ListArray) -> list[Any]:
    if not len(column):
        return []
    offsets = column.offsets.to_numpy()
    children = column.values[offsets[0] : offsets[-1]]
    bounds = pairwise((offsets - offsets[0]).tolist())
    if pa.types.is_map(column.type):
        entries = list(zip(*map(to_objects, children.flatten()), strict=True))
        return [dict(entries[start:end]) for start, end in bounds]
    items = tuple(to_objects(children))
    return [items[start:end] for start, end in bounds]
