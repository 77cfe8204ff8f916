"""A `Codec` turns a layout into a tree of wire types, each of which reads and writes itself.

Nothing is allocated from a claimed size: every length and count is checked against the bytes left, at every depth,
and arrays grow only as their items are read. A budget of items bounds what a well-formed message can cost.

Large `records` values are not copied: they go into the list of parts as they are, so they may be file regions.
"""

# Cython checks the C types, which mypy cannot read.
# mypy: disable-error-code="import-untyped, untyped-decorator, valid-type"
# mypy: disable-error-code="assignment, attr-defined, call-arg, no-any-return, type-arg"

import sys
from collections.abc import Callable, Mapping
from struct import Struct
from typing import Any
from uuid import UUID

import cython
from cython.cimports.cpython.buffer import PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cython.cimports.libc.stdint import int64_t, uint8_t, uint64_t

from emberlog_common.kafka.protocol.errors import MalformedMessageError
from emberlog_common.kafka.protocol.layout import Field, Fields, FindElsewhere, Path, message_class

MAX_REQUEST_ITEMS = 100_000  # array items and tagged fields in one request

_COPY_LIMIT = cython.declare(int64_t, 32 * 1024)  # below this, a copy is cheaper than one more write
_CLIENT_ID_AT = cython.declare(int64_t, 8)  # after a request's API key, version and correlation id
_INTEGER_WIDTHS = {"int8": 1, "int16": 2, "int32": 4, "int64": 8}
_OTHER_NUMBERS = {"bool": ">?", "float64": ">d", "uint16": ">H", "uint32": ">I", "uint64": ">Q"}


@cython.final
@cython.cclass
class _Input:
    """`take` is the only way to the bytes, and the one check of their bounds."""

    view: Any
    held: cython.Py_buffer
    at: int64_t
    budget: int64_t

    def __cinit__(self, view: Any, position: int64_t, budget: int64_t) -> None:
        PyObject_GetBuffer(view, cython.address(self.held), PyBUF_SIMPLE)
        self.view, self.at, self.budget = view, position, budget

    def __dealloc__(self) -> None:
        PyBuffer_Release(cython.address(self.held))

    @cython.cfunc
    def take(self, size: int64_t) -> cython.pointer[uint8_t]:
        if self.at < 0 or not 0 <= size <= self.held.len - self.at:
            raise MalformedMessageError("the message is cut short")
        self.at += size
        return cython.cast(cython.pointer[uint8_t], self.held.buf) + self.at - size

    @cython.cfunc
    def integer(self, width: cython.int) -> int64_t:
        data: cython.pointer[uint8_t] = self.take(width)
        value: uint64_t = cython.cast(uint64_t, -(data[0] >> 7))
        for index in range(width):
            value = value << 8 | data[index]
        return cython.cast(int64_t, value)

    @cython.cfunc
    def uvarint(self) -> int64_t:
        value: int64_t = 0
        shift: cython.int
        for shift in range(0, 35, 7):
            byte: int64_t = self.take(1)[0]
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise MalformedMessageError("a varint is longer than 5 bytes")

    @cython.cfunc
    def spend(self, items: int64_t) -> int64_t:
        self.budget -= items
        if self.budget < 0:
            raise MalformedMessageError("the message has too many items")
        return items


@cython.final
@cython.cclass
class _Output:
    parts: list
    tail: bytearray  # the last of them

    def __cinit__(self, start: bytearray) -> None:
        self.parts, self.tail = [start], start

    @cython.cfunc
    def integer(self, value: int64_t, width: cython.int) -> cython.void:
        if not -1 <= value >> (8 * width - 1) <= 0:
            raise OverflowError(f"{value} does not fit in {width} bytes")
        for index in range(width - 1, -1, -1):
            self.tail.append(value >> (8 * index) & 0xFF)

    @cython.cfunc
    def uvarint(self, value: uint64_t) -> cython.void:
        while value > 0x7F:
            self.tail.append(value & 0x7F | 0x80)
            value >>= 7
        self.tail.append(value)


@cython.cclass
class _Type:
    @cython.cfunc
    def read(self, source: _Input) -> Any:
        raise NotImplementedError

    @cython.cfunc
    def write(self, value: Any, out: _Output) -> cython.void:
        raise NotImplementedError


@cython.cclass
class _Integer(_Type):
    width: cython.int

    def __init__(self, width: cython.int) -> None:
        self.width = width

    @cython.cfunc
    def read(self, source: _Input) -> Any:
        return source.integer(self.width)

    @cython.cfunc
    def write(self, value: Any, out: _Output) -> cython.void:
        out.integer(value, self.width)


@cython.cclass
class _OtherNumber(_Type):
    packing: Any

    def __init__(self, packing: Struct) -> None:
        self.packing = packing

    @cython.cfunc
    def read(self, source: _Input) -> Any:
        size: int64_t = self.packing.size
        return self.packing.unpack(source.take(size)[:size])[0]

    @cython.cfunc
    def write(self, value: Any, out: _Output) -> cython.void:
        out.tail += self.packing.pack(value)


