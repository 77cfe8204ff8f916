"""An API: its key, and the codecs of each version of its request and response."""

from functools import cache, cached_property, partial
from pathlib import Path as FilePath

from emberlog_common.kafka.protocol.codec import Codec
from emberlog_common.kafka.protocol.kio_import import import_kio
from emberlog_common.kafka.protocol.layout import Field, Fields, kio_entity, kio_fields
from emberlog_common.kafka.protocol.source import Path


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
