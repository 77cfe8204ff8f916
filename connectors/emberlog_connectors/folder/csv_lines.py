"""Reads CSV as people save it. Each file has its own header, separator and order of columns."""

import re
from collections.abc import Iterable
from functools import cached_property
from io import BytesIO
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from emberlog_common.csv_headers import MAX_LINES_ABOVE_HEADER, CsvHeader, csv_headers, plain_name
from emberlog_connectors.folder.lines import BOM, MAX_QUOTED_BYTES, Lines, UnreadableFile, ValuesAndErrors, records_of
from emberlog_connectors.formats import Format
from emberlog_connectors.formats.csv import CsvDecoder
from emberlog_connectors.formats.shape import ValueShape, struct_of

_SAVE_AGAIN = "save it as CSV in UTF-8"
_ROWS_TO_JUDGE_BY = 3  # fewer bad rows say nothing about their file


class CsvLines(Lines):
    """Stands for the folder's files. With no `delimiter`, each file's header shows its own."""

    head_bytes = 2**18

    def __init__(self, schema: Any, delimiter: str | None, has_header: bool) -> None:
        super().__init__(Format("csv", schema, part="source", delimiter=delimiter or ","))
        self._delimiter, self._has_header = delimiter, has_header

    def for_file(self, head: bytes, is_all: bool) -> tuple[Lines, int] | None:
        start, columns = len(BOM) * head.startswith(BOM), self._format.shape().fields
        if not self._has_header:
            return CsvFile(self.type, list(columns.values()), self._delimiter or ",", None, False, head), start
        is_final = is_all or len(head) >= self.head_bytes or head.count(b"\n") > MAX_LINES_ABOVE_HEADER
        lines = BytesIO(head[start : None if is_all else head.rfind(b"\n") + 1]).readlines()
        texts = [line.decode(errors="replace") for line in lines[: 2 * MAX_LINES_ABOVE_HEADER]]
        nearest: tuple[int, CsvHeader | None] = (-1, None)
        for header in csv_headers(texts, self._delimiter):
            places = _places(columns, header.names)
            if (found := sum(map(bool, places.values()))) == len(columns) and header.separator.isascii():
                own = b"".join(lines[header.lines.start : header.lines.stop])
                if b"\0" in own:  # names in UTF-16 match too, since only their letters count
                    raise UnreadableFile(_not_text(head))
                if is_all or own.count(b'"') % 2 == 0 or header.lines.stop < len(lines):
                    return self._file(header, places, own, head), start + sum(map(len, lines[: header.lines.stop]))
            if any(map(str.strip, header.names)) and found > nearest[0]:
                nearest = (found, header)
        if is_final and (problem := _not_text(head) or (nearest[1] and self._lack(nearest[1]))):
            raise UnreadableFile(problem)
        if is_final and re.search(rb"\w", head.removeprefix(BOM).removeprefix(b"sep=")):
            raise UnreadableFile("its first lines are blank, or too long for a header")
        return None

    def _file(self, header: CsvHeader, places: dict[str, list[int]], text: bytes, head: bytes) -> "CsvFile":
        fields = [ValueShape(pa.string(), name=f"#{at + 1}") for at in range(len(header.names))]
        for name, (at, *others) in places.items():
            if others:
                raise UnreadableFile(f"its header has more than one column {name}")
            fields[at] = self._format.shape().fields[name]
        separator = header.separator.encode()
        is_padded = len(fields) > 1 and text.count(separator + b" ") >= len(fields) - 1
        return CsvFile(self.type, fields, header.separator, text.rstrip(b"\r\n"), is_padded, head)

    def _lack(self, header: CsvHeader) -> str:
        name = next((name for name, found in _places(self.type.names, header.names).items() if not found), "")
        shown = ", ".join(repr(each[:40]) for each in header.names[:20])
        given = f", with the delimiter {self._delimiter!r}" if self._delimiter else ""
        return f"its header has no column {name}: line {header.lines.start + 1} has {shown}{given}"


