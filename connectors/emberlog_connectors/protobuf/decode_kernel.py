# cython: boundscheck=True, wraparound=False, cdivision=True
# mypy: disable-error-code="import-untyped, untyped-decorator, valid-type, misc, no-any-return, assignment"
"""Reads Protobuf's bytes into the columns of framed/columns_kernel.py.

A message's fields come in any order, and any number of times: the last scalar counts, messages merge, and a member of a
oneof displaces the others. So each field has a slot. `feed` takes one occurrence, and `finish` appends the outcome to
the column once the record, or the item of a list, has ended. Only a list's items are appended as they come.
"""

from collections.abc import Callable
from typing import Any

import cython
from cython.cimports.emberlog_connectors.framed.columns_kernel import Column, Source, Step
from cython.cimports.libc.string import memcpy

from emberlog_connectors.framed.columns_kernel import BadRecordError

VARINT = cython.declare(cython.int, 0)
FIXED64 = cython.declare(cython.int, 1)
DELIMITED = cython.declare(cython.int, 2)
GROUP = cython.declare(cython.int, 3)
GROUP_END = cython.declare(cython.int, 4)
FIXED32 = cython.declare(cython.int, 5)

MAX_NESTING = cython.declare(cython.int, 100)  # of unknown groups and of indexes. Google's parsers stop there too
MAX_TAG = cython.declare(cython.ulonglong, 2**32 - 1)  # as a literal, it would be compared as a Python object
LISTED_NUMBERS = cython.declare(cython.longlong, 256)  # a field with a higher number is found in a dictionary
# Items are not counted ahead, so a record fills its budget before it is refused. These keep that budget small.
BASE_BUDGET = cython.declare(cython.longlong, 32 * 2**20)
BUDGET_PER_BYTE = cython.declare(cython.longlong, 64)


@cython.cclass
class Slot:
    """A field that makes its record bad by being there. The other slots are its subclasses."""

    path: str
    column: Column
    problem: str
    wire: cython.int  # an occurrence of another wire type is passed over. With -1, every type is taken
    seen: cython.bint  # it has been fed since its message began
    cost = cython.declare(cython.longlong, visibility="public")  # the bytes that a value takes in the columns
    oneof = cython.declare(cython.int, visibility="public")  # its oneof in the message, counted from 1
    # Two members that differ in this could both be set by their writer. It is 0 for a field that the writer lacks.
    written_oneof = cython.declare(cython.int, visibility="public")
    was_repeated = cython.declare(cython.bint, visibility="public")  # for the writer, and it is not for the reader
    is_nullable = cython.declare(cython.bint, visibility="public")
    is_required = cython.declare(cython.bint, visibility="public")

    def __init__(self, path: str, column: Any, problem: str) -> None:
        self.path, self.column, self.problem, self.wire = path, column, problem, -1

    @cython.cfunc
    @cython.exceptval(-1)
    def feed(self, source: Source, tag: cython.longlong) -> cython.int:
        raise BadRecordError(self.path, self.problem)

    @cython.cfunc
    @cython.exceptval(-1)
    def finish(self, source: Source) -> cython.int:
        """Appends the value, which is the default if the slot was not seen."""
        return self.column.append_null()


