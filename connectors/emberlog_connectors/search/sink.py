"""`emberlog.SearchSink`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa

from emberlog_common.errors import DefinitionError
from emberlog_connectors.connect.batch import (
    ConnectorBatch,
    Names,
    PathName,
    RowKey,
    WriteBatch,
    key_names,
    key_text,
    listed,
    require_columns,
)
from emberlog_connectors.search.index import SearchIndex
from emberlog_connectors.search.model import FIELD_NAME, SearchError

_FieldPath = tuple[str, ...]
_OUT_OF_RANGE: dict[str, Any] = {}


@dataclass(frozen=True)
class SearchSink:
    """A `Connector`'s sink that keeps each key's latest row in a `SearchIndex`.

    >>> sink = SearchSink("orders.index", key="order_id", fields=["status", "lines.sku"], time="placed_at")

    Args:
        index: The index's location, as for `SearchIndex`.
        key: The column, or columns, that tell rows apart. By default, the source's own key for the row.
        text: The columns to find by their words. By default, every string. A dot reaches into structs and arrays.
        fields: The columns to find by exact value. `lines.sku` becomes the field `sku`.
        time: The timestamp column by which hits are sorted and bounded.
        version: An integer column. A row never replaces one with a higher version.
        password: As for `SearchIndex`.
        api_key: As for `SearchIndex`.
        ca_file: As for `SearchIndex`.
    """

    index: PathName = field(repr=False)
    _: KW_ONLY
    key: Names = None
    text: Names = None
    fields: Names = None
    time: str | None = None
    version: str | None = None
    password: str | None = field(default=None, repr=False)
    api_key: str | None = field(default=None, repr=False)
    ca_file: str | None = None

    @contextmanager
    def open(self, schema: pa.Schema) -> Iterator[WriteBatch]:
        key, leaves = key_names(self.key, schema), dict(_leaves(pa.struct(schema), ()))
        paths = {".".join(path): path for path in leaves}
        for setting in ("text", "fields", "time", "version"):
            require_columns(setting, listed(getattr(self, setting)), list(paths))
        for name, fits, wanted in (
            (self.time, pa.types.is_timestamp, "timestamp"),
            (self.version, pa.types.is_integer, "integer"),
        ):
            if name and not fits(leaves[paths[name]]):
                raise DefinitionError(f"{name} is no {wanted} column: its type is {leaves[paths[name]]}")
        fields = {paths[name][-1]: paths[name] for name in listed(self.fields)}
        if len(fields) < len(set(listed(self.fields))) or not all(map(FIELD_NAME.fullmatch, fields)):
            raise DefinitionError(
                "fields go by the last part of their names, which must differ and hold no punctuation"
            )
        strings = [path for path, kind in leaves.items() if kind == pa.string()]
        text = strings if self.text is None else [paths[name] for name in listed(self.text)]

        named = [paths[name] for name in (self.time, self.version) if name]
        used = sorted({path[0] for path in (*text, *fields.values(), *named)})

        def document(row: dict[str, Any]) -> dict[str, Any]:
            single = {part: name for part, name in (("time", self.time), ("version", self.version)) if name}
            return {
                "text": "\n".join(str(value) for path in text for value in _values(row, path)),
                "fields": {name: _values(row, path) for name, path in fields.items()},
                **{part: next(iter(_values(row, paths[name])), None) for part, name in single.items()},
            }

        def write(batch: ConnectorBatch) -> None:
            documents = [_OUT_OF_RANGE if row is None else document(row) for row in _rows(batch.rows.select(used))]
            if batch.truncates:
                index.clear()
            apply = partial(_apply, index, documents, batch.deleted.to_pylist())
            batch.apply_latest(key, apply, [each.get("version") for each in documents] if self.version else None)

        with SearchIndex(self.index, password=self.password, api_key=self.api_key, ca_file=self.ca_file) as index:
            yield write


def _apply(
    index: SearchIndex, documents: list[dict[str, Any]], deleted: list[bool], latest: dict[RowKey, int]
) -> dict[int, str]:
    refused = {row: "it has a year outside 1 to 9999" for row in latest.values() if documents[row] is _OUT_OF_RANGE}
    rows = {key_text(key): row for key, row in latest.items() if row not in refused}
    gone = {id: documents[row].get("version") for id, row in rows.items() if deleted[row]}
    kept = [documents[row] | {"id": id} for id, row in rows.items() if not deleted[row]]
    for change in (partial(index.delete, gone), partial(index.upsert, kept)):
        try:
            change()
        except SearchIndex.Rejected as refusal:
            refused |= {rows[id]: reason for id, reason in refusal.reasons.items()}
        except SearchIndex.Unavailable as outage:  # it passes through the JVM as text, and is found again by its name
            raise SearchError(str(outage)) from None
    return refused


def _rows(table: pa.Table) -> list[dict[str, Any] | None]:
    """Returns the rows as dicts, with None for a row that has a year that Python can't hold."""
    try:
        return list(table.to_pylist()) if table.num_columns else [{}] * len(table)
    except (OverflowError, ValueError):
        return [None] if len(table) == 1 else _rows(table[: len(table) // 2]) + _rows(table[len(table) // 2 :])


def _leaves(kind: pa.DataType, path: _FieldPath) -> Iterator[tuple[_FieldPath, pa.DataType]]:
    if pa.types.is_struct(kind):
        for member in kind:
            yield from _leaves(member.type, (*path, member.name))
    elif pa.types.is_map(kind):
        yield from _leaves(kind.item_type, path)
    elif pa.types.is_list(kind):
        yield from _leaves(kind.value_type, path)
    else:
        yield path, kind


def _values(value: Any, path: _FieldPath) -> list[Any]:
    if isinstance(value, list):
        return [found for item in value for found in _values(item, path)]
    if isinstance(value, tuple):  # an entry of a map
        return _values(value[1], path)
    if value is None:
        return []
    return _values(value[path[0]], path[1:]) if path else [value]
