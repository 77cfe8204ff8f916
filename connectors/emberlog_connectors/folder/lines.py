"""Cuts a file's bytes into records, and reads them as CSV, JSON Lines or log lines."""

import csv
import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emberlog_common.errors import DefinitionError
from emberlog_connectors.formats import Format
from emberlog_connectors.formats.csv import CsvDecoder
from emberlog_connectors.formats.scalars import from_text
from emberlog_connectors.formats.shape import ValueShape, struct_of

BOM = b"\xef\xbb\xbf"
MAX_QUOTED_BYTES = 2**20  # a quote that is open for longer was never meant as one

ValuesAndErrors = tuple[pa.Array, pa.Array]  # the values, and why each that is missing is


class Lines:
    """Reads JSON Lines. The other formats are subclasses, which override what differs."""

    has_header = False

    def __init__(self, format: Format) -> None:
        self._format = format.resolve((), None)
        shape = self._format.shape()
        if not shape.fields:
            raise DefinitionError("the source's schema must list columns, such as 'id string, n int'")
        if shape.holds_personal:
            raise DefinitionError("mark personal fields in the schema of the topic that is written, not of the files")
        self.type = shape.type

    def ends(self, data: bytes, is_all: bool) -> list[int]:
        """Returns where each whole record ends. With `is_all`, what follows the last one is a record too."""
        ends: list[int] = (np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1).tolist()
        return [*ends, len(data)] if is_all and data and not data.endswith(b"\n") else ends

    def decode(self, records: pa.Array, header: bytes) -> ValuesAndErrors:
        return self._format.decoder().decode(records)


class CsvLines(Lines):
    def __init__(self, schema: Any, delimiter: str, has_header: bool) -> None:
        super().__init__(Format("csv", schema, part="source", delimiter=delimiter))
        self.has_header = has_header
        cell = rf'(?:"(?:[^"]++|"")*+"|(?!")[^{re.escape(delimiter)}\n]*+)'
        cells = rf"(?:{BOM.decode('latin-1')})?+{cell}(?:{re.escape(delimiter)}{cell})*+"
        self._record = re.compile(rf"{cells}\r?(?:\n|\Z)".encode("latin-1"))
        opened = rf'(?:{BOM.decode("latin-1")})?+(?:{cell}{re.escape(delimiter)})*+"(?:[^"]++|"")*+\Z'
        self._unfinished = re.compile(opened.encode("latin-1"))

    def ends(self, data: bytes, is_all: bool) -> list[int]:
        """A quoted cell may hold line ends. A line with a stray quote is a record, and a bad one, by itself."""
        if b'"' not in data:
            return super().ends(data, is_all)
        ends, start = [], 0
        while start < len(data):
            stop = start + MAX_QUOTED_BYTES
            if (whole := self._record.match(data, start, stop)) and whole.end() < stop:
                end = whole.end()
            elif not is_all and len(data) < stop and self._unfinished.match(data, start):
                break
            else:
                end = data.find(b"\n", start) + 1 or len(data)
            if not is_all and data[end - 1] != ord("\n"):
                break
            ends.append(start := end)
        return ends

    def decode(self, records: pa.Array, header: bytes) -> ValuesAndErrors:
        if not self.has_header:
            return super().decode(records, header)
        if problem := self.header_problem(header):
            return pa.nulls(len(records), self.type), pa.repeat(problem, len(records))
        declared = {name.casefold(): field for name, field in self._format.shape().fields.items()}
        unused = ValueShape(pa.string())
        fields = [
            declared.get(name) or replace(unused, name=f"#{at + 1}") for at, name in enumerate(self._names(header))
        ]
        values, errors = CsvDecoder(struct_of(fields), self._format.delimiter).decode(records)
        columns = dict(zip(values.type.names, values.flatten(), strict=True))
        return pa.StructArray.from_arrays([columns[name] for name in self.type.names], fields=list(self.type)), errors

    def header_problem(self, header: bytes) -> str | None:
        try:
            names = self._names(header)
        except (UnicodeError, csv.Error):
            return "the file's header is not a row of CSV in UTF-8"
        for name in self.type.names:
            if (count := names.count(name.casefold())) != 1:
                return f"the file's header has {'more than one' if count else 'no'} column {name}"
        return None

    def _names(self, header: bytes) -> list[str]:
        cells = next(csv.reader([header.decode("utf-8-sig")], delimiter=self._format.delimiter), [])
        return [cell.strip().casefold() for cell in cells]


class LogLines(Lines):
    """Each named group of the pattern is a column: a string, unless the schema gives it a type."""

    def __init__(self, pattern: str | None, schema: Any) -> None:
        self._pattern = pattern or "(?s)(?P<line>.*)"
        try:
            groups = pc.extract_regex(pa.array([""]), self._pattern).type.names
        except pa.ArrowInvalid as mistake:
            raise DefinitionError(f"the pattern can't be used: {mistake}") from None
        if not groups or len(set(groups)) < len(groups):
            raise DefinitionError("the pattern needs groups with different names, such as (?P<level>[A-Z]+)")
        typed = {} if schema is None else {field.name: field.type for field in Lines(Format("csv", schema)).type}
        if unknown := typed.keys() - set(groups):
            raise DefinitionError(f"the schema has {min(unknown)}, and the pattern's groups are {', '.join(groups)}")
        self.type = pa.struct([(name, typed.get(name, pa.string())) for name in groups])

    def decode(self, records: pa.Array, header: bytes) -> ValuesAndErrors:
        lines, errors = Format("string").decoder().decode(records)
        found, columns = pc.extract_regex(lines, self._pattern), []
        errors = _or_else(errors, found.is_null(), "it does not match the pattern")
        for field, texts in zip(self.type, found.flatten(), strict=True):
            if field.type != pa.string():
                texts = pc.if_else(pc.is_in(texts, pa.array(["", "-"])), None, texts)
            columns.append(column := from_text(texts, field.type))
            is_misfit = pc.and_(texts.is_valid(), column.is_null())
            errors = _or_else(errors, is_misfit, f"field {field.name}: it does not fit the type {field.type}")
        return pa.StructArray.from_arrays(columns, fields=list(self.type)), errors


def records_of(data: bytes, ends: list[int]) -> pa.Array:
    """Cuts `data` into records at `ends`, and drops their line ends."""
    offsets = pa.py_buffer(np.array([0, *ends], np.int32))
    records = pa.Array.from_buffers(pa.binary(), len(ends), [None, offsets, pa.py_buffer(data)])
    return pc.replace_substring_regex(records, r"\r?\n$|\r$", "")


def _or_else(errors: pa.Array, is_bad: pa.Array, reason: str) -> pa.Array:
    return pc.coalesce(errors, pc.if_else(is_bad, reason, pa.scalar(None, pa.string())))