@cython.cclass
class _Uuid(_Type):
    @cython.cfunc
    def read(self, source: _Input) -> Any:
        number = int.from_bytes(source.take(16)[:16], "big")
        return UUID(int=number) if number else None

    @cython.cfunc
    def write(self, value: Any, out: _Output) -> cython.void:
        out.tail += bytes(16) if value is None else value.bytes


@cython.cclass
class _Sized(_Type):
    """What follows its length. Where null is not allowed, None is written as empty."""

    name: str
    nullable: cython.bint
    width: cython.int  # of the length, or 0 for a varint

    def __init__(self, field: Field, flexible: cython.bint) -> None:
        self.name, self.nullable = field.name, field.nullable
        self.width = 0 if flexible else 2 if field.type == "string" and not field.array else 4

    @cython.cfunc
    def read(self, source: _Input) -> Any:
        size: int64_t = source.integer(self.width) if self.width else source.uvarint() - 1
        if size > source.held.len - source.at:
            raise MalformedMessageError(f"{self.name} claims more than the bytes that are left")
        if size < 0 and not self.nullable:
            raise MalformedMessageError(f"{self.name} must not be null")
        return None if size < 0 else self.read_content(source, size)

    @cython.cfunc
    def write(self, value: Any, out: _Output) -> cython.void:
        if value is None:
            self.write_length(-1 if self.nullable else 0, out)
        else:
            self.write_content(value, out)

    @cython.cfunc
    def write_length(self, size: int64_t, out: _Output) -> cython.void:
        if self.width:
            out.integer(size, self.width)
        else:
            out.uvarint(size + 1)

    @cython.cfunc
    def read_content(self, source: _Input, size: int64_t) -> Any:
        return source.take(size)[:size]

    @cython.cfunc
    def write_content(self, value: Any, out: _Output) -> cython.void:
        self.write_length(len(value), out)
        out.tail += value


@cython.cclass
class _String(_Sized):
    @cython.cfunc
    def read_content(self, source: _Input, size: int64_t) -> Any:
        if size > 0x7FFF:
            raise MalformedMessageError(f"{self.name} is longer than 32767 bytes")
        try:
            return cython.cast(cython.p_char, source.take(size))[:size].decode("utf-8")
        except UnicodeDecodeError:
            raise MalformedMessageError("a string is not UTF-8") from None

    @cython.cfunc
    def write_content(self, value: Any, out: _Output) -> cython.void:
        _Sized.write_content(self, value.encode(), out)


@cython.cclass
class _Records(_Sized):
    @cython.cfunc
    def read_content(self, source: _Input, size: int64_t) -> Any:
        source.take(size)
        return source.view[source.at - size : source.at]

    @cython.cfunc
    def write_content(self, value: Any, out: _Output) -> cython.void:
        self.write_length(len(value), out)
        if len(value) < _COPY_LIMIT and isinstance(value, (bytes, bytearray, memoryview)):
            out.tail += value
        else:
            out.tail = bytearray()
            out.parts += value, out.tail


@cython.cclass
class _Array(_Sized):
    item: _Type

    def __init__(self, field: Field, flexible: cython.bint, item: _Type) -> None:
        super().__init__(field, flexible)
        self.item = item

    @cython.cfunc
    def read_content(self, source: _Input, size: int64_t) -> Any:
        return [self.item.read(source) for _ in range(source.spend(size))]

    @cython.cfunc
    def write_content(self, value: Any, out: _Output) -> cython.void:
        self.write_length(len(value), out)
        for item in value:
            self.item.write(item, out)


@cython.final
@cython.cclass
class _Member:
    name: str
    absent: Any
    wire: _Type

    def __init__(self, field: Field, wire: _Type) -> None:
        self.name, self.absent, self.wire = sys.intern(field.name), field.absent, wire


@cython.cclass
class _Struct(_Type):
    members: list
    tagged: dict  # the members by their tags, in the tags' order
    known: set  # names that need no look into other versions
    flexible: cython.bint
    nullable: cython.bint
    path: tuple
    find_elsewhere: Callable
    new_message: Callable

    def __init__(self, whole: Field, flexible: cython.bint, path: Any, find_elsewhere: FindElsewhere) -> None:
        fields: Any = whole.type
        members = [(each.tag, _Member(each, _wire_type(each, flexible, path, find_elsewhere))) for each in fields]
        self.members = [member for tag, member in members if tag is None]
        self.tagged = dict(sorted([(tag, member) for tag, member in members if tag is not None]))
        self.known = {each.name for each in fields}
        self.flexible, self.nullable, self.path, self.find_elsewhere = flexible, whole.nullable, path, find_elsewhere
        self.new_message = message_class(fields, path, find_elsewhere)

    @cython.cfunc
    def read(self, source: _Input) -> Any:
        if self.nullable and source.integer(1) < 0:
            return None
        message = self.new_message()
        member: _Member
        for member in self.members:
            setattr(message, member.name, member.wire.read(source))
        if self.flexible:
            _read_tags(source, self.tagged, message)
        return message

    @cython.cfunc
    def write(self, value: Any, out: _Output) -> cython.void:
        if self.nullable:
            out.integer(-1 if value is None else 1, 1)
            if value is None:
                return
        body: dict = value if type(value) is dict else dict(value or {})
        for name in body:
            if name not in self.known:
                if self.find_elsewhere((*self.path, name)) is None:
                    raise KeyError(f"no version of this message has the field {'.'.join((*self.path, name))}")
                self.known.add(name)
        member: _Member
        for member in self.members:
            member.wire.write(body.get(member.name, member.absent), out)
        if self.flexible:
            _write_tags(body, self.tagged, out)


