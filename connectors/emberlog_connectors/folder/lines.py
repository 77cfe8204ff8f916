"""Cuts a file's bytes into records, and reads them as JSON Lines or log lines."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emberlog_common.errors import DefinitionError
from emberlog_connectors.formats import Format
from emberlog_connectors.formats.scalars import from_text

BOM = b"\xef\xbb\xbf"
MAX_QUOTED_BYTES = 2**20  # a quote that is open for longer was never meant as one

ValuesAndErrors = tuple[pa.Array, pa.Array]  # the values, and why each that is missing is


class UnreadableFile(Exception):
    """The file as a whole is at fault, so its rows would all be bad."""


class Lines:
    """Reads JSON Lines. The other formats are subclasses, which override what differs."""

    head_bytes = len(BOM)  # how much of a file `for_file` needs
    blank = r"^[ \t\r]*$"

    def __init__(self, format: Format) -> None:
        self._format = format.resolve((), None)
        shape = self._format.shape()
        if not shape.fields:
            raise DefinitionError("the source's schema must list columns, such as 'id string, n int'")
        if shape.holds_personal:
            raise DefinitionError("mark personal fields in the schema of the topic that is written, not of the files")
        self.type = shape.type

    def for_file(self, head: bytes, is_all: bool) -> tuple["Lines", int] | None:
        """Returns what reads the file that begins with `head`, and where its rows start. None if that must wait."""
        return self, len(BOM) * head.startswith(BOM)

    def check_start(self, head: bytes, start: int, is_all: bool) -> None:
        """Raises `UnreadableFile` if the first rows of a new file show that it can't be read."""

    def ends(self, data: bytes, is_all: bool) -> list[int]:
        """Returns where each whole record ends. With `is_all`, what follows the last one is a record too."""
        ends: list[int] = (np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1).tolist()
        return [*ends, len(data)] if is_all and data and not data.endswith(b"\n") else ends

    def are_rows(self, records: pa.Array) -> pa.Array:
        return pc.invert(pc.match_substring_regex(records, self.blank))

    def decode(self, records: pa.Array) -> ValuesAndErrors:
        return self._format.decoder().decode(records)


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

    def decode(self, records: pa.Array) -> ValuesAndErrors:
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
