"""The cleaner's per-record work: remember each key's latest offset, and copy the records that survive.

The map holds a 128-bit SipHash-1-3 of each key in place of the key, so an entry takes 24 bytes whatever the key's
size. The hash's secret is random: nobody can craft two keys that would erase each other.
"""

# Cython checks the C types, which mypy cannot read.
# mypy: disable-error-code="import-untyped, untyped-decorator, valid-type"
# mypy: disable-error-code="attr-defined, no-any-return"

import os

import cython
from cython.cimports.emberlog_common.kafka.records.cursor_kernel import (
    Cursor,
    Field,
    RawRecord,
    next_record,
    open_cursor,
    varint_size,
    wrapping_add,
    write_varint,
)
from cython.cimports.libc.stdint import INT64_MIN, int64_t, uint8_t, uint64_t
from cython.cimports.libc.stdlib import calloc, free
from cython.cimports.libc.string import memcpy

from emberlog_common.kafka.records.batch import BatchHeader, read_body, require_crc
from emberlog_common.kafka.records.compression import Buffer
from emberlog_common.kafka.records.cursor_kernel import malformed

# `next_offset` is the key's latest offset plus one, so that zeroed memory is an empty slot.
Slot = cython.struct(low=uint64_t, high=uint64_t, next_offset=int64_t)

_GROWTH = 8
_FIRST_SLOTS = 8192


