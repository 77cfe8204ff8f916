"""Compiles a layout into a function that reads it.

Nothing is allocated from a claimed size: every length and count is checked against the bytes left, at every depth,
and arrays grow only as their items are read. A budget of items bounds what a well-formed message can cost.
"""

from collections.abc import Callable
from struct import Struct
from typing import Any
from uuid import UUID

from emberlog_common.kafka.protocol.errors import MalformedMessageError
from emberlog_common.kafka.protocol.layout import Field, Fields
from emberlog_common.kafka.protocol.source import FORMATS, FindElsewhere, GeneratedCode, Path, packer, runs

Reader = Callable[[memoryview, int, int], tuple[Any, int]]
"""(buffer, position, budget of items) -> (message, next position)"""


def read_uvarint(buffer: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 35, 7):
        byte = buffer[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise MalformedMessageError("a varint is longer than 5 bytes")


def _message_class(fields: Fields, path: Path, find_elsewhere: FindElsewhere) -> type:
    class Message:
        def __getattr__(self, name: str) -> Any:
            field = None if name.startswith("_") else find_elsewhere((*path, name))
            if field is None:
                raise AttributeError(f"no version of this message has the field {'.'.join((*path, name))}")
            setattr(Message, name, field.absent)
            return field.absent

        def __repr__(self) -> str:
            return repr(vars(self))

    for field in fields:
        if field.tag is not None:
            setattr(Message, field.name, field.absent)
    return Message


def compile_reader(fields: Fields, flexible: bool, find_elsewhere: FindElsewhere) -> Reader:
    compiler = _Compiler(flexible, find_elsewhere)
    compiler.source.add("end = len(buffer)")
    compiler.struct("message", fields, ())
    compiler.source.add("return message, at")
    reader: Reader = compiler.source.compile()
    return reader


class _Compiler:
    """Each method emits the code that reads one thing at `at` into `target` and moves `at` past it."""

    def __init__(self, flexible: bool, find_elsewhere: FindElsewhere) -> None:
        self.flexible = flexible
        self.find_elsewhere = find_elsewhere
        self.source = GeneratedCode(
            "buffer, at, budget",
            Malformed=MalformedMessageError,
            UUID=UUID,
            read_uvarint=read_uvarint,
            int16=Struct(">h").unpack_from,
            int32=Struct(">i").unpack_from,
            two_longs=Struct(">QQ").unpack_from,
        )

    def struct(self, target: str, fields: Fields, path: Path) -> None:
        source = self.source
        message = source.variable()
        source.add(f"{target} = {message} = {source.constant(_message_class(fields, path, self.find_elsewhere))}()")
        for fixed, run in runs(fields):
            if fixed:
                self.numbers([f"{message}.{field.name}" for field in run], run)
                continue
            for field in run:
                self.field(f"{message}.{field.name}", field, path)
        if self.flexible:
            self.tagged_fields(message, [field for field in fields if field.tag is not None], path)

    def numbers(self, targets: list[str], fields: list[Field]) -> None:
        layout = packer(fields)
        self.source.add(f"{', '.join(targets)}, = {self.source.constant(layout.unpack_from)}(buffer, at)")
        self.source.add(f"at += {layout.size}")

    def field(self, target: str, field: Field, path: Path) -> None:
        source = self.source
        if field.array:
            self.array(target, field, path)
        elif isinstance(field.type, tuple):
            if not field.nullable:
                self.struct(target, field.type, (*path, field.name))
                return
            source.add(f"{target} = None", "at += 1")
            with source.block("if buffer[at - 1] < 0x80:"):
                self.struct(target, field.type, (*path, field.name))
        elif field.type in FORMATS:
            self.numbers([target], [field])
        elif field.type == "uuid":
            source.add("high, low = two_longs(buffer, at)", "at += 16")
            source.add(f"{target} = UUID(int=high << 64 | low) if high or low else None")
        else:
            self.length(target, field, 2 if field.type == "string" else 4)
            value = {"string": "str({}, 'utf-8')", "bytes": "bytes({})", "records": "{}"}[field.type]
            if field.type == "string" and self.flexible:
                source.add(f"elif size > 0x7FFF: raise Malformed('{field.name} is longer than 32767 bytes')")
            with source.block("else:"):
                source.add(f"{target} = {value.format('buffer[at : at + size]')}", "at += size")

    def array(self, target: str, field: Field, path: Path) -> None:
        source = self.source
        items, item = source.variable(), source.variable()
        self.length(target, field, 4)
        with source.block("else:"):
            self.spend()
            source.add(f"{target} = {items} = []")
            with source.block("for _ in range(size):"):
                self.field(item, field._replace(array=False, nullable=False), path)
                source.add(f"{items}.append({item})")

    def length(self, target: str, field: Field, width: int) -> None:
        """Reads `size` and deals with null; the caller's `else:` goes on from there."""
        source = self.source
        if self.flexible:
            self.uvarint("size")
            source.add("size -= 1")
        else:
            source.add(f"size, = int{width * 8}(buffer, at)", f"at += {width}")
        source.add(f"if size > end - at: raise Malformed('{field.name} claims more than the bytes that are left')")
        if field.nullable:
            source.add(f"if size < 0: {target} = None")
        else:
            source.add(f"if size < 0: raise Malformed('{field.name} must not be null')")

    def tagged_fields(self, message: str, known: list[Field], path: Path) -> None:
        source = self.source
        self.uvarint("size")
        with source.block("if size:"):
            self.spend()
            with source.block("for _ in range(size):"):
                after = source.variable()
                source.add("tag, at = read_uvarint(buffer, at)", "size, at = read_uvarint(buffer, at)")
                source.add(f"{after} = at + size", f"if {after} > end: raise Malformed('a tagged field is cut short')")
                for index, field in enumerate(known):
                    with source.block(f"{'elif' if index else 'if'} tag == {field.tag}:"):
                        self.field(f"{message}.{field.name}", field, path)
                        source.add(f"if at > {after}: raise Malformed('{field.name} overruns its tag')")
                source.add(f"at = {after}")

    def uvarint(self, target: str) -> None:
        self.source.add(f"{target} = buffer[at]", f"if {target} < 0x80: at += 1")
        self.source.add(f"else: {target}, at = read_uvarint(buffer, at)")

    def spend(self) -> None:
        self.source.add("budget -= size", "if budget < 0: raise Malformed('the message has too many items')")
