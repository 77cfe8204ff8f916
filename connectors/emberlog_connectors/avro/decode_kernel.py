# cython: boundscheck=True, wraparound=False, cdivision=True
# mypy: disable-error-code="import-untyped, untyped-decorator, valid-type, misc"
"""The steps that read Avro's bytes into columns. framed/columns_kernel.py runs them, and says what a step must do."""

from typing import Any

import cython
from cython.cimports.emberlog_connectors.framed.columns_kernel import Column, Source, Step
from cython.cimports.libc.string import memcpy

from emberlog_connectors.framed.columns_kernel import BadRecordError

MAX_OFFSET = cython.declare(cython.longlong, 2**31 - 1)
MAX_DECIMAL_SIZE = cython.declare(cython.longlong, 64)
SIZED, REST = -1, -2  # in place of a fixed size: a length comes first; the value runs to the record's end


@cython.cfunc
@cython.inline
@cython.exceptval(-1)
def _size(source: Source, declared: cython.longlong, path: str) -> cython.longlong:
    if declared != -1:
        return declared if declared >= 0 else source.left
    declared = source.number(path)
    if declared < 0:
        raise BadRecordError(path, f"the length {declared} is negative")
    return declared


@cython.cclass
class Refuse(Step):
    problem: str

    def __init__(self, path: str, problem: str) -> None:
        self.path, self.problem = path, problem

    @cython.cfunc
    @cython.exceptval(-1)
    def run(self, source: Source) -> cython.int:
        raise BadRecordError(self.path, self.problem)


@cython.cclass
class Skip(Step):
    """Passes over a number (with no size given) or over bytes."""

    is_number: cython.bint
    size: cython.longlong

    def __init__(self, path: str, size: int | None) -> None:
        self.path, self.is_number, self.size = path, size is None, size or 0

    @cython.cfunc
    @cython.exceptval(-1)
    def run(self, source: Source) -> cython.int:
        if self.is_number:
            source.number(self.path)
        else:
            source.take(_size(source, self.size, self.path), self.path)
        return 0


@cython.cclass
class Boolean(Step):
    @cython.cfunc
    @cython.exceptval(-1)
    def run(self, source: Source) -> cython.int:
        byte: cython.uchar = source.take(1, self.path)[0]
        if byte > 1:
            raise BadRecordError(self.path, f"the byte {byte} is not a boolean")
        self.column.append()[0] = byte
        return 0


@cython.cclass
class Integer(Step):
    """An int or a long within -limit-1..limit, changed to the column's unit and stored as an integer or a real."""

    limit: cython.longlong
    multiplier: cython.longlong
    divisor: cython.longlong
    as_real: cython.bint

    def __init__(self, path: str, column: Column, limit: int, multiplier: int, divisor: int, as_real: bool) -> None:
        self.path, self.column, self.limit = path, column, limit
        self.multiplier, self.divisor, self.as_real = multiplier, divisor, as_real

    @cython.cfunc
    @cython.exceptval(-1)
    def run(self, source: Source) -> cython.int:
        value: cython.longlong = source.number(self.path)
        if value > self.limit or value < -self.limit - (self.multiplier == 1):
            raise BadRecordError(self.path, f"{value} is out of range")
        if self.divisor > 1:
            if value % self.divisor:
                raise BadRecordError(self.path, f"{value} is finer than the reader's unit of time")
            value //= self.divisor
        value *= self.multiplier
        slot: cython.p_char = self.column.append()
        if self.as_real and self.column.width == 4:
            cython.cast(cython.p_float, slot)[0] = value
        elif self.as_real:
            cython.cast(cython.p_double, slot)[0] = value
        elif self.column.width == 4:
            cython.cast(cython.p_int, slot)[0] = cython.cast(cython.int, value)
        else:
            cython.cast(cython.p_longlong, slot)[0] = value
        return 0


@cython.cclass
class Real(Step):
    size: cython.longlong

    def __init__(self, path: str, column: Column, size: int) -> None:
        self.path, self.column, self.size = path, column, size

    @cython.cfunc
    @cython.exceptval(-1)
    def run(self, source: Source) -> cython.int:
        start: cython.p_const_uchar = source.take(self.size, self.path)
        single: cython.float = 0
        if self.size == self.column.width:
            memcpy(self.column.append(), start, self.size)
        else:
            memcpy(cython.address(single), start, 4)
            cython.cast(cython.p_double, self.column.append())[0] = single
        return 0


@cython.cclass
class Bytes(Step):
    size: cython.longlong
    is_text: cython.bint

    def __init__(self, path: str, column: Column, size: int, is_text: bool) -> None:
        self.path, self.column, self.size, self.is_text = path, column, size, is_text

    @cython.cfunc
    @cython.exceptval(-1)
    def run(self, source: Source) -> cython.int:
        size: cython.longlong = _size(source, self.size, self.path)
        start: cython.p_const_uchar = (
            source.take_text(size, self.path) if self.is_text else source.take(size, self.path)
        )
        return self.column.append_bytes(start, size)