@cython.final
@cython.cclass
class OffsetMap:
    """Key -> latest offset. Grows on need to `max_bytes` at most, about 30 a key. For one thread at a time."""

    _slots: cython.pointer[Slot]
    _capacity: int64_t
    _max_capacity: int64_t
    _size: int64_t
    _secret: uint64_t[2]

    def __init__(self, max_bytes: int) -> None:
        # While it grows, the old table and the new one exist together.
        self._max_capacity = max(2, max_bytes * _GROWTH // (_GROWTH + 1) // cython.sizeof(Slot))
        self._secret[0], self._secret[1] = (int.from_bytes(os.urandom(8)) for _ in range(2))
        self._grow()

    def __dealloc__(self) -> None:
        free(self._slots)

    def __len__(self) -> int:
        return self._size

    def get(self, key: bytes) -> int | None:
        next_offset: int64_t = self._next_offset(Field(key, len(key)))
        return next_offset - 1 if next_offset else None

    def put_batch(self, buffer: Buffer, position: int, header: BatchHeader, start_offset: int64_t) -> int | None:
        """Add the records from `start_offset` on. Returns the first offset that did not fit, or None if all did."""
        if header.is_control or not header.record_count:
            return None
        require_crc(buffer, position, header)
        view: cython.const[cython.uchar][::1] = read_body(buffer, position, header)
        cursor: Cursor = open_cursor(view)
        record = cython.declare(RawRecord)
        entry = cython.declare(Slot)
        base_offset: int64_t = header.base_offset
        while cursor.position < cursor.end:
            if not next_record(cython.address(cursor), cython.address(record)):
                raise malformed(base_offset)
            offset: int64_t = wrapping_add(base_offset, record.offset_delta)
            if record.key.size < 0 or offset < max(start_offset, 0):
                continue
            entry = _hash(self._secret, record.key)
            entry.next_offset = wrapping_add(offset, 1)
            slot: cython.pointer[Slot] = _find(self._slots, self._capacity, entry)
            if not slot.next_offset:
                if (self._size + 1) * 10 > self._capacity * 9:  # so a probe always ends at an empty slot
                    if self._capacity == self._max_capacity:
                        return offset
                    self._grow()
                    slot = _find(self._slots, self._capacity, entry)
                self._size += 1
            slot[0] = entry
        return None

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _next_offset(self, key: Field) -> int64_t:
        return _find(self._slots, self._capacity, _hash(self._secret, key)).next_offset

    @cython.cfunc
    def _grow(self) -> None:
        capacity: int64_t = self._max_capacity
        while capacity > _FIRST_SLOTS and capacity // _GROWTH > self._capacity:
            capacity //= _GROWTH
        slots = cython.cast(cython.pointer[Slot], calloc(capacity, cython.sizeof(Slot)))
        if not slots:
            raise MemoryError
        index: int64_t
        with cython.nogil:
            for index in range(self._capacity):
                if self._slots[index].next_offset:
                    _find(slots, capacity, self._slots[index])[0] = self._slots[index]
        free(self._slots)
        self._slots, self._capacity = slots, capacity


@cython.nonecheck(True)
def keep_latest(
    body: Buffer, header: BatchHeader, offset_map: OffsetMap, map_end: int64_t, drop_tombstones: cython.bint
) -> tuple[bytearray, int, int, bool]:
    """The surviving records, their count, their largest timestamp, and whether a tombstone is among them."""
    view: cython.const[cython.uchar][::1] = body
    cursor: Cursor = open_cursor(view)
    record = cython.declare(RawRecord)
    kept = bytearray(view.shape[0])
    output: cython.pointer[uint8_t] = kept
    base_offset: int64_t = header.base_offset
    base_timestamp: int64_t = header.base_timestamp
    max_timestamp: int64_t = INT64_MIN
    size: int64_t = 0
    seen: int64_t = 0
    count: int64_t = 0
    has_tombstone: cython.bint = False
    while cursor.position < cursor.end:
        start = cursor.position
        if not next_record(cython.address(cursor), cython.address(record)):
            raise malformed(base_offset)
        seen += 1
        offset: int64_t = wrapping_add(base_offset, record.offset_delta)
        if offset < map_end and (
            record.key.size < 0
            or offset < wrapping_add(offset_map._next_offset(record.key), -1)
            or (drop_tombstones and record.value.size < 0)
        ):
            continue
        memcpy(output + size, start, cursor.position - start)
        size += cursor.position - start
        count += 1
        has_tombstone |= record.value.size < 0
        max_timestamp = max(max_timestamp, wrapping_add(base_timestamp, record.timestamp_delta))
    if seen != header.record_count:
        raise malformed(base_offset)
    del kept[size:]
    return kept, count, max_timestamp, has_tombstone


def rebase_timestamps(body: Buffer, header: BatchHeader, base_timestamp: int64_t) -> bytearray:
    """The same records, with their timestamp deltas counted from `base_timestamp` and not from the header's."""
    view: cython.const[cython.uchar][::1] = body
    cursor: Cursor = open_cursor(view)
    record = cython.declare(RawRecord)
    # A record takes at least 7 bytes, and grows by at most 9 for its delta and 1 for its length.
    rebased = bytearray(view.shape[0] + view.shape[0] // 7 * 10)
    start: cython.pointer[uint8_t] = rebased
    output: cython.pointer[uint8_t] = start
    shift: int64_t = wrapping_add(header.base_timestamp, wrapping_add(~base_timestamp, 1))
    while cursor.position < cursor.end:
        if not next_record(cython.address(cursor), cython.address(record)):
            raise malformed(header.base_offset)
        delta: int64_t = wrapping_add(record.timestamp_delta, shift)
        output = write_varint(output, 1 + varint_size(delta) + record.tail.size)
        output = write_varint(output + 1, delta)
        memcpy(output, record.tail.data, record.tail.size)
        output += record.tail.size
    del rebased[output - start :]
    return rebased


@cython.cfunc
@cython.nogil
@cython.cdivision(True)
@cython.exceptval(check=False)
def _find(slots: cython.pointer[Slot], capacity: uint64_t, entry: Slot) -> cython.pointer[Slot]:
    """The slot that holds the entry's hash, or the empty one where it belongs."""
    index: uint64_t = entry.low % capacity
    while slots[index].next_offset and (slots[index].low != entry.low or slots[index].high != entry.high):
        index = index + 1 if index + 1 < capacity else 0
    return slots + index


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _hash(secret: cython.pointer[uint64_t], key: Field) -> Slot:
    state = cython.declare(uint64_t[4])
    digest = cython.declare(Slot)
    state[0] = secret[0] ^ cython.cast(uint64_t, 0x736F6D6570736575)
    state[1] = secret[1] ^ cython.cast(uint64_t, 0x646F72616E646F6D) ^ 0xEE
    state[2] = secret[0] ^ cython.cast(uint64_t, 0x6C7967656E657261)
    state[3] = secret[1] ^ cython.cast(uint64_t, 0x7465646279746573)
    at: int64_t
    index: int64_t
    for at in range(0, key.size + 1, 8):
        word: uint64_t = 0 if at + 8 <= key.size else cython.cast(uint64_t, key.size) << 56
        for index in range(min(8, key.size - at)):
            word |= cython.cast(uint64_t, key.data[at + index]) << 8 * index
        state[3] ^= word
        _mix(state, 1)
        state[0] ^= word
    state[2] ^= 0xEE
    digest.low = _mix(state, 3)
    state[1] ^= 0xDD
    digest.high = _mix(state, 3)
    digest.next_offset = 0
    return digest


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _mix(state: cython.pointer[uint64_t], rounds: cython.int) -> uint64_t:
    _: cython.int
    for _ in range(rounds):
        state[0] += state[1]
        state[1] = _rotate(state[1], 13) ^ state[0]
        state[2] += state[3]
        state[3] = _rotate(state[3], 16) ^ state[2]
        state[0] = _rotate(state[0], 32) + state[3]
        state[3] = _rotate(state[3], 21) ^ state[0]
        state[2] += state[1]
        state[1] = _rotate(state[1], 17) ^ state[2]
        state[2] = _rotate(state[2], 32)
    return state[0] ^ state[1] ^ state[2] ^ state[3]


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _rotate(word: uint64_t, bits: cython.int) -> uint64_t:
    return word << bits | word >> (64 - bits)
