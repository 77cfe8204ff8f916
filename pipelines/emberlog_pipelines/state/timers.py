"""A queue of items in order of time, spread over pages so that a round's cost does not grow with its length.

The page with the queue's name lists the leaves, each by the least item that belongs in it. A leaf is a sorted list.
"""

from bisect import bisect_left, bisect_right, insort
from operator import itemgetter

import msgspec

from emberlog_pipelines.state.store import Store, load, save

Item = tuple[int, bytes]

ITEMS_DECODER = msgspec.msgpack.Decoder(list[Item])

_LEAF_ITEMS = 512


class _Directory(msgspec.Struct, array_like=True):
    leaves: list[tuple[Item, int]] = []  # with the number of each one's page; none is empty
    free: list[int] = []  # a store can't delete a page, so an emptied one is used again


_DIRECTORY_DECODER = msgspec.msgpack.Decoder(_Directory)


class TimeQueue:
    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name = store, name
        self._directory = load(store, name, _DIRECTORY_DECODER) or _Directory()
        self._leaves: dict[int, list[Item]] = {}
        self._changed: set[int] = set()

    @property
    def earliest(self) -> int | None:
        return self._leaf(0)[0][0] if self._directory.leaves else None

    def add(self, item: Item) -> None:
        if not self._directory.leaves:
            return self._new_leaf(0, [item])
        index = self._index_for(item)
        insort(items := self._changing(index), item)
        if item < self._directory.leaves[index][0]:
            self._directory.leaves[index] = item, self._directory.leaves[index][1]
        if len(items) > _LEAF_ITEMS:
            self._new_leaf(index + 1, items[_LEAF_ITEMS // 2 :])
            del items[_LEAF_ITEMS // 2 :]
        return None

    def discard(self, item: Item) -> None:
        if self._directory.leaves:
            index = self._index_for(item)
            at = bisect_left(items := self._leaf(index), item)
            if items[at : at + 1] == [item]:
                self._delete(index, at, at + 1)

    def take_before(self, time: float, most: int | None = None) -> list[bytes]:
        taken: list[bytes] = []
        while self._directory.leaves and len(taken) != most:
            items = self._leaf(0)
            if not (count := bisect_left(items, time, key=itemgetter(0))):
                break
            count = count if most is None else min(count, most - len(taken))
            taken += (content for _, content in items[:count])
            self._delete(0, 0, count)
        return taken

    def flush(self) -> None:
        for page in self._changed:
            save(self._store, f"{self._name}/{page}", self._leaves[page])
        if self._changed:
            save(self._store, self._name, self._directory)

    def _index_for(self, item: Item) -> int:
        return max(bisect_right(self._directory.leaves, item, key=itemgetter(0)) - 1, 0)

    def _leaf(self, index: int) -> list[Item]:
        page = self._directory.leaves[index][1]
        if page not in self._leaves:
            self._leaves[page] = load(self._store, f"{self._name}/{page}", ITEMS_DECODER) or []
        return self._leaves[page]

    def _changing(self, index: int) -> list[Item]:
        self._changed.add(self._directory.leaves[index][1])
        return self._leaf(index)

    def _new_leaf(self, index: int, items: list[Item]) -> None:
        leaves, free = self._directory.leaves, self._directory.free
        page = free.pop() if free else len(leaves)
        leaves.insert(index, (items[0], page))
        self._leaves[page] = items
        self._changed.add(page)

    def _delete(self, index: int, start: int, end: int) -> None:
        del (items := self._changing(index))[start:end]
        if not items:
            self._directory.free.append(self._directory.leaves.pop(index)[1])
