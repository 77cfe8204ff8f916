"""Framed Avro records to one Arrow array."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from emberlog_connectors.avro import decode_kernel as kernel
from emberlog_connectors.avro.resolution import new_column, release, resolve
from emberlog_connectors.avro.schema import AvroError, at, parse
from emberlog_connectors.avro.type_mapping import column_type
from emberlog_registry.client import NotFoundError


class AvroDecoder:
    """Reads records of any writer version as the reader's schema. One thread uses it at a time.

    `writer_by_id` raises NotFoundError or KeyError for an id that names no schema, and AvroError for one that names
    a schema of another format: those are bad records. Whatever else it raises, such as an outage, reaches the caller.
    """

    def __init__(self, reader_schema: Any, writer_by_id: Callable[[int], Any], *, recursion_depth: int = 0) -> None:
        self._reader = parse(reader_schema, recursion_depth)
        self._writer_by_id = writer_by_id
        self._recursion_depth = recursion_depth
        self.type = column_type(self._reader)
        self._root = new_column(self.type)
        self._steps: dict[int, kernel.Step] = {}

    def decode(self, records: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, pa.Array]:
        """Return the values and the errors, row for row. A bad record is a null value with a reason."""
        records = records.cast(pa.large_binary())
        if isinstance(records, pa.ChunkedArray):
            records = records.combine_chunks()
        _, offset_buffer, data = records.buffers()
        offsets = np.frombuffer(offset_buffer or b"", np.int64)[records.offset :]
        present = records.is_valid().to_numpy(zero_copy_only=False).view(np.uint8)
        try:
            # An unknown id is remembered for this batch only: it may be registered before the next.
            problems = kernel.decode(
                np.frombuffer(data or b"", np.uint8), offsets, present, self._root, cache(self._step)
            )
            values = release(self._root, self.type)
        except OverflowError:
            raise AvroError("a column of this batch decodes to more than 2 GiB: use smaller batches") from None
        finally:
            self._root.truncate(0)
        if not problems:
            return values, pa.nulls(len(records), pa.string())
        reasons = [at(*problems[row]) if row in problems else None for row in range(len(records))]
        return values, pa.array(reasons, pa.string())

    def _step(self, schema_id: int) -> kernel.Step:
        if schema_id not in self._steps:
            try:
                writer = parse(self._writer_by_id(schema_id), max(self._recursion_depth, 1))
                self._steps[schema_id] = resolve(writer, self._reader, self._root)
            except (NotFoundError, KeyError):
                return kernel.Refuse("", f"the registry has no schema with the id {schema_id}")
            except AvroError as error:
                self._steps[schema_id] = kernel.Refuse("", f"schema {schema_id}: {error}")
        return self._steps[schema_id]
