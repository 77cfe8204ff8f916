"""Opens a user's file as bytes that can be read several times, whether it is gzipped or a pipe."""

import gzip
import hashlib
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from emberlog import EmberlogError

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
