"""JSON records to one Arrow array, and back. Each level of the shape is taken for all records at once."""

import json
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emberlog_connectors.avro.schema import join
from emberlog_connectors.avro.type_mapping import is_list, items_of, whole
from emberlog_connectors.formats.scalars import concatenated, from_text, to_text
from emberlog_connectors.formats.shape import ValueShape
from emberlog_connectors.formats.spans import Mask, Numbers, TextBatch, mask_of, with_default, with_faults

_DIGITS = b"-0123456789"
_NOT_FINITE = ["NaN", "Infinity", "-Infinity"]

_CONTROLS = r"[\x00-\x1f]"


class _Spans(NamedTuple):
    starts: Numbers
    ends: Numbers
    rows: Numbers  # the record that each is part of

    def only(self, kept: Mask) -> "_Spans":
        return _Spans(self.starts, np.where(kept, self.ends, self.starts), self.rows)


class JsonDecoder:
    """With `closed`, a field that the shape lacks makes a bad record. Otherwise it is passed over."""

    def __init__(self, shape: ValueShape, *, closed: bool = False) -> None:
        self.type, self._shape, self._closed = shape.type, shape, closed

    def decode(self, records: pa.Array) -> tuple[pa.Array, pa.Array]:
        return self.finish(JsonBatch(records))

    def finish(self, batch: "JsonBatch") -> tuple[pa.Array, pa.Array]:
        values = _Spans(batch.starts, batch.ends, batch.rows)
        if not self._shape.raw:  # or else it would pass for a tombstone
            batch.refuse(batch.first_bytes(batch.starts, batch.ends) == ord("n"), batch.rows, "", "it is JSON's null")
        return with_faults(_ColumnReader(batch, self._closed).read(self._shape, values, ""), batch.faults)


class JsonBatch(TextBatch):
    """Empties the span of each record that is not well-formed JSON, and notes its fault."""

    def __init__(self, records: pa.Array) -> None:
        super().__init__(records)
        places = np.empty(len(self.rows), np.int64)
        self.scanner.check(self.starts, self.ends, places)
        for row in np.flatnonzero(self.present & (places >= 0)).tolist():
            self.faults[row] = f"it is not JSON, or nests too deep: the fault is near byte {places[row]}"
        self.present = self.present & (places < 0)
        self.ends = np.where(self.present, self.ends, self.starts)


class _ColumnReader:
    def __init__(self, batch: TextBatch, closed: bool) -> None:
        self._batch, self._closed = batch, closed

    @cached_property
    def _commas(self) -> int:
        return int(np.count_nonzero(self._batch.data == ord(",")))

    def read(self, shape: ValueShape, values: _Spans, path: str) -> pa.Array:
        batch, kind = self._batch, shape.type
        first = batch.first_bytes(values.starts, values.ends)
        if not shape.nullable:
            batch.refuse(first == ord("n"), values.rows, path, "it is null, and the schema allows no null there")
        present = (first != 0) & (first != ord("n"))
        if shape.raw:
            return batch.texts(*values.only(present if path else first != 0)[:2], unquote=False)
        openers, expected = _expectation(kind)
        fits = np.isin(first, np.frombuffer(openers, np.uint8))
        batch.refuse(present & ~fits, values.rows, path, f"it is not {expected}")
        values = values.only(fits)
        if pa.types.is_struct(kind):
            return self._struct(shape, values, fits, path)
        if pa.types.is_nested(kind):
            return self._collection(shape, values, fits, path)
        texts = batch.texts(values.starts, values.ends, unquote=True)
        if pa.types.is_floating(kind):
            is_odd = (first == ord('"')) & ~mask_of(pc.is_in(texts, pa.array(_NOT_FINITE)))
            batch.refuse(is_odd, values.rows, path, f"it is not {expected}")
        elif pa.types.is_binary(kind):  # as `emberlog consume` prints bytes
            texts = pc.replace_substring_regex(texts, r'^\{\s*"base64"\s*:\s*"(.*)"\s*\}$', r"\1")
        column = from_text(texts, kind)
        if column.null_count > texts.null_count:
            batch.refuse(fits & mask_of(column.is_null()), values.rows, path, f"it does not fit the type {kind}")
        return column

    def _members(self, values: _Spans) -> tuple[Numbers, Numbers, Numbers]:
        """Returns the offsets of each container's members, their spans, and the container that each is in."""
        count = len(values.starts)
        offsets, members = np.zeros(count + 1, np.int64), np.empty((4, self._commas + count), np.int64)
        self._batch.scanner.split(values.starts, values.ends, offsets, members)
        return offsets, members[:, : offsets[-1]], np.repeat(np.arange(count), np.diff(offsets))

    def _struct(self, shape: ValueShape, values: _Spans, present: Mask, path: str) -> pa.Array:
        batch, (_, members, parents) = self._batch, self._members(values)
        keys = batch.texts(members[0], members[1], unquote=True)
        slots = pc.index_in(keys, pa.array(list(shape.fields), pa.string())).fill_null(-1).to_numpy()
        for member in np.flatnonzero(slots < 0).tolist() if self._closed else ():
            name = join(path, keys[member].as_py())
            batch.faults.setdefault(int(values.rows[parents[member]]), f"field {name}: the schema has no such field")
        columns = []
        for slot, field in enumerate(shape.children):
            found, spans = np.flatnonzero(slots == slot), np.zeros((2, len(present)), np.int64)
            spans[:, parents[found]] = members[2:, found]
            column = self.read(field, _Spans(spans[0], spans[1], values.rows), join(path, field.name))
            missing = present & (spans[1] == 0)
            if field.default and missing.any():
                column = with_default(column, missing, field.default())
            elif not field.nullable:
                batch.refuse(missing, values.rows, join(path, field.name), "it is missing")
            columns.append(column)
        validity = pa.py_buffer(np.packbits(present, bitorder="little"))
        return pa.Array.from_buffers(shape.type, len(present), [validity], children=columns)

    def _collection(self, shape: ValueShape, values: _Spans, present: Mask, path: str) -> pa.Array:
        offsets, members, parents = self._members(values)
        rows = values.rows[parents]
        items = self.read(shape.children[0], _Spans(members[2], members[3], rows), path or "[]")
        if pa.types.is_map(shape.type):
            keys = self._batch.texts(members[0], members[1], unquote=True)
            self._batch.refuse(_repeats(keys, parents), rows, path, "it has one key twice")
            # Older Arrows abort the process if a map's keys have a validity buffer, even one without a null.
            keys = pa.Array.from_buffers(keys.type, len(keys), [None, *keys.buffers()[1:]])
            items = pa.StructArray.from_arrays([keys, items], fields=list(shape.type.field(0).type))
        buffers = [np.packbits(present, bitorder="little"), offsets.astype(np.int32)]
        return pa.Array.from_buffers(shape.type, len(present), list(map(pa.py_buffer, buffers)), children=[items])


