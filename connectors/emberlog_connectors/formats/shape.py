"""What the text formats and the personal fields need to know of a schema, whatever language it was written in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import pyarrow as pa

from emberlog_connectors.avro.decoder import AvroDecoder
from emberlog_connectors.avro.schema import NO_DEFAULT, AvroField, Node, default_bytes
from emberlog_connectors.avro.type_mapping import column_type, has_member_columns
from emberlog_connectors.errors import OptionError

_EMPTY_FRAME = bytes(5)


@dataclass(frozen=True, eq=False)
class ValueShape:
    type: pa.DataType  # nullable throughout, since a bad record is a null
    children: tuple["ValueShape", ...] = ()  # a struct's fields, or the one shape in a list or a map
    name: str = ""
    nullable: bool = True
    default: Callable[[], pa.Array] | None = None  # gives the one value that stands for a missing field
    always_written: bool = False  # a null is spelt out, not left out
    raw: bool = False  # any JSON, kept as its text
    is_union: bool = False
    personal: tuple[str, ...] = ()  # the fields that say whose it is; the first that is set counts

    @cached_property
    def holds_personal(self) -> bool:
        return bool(self.personal) or any(child.holds_personal for child in self.children)

    @cached_property
    def fields(self) -> dict[str, "ValueShape"]:
        return {child.name: child for child in self.children} if pa.types.is_struct(self.type) else {}


def struct_of(fields: Sequence[ValueShape]) -> ValueShape:
    if len({field.name for field in fields}) < len(fields):
        raise OptionError("the schema has two fields with one name")
    return ValueShape(pa.struct([(field.name, field.type) for field in fields]), tuple(fields))


def list_of(item: ValueShape) -> ValueShape:
    return ValueShape(pa.list_(pa.field("element", item.type)), (item,))


def map_of(item: ValueShape) -> ValueShape:
    return ValueShape(pa.map_(pa.string(), item.type), (item,))


def owners(mark: Any, field: str) -> tuple[str, ...]:
    """Reads a field's `personal` attribute."""
    if mark is None:
        return ()
    names = [mark] if isinstance(mark, str) else mark
    if not isinstance(names, list) or not names or not all(isinstance(name, str) for name in names):
        raise OptionError(f'field {field}: "personal" must name the field with the person\'s id, or list such fields')
    return tuple(names)


def avro_shape(node: Node) -> ValueShape:
    if node.kind == "record":
        return replace(struct_of([_avro_field(field) for field in node.fields]), nullable=False)
    if node.kind in ("array", "map"):
        return replace((list_of if node.kind == "array" else map_of)(avro_shape(node.children[0])), nullable=False)
    if node.kind != "union":
        return ValueShape(column_type(node), nullable=node.kind in ("null", "cut"))
    nullable = len(node.members) < len(node.children)
    if has_member_columns(node):
        members = [replace(avro_shape(one), name=f"member{at}", nullable=True) for at, one in enumerate(node.members)]
        return replace(struct_of(members), nullable=nullable, is_union=True)
    only = avro_shape(node.members[0]) if len(node.members) == 1 else ValueShape(column_type(node))
    return replace(only, nullable=nullable)


def _avro_field(field: AvroField) -> ValueShape:
    personal = owners(field.personal, field.name)
    if personal and [member.logical or member.kind for member in field.type.members] not in (["string"], ["bytes"]):
        raise OptionError(f"field {field.name}: only a string or bytes can be personal, not {field.type}")
    default = None if field.default is NO_DEFAULT or field.default is None else partial(_avro_default, field)
    return replace(avro_shape(field.type), name=field.name, default=default, personal=personal)


def _avro_default(field: AvroField) -> pa.Array:
    holder = Node("record", "Holder", fields=(field,))
    values, _ = AvroDecoder(holder, lambda _: holder).decode(
        pa.array([_EMPTY_FRAME + default_bytes(field, field.name)])
    )
    return values.flatten()[0]
