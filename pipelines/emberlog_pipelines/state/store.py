"""The interface to the pages of a bucket's state, and the format version that each page starts with."""

from typing import Protocol, TypeVar

import msgspec

from emberlog_common.errors import StateError

FORMAT_VERSION = 1

T = TypeVar("T")


class Store(Protocol):
    """One bucket's named pages. Each call may cost a round trip to the JVM."""

    def get(self, name: str, /) -> bytes | None: ...

    def __setitem__(self, name: str, page: bytes, /) -> None: ...


class BufferedStore:
    """Reads each page from the store beneath at most once, and writes it once, at `flush`."""

    def __init__(self, beneath: Store) -> None:
        self._beneath = beneath
        self._read: dict[str, bytes | None] = {}
        self._written: dict[str, bytes] = {}

    def get(self, name: str, /) -> bytes | None:
        if name not in self._read:
            self._read[name] = self._beneath.get(name)
        return self._read[name]

    def __setitem__(self, name: str, page: bytes, /) -> None:
        self._read[name] = self._written[name] = page

    def flush(self) -> None:
        for name, page in self._written.items():
            self._beneath[name] = page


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
