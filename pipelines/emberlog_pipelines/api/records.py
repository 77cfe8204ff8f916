"""Turns Arrow columns into the read-only Python objects and the pandas frames that validators see."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache
from itertools import pairwise
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from emberlog_pipelines.state.clock import RecordPosition

if TYPE_CHECKING:
    import pandas as pd

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_POSITION = "_emberlog_position"
# A field that the testing kit adds to records that have no id.
SERIAL = "_emberlog_serial"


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
        shown = (f"{name}={getattr(self, name)!r}" for name in self.__names__ if name not in (_POSITION, SERIAL))
        return f"Record({', '.join(shown)})"


def to_records(values: pa.StructArray, positions: Sequence[RecordPosition]) -> list[DecodedRecord | Exception]:
    """Returns an object for each value, or an exception if Python can't hold it, as for a time after the year 9999."""
    try:
        make = _record_class((*values.type.names, _POSITION))
        return list(map(make, *map(to_objects, values.flatten()), positions))
    except (OverflowError, ValueError, TypeError) as unfit:
        if len(values) == 1:
            return [unfit]
        half = len(values) // 2
        return to_records(values[:half], positions[:half]) + to_records(values[half:], positions[half:])


def to_frame(values: pa.StructArray) -> "pd.DataFrame":
    """Returns the values as a frame in which whole numbers keep their digits beside a null, and are not floats."""
    import pandas as pd

    table = pa.Table.from_struct_array(values)
    table = table.select([name for name in table.column_names if name != SERIAL])
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    nullable = {pa.int32(): pd.Int32Dtype(), pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
    frame: pd.DataFrame = table.to_pandas(types_mapper=nullable.get, maps_as_pydicts="lossy")
    return frame


def field_as_text(values: pa.StructArray, path: str) -> pa.StringArray:
    """Returns an id or a key as text. They are compared as text, so widening the field's type keeps its state."""
    return pc.struct_field(values, path.split(".")).cast(pa.string())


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