def _repeats(keys: pa.Array, parents: Numbers) -> Mask:
    repeats = np.ones(len(keys), np.bool_)
    pairs = parents * len(keys) + keys.dictionary_encode().indices.to_numpy()
    repeats[np.unique(pairs, return_index=True)[1]] = False
    return repeats


def _expectation(kind: pa.DataType) -> tuple[bytes, str]:
    """Returns the bytes that a value of this type may start with, and what an error calls such a value."""
    if pa.types.is_struct(kind) or pa.types.is_map(kind):
        return b"{", "an object"
    if pa.types.is_list(kind):
        return b"[", "an array"
    if pa.types.is_boolean(kind):
        return b"tf", "true or false"
    if pa.types.is_integer(kind):
        return _DIGITS, "a number"
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return _DIGITS + b'"', "a number"
    if pa.types.is_binary(kind):
        return b'"{', "a string in base64"
    if pa.types.is_temporal(kind):
        return b'"', "a string in ISO 8601"
    return (b"", "null") if pa.types.is_null(kind) else (b'"', "a string")


def to_json(values: pa.Array, shape: ValueShape | None) -> pa.Array:
    """A null gives a null. A null field is left out, as Spark's `to_json` does, unless the shape needs it."""
    values = whole(values)
    kind = values.type
    if pa.types.is_struct(kind):
        return _enclosed(values, "{", _fields(values, shape), "}")
    if pa.types.is_map(kind) or is_list(kind):
        offsets, items = items_of(values)
        inner = shape.children[0] if shape and shape.children and not shape.fields else None
        if pa.types.is_map(kind):
            keys, items = items.flatten()
            texts = concatenated(_quoted(to_text(keys)), ":", to_json(items, inner).fill_null("null"))
        else:
            texts = to_json(items, inner).fill_null("null")
        body = pc.binary_join(pa.ListArray.from_arrays(offsets, texts), ",")
        return _enclosed(values, "{", body, "}") if pa.types.is_map(kind) else _enclosed(values, "[", body, "]")
    texts = to_text(values)
    if pa.types.is_floating(kind):
        return pc.if_else(pc.is_finite(values), texts, _quoted(texts))
    is_literal = pa.types.is_boolean(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)
    is_json = shape and shape.raw and kind in (pa.string(), pa.large_string())
    return texts if is_literal or is_json else _quoted(texts)


def _fields(values: pa.Array, shape: ValueShape | None) -> pa.Array:
    members = [pa.repeat("", len(values))]
    for name, column in zip(values.type.names, values.flatten(), strict=True):
        field = shape.fields.get(name) if shape else None
        texts = to_json(column, field)
        if field and (field.always_written or field.default):
            texts = texts.fill_null("null")
        members.append(concatenated(f",{json.dumps(name, ensure_ascii=False)}:", texts).fill_null(""))
    return pc.ascii_ltrim(concatenated(*members), ",")


def _enclosed(values: pa.Array, opener: str, body: pa.Array, closer: str) -> pa.Array:
    texts = concatenated(opener, body, closer)
    return pc.if_else(values.is_valid(), texts, None) if values.null_count else texts


def _quoted(texts: pa.Array) -> pa.Array:
    texts = pc.replace_substring(pc.replace_substring(texts, "\\", "\\\\"), '"', '\\"')
    if pc.any(pc.match_substring_regex(texts, _CONTROLS)).as_py():
        for control in map(chr, range(32)):
            texts = pc.replace_substring(texts, control, json.dumps(control)[1:-1])
    return concatenated('"', texts, '"')