@cython.cclass
class Number(Slot):
    """Reads `size` bits as the writer meant them, and refuses a value that is not within the reader's `bounds`."""

    size: cython.int
    is_signed: cython.bint
    is_zigzag: cython.bint
    low: cython.longlong
    high: cython.ulonglong
    default: cython.ulonglong
    bits: cython.ulonglong

    def __init__(
        self, path: str, column: Any, wire: int, size: int, is_signed: bool, is_zigzag: bool, bounds: Any, default: Any
    ) -> None:
        self.path, self.column, self.wire, self.size = path, column, wire, size
        self.is_signed, self.is_zigzag, self.default = is_signed, is_zigzag, default % 2**64
        self.low, self.high = bounds

    @cython.cfunc
    @cython.exceptval(-1)
    def feed(self, source: Source, tag: cython.longlong) -> cython.int:
        bits: cython.ulonglong = 0
        if self.wire == VARINT:
            bits = _varint(source, self.path)
        else:
            memcpy(cython.address(bits), source.take(self.size // 8, self.path), self.size // 8)
        if self.size < 64:
            bits = bits != 0 if self.size == 1 else cython.cast(cython.uint, bits)
        if self.is_zigzag:
            bits = (bits >> 1) ^ -(bits & 1)
        elif self.is_signed and self.size == 32:
            bits = cython.cast(cython.longlong, cython.cast(cython.int, bits))
        signed: cython.longlong = cython.cast(cython.longlong, bits)
        if signed < self.low if self.is_signed and signed < 0 else bits > self.high:
            raise BadRecordError(self.path, f"{signed if self.is_signed else int(bits)} is out of range")
        self.bits = bits
        return 0

    @cython.cfunc
    @cython.exceptval(-1)
    def finish(self, source: Source) -> cython.int:
        bits: cython.ulonglong = self.bits if self.seen else self.default
        target: cython.p_char = self.column.append()
        if self.column.width == 1:
            target[0] = cython.cast(cython.char, bits)
        elif self.column.width == 4:
            cython.cast(cython.p_uint, target)[0] = cython.cast(cython.uint, bits)
        else:
            cython.cast(cython.p_ulonglong, target)[0] = bits
        if self.column.width == 16:  # a decimal, which holds an unsigned 64-bit number
            cython.cast(cython.p_ulonglong, target)[1] = 0
        return 0


@cython.cclass
class Symbol(Number):
    """An enum's value as its name, or as its number in digits if the reader has no name for it."""

    names = cython.declare(dict, visibility="public")

    @cython.cfunc
    @cython.exceptval(-1)
    def finish(self, source: Source) -> cython.int:
        number: Any = cython.cast(cython.longlong, self.bits if self.seen else self.default)
        name: bytes = self.names.get(number) or str(number).encode()
        source.budget -= len(name)  # text from the schema, which the record's size does not bound
        return self.column.append_bytes(name, len(name))


@cython.cclass
class Bytes(Slot):
    is_text: cython.bint
    default: bytes
    start: cython.p_const_uchar
    size: cython.longlong

    def __init__(self, path: str, column: Column, is_text: bool, default: bytes) -> None:
        self.path, self.column, self.wire, self.is_text, self.default = path, column, DELIMITED, is_text, default

    @cython.cfunc
    @cython.exceptval(-1)
    def feed(self, source: Source, tag: cython.longlong) -> cython.int:
        self.size = _length(source, self.path)
        self.start = source.take_text(self.size, self.path) if self.is_text else source.take(self.size, self.path)
        return 0

    @cython.cfunc
    @cython.exceptval(-1)
    def finish(self, source: Source) -> cython.int:
        if self.seen:
            return self.column.append_bytes(self.start, self.size)
        source.budget -= len(self.default)
        return self.column.append_bytes(self.default, len(self.default))


@cython.cclass
class Converted(Slot):
    """A message that becomes one text. `convert` takes its occurrences, and raises ValueError if they make none."""

    convert: Any
    parts: list[bytes]

    def __init__(self, path: str, column: Column, convert: Callable[[list[bytes]], bytes]) -> None:
        self.path, self.column, self.wire, self.convert = path, column, DELIMITED, convert

    @cython.cfunc
    @cython.exceptval(-1)
    def feed(self, source: Source, tag: cython.longlong) -> cython.int:
        size: cython.longlong = _length(source, self.path)
        self.parts = self.parts if self.seen else []
        self.parts.append(source.take(size, self.path)[:size])
        return 0

    @cython.cfunc
    @cython.exceptval(-1)
    def finish(self, source: Source) -> cython.int:
        try:
            text: bytes = self.convert(self.parts if self.seen else [])
        except ValueError as error:
            raise BadRecordError(self.path, str(error)) from None
        return self.column.append_bytes(text, len(text))


@cython.cclass
class Repeated(Slot):
    """A list or a map. Numbers may come packed or one by one, whatever the schema says."""

    item: Slot

    def __init__(self, path: str, column: Column, item: Slot) -> None:
        self.path, self.column, self.item = path, column, item
        self.wire = item.wire if item.wire in (DELIMITED, GROUP) else -1

    @cython.cfunc
    @cython.exceptval(-1)
    def feed(self, source: Source, tag: cython.longlong) -> cython.int:
        if self.item.wire == -1 or self.item.wire == tag & 7:
            return self.add(source, tag)
        if tag & 7 != DELIMITED:
            return _skip(source, tag, self.path, 0)
        after: cython.longlong = _enter(source, self.path)
        while source.left:
            self.add(source, tag)
        source.left = after
        return 0

    @cython.cfunc
    @cython.exceptval(-1)
    def add(self, source: Source, tag: cython.longlong) -> cython.int:
        _charge(source, self.item)
        self.item.seen = False
        self.item.feed(source, tag)
        self.item.seen = True
        return self.item.finish(source)

    @cython.cfunc
    @cython.exceptval(-1)
    def finish(self, source: Source) -> cython.int:
        return self.column.append_offset()


@cython.cclass
class Message(Slot):
    """A struct. A wrapper such as Int32Value shares its column with its one field."""

    slots: list[Any]  # with a class here, Cython would check each item that it takes out
    by_number: dict[int, Slot]
    listed: list[Any]  # the slot, or None, of each low number
    members: list[Any]  # the slot, or None, that is set in each oneof

    def __init__(self, path: str, column: Column, wire: int, by_number: dict[int, Slot]) -> None:
        self.path, self.column, self.wire, self.by_number = path, column, wire, by_number
        self.slots = list(by_number.values())
        self.listed = [by_number.get(number) for number in range(min(max(by_number, default=0) + 1, LISTED_NUMBERS))]
        self.members = [None] * max([slot.oneof for slot in self.slots], default=0)

    @cython.cfunc
    @cython.exceptval(-1)
    def feed(self, source: Source, tag: cython.longlong) -> cython.int:
        if self.wire == GROUP:
            return self.read(source, tag + 1)
        after: cython.longlong = _enter(source, self.path)
        self.read(source, 0)
        source.left = after
        return 0

    @cython.final
    @cython.cfunc
    @cython.exceptval(-1)
    def begin(self) -> cython.int:
        for slot in self.slots:
            cython.cast(Slot, slot).seen = False
        for index in range(len(self.members)):
            self.members[index] = None
        return 0

    @cython.final
    @cython.cfunc
    @cython.exceptval(-1)
    def read(self, source: Source, end_tag: cython.longlong) -> cython.int:
        """Feeds the slots up to `end_tag`, or with none to the source's end."""
        if not self.seen:
            self.begin()
        while source.left or end_tag:
            tag: cython.longlong = _tag(source, self.path)
            if tag == end_tag:
                break
            found = self.listed[tag >> 3] if tag >> 3 < len(self.listed) else self.by_number.get(tag >> 3)
            slot: Slot = cython.cast(Slot, found)
            if found is None or (slot.wire != tag & 7 and slot.wire != -1):
                _skip(source, tag, self.path, 0)
                continue
            if slot.was_repeated and slot.seen:
                raise BadRecordError(slot.path, "the writer's list has several items, and the reader's field holds one")
            if slot.oneof:
                self.choose(source, slot)
            slot.feed(source, tag)
            slot.seen = True
        return 0

    @cython.cfunc
    @cython.exceptval(-1)
    def choose(self, source: Source, slot: Slot) -> cython.int:
        former: Slot = self.members[slot.oneof - 1]
        if former is not None and former is not slot:
            if former.written_oneof and slot.written_oneof and former.written_oneof != slot.written_oneof:
                raise BadRecordError(slot.path, f"{former.path} is set too, and the reader has both in one oneof")
            _charge(source, former)
            former.seen = False
            former.column.truncate(former.column.length)  # drops the items that its lists have gathered
        self.members[slot.oneof - 1] = slot
        return 0

    @cython.cfunc
    @cython.exceptval(-1)
    def finish(self, source: Source) -> cython.int:
        if not self.seen:
            self.begin()
        length: cython.longlong = self.column.length
        for each in self.slots:
            slot: Slot = cython.cast(Slot, each)
            if slot.seen or not (slot.is_nullable or slot.is_required):
                slot.finish(source)
            elif slot.is_required:
                raise BadRecordError(slot.path, "it is required, and missing")
            else:
                slot.column.append_null()
        self.column.length = length + 1
        return 0


@cython.cclass
class Time(Message):
    """A Timestamp or a Duration, in microseconds. Its slots are the seconds and the nanoseconds, with no columns."""

    @cython.cfunc
    @cython.exceptval(-1)
    def finish(self, source: Source) -> cython.int:
        seconds: Number = self.slots[0] if self.seen and cython.cast(Slot, self.slots[0]).seen else None
        nanos: Number = self.slots[1] if self.seen and cython.cast(Slot, self.slots[1]).seen else None
        micros: cython.longlong = 0 if seconds is None else cython.cast(cython.longlong, seconds.bits) * 1_000_000
        micros += 0 if nanos is None else cython.cast(cython.longlong, nanos.bits) // 1000
        cython.cast(cython.p_longlong, self.column.append())[0] = micros
        return 0


@cython.cclass
class Record(Step):
    """Reads the indexes that end a frame, and then the message. `message_at` may raise BadRecordError."""

    message_at: Any
    first: Message  # that of the indexes (0,), which a single zero stands for

    def __init__(self, message_at: Callable[[tuple[int, ...]], Message]) -> None:
        self.message_at = message_at

    @cython.cfunc
    @cython.exceptval(-1)
    def run(self, source: Source) -> cython.int:
        count: cython.longlong = source.number("")
        if not 0 <= count <= MAX_NESTING:
            raise BadRecordError("", f"bad framing: it claims {count} message indexes")
        if not count and self.first is None:
            self.first = self.message_at((0,))
        message: Message = self.message_at(tuple([source.number("") for _ in range(count)])) if count else self.first
        source.budget = min(source.budget, BASE_BUDGET + BUDGET_PER_BYTE * source.left)
        message.seen = False
        message.read(source, 0)
        message.seen = True
        return message.finish(source)


@cython.cfunc
@cython.inline
@cython.exceptval(0xFFFFFFFFFFFFFFFF, check=True)
def _varint(source: Source, path: str) -> cython.ulonglong:
    """Most tags and lengths take one byte, and that is read with no call into the other module."""
    if source.left <= 0 or source.position[0] > 0x7F:
        return source.varint(path)
    byte: cython.uchar = source.position[0]
    source.left -= 1
    source.position += 1
    return byte


@cython.cfunc
@cython.inline
@cython.exceptval(-1)
def _tag(source: Source, path: str) -> cython.longlong:
    tag: cython.ulonglong = _varint(source, path)
    if not 8 <= tag <= MAX_TAG:
        raise BadRecordError(path, f"{tag >> 3} is not a field's number")
    return tag


@cython.cfunc
@cython.inline
@cython.exceptval(-1)
def _length(source: Source, path: str) -> cython.longlong:
    length: cython.ulonglong = _varint(source, path)
    if length > cython.cast(cython.ulonglong, source.left):
        raise BadRecordError(path, f"truncated: it needs {length} bytes and {source.left} are left")
    return length


@cython.cfunc
@cython.inline
@cython.exceptval(-1)
def _enter(source: Source, path: str) -> cython.longlong:
    """Confines the source to a value that starts with its length, and returns how many bytes are left after it."""
    length: cython.longlong = _length(source, path)
    after: cython.longlong = source.left - length
    source.left = length
    return after


@cython.cfunc
@cython.inline
@cython.exceptval(-1)
def _charge(source: Source, slot: Slot) -> cython.int:
    source.budget -= slot.cost
    if source.budget < 0:
        raise BadRecordError(slot.path, "the items are too many for a record of this size")
    return 0


@cython.cfunc
@cython.exceptval(-1)
def _skip(source: Source, tag: cython.longlong, path: str, depth: cython.int) -> cython.int:
    wire: cython.int = tag & 7
    if wire == VARINT:
        source.varint(path)
    elif wire in (FIXED64, FIXED32, DELIMITED):
        source.take(_length(source, path) if wire == DELIMITED else 8 if wire == FIXED64 else 4, path)
    elif wire != GROUP:
        raise BadRecordError(
            path, "a group ends that did not begin" if wire == GROUP_END else f"{wire} is no wire type"
        )
    elif depth == MAX_NESTING:
        raise BadRecordError(path, f"groups are nested more than {MAX_NESTING} levels deep")
    else:
        inner: cython.longlong = _tag(source, path)
        while inner != tag + 1:
            _skip(source, inner, path, depth + 1)
            inner = _tag(source, path)
    return 0
