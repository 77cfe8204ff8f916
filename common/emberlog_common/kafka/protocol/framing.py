"""Whole frames: a size, a header and a message."""

import struct
from collections.abc import Mapping
from typing import Any

from emberlog_common.kafka.protocol.api import Api
from emberlog_common.kafka.protocol.codec import Codec, Message
from emberlog_common.kafka.protocol.errors import MalformedMessageError

API_VERSIONS_KEY = 18
MAX_REQUEST_ITEMS = 100_000  # array items and tagged fields in one request

INT32 = struct.Struct(">i")
REQUEST_HEADER = struct.Struct(">hhih")  # API key, version, correlation id, length of the client id
_RESPONSE_START = struct.Struct(">ii")
_RESPONSE_START_WITH_TAGS = struct.Struct(">iix")
_TAGS = Codec((), flexible=True)


def encode_request(api: Api, version: int, correlation_id: int, client_id: str, body: Mapping[str, Any]) -> bytes:
    codec, client = api.request(version), client_id.encode()
    start = bytearray(4) + REQUEST_HEADER.pack(api.key, version, correlation_id, len(client)) + client
    if codec.flexible:
        start.append(0)
    return b"".join(_with_size(codec.write(body, start)))


def decode_request(api: Api, version: int, frame: memoryview, client_id_length: int) -> tuple[str, Message]:
    """The client id and the request, from a frame without its size."""
    codec = api.request(version)
    position = REQUEST_HEADER.size + max(client_id_length, 0)
    if position > len(frame):
        raise MalformedMessageError("the client id is cut short")
    client_id = str(frame[REQUEST_HEADER.size : position], "utf-8", "replace")
    if codec.flexible:
        position = _skip_tags(frame, position)
    return client_id, codec.read(frame, position, MAX_REQUEST_ITEMS)[0]


def encode_response(api: Api, version: int, correlation_id: int, body: Mapping[str, Any]) -> list[Any]:
    """The frame in parts: buffers, and whatever stood for large `records`."""
    codec = api.response(version)
    start = _RESPONSE_START_WITH_TAGS if _response_has_tags(api, codec) else _RESPONSE_START
    return _with_size(codec.write(body, bytearray(start.pack(0, correlation_id))))


def decode_response(api: Api, version: int, frame: Any) -> tuple[int, Message]:
    """The correlation id and the response, from a frame without its size."""
    codec, view = api.response(version), memoryview(frame)
    if len(view) < INT32.size:
        raise MalformedMessageError("the response header is cut short")
    position = _skip_tags(view, INT32.size) if _response_has_tags(api, codec) else INT32.size
    return INT32.unpack_from(view)[0], codec.read(view, position)[0]


def _response_has_tags(api: Api, codec: Codec) -> bool:
    # A client reads the ApiVersions header before it knows what the broker speaks, so that one never changed.
    return codec.flexible and api.key != API_VERSIONS_KEY


def _skip_tags(frame: memoryview, position: int) -> int:
    if position < len(frame) and frame[position] == 0:
        return position + 1
    return _TAGS.read(frame, position, MAX_REQUEST_ITEMS)[1]


def _with_size(parts: list[Any]) -> list[Any]:
    INT32.pack_into(parts[0], 0, sum(map(len, parts)) - INT32.size)
    return parts
