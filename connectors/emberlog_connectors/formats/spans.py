"""A batch of text records under decoding: their bytes, and the first fault of each."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from emberlog_connectors.avro.type_mapping import whole
from emberlog_connectors.errors import at
from emberlog_connectors.formats.scalars import cast_each
from emberlog_connectors.formats.text_kernel import Scanner

Numbers = NDArray[np.int64]
Mask = NDArray[np.bool_]


class TextBatch:
    """An empty span stands for no value. Tombstones and records that are not UTF-8 start out so."""

    def __init__(self, records: pa.Array) -> None:
        records = whole(records).cast(pa.large_binary())
        _, offset_buffer, data = records.buffers()
        offsets = np.frombuffer(offset_buffer or bytes(8), np.int64)[records.offset :][: len(records) + 1]
        self.data = np.frombuffer(data or b"\0", np.uint8)
        self.scanner = Scanner(self.data)
        self.rows = np.arange(len(records))
        self.faults: dict[int, str] = {}
        self.present = mask_of(cast_each(records, pa.large_string()).is_valid())
        self.refuse(mask_of(records.is_valid()) & ~self.present, self.rows, "", "it is not UTF-8")
        self.starts, self.ends = offsets[:-1] * self.present, offsets[1:] * self.present

    def refuse(self, bad: Mask, rows: Numbers, path: str, problem: str) -> None:
        reason = at(path, problem)
        for row in np.unique(rows[bad]).tolist():
            self.faults.setdefault(row, reason)

    def first_bytes(self, starts: Numbers, ends: Numbers) -> NDArray[np.uint8]:
        """Returns the first byte of each span, or 0 for an empty one."""
        return np.asarray(self.data.take(starts, mode="clip") * (ends > starts))

    def texts(self, starts: Numbers, ends: Numbers, *, unquote: bool) -> pa.Array:
        offsets, output = np.zeros(len(starts) + 1, np.int64), np.empty(int((ends - starts).sum()), np.uint8)
        self.scanner.gather(starts, ends, unquote, offsets, output)
        buffers = [np.packbits(ends > starts, bitorder="little"), offsets, output]
        return pa.Array.from_buffers(pa.large_string(), len(starts), list(map(pa.py_buffer, buffers))).cast(pa.string())


def mask_of(flags: pa.Array) -> Mask:
    return np.asarray(flags.fill_null(False).to_numpy(zero_copy_only=False))


def without(values: pa.Array, dropped: Mask) -> pa.Array:
    return values.take(pa.array(np.arange(len(values)), mask=dropped)) if dropped.any() else values


def with_default(values: pa.Array, missing: Mask, default: pa.Array) -> pa.Array:
    return pa.concat_arrays([values, default]).take(np.where(missing, len(values), np.arange(len(values))))


def with_faults(values: pa.Array, faults: dict[int, str]) -> tuple[pa.Array, pa.Array]:
    """Returns a decoder's result: the values, with a null for each faulty row, and a column of the faults."""
    if not faults:
        return values, pa.nulls(len(values), pa.string())
    errors = pa.array(map(faults.get, range(len(values))), pa.string())
    return without(values, mask_of(errors.is_valid())), errors


def faults_of(errors: pa.Array) -> dict[int, str]:
    return dict(zip(np.flatnonzero(mask_of(errors.is_valid())).tolist(), errors.drop_null().to_pylist(), strict=True))
