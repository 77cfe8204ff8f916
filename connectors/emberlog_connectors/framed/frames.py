"""Confluent's frame, which names a record's schema: a zero and a 4-byte id, or a one and a 16-byte GUID.

A Protobuf frame goes on with the indexes of a message in its file. A producer may put the frame in a header instead of
before the key or value. Readers then put it in front at once, so whatever keeps or copies the bytes keeps the schema.
"""

from collections.abc import Iterable
from uuid import UUID

Headers = Iterable[tuple[str, bytes | None]] | None
SchemaId = int | str  # an id, or a GUID with its dashes

ID_FRAME_SIZE, GUID_FRAME_SIZE = 5, 17
HEADERS = {"key": "__key_schema_id", "value": "__value_schema_id"}
UNFRAMED = "it does not start with a zero byte and a schema id"


def frame_size(data: bytes) -> int:
    """Returns the size of the frame that the data starts with, less any indexes, or 0 if there is none."""
    size = {b"\0": ID_FRAME_SIZE, b"\1": GUID_FRAME_SIZE}.get(data[:1], 0)
    return size if len(data) >= size else 0


def schema_id_of(data: bytes) -> SchemaId | None:
    size = frame_size(data)
    if size == GUID_FRAME_SIZE:
        return str(UUID(bytes=data[1:size]))
    return int.from_bytes(data[1:size]) if size else None


def with_frame(part: str, data: bytes | None, headers: Headers) -> bytes | None:
    """Returns a key or value after the last frame that its headers have for it, if they have any."""
    frames = [value for name, value in headers or () if name == HEADERS[part] and value and frame_size(value)]
    return frames[-1] + data if frames and data is not None else data
