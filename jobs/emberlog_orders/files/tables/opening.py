"""Opens a user's file as bytes that can be read several times, whether it is gzipped or a pipe.

Its text is Unicode if it can be, or else in the encoding that the user named, or else Windows-1252. Statistical
detectors won't do. They misread short files, and UTF-16 that is mostly digits.
"""

import codecs
import gzip
import hashlib
import io
import json
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from emberlog import EmberlogError
from emberlog_orders.files.cells import FileTable

MAX_LINE_BYTES = 8 << 20

_CHUNK_BYTES = 1 << 20
_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "an .xls workbook, or one with a password; save it as .xlsx with no password, or as CSV",
    b"%PDF-": "a PDF; export the table as CSV or .xlsx",
    b"PAR1\x15": "Parquet; export the table as CSV",
    b"BZh91AY": "packed with bzip2; unpack it",
    b"\xfd7zXZ": "packed with xz; unpack it",
    b"7z\xbc\xaf": "a 7z archive; unpack it",
    b"\x28\xb5\x2f\xfd": "packed with zstd; unpack it",
}


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with ExitStack() as stack:
            file: BinaryIO = stack.enter_context(path.open("rb"))
            if not file.seekable():
                copy = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(file, copy)
                file = copy
            if start_of(file).startswith(b"\x1f\x8b"):
                file = cast(BinaryIO, stack.enter_context(gzip.GzipFile(fileobj=file, mode="rb")))
            start = start_of(file)
            if kind := next((kind for magic, kind in _UNREADABLE.items() if start.startswith(magic)), None):
                raise EmberlogError(f"{path}: this is {kind}")
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as damage:
        raise EmberlogError(f"{path}: the gzip file is damaged: {damage}") from None
    except OSError as failure:
        raise EmberlogError(f"{path}: {failure.strerror or failure}") from None


def start_of(file: BinaryIO) -> bytes:
    file.seek(0)
    start = file.read(4096)
    file.seek(0)
    return start


def is_zip(file: BinaryIO) -> bool:
    return start_of(file).startswith((b"PK\x03\x04", b"PK\x05\x06"))


def chunks(file: BinaryIO) -> Iterator[bytes]:
    file.seek(0)
    while chunk := file.read(_CHUNK_BYTES):
        yield chunk


def fingerprint(path: Path, file: BinaryIO) -> bytes:
    """Returns the content's hash. On the way it refuses a line too long for memory, before anything reads lines."""
    digest, unbroken, has_lines = hashlib.sha256(), 0, not is_zip(file)
    for chunk in chunks(file):
        digest.update(chunk)
        last_end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r"))
        unbroken = unbroken + len(chunk) if last_end < 0 else len(chunk) - last_end - 1
        if has_lines and unbroken > MAX_LINE_BYTES:
            raise EmberlogError(f"{path}: a line is longer than {MAX_LINE_BYTES >> 20} MB")
    return digest.digest()


def as_text(file: BinaryIO, named: str | None, table: FileTable) -> TextIO:
    """Notes the encoding in `table`. A stray byte spoils only its own field, which may be one that nobody reads."""
    encoding = _encoding(file, named)
    table.encoding_is_guessed = encoding is None
    table.layout.append(encoding or "windows-1252")
    file.seek(0)
    return io.TextIOWrapper(file, encoding or "cp1252", "surrogateescape", newline="")


def _encoding(file: BinaryIO, named: str | None) -> str | None:
    """Unicode comes before the named encoding, because one name is given for all the files."""
    start = start_of(file)
    if (marked := json.detect_encoding(start)) in ("utf-8-sig", "utf-16", "utf-32"):
        return marked
    # With no byte order mark, the call needs Latin letters or digits to look at, and a title may have none.
    if latin := re.search(rb"(?<=\w\0)(\w\0){3}", start):
        return json.detect_encoding(start[latin.start() // 2 * 2 :])
    try:
        is_ascii = {text.isascii() for text in codecs.iterdecode(chunks(file), "utf-8")} <= {True}
    except UnicodeDecodeError:
        return named
    return named if named and is_ascii and b"sku,".decode(named, "ignore") == "sku," else "utf-8"
