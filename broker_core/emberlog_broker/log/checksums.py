"""`NAME.crc` guards a small file whose format is Kafka's, and so has no room for a checksum.

It lists the CRC-32C of each content that the file may have: one, or two while the file is being replaced.
A file without one is taken on trust, since older directories have none.
"""

from contextlib import suppress
from pathlib import Path

from crc32c import crc32c

from emberlog_broker.log import layout
from emberlog_broker.log.disk import holds
from emberlog_common.files import write_atomically


def checksum_file(path: Path) -> Path:
    return path.with_name(path.name + layout.CHECKSUM)


def _checksum_of(path: Path) -> bytes:
    try:
        return b"%08x" % crc32c(path.read_bytes())
    except FileNotFoundError:
        return b"absent"


def is_intact(path: Path) -> bool:
    try:
        allowed = checksum_file(path).read_bytes().strip(b"\0").split()  # a power cut may leave zeros
    except FileNotFoundError:
        return True
    return not allowed or _checksum_of(path) in allowed


def seal(path: Path) -> None:
    """Records the file's present content. On a full disk it is left unguarded."""
    try:
        if not holds(checksum_file(path), checksum := _checksum_of(path)):
            write_atomically(checksum_file(path), checksum, durable=False)
    except OSError:
        with suppress(OSError):
            checksum_file(path).unlink()


def write_sealed(path: Path, data: bytes) -> None:
    """Replaces the file durably, so that it is intact wherever a crash interrupts."""
    write_atomically(checksum_file(path), b"%s %08x" % (_checksum_of(path), crc32c(data)))
    write_atomically(path, data)
    seal(path)
