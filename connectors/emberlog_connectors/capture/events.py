"""Makes a connector's rows of a table's changes: envelopes for a topic, and plain rows for any other sink."""

import time
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emberlog_connectors.capture.columns import typed
from emberlog_connectors.capture.database import CapturedTable
from emberlog_connectors.connect.batch import DELETED, ERROR, EVERY_KEY, KEY, ORIGIN, RAW, with_notes
from emberlog_connectors.formats.json_text import to_json
from emberlog_connectors.formats.scalars import concatenated

# Debezium's letter for each of pgoutput's, and for a snapshot's row.
_OPS = {"R": "r", "I": "c", "U": "u", "D": "d", "T": "t"}
_SOURCE = pa.struct(
    {"db": pa.string(), "schema": pa.string(), "table": pa.string()}
    | {"txId": pa.int64(), "lsn": pa.int64(), "ts_ms": pa.int64()}
)


class Changes(NamedTuple):
    """Changes in commit order, as columns. The rows are PostgreSQL's text, and `kind` is their type to be."""

    kind: pa.StructType
    letters: pa.Int64Array  # the codes of pgoutput's letters
    lsns: pa.Int64Array
    xids: pa.Int64Array
    times: pa.Int64Array  # of the commits, in milliseconds
    before: pa.StructArray
    after: pa.StructArray
    errors: pa.StringArray


def envelope_schema(kind: pa.StructType) -> pa.Schema:
    return pa.schema({"before": kind, "after": kind, "source": _SOURCE, "op": pa.string(), "ts_ms": pa.int64()})


def as_table(changes: Changes, table: CapturedTable, as_envelopes: bool) -> pa.Table:
    """A change of key is a delete and an insert. In a topic, a tombstone follows each delete."""
    (before, _), (after, unfit) = typed(changes.before, changes.kind), typed(changes.after, changes.kind)
    old_keys, new_keys = _keys(before, table.key), _keys(after, table.key)
    letters = changes.letters.to_numpy()
    is_moved = pc.not_equal(old_keys, new_keys).fill_null(False).to_numpy(zero_copy_only=False)
    deletes = (letters == ord("D")) | is_moved
    keys = pc.if_else(letters == ord("T"), EVERY_KEY, pc.coalesce(new_keys, old_keys))
    errors, texts = pc.coalesce(changes.errors, unfit), changes.after
    facts = [changes.xids, changes.lsns, changes.times]
    is_old = is_tombstone = np.zeros(len(letters), np.bool_)
    if deletes.any():
        counts = 1 + is_moved + deletes * as_envelopes
        rows = np.repeat(np.arange(len(letters)), counts)
        step = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
        is_old = deletes[rows] & (step <= as_envelopes)
        is_tombstone, is_reborn = is_old & (step == 1), deletes[rows] & ~is_old
        letters = np.where(is_old, ord("D"), np.where(is_reborn, ord("I"), letters[rows]))
        new_rows = pa.array(rows, mask=is_old)
        before, after = before.take(pa.array(rows, mask=is_reborn)), after.take(new_rows)
        keys, errors = pc.if_else(is_old, old_keys.take(rows), keys.take(rows)), errors.take(new_rows)
        texts = texts.take(new_rows) if errors.null_count < len(errors) else texts
        facts = [each.take(rows) for each in facts]
    if as_envelopes:
        names = [pa.repeat(name, len(keys)) for name in (table.database, table.namespace, table.name)]
        ops = pa.array(_OPS.values()).take(pc.index_in(letters, pa.array(map(ord, _OPS))))
        source = pa.StructArray.from_arrays([*names, *facts], fields=list(_SOURCE))
        columns = [before, after, source, ops, pa.repeat(time.time_ns() // 10**6, len(keys))]
        schema, deleted = envelope_schema(changes.kind), is_tombstone
    else:
        columns = (pc.if_else(is_old, before, after) if is_old.any() else after).flatten()
        schema, deleted = pa.schema(changes.kind), is_old | (letters == ord("T"))
    raw = pa.nulls(len(keys), pa.binary())
    if errors.null_count < len(errors):
        bad = errors.is_valid()
        raw = pc.replace_with_mask(raw, bad, to_json(texts.filter(bad), None).cast(pa.binary()))
    notes = {
        KEY: keys,
        DELETED: pa.array(deleted),
        ORIGIN: concatenated(f"{table.name} ", keys),
        ERROR: errors,
        RAW: raw,
    }
    return pa.table(dict(zip(schema.names, columns, strict=True)) | notes, with_notes(schema))


def _keys(rows: pa.StructArray, names: list[str]) -> pa.StringArray:
    """A key is a JSON object, as Debezium's is."""
    if rows.null_count == len(rows):
        return pa.nulls(len(rows), pa.string())
    key = pa.StructArray.from_arrays([pc.struct_field(rows, [name]) for name in names], names, mask=rows.is_null())
    return to_json(key, None)
