"""The interface to the pages of a bucket's state, their names, and the format version that each page starts with.

A map is a page with its name, which gives its extent, and the pages NAME/0, NAME/1 and so on, which hold its entries.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol, TypeVar

import msgspec

from emberlog_common.errors import StateError

FORMAT_VERSION = 1

WAITING_MAP = "waiting/records"
DEADLINES_QUEUE = "timers/deadlines"
DEFERRED_QUEUE = "timers/deferred"

_STAMP_PAGE = "stamp"
_MEMORY_BYTES = 128 << 20
_MEMORY_STORES = 8

T = TypeVar("T")


class Store(Protocol):
    """One bucket's named pages. Each call may cost a round trip to the JVM."""

    def get(self, name: str, /) -> bytes | None: ...

    def __setitem__(self, name: str, page: bytes, /) -> None: ...


class BufferedStore:
    """Reads each page from the store beneath at most once, and writes it at `flush`, if it has changed."""

    def __init__(self, beneath: Store, known: dict[str, bytes | None] | None = None) -> None:
        self._beneath, self._read = beneath, {} if known is None else known
        self._written: dict[str, bytes] = {}

    def get(self, name: str, /) -> bytes | None:
        if name not in self._read:
            self._read[name] = self._beneath.get(name)
        return self._read[name]

    def __setitem__(self, name: str, page: bytes, /) -> None:
        if name not in self._read or self._read[name] != page:
            self._read[name] = self._written[name] = page

    def flush(self) -> None:
        for name, page in self._written.items():
            self._beneath[name] = page


class PageMemory:
    """Keeps pages from one batch to the next, since fetching them from the JVM is most of a small batch's work.

    Each batch leaves a new random stamp in its store, and what it knew is kept under that stamp. So nothing is taken
    from memory after a batch that failed, or that another process ran.
    """

    def __init__(self) -> None:
        self._by_stamp: dict[bytes | None, dict[str, bytes | None]] = {}

    @contextmanager
    def batch(self, store: Store) -> Iterator[Store]:
        known = self._by_stamp.pop(load_bytes(store, _STAMP_PAGE), {})
        buffered = BufferedStore(store, known)
        yield buffered
        buffered.flush()
        save_bytes(store, _STAMP_PAGE, stamp := os.urandom(16))
        self._by_stamp[stamp] = known
        self._forget_oldest()

    def _forget_oldest(self) -> None:
        excess = sum(len(page or b"") for known in self._by_stamp.values() for page in known.values()) - _MEMORY_BYTES
        for stamp, known in list(self._by_stamp.items()):
            while known and (excess > 0 or len(self._by_stamp) > _MEMORY_STORES):
                excess -= len(known.popitem()[1] or b"")
            if not known:
                del self._by_stamp[stamp]


def seen_map(topic: str) -> str:
    return f"seen/{topic}"


def route_map(topic: str) -> str:
    return f"route/{topic}"


def early_map(topic: str) -> str:
    return f"early/{topic}"


def lookup_map(topic: str) -> str:
    return f"lookup/{topic}"


def keyed_map(validator: str) -> str:
    return f"keyed/{validator}"


def pool_map(validator: str, field: str) -> str:
    return f"pool/{validator}/{field}"


def map_of(page: str) -> str | None:
    """Returns the map whose entries a page holds, if any. No topic, validator or field has a slash in its name."""
    return page.rpartition("/")[0] if page.count("/") == (3 if page.startswith("pool/") else 2) else None


def save(store: Store, name: str, content: object) -> None:
    save_bytes(store, name, msgspec.msgpack.encode(content))


def load(store: Store, name: str, decoder: msgspec.msgpack.Decoder[T]) -> T | None:
    content = load_bytes(store, name)
    return None if content is None else decoder.decode(content)


def save_bytes(store: Store, name: str, content: bytes) -> None:
    store[name] = bytes([FORMAT_VERSION]) + content


def load_bytes(store: Store, name: str) -> bytes | None:
    page = store.get(name)
    if page is None:
        return None
    if page[0] != FORMAT_VERSION:
        raise StateError(
            f"the checkpoint's state has format {page[0]} and this Emberlog reads {FORMAT_VERSION}: upgrade"
        )
    return page[1:]