@cython.cclass
class Decimal(Step):
    """Moves the point by `shift` digits, exactly or not at all. Values beyond 64 bits take Python's integers."""

    size: cython.longlong
    multiplier: Any
    divisor: Any
    bound: Any
    quick_bound: cython.longlong
    quick_multiplier: cython.longlong
    misfit: str

    def __init__(self, path: str, column: Column, size: int, shift: int, precision: int, misfit: str) -> None:
        self.path, self.column, self.size, self.misfit = path, column, size, misfit
        ten: Any = 10  # keeps the powers out of C
        self.multiplier, self.divisor = ten ** max(shift, 0), ten ** min(max(-shift, 0), 200)
        self.bound = ten**precision
        if 0 <= shift < min(precision, 18):
            self.quick_bound, self.quick_multiplier = ten ** (min(precision, 18) - shift), self.multiplier

    @cython.cfunc
    @cython.exceptval(-1)
    def run(self, source: Source) -> cython.int:
        size: cython.longlong = _size(source, self.size, self.path)
        start: cython.p_const_uchar = source.take(size, self.path)
        while size > 8 and start[0] == (0xFF if start[1] > 0x7F else 0):
            start += 1
            size -= 1
        value: cython.longlong = cython.cast(cython.schar, start[0]) if size else 0
        index: cython.longlong
        if size <= 8:
            for index in range(1, size):
                value = value * 256 + start[index]
            if -self.quick_bound < value < self.quick_bound:
                halves: cython.p_longlong = cython.cast(cython.p_longlong, self.column.append())
                halves[0], halves[1] = value * self.quick_multiplier, -1 if value < 0 else 0
                return 0
        if size > MAX_DECIMAL_SIZE:
            raise BadRecordError(self.path, self.misfit)
        wide, lost = divmod(int.from_bytes(start[:size], "big", signed=True) * self.multiplier, self.divisor)
        if lost or abs(wide) >= self.bound:
            raise BadRecordError(self.path, self.misfit)
        encoded: bytes = wide.to_bytes(16, "little", signed=True)
        memcpy(self.column.append(), cython.cast(cython.p_char, encoded), 16)
        return 0


@cython.cclass
class Constant(Step):
    """Runs a step over bytes that come from the schema: a default, or an enum's symbol."""

    step: Step
    encoded: bytes
    source: Source

    def __init__(self, step: Step, encoded: bytes) -> None:
        self.step, self.encoded, self.source = step, encoded, Source()

    @cython.cfunc
    @cython.exceptval(-1)
    def run(self, source: Source) -> cython.int:
        self.source.open(self.encoded, len(self.encoded))
        return self.step.run(self.source)


@cython.cclass
class Choice(Step):
    """Reads the index of a union's branch or an enum's symbol, and runs that step."""

    steps: list[Step]

    def __init__(self, path: str, steps: list[Step]) -> None:
        self.path, self.steps = path, steps

    @cython.cfunc
    @cython.exceptval(-1)
    def run(self, source: Source) -> cython.int:
        index: cython.longlong = source.number(self.path)
        if not 0 <= index < len(self.steps):
            raise BadRecordError(self.path, f"the index {index} is not among the {len(self.steps)} choices")
        return cython.cast(Step, self.steps[index]).run(source)


@cython.cclass
class Struct(Step):
    """With no column, this and `Blocks` serve to skip a value."""

    steps: list[Step]

    def __init__(self, column: Any, steps: list[Step]) -> None:
        self.column, self.steps = column, steps

    @cython.cfunc
    @cython.exceptval(-1)
    def run(self, source: Source) -> cython.int:
        for step in self.steps:
            cython.cast(Step, step).run(source)
        if self.column is not None:
            self.column.length += 1
        return 0


@cython.cclass
class Blocks(Step):
    """An array or a map. Items may take no bytes at all, so each is charged `cost` against the record's budget."""

    item: Step
    cost: cython.longlong

    def __init__(self, path: str, column: Any, item: Step, cost: int) -> None:
        self.path, self.column, self.item, self.cost = path, column, item, max(cost, 1)

    @cython.cfunc
    @cython.exceptval(-1)
    def run(self, source: Source) -> cython.int:
        count: cython.longlong = source.number(self.path)
        while count:
            if count < 0:
                source.number(self.path)  # the block's size in bytes
                count = -max(count, -MAX_OFFSET)
            if count >= MAX_OFFSET or count * self.cost > source.budget:
                raise BadRecordError(self.path, f"{count} items are too many for a record of this size")
            source.budget -= count * self.cost
            while count:
                self.item.run(source)
                count -= 1
            count = source.number(self.path)
        return 0 if self.column is None else self.column.append_offset()
