"""A map from text to bytes, spread over pages by linear hashing.

A batch reads and writes only the pages that it touches, so its cost does not grow with the map. A page is cleared of
expired entries whenever it is written; new keys reach every page, so a map whose entries expire stops growing.

A page is searched and rewritten as bytes. Each entry is a header of little-endian numbers, its key, and its value.
"""

# Cython checks the C types, which mypy cannot read.
# mypy: disable-error-code="import-untyped, untyped-decorator, valid-type"
# mypy: disable-error-code="no-any-return, type-arg, attr-defined"

import sys
from collections import defaultdict
from datetime import timedelta
from typing import Any
from zlib import crc32

import cython
import msgspec
from cython.cimports.libc.stdint import int64_t, uint32_t
from cython.cimports.libc.string import memcmp, memcpy

from emberlog_common.errors import StateError
from emberlog_pipelines.state.clock import LogClock
from emberlog_pipelines.state.store import Store, load, load_bytes, save, save_bytes

assert sys.byteorder == "little"

PAGE_BYTES = 16384
_NEVER = 0x7FFF_FFFF_FFFF_FFFF
_EXTENT_DECODER = msgspec.msgpack.Decoder(tuple[int, int])

# `deadline` is the last log time at which the entry holds, and `source` the partition whose time that is.
Header = cython.struct(deadline=int64_t, hash=uint32_t, source=uint32_t, key_size=uint32_t, value_size=uint32_t)


