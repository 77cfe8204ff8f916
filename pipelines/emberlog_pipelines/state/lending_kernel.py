"""The set, dict and list that a validator is lent in place of a large one, so that a record pays for what it touches.

Each has a *kept* twin of snapshots, which no validator sees, and notes where it may differ from that. A *revision*
holds one record's changes. It reaches the twin only when it is applied, so dropping it undoes the record.

Whatever the notes can't describe *spoils* them, and that record pays for a whole copy. A note is taken before its
change is made, as a check may be interrupted anywhere.
"""

# Cython checks the C types, which mypy cannot read.
# mypy: disable-error-code="import-untyped, import-not-found, untyped-decorator"
# mypy: disable-error-code="attr-defined, no-any-return, type-arg, misc, override, operator, arg-type"

from collections.abc import MutableMapping, Sequence
from typing import Any

import cython
from cython.cimports.cpython.sequence import PySequence_Fast_ITEMS
from cython.cimports.libc.string import memcmp


class Revision:
    def __init__(self, lent: Any, changes: Any = None, is_flat: bool = True) -> None:
        self._lent, self._changes, self._is_flat = lent, changes, is_flat

    def applied(self) -> Any:
        if self._changes:
            self._lent._apply(*self._changes)
            self._lent.is_flat &= self._is_flat
            self._changes = None
        return self._lent


class Lent:
    """A subclass has `changes`, which returns what was removed and what was set, or None if it can't tell.

    Its `_apply` takes those to the twin, and its `_catch_up` tries to match the twin where the notes say they differ.
    """

    plain: Any
    kept: Any
    copier: Any
    is_flat: bool  # whether no item can be changed in place; otherwise reading one counts as touching it
    is_out = False  # whether it has been lent since its last revision
    is_spoiled = True

    def __new__(cls, *content: Any, **named: Any) -> Any:
        return cls.plain(*content, **named)  # for code that makes another of the same type, as `asdict` does

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.plain, (self.copy(),)

    @classmethod
    def keeping(cls, kept: Any, copier: Any, is_flat: bool) -> Any:
        lent = cls.plain.__new__(cls)
        lent.kept, lent.copier, lent.is_flat = kept, copier, is_flat
        return lent

    def lend(self) -> Any:
        if self.is_spoiled or not self._catch_up():
            self._fill(self.copier.restore_items(self.kept))
        self._touched: Any = {}  # the keys or places, with new keys in the order that they came
        self._removed: Any = set()
        self.is_spoiled, self.is_out = False, True
        return self

    def _fill(self, content: Any) -> None:
        self.plain.clear(self)
        self.plain.__init__(self, content)


def _spoiling(method: Any, unless_flat: bool = False) -> Any:
    def spoil(self: Any, *arguments: Any, **named: Any) -> Any:
        self.is_spoiled |= not (unless_flat and self.is_flat)
        return method(self, *arguments, **named)

    return spoil


def _exposing(method: Any) -> Any:
    """Wraps a method that hands out any number of items."""
    return _spoiling(method, unless_flat=True)


class _Keyed(Lent):
    """What a set and a dict have in common."""

    def _note_removal(self, key: Any) -> None:
        if key in self:
            self._removed.add(key)
            self._touched.pop(key, None)

    def changes(self) -> Any:
        kept = self.kept
        removed = {key for key in self._removed if key in kept}
        new = [key for key in self._touched if key in removed or key not in kept]
        if len(self) != len(kept) - len(removed) + len(new):
            return None  # it was changed behind its notes, as by set.add(lent, item)
        return removed, self._touched_part()

    def _apply(self, removed: Any, added: Any) -> None:
        for key in removed:
            self._delete(self.kept, key)
        self.kept.update(added)
        self._removed.clear()

    def _catch_up(self) -> bool:
        for key in self._removed:
            if key in self.kept:
                return False  # a dict's key can't be put back in its place
        for key in list(self._touched):
            if key in self.kept:
                self._renew(key)
            elif key in self:
                self._delete(self, key)
        return len(self) == len(self.kept)


