"""What has been read from the store, or is on its way."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Coroutine, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from emberlog_broker.tasks import Tasks

T = TypeVar("T")
Load = Callable[[], Coroutine[Any, Any, T]]

_FAILURE_MS = 1000  # how long a failure is given to all who ask, so that they don't flood a store that is down


class NotLoadedError(Exception):
    """Ask again when `task` is done."""

    def __init__(self, task: asyncio.Task[Any]) -> None:
        self.task = task


@dataclass(slots=True)
class _Item:
    task: asyncio.Task[Any]
    size: int
    is_ahead: bool  # loaded before anybody asked for it, and nobody has yet


class Cache:
    """It never waits, so a fetch can serve its other partitions meanwhile. The least recently used items go."""

    def __init__(self, capacity: int, tasks: Tasks) -> None:
        self.size = 0
        self._capacity, self._tasks = capacity, tasks
        self._items: OrderedDict[Hashable, _Item] = OrderedDict()
        self._loading: dict[asyncio.Task[Any], int] = {}  # sizes, the oldest first

    def get(self, key: Hashable, size: int, load: Load[T]) -> T:
        """Raises `NotLoadedError`, or what the load raised."""
        if key not in self._items and self._is_busy:
            raise NotLoadedError(next(iter(self._loading)))
        item = self._items.get(key) or self._start(key, size, load)
        self._items.move_to_end(key)
        item.is_ahead = False
        if not item.task.done():
            raise NotLoadedError(item.task)
        if error := item.task.exception():
            raise error.with_traceback(None)
        loaded: T = item.task.result()
        return loaded

    def load_ahead(self, key: Hashable, size: int, load: Load[T]) -> None:
        """Such loads get half of the room, or with many readers they would push each other out unread."""
        ahead = (item.size for item in self._items.values() if item.is_ahead)
        if not (key in self._items or self._is_busy) and sum(ahead) < self._capacity / 2:
            self._start(key, size, load)

    def expire(self, key: Hashable) -> None:
        if item := self._items.get(key):
            self._tasks.call_later(_FAILURE_MS, self._drop, key, item)

    @property
    def _is_busy(self) -> bool:
        """Loads under way can't be dropped, so more of them would push out what their own readers need next."""
        return sum(self._loading.values()) >= self._capacity / 4

    def _start(self, key: Hashable, size: int, load: Load[T]) -> _Item:
        for old_key, old in list(self._items.items()) if self.size + size > self._capacity else ():
            if old.task.done():
                self._drop(old_key, old)
                if self.size + size <= self._capacity:
                    break
        item = self._items[key] = _Item(self._tasks.track(load()), size, is_ahead=True)
        item.task.add_done_callback(partial(self._on_done, key))
        self.size += size
        self._loading[item.task] = size
        return item

    def _on_done(self, key: Hashable, task: asyncio.Task[Any]) -> None:
        del self._loading[task]
        if task.cancelled() or task.exception():
            self.expire(key)

    def _drop(self, key: Hashable, item: _Item) -> None:
        if self._items.get(key) is item:
            self.size -= self._items.pop(key).size


async def when_loaded(read: Callable[[], T]) -> T:
    """Calls `read` again until all that it needs is in the cache."""
    while True:
        try:
            return read()
        except NotLoadedError as pending:
            await asyncio.wait([pending.task])
