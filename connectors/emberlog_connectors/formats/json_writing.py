"""An Arrow array to JSON texts, by Arrow's string kernels."""

import json

import pyarrow as pa
import pyarrow.compute as pc

from emberlog_connectors.avro.type_mapping import is_list
from emberlog_connectors.formats.scalars import concatenated, to_text
from emberlog_connectors.formats.shape import ValueShape
from emberlog_connectors.formats.spans import items_of, whole

_CONTROLS = r"[\x00-\x1f]"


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
