"""Writes a descriptor as `.proto` text, in one layout, with every type under its full name.

Messages keep their order, even when the rest is sorted, because a record names its message by position. A map and a
group each take a position among the nested messages, so their fields are written between the right neighbours.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from google.protobuf import text_encoding, text_format
from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    Edition,
    EnumDescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
    ServiceDescriptorProto,
)
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from emberlog_registry.errors import InvalidSchemaError

Field = FieldDescriptorProto


def to_text(file: FileDescriptor, *, sort: bool = False) -> str:
    """With `sort`, imports are in order of name, and fields and reserved ranges in order of number."""
    try:
        return "\n".join(_Writer(file, sort).file()) + "\n"
    except (DecodeError, LookupError, TypeError, ValueError) as error:
        # A pool takes some descriptors that no compiler would write.
        raise InvalidSchemaError(f"the schema is not valid Protobuf: {error}") from None


class _Writer:
    def __init__(self, file: FileDescriptor, sort: bool) -> None:
        self._pool, self._sort = file.pool, sort
        self._proto = FileDescriptorProto.FromString(file.serialized_pb)
        self._syntax = self._proto.syntax or "proto2"

    def file(self) -> Iterator[str]:
        file = self._proto
        if self._syntax == "editions":
            yield f'edition = "{Edition.Name(file.edition).removeprefix("EDITION_")}";'
        else:
            yield f"syntax = {_quoted(self._syntax)};"
        if file.package:
            yield f"package {file.package};"
        kinds = dict.fromkeys(file.public_dependency, "public ") | dict.fromkeys(file.weak_dependency, "weak ")
        imports = [f"import {kinds.get(i, '')}{_quoted(name)};" for i, name in enumerate(file.dependency)]
        scope = f".{file.package}" if file.package else ""
        for part in (self._ordered(imports), self._statements(file), *self._members(file, file.message_type, scope)):
            if lines := list(part):
                yield from ("", *lines)
        for service in file.service:
            yield from ("", *self._service(service))

    def _members(self, parent: Any, nested: Sequence[DescriptorProto], scope: str) -> Iterator[Iterable[str]]:
        """Yields the lines of each field, oneof, extension, message and enum of a message or a file."""
        by_name = {f"{scope}.{message.name}": message for message in nested}
        units = self._units(parent)
        # These are the messages that a field declares by itself.
        implied = {
            field.type_name: by_name[field.type_name]
            for unit in units
            for field in unit
            if field.type_name in by_name and (by_name[field.type_name].options.map_entry or self._is_group(field))
        }
        waiting = list(reversed(by_name))
        for unit in units:
            for _ in (field for field in unit if field.type_name in implied):
                while (name := waiting.pop()) not in implied:
                    yield self._message(by_name[name], name)
            lines = [line for field in unit for line in self._field(field, implied.get(field.type_name))]
            if unit[0].extendee:
                yield _block(f"extend {unit[0].extendee}", lines)
            elif _in_oneof(unit[0]):
                oneof = parent.oneof_decl[unit[0].oneof_index]
                yield _block(f"oneof {oneof.name}", [*self._statements(oneof), *lines])
            else:
                yield lines
        yield from (self._message(by_name[name], name) for name in reversed(waiting))
        yield from map(self._enum, parent.enum_type)

    def _units(self, parent: Any) -> list[list[Field]]:
        """Returns the fields that are written together: those of a oneof, and each other one alone."""
        fields = list(getattr(parent, "field", ()))
        units: dict[tuple[bool, int], list[Field]] = {}
        for field in sorted(fields, key=lambda field: field.number) if self._sort else fields:
            key = (True, field.oneof_index) if _in_oneof(field) else (False, field.number)
            units.setdefault(key, []).append(field)
        return [*units.values(), *([extension] for extension in parent.extension)]

    def _message(self, message: DescriptorProto, name: str, head: str = "") -> list[str]:
        lines = self._statements(message)
        lines += self._reserved(message, [(span.start, span.end - 1) for span in message.reserved_range])
        lines += [
            f"extensions {_span(span.start, span.end - 1)}{_bracketed(self._options(span))};"
            for span in message.extension_range
        ]
        lines += [line for member in self._members(message, message.nested_type, name) for line in member]
        return _block(head or f"message {message.name}", lines)

    def _field(self, field: Field, implied: DescriptorProto | None) -> list[str]:
        options = [f"default = {_default(field)}"] if field.HasField("default_value") else []
        if field.HasField("json_name") and field.json_name != _camel_case(field.name) and not field.extendee:
            options.append(f"json_name = {_quoted(field.json_name)}")
        tail = f"= {field.number}{_bracketed(options + self._options(field))}"
        if implied is None:
            return [f"{self._label(field)}{_type(field)} {field.name} {tail};"]
        if self._is_group(field):
            return self._message(implied, field.type_name, f"{self._label(field)}group {implied.name} {tail}")
        key, value = sorted(implied.field, key=lambda part: part.number)
        return [f"map<{_type(key)}, {_type(value)}> {field.name} {tail};"]

    def _is_group(self, field: Field) -> bool:
        return field.type == Field.TYPE_GROUP and self._syntax == "proto2"

    def _label(self, field: Field) -> str:
        if field.label != Field.LABEL_OPTIONAL:
            return "repeated " if field.label == Field.LABEL_REPEATED else "required "
        return "optional " if field.proto3_optional or (self._syntax == "proto2" and not _in_oneof(field)) else ""

    def _enum(self, enum: EnumDescriptorProto) -> list[str]:
        # The values keep their order, because the first one is the default.
        lines = self._statements(enum) + self._reserved(enum, [(span.start, span.end) for span in enum.reserved_range])
        lines += [f"{value.name} = {value.number}{_bracketed(self._options(value))};" for value in enum.value]
        return _block(f"enum {enum.name}", lines)

    def _service(self, service: ServiceDescriptorProto) -> list[str]:
        lines = self._statements(service)
        for method in service.method:
            takes = "stream " * method.client_streaming + method.input_type
            gives = "stream " * method.server_streaming + method.output_type
            head, options = f"rpc {method.name}({takes}) returns ({gives})", self._statements(method)
            lines += _block(head, options) if options else [f"{head};"]
        return _block(f"service {service.name}", lines)

    def _reserved(self, owner: DescriptorProto | EnumDescriptorProto, spans: list[tuple[int, int]]) -> list[str]:
        names = [name if self._syntax == "editions" else _quoted(name) for name in self._ordered(owner.reserved_name)]
        return [f"reserved {', '.join(part)};" for part in ([_span(*s) for s in self._ordered(spans)], names) if part]

    def _statements(self, owner: Any) -> list[str]:
        return [f"option {option};" for option in self._options(owner)]

    def _options(self, owner: Any) -> list[str]:
        if not owner.HasField("options"):
            return []
        options = owner.options
        try:
            # Only the schema's own pool knows its custom options.
            known = GetMessageClass(self._pool.FindMessageTypeByName(options.DESCRIPTOR.full_name))
        except KeyError:
            known = type(options)
        written = []
        for option, values in known.FromString(options.SerializeToString()).ListFields():
            name = f"({option.full_name})" if option.is_extension else option.name
            written += [f"{name} = {_value(option, one)}" for one in (values if option.is_repeated else [values])]
        return written

    def _ordered(self, items: Iterable[Any]) -> list[Any]:
        return sorted(items) if self._sort else list(items)


def _block(head: str, lines: Iterable[str]) -> list[str]:
    return [f"{head} {{", *(f"  {line}" for line in lines), "}"]


def _bracketed(options: list[str]) -> str:
    return f" [{', '.join(options)}]" if options else ""


def _span(first: int, last: int) -> str:
    return str(first) if first == last else f"{first} to {last}"


def _in_oneof(field: Field) -> bool:
    return field.HasField("oneof_index") and not field.proto3_optional


def _type(field: Field) -> str:
    return field.type_name or Field.Type.Name(field.type).removeprefix("TYPE_").lower()


def _camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word[:1].upper() + word[1:] for word in rest)


def _quoted(text: str | bytes) -> str:
    escaped = text_encoding.CEscape(text, as_utf8=isinstance(text, str))  # type: ignore[arg-type]
    return f'"{escaped}"'


def _default(field: Field) -> str:
    if field.type == Field.TYPE_BYTES:
        return f'"{field.default_value}"'  # a descriptor holds it escaped
    return _quoted(field.default_value) if field.type == Field.TYPE_STRING else field.default_value


def _value(option: Any, value: Any) -> str:
    if option.message_type:
        return f"{{ {text_format.MessageToString(value, as_one_line=True)} }}"
    if option.enum_type:
        return str(option.enum_type.values_by_number[value].name)
    return _quoted(value) if isinstance(value, str | bytes) else str(value).lower()
