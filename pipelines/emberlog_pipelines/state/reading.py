"""Reads one key's state out of a bucket's pages, for a person or a test."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from emberlog_common.errors import DefinitionError, StateError
from emberlog_pipelines.state.clock import LogClock
from emberlog_pipelines.state.map_kernel import PagedMap, entries_of
from emberlog_pipelines.state.store import Store, pool_map
from emberlog_pipelines.state.table_kernel import pool_prefix


def no_such_state(name: str, stateful: Iterable[str]) -> DefinitionError:
    return DefinitionError(f"no validator named {name} has state; those that do: {', '.join(stateful) or 'none'}")


def stored_value(store: Store, map: str, key: str, now: int = 0) -> bytes | None:
    """Returns None also for an entry that has expired, by `now` or by its partition's time, and is not yet cleared."""
    clock = LogClock(store)
    for found, value, deadline, source in entries_of(PagedMap(store, map, clock).page_for(key)):
        if found == key and (source is None or deadline >= max(now, clock.latest[source])):
            return bytes(value)
    return None


def plain_value(store: Store, map: str, key: str) -> Any:
    """Returns an entry in JSON's types. It needs none of the validator's classes."""
    stored = stored_value(store, map, key)
    try:
        return stored and _for_json(msgspec.msgpack.decode(stored))
    except msgspec.DecodeError as odd:
        raise StateError(f"this state can't be shown as JSON: {odd}") from None


def plain_pool(store: Store, owner: str, is_table: Mapping[str, bool], key: str, entries: Iterable[str]) -> Any:
    """Returns each of a pool's fields. A table has only the `entries` that are asked for, as it can't be listed."""

    def read(field: str, entry: str = "") -> Any:
        return plain_value(store, pool_map(owner, field), pool_prefix(key) + entry)

    def narrowed(table: str) -> dict[str, Any]:
        return {entry: value for entry in entries if (value := read(table, entry)) is not None}

    return {field: narrowed(field) if table else read(field) for field, table in is_table.items()}


def _for_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(_for_json(key)): _for_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_for_json(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else msgspec.to_builtins(value)