@cython.cclass
class PagedMap:
    _store: Any
    _name: str
    _clock: Any
    _ttl: Any
    _page_count: int64_t
    _span: int64_t  # the least power of two above the page count
    _size: int64_t
    _pages: dict
    _changes: dict  # key -> (value or None, source, deadline)

    def __init__(self, store: Store, name: str, clock: LogClock, ttl: timedelta | None = None) -> None:
        self._store, self._name, self._clock = store, name, clock
        self._ttl = None if ttl is None else ttl // timedelta(milliseconds=1)
        page_count, self._size = load(store, name, _EXTENT_DECODER) or (1, 0)
        self._page_count, self._span = page_count, 1 << page_count.bit_length()
        self._pages, self._changes = {}, {}

    def get(self, key: Any) -> bytes | None:
        change: tuple | None = self._changes.get(key)
        if change is not None:
            return None if change[2] < self._clock.now else change[0]
        encoded: bytes = key.encode()
        hash: uint32_t = _hash(encoded)
        return _find(self._page(self._number(hash)), hash, encoded, self._clock.now)

    def put(self, key: Any, value: bytes | None) -> None:
        """None deletes the key."""
        deadline = _NEVER if self._ttl is None else min(self._clock.now + self._ttl, _NEVER)
        self._changes[key] = value, self._clock.source, deadline

    def flush(self) -> None:
        if not self._changes:
            return
        by_page = defaultdict(list)
        for key, change in self._changes.items():
            encoded: bytes = key.encode()
            hash: uint32_t = _hash(encoded)
            by_page[self._number(hash)].append((hash, encoded, change))
        for number, changes in by_page.items():
            before = self._page(number)
            after = self._pages[number] = _rewrite(before, changes, None if self._ttl is None else self._clock.latest)
            self._size += len(after) - len(before)
        changed = set(by_page)
        while self._size > self._page_count * PAGE_BYTES:
            changed.update(self._split())
        for number in changed:
            save_bytes(self._store, f"{self._name}/{number}", self._pages[number])
        save(self._store, self._name, (self._page_count, self._size))
        self._changes.clear()

    @cython.cfunc
    def _number(self, hash: uint32_t) -> int64_t:
        number: int64_t = hash & (self._span - 1)
        return number if number < self._page_count else number - self._span // 2

    @cython.cfunc
    def _page(self, number: Any) -> bytes:
        page = self._pages.get(number)
        if page is None:
            page = self._pages[number] = load_bytes(self._store, f"{self._name}/{number}") or b""
        return page

    @cython.cfunc
    def _split(self) -> tuple:
        old, new = self._page_count - self._span // 2, self._page_count
        self._pages[old], self._pages[new] = _divide(self._page(old), self._span // 2)
        self._page_count += 1
        if self._page_count == self._span:
            self._span *= 2
        return old, new


@cython.cfunc
def _hash(key: bytes) -> uint32_t:
    """The low bits chose the bucket, so they are alike for all keys here."""
    return crc32(key) >> 10


@cython.cfunc
def _find(page: bytes, hash: uint32_t, key: bytes, now: int64_t) -> object:
    header = cython.declare(Header)
    start: cython.Py_ssize_t = _locate(page, hash, key, cython.address(header))
    if start < 0 or header.deadline < now:
        return None
    start += cython.sizeof(Header) + header.key_size
    return page[start : start + header.value_size]


@cython.cfunc
def _rewrite(page: bytes, changes: list, latest: list | None) -> bytes:
    """A change is (hash, key, (value or None, source, deadline)). With each source's `latest` time, the expired go."""
    header = cython.declare(Header)
    is_replaced: bytearray = bytearray(len(page))
    for hash, key, _ in changes:
        position: cython.Py_ssize_t = _locate(page, hash, key, cython.address(header))
        if position >= 0:
            is_replaced[position] = 1
    parts: list = []
    kept_from: cython.Py_ssize_t = 0
    start: cython.Py_ssize_t = 0
    while start < len(page):
        end: cython.Py_ssize_t = _read_header(page, start, cython.address(header))
        if is_replaced[start] or _has_expired(header, latest):
            parts.append(page[kept_from:start])
            kept_from = end
        start = end
    parts.append(page[kept_from:])
    for hash, key, (value, source, deadline) in changes:
        if value is not None:
            header = Header(deadline, hash, source, len(key), len(value))
            if not _has_expired(header, latest):
                parts += (cython.cast(cython.p_char, cython.address(header))[: cython.sizeof(Header)], key, value)
    return b"".join(parts)


@cython.cfunc
def _divide(page: bytes, bit: uint32_t) -> tuple:
    """The entries whose hash lacks the bit, and those whose hash has it."""
    header = cython.declare(Header)
    staying: list = []
    moving: list = []
    start: cython.Py_ssize_t = 0
    while start < len(page):
        end: cython.Py_ssize_t = _read_header(page, start, cython.address(header))
        (moving if header.hash & bit else staying).append(page[start:end])
        start = end
    return b"".join(staying), b"".join(moving)


@cython.cfunc
def _locate(page: bytes, hash: uint32_t, key: bytes, header: cython.pointer[Header]) -> cython.Py_ssize_t:
    """Where the key's entry starts, or -1."""
    data: cython.p_const_char = page
    wanted: cython.p_const_char = key
    start: cython.Py_ssize_t = 0
    while start < len(page):
        end: cython.Py_ssize_t = _read_header(page, start, header)
        may_match: cython.bint = header.hash == hash and header.key_size == len(key)
        if may_match and memcmp(data + start + cython.sizeof(Header), wanted, header.key_size) == 0:
            return start
        start = end
    return -1


@cython.cfunc
@cython.inline
def _read_header(page: bytes, start: cython.Py_ssize_t, header: cython.pointer[Header]) -> cython.Py_ssize_t:
    """Returns where the entry ends."""
    data: cython.p_const_char = page
    end: cython.Py_ssize_t = start + cython.sizeof(Header)
    if end <= len(page):
        memcpy(header, data + start, cython.sizeof(Header))
        end += cython.cast(cython.Py_ssize_t, header.key_size) + header.value_size
    if end > len(page):
        raise StateError("a page of the checkpoint's state is damaged: restore the checkpoint, or rebuild it")
    return end


@cython.cfunc
@cython.inline
def _has_expired(header: Header, latest: list | None) -> cython.bint:
    return latest is not None and header.deadline < cython.cast(int64_t, latest[header.source])
