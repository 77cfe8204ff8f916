"""One row of RFC 4180 CSV in each record. An empty cell is a null, and a quoted empty one is the empty string."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emberlog_connectors.avro.type_mapping import whole
from emberlog_connectors.errors import BadDataError, OptionError
from emberlog_connectors.formats.scalars import concatenated, from_text, to_text
from emberlog_connectors.formats.shape import ValueShape
from emberlog_connectors.formats.spans import Numbers, TextBatch, mask_of, with_default, with_faults

Tidy = Callable[[ValueShape, pa.Array], pa.Array]  # changes a column's texts before they are read as its type


def check_flat(shape: ValueShape) -> ValueShape:
    if not shape.fields:
        raise OptionError("the schema of CSV is a list of columns")
    if nested := [field.name for field in shape.children if field.children]:
        raise OptionError(f"field {nested[0]}: a CSV cell can't hold a struct, an array or a map")
    return shape


class CsvDecoder:
    def __init__(self, shape: ValueShape, delimiter: str, tidy: Tidy = lambda _, texts: texts) -> None:
        self.type, self._shape, self._delimiter, self._tidy = shape.type, shape, ord(delimiter), tidy

    def decode(self, records: pa.Array) -> tuple[pa.Array, pa.Array]:
        batch, fields = TextBatch(records), self._shape.children
        counts, cells = np.empty(len(batch.rows), np.int64), np.zeros((len(fields), 2, len(batch.rows)), np.int64)
        batch.scanner.split_csv(batch.starts, batch.ends, self._delimiter, counts, cells)
        batch.refuse(counts < 0, batch.rows, "", "it is not one row of CSV: a quote or a line end is out of place")
        for row in np.flatnonzero(batch.present & (counts != len(fields))).tolist():
            batch.faults.setdefault(row, f"it has {counts[row]} cells, and the schema has {len(fields)} columns")
        cells *= counts == len(fields)
        columns = [_column(batch, field, self._tidy, *spans) for field, spans in zip(fields, cells, strict=True)]
        values = pa.StructArray.from_arrays(columns, fields=list(self.type), mask=pa.array(~batch.present))
        return with_faults(values, batch.faults)


def _column(batch: TextBatch, field: ValueShape, tidy: Tidy, starts: Numbers, ends: Numbers) -> pa.Array:
    texts, is_quoted = batch.texts(starts, ends, unquote=False), batch.first_bytes(starts, ends) == ord('"')
    if is_quoted.any():
        texts = pc.if_else(is_quoted, pc.replace_substring(pc.utf8_slice_codeunits(texts, 1, -1), '""', '"'), texts)
        if field.type not in (pa.string(), pa.binary()):  # some writers quote every cell, the empty ones too
            texts = pc.if_else(pc.equal(texts, ""), None, texts)
    texts = tidy(field, texts)
    column, is_empty = from_text(texts, field.type), mask_of(texts.is_null())
    batch.refuse(
        ~is_empty & mask_of(column.is_null()), batch.rows, field.name, f"it does not fit the type {field.type}"
    )
    if field.nullable:
        return column
    if field.default:
        return with_default(column, is_empty, field.default())
    batch.refuse(batch.present & is_empty, batch.rows, field.name, "it is empty, and the schema allows no null there")
    return column


def to_csv(values: pa.Array, shape: ValueShape | None, delimiter: str) -> pa.Array:
    """Writes each struct as a row of CSV. If a shape is given, the columns come in its order."""
    values = whole(values)
    if not pa.types.is_struct(values.type) or not values.type.num_fields:
        raise BadDataError(f"CSV is written from a struct, not from {values.type}")
    columns = values.flatten()
    if shape:
        by_name = dict(zip(values.type.names, columns, strict=True))
        if unknown := by_name.keys() - shape.fields.keys():
            raise BadDataError(f"field {min(unknown)}: the schema has no such field")
        columns = [by_name.get(name, pa.nulls(len(values))) for name in shape.fields]
    rows = pc.binary_join_element_wise(*(_cells(to_text(whole(one)), delimiter) for one in columns), delimiter)
    return pc.if_else(values.is_valid(), rows, None)


def _cells(texts: pa.Array, delimiter: str) -> pa.Array:
    needs_quotes = pc.match_substring_regex(texts, rf'^$|["\r\n\x{ord(delimiter):02x}]')
    return pc.if_else(needs_quotes, concatenated('"', pc.replace_substring(texts, '"', '""'), '"'), texts).fill_null("")