class CsvFile(Lines):
    """Reads the rows of one file, whose cells are the `fields`."""

    def __init__(
        self,
        kind: pa.DataType,
        fields: list[ValueShape],
        delimiter: str,
        header: bytes | None,
        is_padded: bool,
        head: bytes,
    ) -> None:
        self.type, self._fields, self._delimiter, self._is_padded = kind, fields, delimiter, is_padded
        self._header, mark = header, rf"\x{ord(delimiter):02x}"
        self.blank = (
            rf'^[ \t\r]*$|^(?: *(?:"")? *{mark})+ *(?:"")? *$|^\x1a$'  # a spreadsheet saves an empty row as ,,,
        )
        number = rf'{mark}[-\d.," ]*'
        self._totals = (
            rf'(?i)^"?(grand |sub-?)?totals?:?"?({number})*{mark}("")?({number})*$'  # with a gap, unlike data
        )
        self._head, self._comma_amount = head, rf'(?m)(?:^|{mark})[" ]*-?\d[\d.]*,\d+[" \r]*(?:{mark}|$)'
        pad = " *+" * is_padded
        cell = rf'{pad}(?:"(?:[^"]++|"")*+"{pad}|(?!")[^{mark}\n]*+)'
        self._record = re.compile(rf"{cell}(?:{mark}{cell})*+\r?(?:\n|\Z)".encode())
        self._unfinished = re.compile(rf'(?:{cell}{mark})*+{pad}"(?:[^"]++|"")*+\Z'.encode())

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

    def are_rows(self, records: pa.Array) -> pa.Array:
        """Files that were joined bring their headers along."""
        are_rows = super().are_rows(records)
        if self._header is None or len(self._fields) == 1:
            return are_rows
        return pc.and_not(are_rows, pc.is_in(records, pa.array([self._header, BOM + self._header])))

    def check_start(self, head: bytes, start: int, is_all: bool) -> None:
        data = head[start:]
        records = records_of(data, self.ends(data, is_all))
        if len(rows := records.filter(self.are_rows(records))) == 0:
            return
        self._refuse_another_header(rows)
        errors = self.decode(rows)[1]
        if pc.match_substring(errors, "UTF-8").true_count > 1 and data.decode(errors="ignore").isascii():
            raise UnreadableFile(f"it is not in UTF-8: {_SAVE_AGAIN}")
        if len(errors) >= _ROWS_TO_JUDGE_BY and not errors.null_count:
            first = rows[0].as_py().decode(errors="replace")[:80]
            raise UnreadableFile(f"its first {len(errors):,} rows are all bad, as {first!r} is: {errors[0]}")

    def _refuse_another_header(self, rows: pa.Array) -> None:
        """Below it, cells would land in the wrong columns."""
        if self._header is None or len(self.type) == 1:
            return
        places = {plain_name(field.name): at for at, field in enumerate(self._fields) if field.name in self.type.names}
        word = max(re.findall(r"[A-Za-z]+", self.type.names[0]), key=len, default="")
        for row in rows.filter(pc.match_substring(rows, word, ignore_case=True)).to_pylist():
            text = row.decode(errors="replace")
            names = list(map(plain_name, text.split(self._delimiter)))
            if places.keys() <= set(names) and any(names[at : at + 1] != [name] for name, at in places.items()):
                raise UnreadableFile(f"it has a second header, {text[:80]!r}, in another order: split the file there")

    def decode(self, records: pa.Array) -> ValuesAndErrors:
        if self._is_padded:  # as in: a, "b", c
            mark = re.escape(self._delimiter.encode())
            padding = re.compile(rb'("(?:[^"]|"")*")|(?:^|(?<=%s)) +| +(?=%s|$)' % (mark, mark))
            records = pa.array([padding.sub(rb"\1", each) for each in records.to_pylist()], pa.binary())
        values, errors = CsvDecoder(struct_of(self._fields), self._delimiter, tidy=self._tidy).decode(records)
        if self._header is not None:
            errors = pc.if_else(pc.match_substring_regex(records, self._totals), "it is a row of totals", errors)
        columns = dict(zip(values.type.names, values.flatten(), strict=True))
        return pa.StructArray.from_arrays([columns[name] for name in self.type.names], fields=list(self.type)), errors

    @cached_property
    def _has_decimal_commas(self) -> bool:
        """Searches only when a number is decoded, since planning makes a `CsvFile` each time it looks at a file."""
        return re.search(self._comma_amount.encode(), self._head) is not None

    def _tidy(self, field: ValueShape, texts: pa.Array) -> pa.Array:
        if field.name.startswith("#") and field.name not in self.type.names:  # nobody reads it
            return pa.nulls(len(texts), pa.string())
        if field.type == pa.string():
            return texts
        texts = pc.utf8_trim_whitespace(texts)
        if self._delimiter != "," and (pa.types.is_decimal(field.type) or pa.types.is_floating(field.type)):
            if self._has_decimal_commas:  # then 1.200 is as doubtful as 1,200
                texts = pc.replace_substring_regex(texts, r"^(-?[1-9]\d{0,2})\.(\d{3})$", r"\1,\2")
            # A comma before exactly three digits may mark thousands, so that stays a bad value.
            texts = pc.replace_substring_regex(texts, r"^(-?\d+),(\d\d?|\d{4,})$", r"\1.\2")
        return pc.if_else(pc.equal(texts, ""), None, texts) if field.type != pa.binary() else texts


def _places(columns: Iterable[str], names: list[str]) -> dict[str, list[int]]:
    """Returns where each column is. The closest spelling wins, so `a_b` and `ab` may both be there."""
    spellings = [(spell, list(map(spell, names))) for spell in (str, lambda name: name.strip().casefold(), plain_name)]
    places = {}
    for column in columns:
        found = ([at for at, name in enumerate(spelt) if name == spell(column)] for spell, spelt in spellings)
        places[column] = next(filter(None, found), [])
    taken = [found[0] for found in places.values() if found]
    return {
        column: found
        if found and (taken.count(found[0]) == 1 or names[found[0]].strip().casefold() == column.casefold())
        else []
        for column, found in places.items()
    }


def _not_text(head: bytes) -> str | None:
    if head.startswith(b"PK\3\4"):
        return f"it is a workbook or a zip file: {_SAVE_AGAIN}"
    if b"\0" in head:
        return f"it is in UTF-16, or is no text: {_SAVE_AGAIN}"
    if head.count(b"\r") > 2 * head.count(b"\n"):
        return f"its lines end in CR alone, as on an old Mac: {_SAVE_AGAIN}"
    return None
