"""A reserving validator's state. A pool is opened for one record, and its changes are kept or dropped as a whole."""

import dataclasses
import typing
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from emberlog_pipelines.state.clock import LogClock
from emberlog_pipelines.state.codec_kernel import StateCodec
from emberlog_pipelines.state.map_kernel import PagedMap
from emberlog_pipelines.state.store import Store, pool_map
from emberlog_pipelines.state.table_kernel import Entries, StateMap
from emberlog_pipelines.state.table_kernel import OpenPool as OpenPool

V = TypeVar("V")
D = TypeVar("D")


class Table(Entries, Generic[V]):
    """A field of a pool that maps text to values, which may be changed in place. It may hold millions of them.

    Only the entries that a record touches are read, so a table can't be listed. It has a dict's `[]` and `in`, and
    `get`, `setdefault` and `pop`, which take a `key` and a `default`. A key that is not text raises TypeError.

    >>> from dataclasses import dataclass, field
    >>> @dataclass
    ... class Warehouse:
    ...     units: Table[int] = field(default_factory=Table)
    >>> Warehouse().units.setdefault("mug", 3)
    3
    """

    __slots__ = ()
    # Without this, Python would iterate by calling __getitem__ with 0, 1, 2...
    __iter__ = None

    if TYPE_CHECKING:

        def __getitem__(self, key: str) -> V: ...
        def __setitem__(self, key: str, value: V) -> None: ...
        def setdefault(self, key: str, default: V) -> V: ...
        def pop(self, key: str, default: D) -> V | D: ...
        @overload  # type: ignore[override]
        def get(self, key: str) -> V | None: ...
        @overload
        def get(self, key: str, default: D) -> V | D: ...
        def get(self, key: str, default: Any = None) -> Any: ...


class PoolLayout:
    """How each field of a pool's dataclass is stored: a table entry by entry, any other field whole."""

    def __init__(self, owner: str, declared: type) -> None:
        self.owner, self.declared = owner, declared
        hints = typing.get_type_hints(declared)
        self.tables: set[str] = set()
        self.codecs: dict[str, StateCodec] = {}
        for field in dataclasses.fields(declared):
            hint = hints[field.name]
            if Table in (hint, typing.get_origin(hint)):
                self.tables.add(field.name)
                (hint,) = typing.get_args(hint) or (Any,)
            self.codecs[field.name] = StateCodec(owner, hint)


class Pools:
    """One validator's pools in one bucket. Each field has pages of its own, so a large one does not slow the others."""

    def __init__(self, layout: PoolLayout, store: Store, clock: LogClock) -> None:
        self.declared = layout.declared
        self.maps = {
            name: StateMap(PagedMap(store, pool_map(layout.owner, name), clock), codec)
            for name, codec in layout.codecs.items()
        }
        self.fields = [(name, Table if name in layout.tables else None, states) for name, states in self.maps.items()]
