"""Debezium's envelope, `{before, after, op, ...}`, read as the row that it changes.

The row is the one after the change, or for a delete what is known of the one before. A truncate's fields are null.
"""

from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from emberlog_connectors.errors import OptionError
from emberlog_connectors.formats.format import Decoder
from emberlog_connectors.formats.json_text import JsonDecoder
from emberlog_connectors.formats.scalars import concatenated
from emberlog_connectors.formats.shape import ValueShape, arrow_shape, struct_of

CHANGE, BEFORE = "_change", "_before"
DELETE, TRUNCATE = "delete", "truncate"
_KINDS = {"r": "snapshot", "c": "insert", "u": "update", "d": DELETE, "t": TRUNCATE}

# Debezium writes a mark in place of a large value that an update left alone. These are its spellings for text or
# bytes, for an hstore, for the items of an array of numbers, and for the item of an array of UUIDs.
_MARK = b"__debezium_unavailable_value"
_MARKS = pa.array(
    [
        _MARK,
        b'{"%b":"%b"}' % (_MARK, _MARK),
        b",".join(b"%d" % each for each in _MARK),
        b"b68a35a7-17ad-35b3-af2a-ae46edb4545a",
    ]
)
_NO_TEXT = pa.scalar(None, pa.string())


def row_in(envelope: ValueShape) -> ValueShape:
    fields = envelope.fields
    if not ({"before", "after", "op"} <= fields.keys() and fields["before"].type == fields["after"].type):
        raise OptionError("the schema is no Debezium envelope: that has op, and one kind of row in before and after")
    return fields["after"]


def change_shape(row: ValueShape) -> ValueShape:
    """Returns the row's fields, with the kind of change and the row before it."""
    if not row.fields:
        raise OptionError("a change is to a row, so the schema must have fields")
    return struct_of([*row.children, ValueShape(pa.string(), name=CHANGE), replace(row, name=BEFORE, nullable=True)])


def json_envelope(row: ValueShape) -> ValueShape:
    """Kafka Connect's JSON may have the envelope in `payload`. The row before a change may have only its key."""
    plain = [
        arrow_shape(row.type, "before"),
        replace(row, name="after", nullable=True),
        ValueShape(pa.string(), name="op"),
    ]
    return struct_of([*plain, replace(struct_of(plain), name="payload")])


def json_decoder(row: ValueShape) -> Decoder:
    return EnvelopeDecoder(JsonDecoder(json_envelope(row)), row)


class EnvelopeDecoder:
    def __init__(self, envelopes: Decoder, row: ValueShape) -> None:
        self.type, self._envelopes = change_shape(row).type, envelopes

    def decode(self, records: pa.Array) -> tuple[pa.Array, pa.Array]:
        envelopes, problems = self._envelopes.decode(records)
        before, after, op = (_part(envelopes, name) for name in ("before", "after", "op"))
        kinds = pa.array(_KINDS.values()).take(pc.index_in(op, pa.array(_KINDS)))
        is_delete, is_truncate = (pc.equal(kinds, kind).fill_null(False) for kind in (DELETE, TRUNCATE))
        rows = pc.if_else(is_delete, before, after) if is_delete.true_count else after
        faults = [
            (kinds.is_null(), f"its op is not one of {', '.join(_KINDS)}"),
            (
                pc.and_not(rows.is_null(), is_truncate),
                concatenated("it is a change of the kind ", kinds, " with no row"),
            ),
        ]
        for name, column in zip(after.type.names, after.flatten(), strict=True):
            if (texts := _as_bytes(column)) is not None:
                reason = f"field {name}: Debezium did not get its value, which REPLICA IDENTITY FULL would log"
                faults.append((pc.is_in(texts, _MARKS), reason))
        for is_faulty, reason in faults:
            if (is_faulty := pc.and_(is_faulty.fill_null(False), envelopes.is_valid())).true_count:
                problems = pc.coalesce(problems, pc.if_else(is_faulty, reason, _NO_TEXT))
        is_absent = pc.or_(envelopes.is_null(), problems.is_valid())
        changes = pa.StructArray.from_arrays([*rows.flatten(), kinds, before], fields=list(self.type), mask=is_absent)
        return changes, problems


def _as_bytes(column: pa.Array) -> pa.Array | None:
    """Joins an array's items with commas. Returns None for a type that is never marked."""
    if pa.types.is_list(column.type) and pa.types.is_integer(column.type.value_type):
        column = column.cast(pa.list_(pa.string()))
    if pa.types.is_list(column.type) and column.type.value_type in (pa.string(), pa.binary()):
        return pc.binary_join(column.cast(pa.list_(pa.binary())), b",")
    return column.cast(pa.binary()) if column.type in (pa.string(), pa.binary()) else None


def _part(envelopes: pa.StructArray, name: str) -> Any:
    part = pc.struct_field(envelopes, [name])
    if "payload" in envelopes.type.names and (payload := pc.struct_field(envelopes, ["payload"])).null_count < len(
        part
    ):
        return pc.if_else(payload.is_valid(), pc.struct_field(payload, [name]), part)
    return part
