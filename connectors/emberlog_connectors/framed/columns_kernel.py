# cython: boundscheck=True, wraparound=False
# mypy: disable-error-code="import-untyped, valid-type, no-untyped-def, no-untyped-call, has-type"
"""Runs a format's steps over framed records, and gathers their values in Arrow-layout columns.

Every read is bounded by `Source.left`, and every write goes through `Buffer.claim`. A step appends
exactly one value to its column or raises BadRecordError, and the record is then cut off again. The classes' fields and
signatures are in columns_kernel.pxd.
"""

from collections.abc import Callable
from typing import Any

import cython
from cython.cimports.cpython.bytearray import PyByteArray_AS_STRING, PyByteArray_Resize
from cython.cimports.libc.string import memcmp, memcpy, memset

from emberlog_connectors.framed.frames import schema_id_of

EXPANSION = cython.declare(cython.longlong, 1024)  # bytes of array items that one byte of a record may decode to
MAX_OFFSET = cython.declare(cython.longlong, 2**31 - 1)
HIGH_BITS = cython.declare(cython.ulonglong, 0x8080808080808080)  # ASCII has none of them


class BadRecordError(Exception):
    """Its arguments are the field's path and the problem."""


class Buffer:
    def __init__(self) -> None:
        self.storage, self.size = bytearray(), 0
        self.grow()

    def grow(self):
        PyByteArray_Resize(self.storage, 2 * self.size + 64)
        self.start, self.capacity = PyByteArray_AS_STRING(self.storage), len(self.storage)
        return 0

    def claim(self, count):
        self.size += count
        if self.size > self.capacity:
            self.grow()
        return self.start + self.size - count

    def release(self) -> bytearray:
        filled, self.storage = self.storage, bytearray()
        PyByteArray_Resize(filled, self.size)
        self.size = 0
        self.grow()
        return filled


class Column:
    """Values of `width` bytes each; or, with `has_offsets`, the end of each value in `data` or in the one child."""

    def __init__(self, width: int = 0, has_offsets: bool = False, children: Any = ()) -> None:
        self.width, self.has_offsets, self.children = 4 if has_offsets else width, has_offsets, list(children)
        self.values, self.data, self.nulls, self.length = Buffer(), Buffer(), Buffer(), 0
        self.release()

    def release(self) -> tuple[int, bytearray, bytearray, bytearray]:
        """Hand over the length, the null flags, the values or offsets and the data, and start again empty."""
        filled = self.length, self.nulls.release(), self.values.release(), self.data.release()
        self.length = 0
        if self.has_offsets:
            memset(self.values.claim(4), 0, 4)
        return filled

    def append(self):
        self.length += 1
        return self.values.claim(self.width)

    def append_offset(self):
        end: cython.longlong = cython.cast(Column, self.children[0]).length if self.children else self.data.size
        if end > MAX_OFFSET:
            raise OverflowError
        cython.cast(cython.p_int, self.append())[0] = cython.cast(cython.int, end)
        return 0

    def append_bytes(self, start, size):
        memcpy(self.data.claim(size), start, size)
        return self.append_offset()

    def append_null(self):
        gap: cython.longlong = self.length - self.nulls.size
        memset(self.nulls.claim(gap), 0, gap)
        self.nulls.claim(1)[0] = 1
        if self.has_offsets:
            return self.append_offset()
        memset(self.append(), 0, self.width)
        child: Column
        for child in self.children:
            child.append_null()
        return 0

    def truncate(self, length):
        self.length = length = min(length, self.length)
        self.nulls.size = min(self.nulls.size, length)
        self.values.size = (length + self.has_offsets) * self.width
        if self.has_offsets:
            length = cython.cast(cython.p_int, self.values.start)[length]
            self.data.size = min(self.data.size, length)
        child: Column
        for child in self.children:
            child.truncate(length)
        return 0


class Source:
    def open(self, start, size):
        self.position, self.left, self.budget = start, size, EXPANSION * size
        return 0

    def take(self, count, path):
        if count < 0 or count > self.left:
            raise BadRecordError(path, f"truncated: it needs {count} bytes and {self.left} are left")
        self.left -= count
        self.position += count
        return self.position - count

    def take_text(self, count, path):
        start: cython.p_const_uchar = self.take(count, path)
        seen: cython.ulonglong = 0
        word: cython.ulonglong = 0
        index: cython.longlong
        if count < 8:
            for index in range(count):
                seen |= start[index]
        else:
            memcpy(cython.address(seen), start + count - 8, 8)
            for index in range(0, count - 8, 8):
                memcpy(cython.address(word), start + index, 8)
                seen |= word
        if seen & HIGH_BITS:
            try:
                start[:count].decode("utf-8")
            except UnicodeDecodeError:
                raise BadRecordError(path, "the string is not valid UTF-8") from None
        return start

    def varint(self, path):
        bits: cython.ulonglong = 0
        byte: cython.ulonglong
        index: cython.int
        for index in range(10):
            if index >= self.left:
                raise BadRecordError(path, "truncated: the record ends before this value does")
            byte = self.position[index]
            bits |= (byte & 0x7F) << (7 * index)
            if byte < (0x80 if index < 9 else 2):
                self.left -= index + 1
                self.position += index + 1
                return bits
        raise BadRecordError(path, "a number is longer than 64 bits")

    def number(self, path):
        """Reads a varint in zigzag form."""
        bits: cython.ulonglong = self.varint(path)
        return cython.cast(cython.longlong, bits >> 1) ^ -cython.cast(cython.longlong, bits & 1)


class Step:
    """Appends a null. The other steps are its subclasses."""

    def __init__(self, path: str, column: Column) -> None:
        self.path, self.column = path, column

    def run(self, source):
        return self.column.append_null()


def decode(
    data: cython.const[cython.uchar][::1],
    offsets: cython.const[cython.longlong][::1],
    present: cython.const[cython.uchar][::1],
    root: Column,
    step_by_id: Callable[[Any], Step],
) -> dict[int, tuple[str, str]]:
    """Append a value or a null to `root` for each record, and return the path and problem of each bad one."""
    problems = {}
    source: Source = Source()
    step: Step = Step("", root)
    last_frame: cython.p_const_uchar = cython.NULL
    row: cython.Py_ssize_t
    for row in range(len(present)):
        if not present[row]:
            root.append_null()
            continue
        if not 0 <= offsets[row] <= offsets[row + 1] <= len(data):
            raise ValueError("the binary array's offsets lie outside its data")
        try:
            size: cython.longlong = offsets[row + 1] - offsets[row]
            frame_size: cython.longlong = 17 if size and data[offsets[row]] else 5
            if size < frame_size or data[offsets[row]] > 1:
                raise BadRecordError("", "bad framing: a record must start with a zero byte and a 4-byte schema id")
            source.open(cython.address(data[offsets[row]]), size)
            frame: cython.p_const_uchar = source.take(frame_size, "")
            if not last_frame or frame[0] != last_frame[0] or memcmp(frame, last_frame, frame_size):
                step = step_by_id(schema_id_of(frame[:frame_size]))
                last_frame = frame
            step.run(source)
            if source.left:
                raise BadRecordError("", f"{source.left} bytes follow the end of the value")
        except BadRecordError as error:
            problems[row] = error.args
            root.truncate(row)
            root.append_null()
    return problems
