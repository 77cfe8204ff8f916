"""Reads a file as text: Unicode if it is, or else the encoding that the user named, or else Windows-1252.

Statistical detectors won't do. They misread short files, and UTF-16 that is mostly digits.
"""

import codecs
import io
import json
from typing import BinaryIO, TextIO

from emberlog_orders.files.cells import Table
from emberlog_orders.files.tables.opening import chunks, start_of


def as_text(file: BinaryIO, named: str | None, table: Table) -> TextIO:
    """Notes the encoding in `table`. A stray byte spoils only its own field, which may be one that nobody reads."""
    encoding = _encoding(file, named)
    table.encoding_is_guessed = encoding is None
    table.layout.append(encoding or "windows-1252")
    file.seek(0)
    return io.TextIOWrapper(file, encoding or "cp1252", "surrogateescape", newline="")


def _encoding(file: BinaryIO, named: str | None) -> str | None:
    """Unicode comes before the named encoding, because one name is given for all the files."""
    start = start_of(file)
    # With no byte order mark, the call needs a Latin character to look at. A line's end is one, in any language.
    for sample in (start, start[max(start.find(b"\n"), 0) // 2 * 2 :]):
        if (found := json.detect_encoding(sample)) != "utf-8":
            return found
    try:
        is_ascii = {text.isascii() for text in codecs.iterdecode(chunks(file), "utf-8")} <= {True}
    except UnicodeDecodeError:
        return named
    return named if named and is_ascii and b"sku,".decode(named, "ignore") == "sku," else "utf-8"
