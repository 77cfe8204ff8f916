"""Turns framed records into JSON, each in the shape of the schema that it was written with."""

import base64
import json
import math
from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from functools import cache
from typing import Any

import pyarrow as pa

from emberlog_common.defaults import INTERACTIVE_PATIENCE
from emberlog_common.kafka.connection import Connection
from emberlog_common.text import json_bytes
from emberlog_connectors.avro import AvroError
from emberlog_connectors.errors import OptionError
from emberlog_connectors.formats import Decoder, Format
from emberlog_connectors.formats.codecs import FRAME_SIZE, UNFRAMED
from emberlog_connectors.formats.shape import ValueShape
from emberlog_registry.client import NotFoundError, RegistryClient

RECURSION_DEPTH = 5

Decoded = tuple[Any, str | None]


class RecordDecoder:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._codec = cache(self._new_codec)
        with RegistryClient(connection, INTERACTIVE_PATIENCE) as registry:
            self.subjects = frozenset(registry.subjects())

    def decode(self, records: Sequence[bytes | None]) -> list[Decoded]:
        """A record that can't be decoded comes back as it is, with the reason."""
        by_id: dict[int | None, dict[int, bytes]] = {}
        for index, data in enumerate(records):
            if data is not None:
                by_id.setdefault(schema_id_of(data), {})[index] = data
        decoded: list[Decoded] = [(None, None)] * len(records)
        for schema_id, some in by_id.items():
            for index, (value, problem) in zip(some, self._decode(schema_id, list(some.values())), strict=True):
                decoded[index] = (json_bytes(some[index]) if problem else value), problem
        return decoded

    def as_text(self, data: bytes, decoded: Any) -> str:
        """Returns a decoded record as JSON text. JSON with no personal field is given as stored, with every digit."""
        json_shape, _ = self._codec(schema_id_of(data))
        if json_shape is None or json_shape.holds_personal:
            return json.dumps(decoded, ensure_ascii=False)
        return data[FRAME_SIZE:].decode(errors="backslashreplace")

    def _decode(self, schema_id: int | None, records: list[bytes]) -> list[Decoded]:
        if schema_id is None:
            return [(None, UNFRAMED)] * len(records)
        try:
            json_shape, decoder = self._codec(schema_id)
            values, errors = decoder.decode(pa.array(records, pa.binary()))
        except (AvroError, OptionError, NotFoundError) as error:
            return [(None, str(error))] * len(records)
        rows = zip(records, values, errors.to_pylist(), strict=True)
        return [(None, error) if error else _shown(json_shape, data, value) for data, value, error in rows]

    def _new_codec(self, schema_id: int) -> tuple[ValueShape | None, Decoder]:
        format = Format(recursion_depth=RECURSION_DEPTH).of_id(schema_id, self._connection)
        return None if format.kind == "avro" else format.shape(), format.decoder(self._connection)


def schema_id_of(data: bytes) -> int | None:
    return int.from_bytes(data[1:FRAME_SIZE]) if len(data) >= FRAME_SIZE and not data[0] else None


def _shown(json_shape: ValueShape | None, data: bytes, value: pa.Scalar) -> Decoded:
    try:
        if json_shape is None:
            return _to_json(value), None
        return _revealed(json_shape, json.loads(data[FRAME_SIZE:]), _to_json(value)), None
    except (OverflowError, ValueError) as error:  # a date beyond Python's range
        return None, str(error)


def _revealed(shape: ValueShape, stored: Any, decoded: Any) -> Any:
    """Returns the stored JSON with its personal fields decoded. It keeps the properties that no column holds."""
    if shape.personal:
        return decoded
    if not shape.holds_personal or stored is None:
        return stored
    if shape.fields:
        present = shape.fields.keys() & stored.keys()
        return stored | {name: _revealed(shape.fields[name], stored[name], decoded[name]) for name in present}
    if isinstance(stored, dict):
        return {key: _revealed(shape.children[0], item, decoded[key]) for key, item in stored.items()}
    return [_revealed(shape.children[0], *pair) for pair in zip(stored, decoded, strict=True)]


def _to_json(scalar: pa.Scalar) -> Any:
    if not scalar.is_valid:
        return None
    if pa.types.is_struct(scalar.type):
        return {name: _to_json(field) for name, field in scalar.items()}
    if pa.types.is_map(scalar.type):
        return {entry[0].as_py(): _to_json(entry[1]) for entry in scalar.values}
    if pa.types.is_list(scalar.type):
        return [_to_json(item) for item in scalar.values]
    match value := scalar.as_py():
        case bytes():
            return {"base64": base64.b64encode(value).decode()}
        case date():
            return value.isoformat()
        case Decimal():
            return f"{value:f}"
        case float() if not math.isfinite(value):
            return str(value)
    return value
