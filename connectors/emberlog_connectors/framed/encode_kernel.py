# cython: boundscheck=True, wraparound=False
# mypy: disable-error-code="import-untyped, untyped-decorator, valid-type"
"""Runs a tree of steps over Arrow-layout buffers and writes Avro or Protobuf bytes.

Reads go through bounds-checked views, and writes through `Output.reserve`.
"""

import cython
from cython.cimports.cpython.bytearray import PyByteArray_AS_STRING, PyByteArray_Resize
from cython.cimports.libc.string import memcpy, memmove

SIZED, REST = -1, -2  # in place of a fixed size: a length comes first; the value runs to the record's end


class BadValueError(Exception):
    """Its arguments are the field's path and the problem; `encode` adds the row."""


@cython.final
@cython.cclass
class Output:
    storage: bytearray
    start: cython.p_char
    size: cython.longlong
    capacity: cython.longlong

    def __init__(self) -> None:
        self.storage = bytearray()
        self.reserve(1)

    @cython.cfunc
    @cython.inline
    def reserve(self, count: cython.longlong) -> cython.p_char:
        if self.size + count > self.capacity:
            PyByteArray_Resize(self.storage, 2 * (self.size + count) + 4096)
            self.start, self.capacity = PyByteArray_AS_STRING(self.storage), len(self.storage)
        return self.start + self.size

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1)
    def number(self, value: cython.longlong) -> cython.int:
        return self.varint((cython.cast(cython.ulonglong, value) << 1) ^ (value >> 63))

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1)
    def varint(self, bits: cython.ulonglong) -> cython.int:
        target: cython.p_char = self.reserve(10)
        used: cython.int = 0
        while bits > 0x7F:
            target[used] = bits & 0x7F | 0x80
            bits >>= 7
            used += 1
        target[used] = bits
        self.size += used + 1
        return 0

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1)
    def copy(self, start: cython.p_const_uchar, count: cython.longlong) -> cython.int:
        memcpy(self.reserve(count), start, count)
        self.size += count
        return 0


@cython.cclass
class Step:
    """Writes the same bytes for every row. The other steps are its subclasses."""

    path: str
    constant: bytes

    def __init__(self, constant: bytes) -> None:
        self.constant = constant

    @cython.cfunc
    @cython.exceptval(-1)
    def run(self, output: Output, row: cython.Py_ssize_t) -> cython.int:
        return output.copy(self.constant, len(self.constant))


@cython.cclass
class Refuse(Step):
    problem: str

    def __init__(self, path: str, problem: str) -> None:
        self.path, self.problem = path, problem

    @cython.cfunc
    @cython.exceptval(-1)
    def run(self, output: Output, row: cython.Py_ssize_t) -> cython.int:
        raise BadValueError(self.path, self.problem)


@cython.cclass
class Integer(Step):
    values: cython.const[cython.longlong][::1]
    is_zigzag: cython.bint

    def __init__(self, values: cython.const[cython.longlong][::1], is_zigzag: bool = True) -> None:
        self.values, self.is_zigzag = values, is_zigzag

    @cython.cfunc
    @cython.exceptval(-1)
    def run(self, output: Output, row: cython.Py_ssize_t) -> cython.int:
        return output.number(self.values[row]) if self.is_zigzag else output.varint(self.values[row])


@cython.cclass
class Verbatim(Step):
    """A value of a fixed size, whose bytes are written as Arrow has them. `values` has a row for each."""

    values: cython.const[cython.uchar][:, ::1]

    def __init__(self, values: cython.const[cython.uchar][:, ::1]) -> None:
        self.values = values

    @cython.cfunc
    @cython.exceptval(-1)
    def run(self, output: Output, row: cython.Py_ssize_t) -> cython.int:
        return output.copy(cython.address(self.values[row, 0]), self.values.shape[1])


@cython.cclass
class Bytes(Step):
    offsets: cython.const[cython.longlong][::1]
    data: cython.const[cython.uchar][::1]
    size: cython.longlong

    def __init__(
        self, path: str, offsets: cython.const[cython.longlong][::1], data: cython.const[cython.uchar][::1], size: int
    ) -> None:
        self.path, self.offsets, self.data, self.size = path, offsets, data, size

    @cython.cfunc
    @cython.exceptval(-1)
    def run(self, output: Output, row: cython.Py_ssize_t) -> cython.int:
        start: cython.longlong = self.offsets[row]
        end: cython.longlong = self.offsets[row + 1]
        if not 0 <= start <= end <= self.data.shape[0]:
            raise BadValueError(self.path, "the array's offsets lie outside its data")
        if self.size == -1:
            output.number(end - start)
        elif self.size >= 0 and self.size != end - start:
            raise BadValueError(self.path, f"the value has {end - start} bytes and the schema fixes {self.size}")
        return output.copy(cython.address(self.data[start]), end - start) if end > start else 0


