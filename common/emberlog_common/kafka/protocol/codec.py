"""A `Codec` reads and writes one layout. An `Api` has one for each version of its request and response.

Messages are written from dicts and read as objects with attributes. One piece of code serves every version of a
message: a field that only other versions have is ignored when written, and reads as its default.
A frame is a size, a header and a message.
"""

import struct
from collections.abc import Mapping
from functools import cache, cached_property, partial
from pathlib import Path as FilePath
from typing import Any

from emberlog_common.kafka.protocol.codec_kernel import Codec as Codec
from emberlog_common.kafka.protocol.layout import Field, Fields, Path, import_kio, kio_entity, kio_fields

Message = Any
Body = dict[str, Any]
API_VERSIONS_KEY = 18

INT32 = struct.Struct(">i")
REQUEST_HEADER = struct.Struct(">hhih")  # API key, version, correlation id, length of the client id


class Api:
    def __init__(self, key: int, name: str) -> None:
        self.key = key
        self.name = name
        self._codecs: dict[tuple[str, int], Codec] = {}

    @classmethod
    def extension(cls, key: int, name: str, *, request: Fields, response: Fields) -> "Api":
        """An API of our own, at version 0."""
        api = cls(key, name)
        api._codecs = {("request", 0): Codec(request, flexible=True), ("response", 0): Codec(response, flexible=True)}
        api.versions = [0]
        return api

    def with_request_tags(self, version: int, *tags: Field) -> "Api":
        """A copy whose request has tagged fields of our own, which a broker that lacks them skips."""
        api, plain = Api(self.key, self.name), self.request(version)
        api._codecs["request", version] = Codec(plain.fields + tags, flexible=True)
        return api

    @cached_property
    def versions(self) -> list[int]:
        """The versions whose layouts are known."""
        folder = FilePath(import_kio(self.name).__path__[0])
        return sorted(int(version.name[1:]) for version in folder.glob("v[0-9]*"))

    def request(self, version: int) -> Codec:
        return self._codecs.get(("request", version)) or self._load("request", version)

    def response(self, version: int) -> Codec:
        return self._codecs.get(("response", version)) or self._load("response", version)

    def _load(self, kind: str, version: int) -> Codec:
        codec = self._codecs[kind, version] = Codec(
            kio_fields(self.name, version, kind),
            flexible=kio_entity(self.name, version, kind).__flexible__,
            find_elsewhere=partial(self._find_in_any_version, kind),
        )
        return codec

    def _find_in_any_version(self, kind: str, path: Path) -> Field | None:
        # Each version is an import, and nearly every field is in the newest or the oldest.
        for version in (self.versions[-1], *self.versions):
            if field := _find(kio_fields(self.name, version, kind), path):
                return field
        return None

    def __repr__(self) -> str:
        return f"Api({self.key}, {self.name!r})"


def _find(fields: Fields, path: Path) -> Field | None:
    field = next((field for field in fields if field.name == path[0]), None)
    if field is None or len(path) == 1:
        return field
    return _find(field.type, path[1:]) if isinstance(field.type, tuple) else None


@cache
def kafka_api(name: str) -> Api:
    """The API with this name in kio, such as "list_offsets"."""
    keys = {api_name: key for key, api_name in import_kio("index").api_key_map.items()}
    return Api(keys[name], name)


def encode_request(api: Api, version: int, correlation_id: int, client_id: str, body: Mapping[str, Any]) -> bytes:
    codec, client = api.request(version), client_id.encode()
    header = REQUEST_HEADER.pack(api.key, version, correlation_id, len(client)) + client
    return b"".join(codec.write_frame(header, codec.flexible, body))


def decode_request(api: Api, version: int, frame: memoryview) -> tuple[str, Message]:
    """The client id and the request, from a frame without its size."""
    return api.request(version).read_request(frame)


def encode_response(api: Api, version: int, correlation_id: int, body: Mapping[str, Any]) -> list[Any]:
    """The frame in parts: buffers, and whatever stood for large `records`."""
    codec = api.response(version)
    return codec.write_frame(INT32.pack(correlation_id), _response_has_tags(api, codec), body)


def decode_response(api: Api, version: int, frame: Any) -> tuple[int, Message]:
    """The correlation id and the response, from a frame without its size."""
    codec = api.response(version)
    return codec.read_response(memoryview(frame), _response_has_tags(api, codec))


def _response_has_tags(api: Api, codec: Codec) -> bool:
    # A client reads the ApiVersions header before it knows what the broker speaks, so that one never changed.
    return codec.flexible and api.key != API_VERSIONS_KEY