@cython.cfunc
def _read_tags(source: _Input, known: dict, message: Any) -> cython.void:
    for _ in range(source.spend(source.uvarint())):
        member: _Member = known.get(source.uvarint())
        size: int64_t = source.uvarint()
        after: int64_t = source.at + size
        if after > source.held.len:
            raise MalformedMessageError("a tagged field is cut short")
        if member is not None:
            setattr(message, member.name, member.wire.read(source))
            if source.at > after:
                raise MalformedMessageError(f"{member.name} overruns its tag")
        source.at = after


@cython.cfunc
def _write_tags(body: dict, known: dict, out: _Output) -> cython.void:
    count_at: int64_t = len(out.tail)
    out.uvarint(0)
    member: _Member
    for tag, member in known.items():
        if (value := body.get(member.name)) is not None and value != member.absent:
            content: _Output = _Output(bytearray())
            member.wire.write(value, content)
            out.tail[count_at] += 1
            out.uvarint(tag)
            out.uvarint(len(content.tail))
            out.tail += content.tail


def _wire_type(field: Field, flexible: cython.bint, path: Path, find_elsewhere: FindElsewhere) -> _Type:
    if field.array:
        item = _wire_type(field._replace(array=False, nullable=False), flexible, path, find_elsewhere)
        return _Array(field, flexible, item)
    if isinstance(field.type, tuple):
        return _Struct(field, flexible, (*path, field.name), find_elsewhere)
    if field.type in _INTEGER_WIDTHS:
        return _Integer(_INTEGER_WIDTHS[field.type])
    if field.type in _OTHER_NUMBERS:
        return _OtherNumber(Struct(_OTHER_NUMBERS[field.type]))
    if field.type == "uuid":
        return _Uuid()
    return {"string": _String, "bytes": _Sized, "records": _Records}[field.type](field, flexible)


@cython.final
@cython.cclass
class Codec:
    fields = cython.declare(object, visibility="readonly")
    flexible = cython.declare(cython.bint, visibility="readonly")
    _root: _Struct

    def __init__(self, fields: Fields, *, flexible: bool, find_elsewhere: FindElsewhere = lambda path: None) -> None:
        self.fields, self.flexible = fields, flexible
        self._root = _Struct(Field("", fields), flexible, (), find_elsewhere)

    def encode(self, message: Mapping[str, Any]) -> bytes:
        out: _Output = _Output(bytearray())
        self._root.write(message, out)
        return b"".join(out.parts)

    def decode(self, buffer: Any, position: int64_t = 0, *, max_items: int64_t = sys.maxsize) -> Any:
        return self._root.read(_Input(memoryview(buffer), position, max_items))

    def write_frame(self, header: bytes, tags: cython.bint, message: Mapping[str, Any]) -> list[Any]:
        """Returns the frame in parts: buffers, and whatever stood for large `records`. `tags` end the header."""
        out: _Output = _Output(bytearray(4))
        out.tail += header
        if tags:
            out.uvarint(0)
        self._root.write(message, out)
        size: _Output = _Output(bytearray())
        size.integer(sum([len(part) for part in out.parts]) - 4, 4)
        out.parts[0][:4] = size.tail
        return out.parts

    def read_request(self, frame: memoryview) -> tuple[str, Any]:
        """Returns the client id and the request, from a frame without its size."""
        source: _Input = _Input(frame, _CLIENT_ID_AT, MAX_REQUEST_ITEMS)
        size: int64_t = max(source.integer(2), 0)
        if size > source.held.len - source.at:
            raise MalformedMessageError("the client id is cut short")
        client_id = cython.cast(cython.p_char, source.take(size))[:size].decode("utf-8", "replace")
        if self.flexible:
            _read_tags(source, {}, None)
        return client_id, self._root.read(source)

    def read_response(self, frame: memoryview, tags: cython.bint) -> tuple[int, Any]:
        """Returns the correlation id and the response, from a frame without its size."""
        source: _Input = _Input(frame, 0, sys.maxsize)
        correlation_id = source.integer(4)
        if tags:
            _read_tags(source, {}, None)
        return correlation_id, self._root.read(source)
