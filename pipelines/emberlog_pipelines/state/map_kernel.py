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
from cython.cimports.libc.stdlib import calloc, free
from cython.cimports.libc.string import memcmp, memcpy

from emberlog_common.errors import StateError
from emberlog_pipelines.state.clock import LogClock
from emberlog_pipelines.state.store import Store, load, load_bytes, save, save_bytes

assert sys.byteorder == "little"

PAGE_BYTES = 16384
_NEVER = cython.declare(int64_t, 0x7FFF_FFFF_FFFF_FFFF)
_SPREAD = cython.declare(uint32_t, 0x9E37_79B1)  # the hashes in a page share their low bits
_EXTENT_DECODER = msgspec.msgpack.Decoder(tuple[int, int])

# `deadline` is the last log time at which the entry holds, and `source` the partition whose time that is.
Header = cython.struct(deadline=int64_t, hash=uint32_t, source=uint32_t, key_size=uint32_t, value_size=uint32_t)


@cython.final
@cython.cclass
class _Page:
    """A page's bytes, with a hash table of where its entries start."""

    content: bytes
    _starts: cython.pointer[uint32_t]  # each is one more than the start, so that 0 marks a free slot
    _shift: uint32_t

    def __init__(self, content: bytes) -> None:
        header = cython.declare(Header)
        # There are more slots than the smallest possible entries could fill.
        self.content, self._shift = content, 32 - (len(content) // cython.sizeof(Header) + 1).bit_length()
        self._starts = cython.cast(cython.pointer[uint32_t], calloc(2 << 31 - self._shift, cython.sizeof(uint32_t)))
        if not self._starts:
            raise MemoryError
        start: cython.Py_ssize_t = 0
        while start < len(content):
            end: cython.Py_ssize_t = _read_header(content, start, cython.address(header))
            slot: uint32_t = header.hash * _SPREAD
            while self._starts[slot >> self._shift]:
                slot += cython.cast(uint32_t, 1) << self._shift
            self._starts[slot >> self._shift] = start + 1
            start = end

    def __dealloc__(self) -> None:
        free(self._starts)

    @cython.cfunc
    def locate(self, hash: uint32_t, key: bytes, header: cython.pointer[Header]) -> cython.Py_ssize_t:
        """Returns where the key's entry starts, or -1."""
        data: cython.p_const_char = self.content
        wanted: cython.p_const_char = key
        slot: uint32_t = hash * _SPREAD
        while self._starts[slot >> self._shift]:
            start: cython.Py_ssize_t = self._starts[slot >> self._shift] - 1
            _read_header(self.content, start, header)
            may_match: cython.bint = header.hash == hash and header.key_size == len(key)
            if may_match and memcmp(data + start + cython.sizeof(Header), wanted, header.key_size) == 0:
                return start
            slot += cython.cast(uint32_t, 1) << self._shift
        return -1


@cython.final
@cython.cclass
class PagedMap:
    size = cython.declare(int64_t, visibility="readonly")  # in bytes, as of the last flush
    ttl = cython.declare(int64_t, visibility="readonly")  # in milliseconds, or negative for none
    _store: Any
    _name: str
    _clock: Any
    _latest: list | None  # the clock's own list of times, if entries expire
    _page_count: int64_t
    _span: int64_t  # the least power of two above the page count
    _pages: dict
    _changes: dict  # key -> (value or None, deadline, a position in the partition whose time counts)

    def __init__(self, store: Store, name: str, clock: LogClock, ttl: timedelta | None = None) -> None:
        self._store, self._name, self._clock = store, name, clock
        self.ttl = -1 if ttl is None else max(ttl // timedelta(milliseconds=1), 0)
        self._latest = None if ttl is None else clock.latest
        page_count, self.size = load(store, name, _EXTENT_DECODER) or (1, 0)
        self._page_count, self._span = page_count, 1 << page_count.bit_length()
        self._pages, self._changes = {}, {}

    def get(self, key: Any, now: int64_t = -_NEVER) -> bytes | None:
        """An entry has expired once `now` is past its deadline, or the time of the partition that wrote it is."""
        change: tuple | None = self._changes.get(key)
        if change is not None:
            return None if cython.cast(int64_t, change[1]) < now else change[0]
        encoded: bytes = key.encode()
        hash: uint32_t = _hash(encoded)
        return _find(self._page(self._number(hash)), hash, encoded, now, self._latest)

    def put(self, key: Any, value: bytes | None, at: Any = None) -> None:
        """None deletes the key. A ttl counts from `at`, the `Timed` record that made the change."""
        if self.ttl < 0:
            self._changes[key] = value, _NEVER, None
        else:
            now: int64_t = at.time
            self._changes[key] = value, min(now, _NEVER - self.ttl) + self.ttl, at.position

    def restore(self, key: Any, value: bytes, deadline: Any, at: Any) -> None:
        """Takes an entry of another bucket's map. `at` is a position in the partition whose time its deadline is in."""
        self._changes[key] = value, deadline, at

    def flush(self) -> None:
        """Advance the clock first, or expired entries stay for longer."""
        by_page = defaultdict(list)
        topic = partition = source = None
        for key, (value, deadline, at) in self._changes.items():
            if at is not None and (at.partition != partition or at.topic != topic):
                topic, partition = at.topic, at.partition
                source = self._clock.source_of(topic, partition, at.timestamp)
            encoded: bytes = key.encode()
            hash: uint32_t = _hash(encoded)
            by_page[self._number(hash)].append((hash, encoded, value, deadline, source or 0))
        self._changes.clear()
        changed = {}
        for number, changes in by_page.items():
            before = self._page(number)
            after = _rewrite(before, changes, self._latest)
            if after != before.content:
                changed[number] = after
                self.size += len(after) - len(before.content)
        while self.size > self._page_count * PAGE_BYTES:
            self._split(changed)
        self._pages.clear()
        for number, content in changed.items():
            save_bytes(self._store, f"{self._name}/{number}", content)
        if changed:
            save(self._store, self._name, (self._page_count, self.size))

    def page_for(self, key: Any) -> bytes:
        return self._page(self._number(_hash(key.encode()))).content

    @cython.cfunc
    def _number(self, hash: uint32_t) -> int64_t:
        number: int64_t = hash & (self._span - 1)
        return number if number < self._page_count else number - self._span // 2

    @cython.cfunc
    def _page(self, number: Any) -> _Page:
        page = self._pages.get(number)
        if page is None:
            page = self._pages[number] = _Page(load_bytes(self._store, f"{self._name}/{number}") or b"")
        return page

    @cython.cfunc
    def _split(self, changed: dict) -> Any:
        old, new = self._page_count - self._span // 2, self._page_count
        content = changed[old] if old in changed else self._page(old).content
        changed[old], changed[new] = _divide(content, self._span // 2)
        self._page_count += 1
        if self._page_count == self._span:
            self._span *= 2


def entries_of(page: bytes) -> list:
    """Returns each entry's key, value, deadline and source. One that never expires has no source."""
    header = cython.declare(Header)
    entries: list = []
    start: cython.Py_ssize_t = 0
    while start < len(page):
        end: cython.Py_ssize_t = _read_header(page, start, cython.address(header))
        value: cython.Py_ssize_t = end - header.value_size
        source = None if header.deadline == _NEVER else cython.cast(object, header.source)
        entries.append((page[value - header.key_size : value].decode(), page[value:end], header.deadline, source))
        start = end
    return entries


@cython.cfunc
def _hash(key: bytes) -> uint32_t:
    """The low bits chose the bucket, so they are alike for all keys here."""
    return crc32(key) >> 10


@cython.cfunc
def _find(page: _Page, hash: uint32_t, key: bytes, now: int64_t, latest: list | None) -> object:
    header = cython.declare(Header)
    start: cython.Py_ssize_t = page.locate(hash, key, cython.address(header))
    if start < 0 or header.deadline < now or _has_expired(header, latest):
        return None
    start += cython.sizeof(Header) + header.key_size
    return page.content[start : start + header.value_size]


@cython.cfunc
def _rewrite(indexed: _Page, changes: list, latest: list | None) -> bytes:
    """A change is (hash, key, value or None, deadline, source). With each source's `latest` time, the expired go."""
    header = cython.declare(Header)
    page: bytes = indexed.content
    is_replaced: bytearray = bytearray(len(page))
    added: list = []
    key: bytes
    for hash, key, value, deadline, source in changes:
        position: cython.Py_ssize_t = indexed.locate(hash, key, cython.address(header))
        if position >= 0:
            stored: cython.Py_ssize_t = position + cython.sizeof(Header) + header.key_size
            if header.deadline == deadline and page[stored : stored + header.value_size] == value:
                continue
            is_replaced[position] = 1
        if value is not None:
            header = Header(deadline, hash, source, len(key), len(value))
            if not _has_expired(header, latest):
                added += (cython.cast(cython.p_char, cython.address(header))[: cython.sizeof(Header)], key, value)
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
    return b"".join(parts + added)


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
