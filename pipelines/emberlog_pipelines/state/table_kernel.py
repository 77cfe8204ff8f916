"""A validator's state as objects, which are decoded and encoded once a batch and copied for each record."""

# Cython checks the C types, which mypy cannot read.
# mypy: disable-error-code="import-untyped, untyped-decorator, valid-type"
# mypy: disable-error-code="no-any-return, type-arg"

from typing import Any

import cython

ABSENT = object()
_ABSENT = cython.declare(object, ABSENT)
# A field that is not a table is stored as a table's only entry.
_WHOLE = cython.declare(str, "")
_LARGE_BYTES = cython.declare(cython.Py_ssize_t, 256)


@cython.final
@cython.cclass
class StateMap:
    """A `PagedMap` of decoded values. It lends copies, so a change counts only when it is put back."""

    pages = cython.declare(object, visibility="readonly")
    codec = cython.declare(object, visibility="readonly")
    _ttl: Any
    _changes: dict  # key -> (snapshot or ABSENT, the record that changed it)
    _unchanged: dict  # key of a large value that was read -> its snapshot, or None until it is read again

    def __init__(self, pages: Any, codec: Any) -> None:
        self.pages, self.codec, self._ttl, self._changes = pages, codec, pages.ttl, {}
        self._unchanged = {}

    @cython.ccall
    def get(self, key: Any, at: Any) -> Any:
        """Returns the value at the time of the record `at`, or ABSENT."""
        change: tuple | None = self._changes.get(key)
        if change is None:
            return self._get_stored(key, at)
        if change[0] is _ABSENT or (self._ttl >= 0 and change[1].time + self._ttl < at.time):
            return _ABSENT
        return self.codec.restore(change[0])

    @cython.cfunc
    def _get_stored(self, key: Any, at: Any) -> Any:
        """Records whose changes are dropped, as when a pool is sold out, do not each decode a large value."""
        snapshot = self._unchanged.get(key)
        if snapshot is None or self._ttl >= 0:
            stored = self.pages.get(key) if at is None else self.pages.get(key, at.time)
            if stored is None:
                return _ABSENT
            if key not in self._unchanged:
                if len(stored) >= _LARGE_BYTES:
                    self._unchanged[key] = None
                return self.codec.decode(stored)
            if snapshot is None:
                snapshot = self._unchanged[key] = self.codec.snapshot_of_stored(stored)
        return self.codec.restore(snapshot)

    @cython.ccall
    def put(self, key: Any, snapshot: Any, at: Any) -> Any:
        """Takes the codec's snapshot of a value, or ABSENT."""
        self._changes[key] = snapshot, at

    def flush(self) -> None:
        encode, put = self.codec.encode, self.pages.put
        for key, (value, at) in self._changes.items():
            put(key, None if value is _ABSENT else encode(value), at)
        self._changes.clear()
        self._unchanged.clear()
        self.pages.flush()


@cython.cclass
class Entries:
    """Fetches an entry when it is first touched. With no `_states` it starts empty and keeps nothing."""

    _touched: dict
    _states: StateMap
    _prefix: str

    def __cinit__(self) -> None:
        self._touched, self._prefix = {}, ""

    def __reduce__(self) -> tuple:
        present = [(key, value) for key, value in self._touched.items() if value is not _ABSENT]
        return type(self), (), None, None, iter(present)

    def __contains__(self, key: Any) -> bool:
        return self._find(key) is not _ABSENT

    def __getitem__(self, key: Any) -> Any:
        value = self._find(key)
        if value is _ABSENT:
            raise KeyError(key)
        return value

    def __setitem__(self, key: Any, value: Any) -> None:
        self._touched[_text(key)] = value

    def __delitem__(self, key: Any) -> None:
        if self.pop(key, _ABSENT) is _ABSENT:
            raise KeyError(key)

    def get(self, key: Any, default: Any = None) -> Any:
        value = self._find(key)
        return default if value is _ABSENT else value

    def setdefault(self, key: Any, default: Any) -> Any:
        value = self._touched[key] = self.get(key, default)
        return value

    def pop(self, key: Any, default: Any) -> Any:
        value = self._find(key)
        if value is _ABSENT:
            return default
        self._touched[key] = _ABSENT
        return value

    @cython.cfunc
    def _find(self, key: Any) -> Any:
        if key in self._touched:
            return self._touched[key]
        stored = self._prefix + _text(key)
        value = _ABSENT if self._states is None else self._states.get(stored, None)
        if value is not _ABSENT:
            self._touched[key] = value
        return value

    @cython.cfunc
    def _add_changes(self, codec: Any, changes: list) -> Any:
        for key, value in self._touched.items():
            snapshot = _ABSENT if value is _ABSENT else codec.snapshot(value)
            key.encode()  # a lone surrogate must fail this record, not the page that it would go to
            if self._states is not None:
                changes.append((self._states, self._prefix + key, snapshot))


@cython.cfunc
def _text(key: Any) -> Any:
    if not isinstance(key, str):
        raise TypeError(f"a Table's keys are text, not {type(key).__name__}")
    return key


def pool_prefix(pool: Any) -> Any:
    """Returns what the keys of a pool's entries start with."""
    return f"{len(pool)}:{pool}/"


def pool_of(entry_key: Any) -> Any:
    length, _, rest = entry_key.partition(":")
    return rest[: int(length)]


@cython.final
@cython.cclass
class OpenPool:
    """One record's view of a pool of `Pools`. With no key it is empty and has nothing to keep."""

    state = cython.declare(object, visibility="readonly")
    _fields: list
    _changes: list

    def __init__(self, pools: Any, key: str | None) -> None:
        entries: Entries
        prefix = pool_prefix(key or "")
        self._fields, self._changes, given = [], [], {}
        for name, table_type, states in pools.fields:
            entries = (table_type or Entries)()
            entries._states, entries._prefix = None if key is None else states, prefix
            self._fields.append((name, table_type, states, entries))
            value = entries if table_type else entries._find(_WHOLE)
            if value is not _ABSENT:
                given[name] = value
        self.state = pools.declared(**given)

    def seal(self) -> None:
        """Copies the changes, which fails if user code left a value of the wrong type."""
        entries: Entries
        states: StateMap
        for name, table_type, states, entries in self._fields:
            if not table_type:
                entries._touched[_WHOLE] = getattr(self.state, name)
            elif getattr(self.state, name) is not entries:
                raise TypeError(f"the table {name} can't be replaced; change its entries")
            entries._add_changes(states.codec, self._changes)

    def keep(self) -> None:
        states: StateMap
        for states, key, snapshot in self._changes:
            states.put(key, snapshot, None)