@cython.cclass
class Decimal(Step):
    """`values` has a row of 16 little-endian bytes for each."""

    values: cython.const[cython.uchar][:, ::1]
    size: cython.longlong

    def __init__(self, path: str, values: cython.const[cython.uchar][:, ::1], size: int) -> None:
        if values.shape[1] != 16:
            raise ValueError("a decimal has 16 bytes")
        self.path, self.values, self.size = path, values, size

    @cython.cfunc
    @cython.exceptval(-1)
    def run(self, output: Output, row: cython.Py_ssize_t) -> cython.int:
        value: cython.p_const_uchar = cython.address(self.values[row, 0])
        sign: cython.uchar = 0xFF if value[15] > 0x7F else 0
        needed: cython.longlong = 16
        while needed > 1 and value[needed - 1] == sign and (value[needed - 2] ^ sign) < 0x80:
            needed -= 1
        size: cython.longlong = needed if self.size < 0 else self.size
        if needed > size:
            raise BadValueError(self.path, f"the decimal needs more than {size} bytes")
        if self.size == -1:
            output.number(size)
        target: cython.p_char = output.reserve(size)
        index: cython.longlong
        for index in range(size):
            target[size - 1 - index] = value[index] if index < needed else sign
        output.size += size
        return 0


@cython.cclass
class Choice(Step):
    """Runs the step that `choices` names for the row; for a union it first writes that index."""

    choices: cython.const[cython.int][::1]
    steps: list[Step]
    is_union: cython.bint

    def __init__(self, choices: cython.const[cython.int][::1], steps: list[Step], is_union: bool) -> None:
        self.choices, self.steps, self.is_union = choices, steps, is_union

    @cython.cfunc
    @cython.exceptval(-1)
    def run(self, output: Output, row: cython.Py_ssize_t) -> cython.int:
        choice: cython.int = self.choices[row]
        if self.is_union:
            output.number(choice)
        return cython.cast(Step, self.steps[choice]).run(output, row)


@cython.cclass
class Sequence(Step):
    steps: list[Step]

    def __init__(self, steps: list[Step]) -> None:
        self.steps = steps

    @cython.cfunc
    @cython.exceptval(-1)
    def run(self, output: Output, row: cython.Py_ssize_t) -> cython.int:
        for step in self.steps:
            cython.cast(Step, step).run(output, row)
        return 0


@cython.cclass
class Block(Step):
    """A row's items. Avro has their count before them and a zero after them, and Protobuf has neither."""

    offsets: cython.const[cython.longlong][::1]
    item: Step
    is_counted: cython.bint

    def __init__(self, offsets: cython.const[cython.longlong][::1], item: Step, is_counted: bool = True) -> None:
        self.offsets, self.item, self.is_counted = offsets, item, is_counted

    @cython.cfunc
    @cython.exceptval(-1)
    def run(self, output: Output, row: cython.Py_ssize_t) -> cython.int:
        index: cython.Py_ssize_t
        if self.is_counted and self.offsets[row + 1] > self.offsets[row]:
            output.number(self.offsets[row + 1] - self.offsets[row])
        for index in range(self.offsets[row], self.offsets[row + 1]):
            self.item.run(output, index)
        return output.number(0) if self.is_counted else 0


@cython.cclass
class Delimited(Step):
    """Puts the length of what a step writes before it, as Protobuf does."""

    body: Step

    def __init__(self, body: Step) -> None:
        self.body = body

    @cython.cfunc
    @cython.exceptval(-1)
    def run(self, output: Output, row: cython.Py_ssize_t) -> cython.int:
        start: cython.longlong = output.size
        output.varint(0)  # most lengths take one byte, and then the body stays where it is
        self.body.run(output, row)
        length: cython.longlong = output.size - start - 1
        width: cython.longlong = 1
        while length >> 7 * width:
            width += 1
        if width > 1:
            output.reserve(width)
            memmove(output.start + start + width, output.start + start + 1, length)
        output.size = start
        output.varint(length)
        output.size += length
        return 0


def encode(step: Step, present: cython.const[cython.uchar][::1], offsets: cython.int[::1]) -> bytearray:
    """Write each present row, and note its end in `offsets`."""
    output: Output = Output()
    row: cython.Py_ssize_t = 0
    try:
        for row in range(len(present)):
            if present[row]:
                step.run(output, row)
            if output.size > 2**31 - 1:
                raise BadValueError("", "the batch encodes to more than 2 GiB: use smaller batches")
            offsets[row + 1] = cython.cast(cython.int, output.size)
    except BadValueError as error:
        raise BadValueError(*error.args, row) from None
    PyByteArray_Resize(output.storage, output.size)
    return output.storage