class LentSet(_Keyed, set):
    plain, _delete = set, staticmethod(set.remove)
    clear, pop = _spoiling(set.clear), _spoiling(set.pop)
    intersection_update, __iand__ = _spoiling(set.intersection_update), _spoiling(set.__iand__)
    symmetric_difference_update, __ixor__ = _spoiling(set.symmetric_difference_update), _spoiling(set.__ixor__)

    def __repr__(self) -> Any:
        return repr(self.copy())

    def add(self, item: Any, /) -> None:
        if item not in self:
            self._touched[item] = None
        super().add(item)

    def remove(self, item: Any, /) -> None:
        self._note_removal(item)
        super().remove(item)

    def discard(self, item: Any, /) -> None:
        self._note_removal(item)
        super().discard(item)

    def update(self, *others: Any) -> None:
        for other in others:
            for item in other:
                self.add(item)

    def difference_update(self, *others: Any) -> None:
        for other in others:
            for item in list(other):
                self.discard(item)

    def __ior__(self, other: Any) -> Any:
        return self._in_place(self.update, other)

    def __isub__(self, other: Any) -> Any:
        return self._in_place(self.difference_update, other)

    def _in_place(self, method: Any, other: Any) -> Any:
        if not isinstance(other, (set, frozenset)):
            return NotImplemented
        method(other)
        return self

    def _touched_part(self) -> Any:
        return set(self._touched)

    def _renew(self, item: Any) -> None:
        """An item never changes."""


class LentDict(_Keyed, dict):
    plain, _delete = dict, staticmethod(dict.pop)
    clear, values, items = _spoiling(dict.clear), _exposing(dict.values), _exposing(dict.items)
    update = MutableMapping.update

    def __iter__(self) -> Any:
        # With an iterator of its own, a dict is merged into others through __getitem__, and not behind its back.
        return super().__iter__()

    def __getitem__(self, key: Any) -> Any:
        value = super().__getitem__(key)
        if not self.is_flat:
            self._touched[key] = None
        return value

    def __setitem__(self, key: Any, value: Any) -> None:
        self._touched[key] = None
        super().__setitem__(key, value)

    def __delitem__(self, key: Any) -> None:
        self.pop(key)

    def __ior__(self, other: Any) -> Any:
        self.update(other)
        return self

    def copy(self) -> Any:
        return dict(self.items())

    def get(self, key: Any, default: Any = None, /) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def setdefault(self, key: Any, default: Any = None, /) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def pop(self, key: Any, /, *default: Any) -> Any:
        self._note_removal(key)
        return super().pop(key, *default)

    def popitem(self) -> Any:
        if self:
            self._note_removal(next(reversed(self)))
        return super().popitem()

    def _touched_part(self) -> Any:
        return {key: self[key] for key in list(self._touched)}

    def _renew(self, key: Any) -> None:
        self[key] = self.copier.restore_item(self.kept[key])


class LentList(Lent, list):
    """Notes only what is read. It finds changes by the items' addresses, since `heapq` calls none of its methods."""

    plain = list
    __iter__, copy, sort = _exposing(list.__iter__), _exposing(list.copy), _exposing(list.sort)
    __add__, __radd__ = _exposing(list.__add__), _exposing(lambda self, other: NotImplemented)
    __mul__ = __rmul__ = _exposing(list.__mul__)
    __reversed__ = Sequence.__reversed__

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        if not self.is_flat:
            for item in found if isinstance(index, slice) else (found,):
                if id(item) in self._places:
                    self._touched[self._places[id(item)]] = None
        return found

    def pop(self, index: Any = -1, /) -> Any:
        if -len(self) <= index < len(self):
            self[index]  # it may be changed and put back
        return super().pop(index)

    def changes(self) -> Any:
        start = self._unchanged_length()
        return start and (start, {place: self[place] for place in self._stale_places(start, len(self))})

    def _apply(self, start: Any, added: Any) -> None:
        del self.kept[start:]
        for place, item in added.items():
            self.kept[place : place + 1] = [item]

    def _catch_up(self) -> bool:
        if not (start := self._unchanged_length()):
            return False
        del self[start:]
        for place in self._stale_places(start, len(self.kept)):
            item = self.copier.restore_item(self.kept[place])
            self[place : place + 1] = self._given[place : place + 1] = [item]
            self._places[id(item)] = place
        return True

    def _fill(self, content: Any) -> None:
        super()._fill(content)
        self._given = content  # the items as they were lent, as far as they are still in place
        self._places = {} if self.is_flat else {id(item): place for place, item in enumerate(content)}

    def _stale_places(self, start: Any, end: Any) -> Any:
        return [place for place in self._touched if place < start] + list(range(start, end))

    def _unchanged_length(self) -> Any:
        """Returns how many items at the start are in place, or None if they are so few that a copy is cheaper."""
        mine, given = PySequence_Fast_ITEMS(self), PySequence_Fast_ITEMS(self._given)
        length: cython.Py_ssize_t = min(len(self), len(self._given))
        same: cython.Py_ssize_t = max(length - 16, 0)
        if memcmp(mine, given, same * cython.sizeof(cython.p_void)):
            return None
        while same < length and mine[same] == given[same]:
            same += 1
        del self._given[same:]
        return same or None
