"""Whether a reader with one Protobuf schema gets every value that a writer with another one wrote.

Messages are matched by name, and fields by number. The rules are Confluent's, except where those let a value be
cut short, dropped or refused: a narrower integer, bytes read as a string, a list read as one value, a closed enum.
"""

from collections.abc import Iterator

from google.protobuf.descriptor import Descriptor, FieldDescriptor, FileDescriptor
from google.protobuf.descriptor_pb2 import FieldDescriptorProto

from emberlog_registry.formats.problem import Direction, StepBudget

# For each type that is written, these are the other types that read the same value from the same bytes.
_ALSO_READ_AS = {
    "bool": ("int32", "int64", "uint32", "uint64", "enum"),
    "enum": ("int32", "int64"),
    "int32": ("int64", "enum"),
    "uint32": ("int64", "uint64"),
    "sint32": ("sint64",),
    "string": ("bytes",),
}


def problems(reader: FileDescriptor, writer: FileDescriptor, direction: Direction) -> list[str]:
    if reader.package != writer.package:
        old, new = (writer, reader) if direction.new_reads else (reader, writer)
        return [f"the package changes from {old.package!r} to {new.package!r}: keep it, or use a new subject"]
    found, budget = [], StepBudget()
    pairs: dict[tuple[Descriptor, Descriptor], None] = {}
    readable = _messages(reader)
    for name, message in _messages(writer).items():
        if name in readable:
            pairs[readable[name], message] = None
        else:
            mend = "keep it" if direction.new_reads else "put it in a schema of its own, and import that"
            found.append(f"message {name!r} is missing from {direction.reader}: {mend}")
    pending = list(pairs)
    for reads, writes in pending:
        budget.spend(len(reads.fields) + len(writes.fields))
        found += _message_problems(reads, writes, direction)
        for field in writes.fields:
            other = reads.fields_by_number.get(field.number)
            # Imported messages are compared too, since a reference may have moved to another version.
            if other and other.message_type and field.message_type and _same_type(other, field):
                pair = (other.message_type, field.message_type)
                pending += [] if pair in pairs else [pair]
                pairs[pair] = None
    return found


def _messages(file: FileDescriptor) -> dict[str, Descriptor]:
    """Returns the messages that a record can hold."""
    pending = list(file.message_types_by_name.values())
    for message in pending:
        pending += [nested for nested in message.nested_types if not nested.GetOptions().map_entry]
    return {message.full_name: message for message in pending}


def _message_problems(reader: Descriptor, writer: Descriptor, direction: Direction) -> Iterator[str]:
    for field in reader.fields:
        written = writer.fields_by_number.get(field.number)
        if field.is_required and not (written and written.is_required):
            fault = f"is required, and {direction.writer} may leave it out"
            yield direction.problem(field.full_name, fault, "make it optional", "keep it required")
        if written and (change := _field_fault(field, written, direction)):
            mend = "give the new field another number"
            yield direction.problem(field.full_name, f"(number {field.number}) {change}", mend, mend)
    for oneof in reader.oneofs:
        sources = [source for field in oneof.fields if (source := writer.fields_by_number.get(field.number))]
        if len({(source.containing_oneof or source).full_name for source in sources}) > 1:
            fault = f"is a oneof, and {direction.writer} may set several of its fields at once"
            yield direction.problem(oneof.full_name, fault, "leave those fields outside it", "keep them in the oneof")
    for oneof in writer.oneofs:
        lost = [field for field in oneof.fields if field.number not in reader.fields_by_number]
        # A reader that knows the oneof would take such a record for one in which nothing was chosen.
        if len(lost) < len(oneof.fields) and oneof.name in reader.oneofs_by_name:
            for field in lost:
                fault = f"is missing from the oneof {oneof.name!r} in {direction.reader}"
                yield direction.problem(field.full_name, fault, "keep it", "add it outside the oneof")


def _field_fault(reader: FieldDescriptor, writer: FieldDescriptor, direction: Direction) -> str | None:
    # Only a string, bytes or a message is written the same alone and in a list.
    may_repeat = reader.is_repeated and _kind(writer) in ("string", "bytes", "message")
    if not _same_type(reader, writer) or (reader.is_repeated != writer.is_repeated and not may_repeat):
        return f"is {_shown(writer)} in {direction.writer}, which can't be read as {_shown(reader)}"
    if reader.enum_type and reader.enum_type.is_closed:
        if not (writer.enum_type and writer.enum_type.is_closed):
            return f"is a closed enum, and {direction.writer} may write any number"
        known = reader.enum_type.values_by_number
        if lost := next((value.name for value in writer.enum_type.values if value.number not in known), None):
            return f"is a closed enum that lacks the value {lost} of {direction.writer}"
    return None


def _same_type(reader: FieldDescriptor, writer: FieldDescriptor) -> bool:
    reads, writes = _kind(reader), _kind(writer)
    if reads == writes != "map" and reader.message_type and writer.message_type:
        return reader.message_type.full_name == writer.message_type.full_name
    return reads == writes or reads in _ALSO_READ_AS.get(writes, ())


def _kind(field: FieldDescriptor) -> str:
    if field.message_type and field.message_type.GetOptions().map_entry:
        return "map"
    return FieldDescriptorProto.Type.Name(FieldDescriptorProto.Type.ValueType(field.type)).removeprefix("TYPE_").lower()


def _shown(field: FieldDescriptor) -> str:
    if (kind := _kind(field)) == "map":
        return "a map"
    named = field.message_type or field.enum_type
    return "repeated " * field.is_repeated + (f"{kind} {named.full_name}" if named else kind)
