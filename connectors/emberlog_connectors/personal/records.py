"""Personal fields for programs that hold their records as Python dictionaries."""

import copy
import re
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from emberlog_common.kafka.connection import Connection
from emberlog_connectors.avro.schema import join
from emberlog_connectors.errors import BadDataError, OptionError, at
from emberlog_connectors.formats import Format
from emberlog_connectors.formats.shape import ValueShape
from emberlog_connectors.personal.columns import id_text, no_person
from emberlog_connectors.personal.keys import keyring
from emberlog_connectors.personal.sealing import SEALED, seal, unseal


class DamagedValueError(BadDataError, ValueError):
    """A ValueError, so that a consumer can tell a bad record from a broker that is away."""


def encrypt_personal(
    records: Iterable[Mapping[str, Any]], schema: Mapping[str, Any] | str, bootstrap_servers: str
) -> list[dict[str, Any]]:
    """Returns copies of the records, with their personal fields encrypted.

    Args:
        records: Dictionaries. A call that encrypts anything asks the broker for new keys, so pass many at a time.
        schema: The Avro or JSON schema that marks the personal fields.
        bootstrap_servers: The broker that holds the keys. EmberlogError is raised if it can't be reached.
    """
    shape = _shape(schema)
    return seal_records([dict(record) for record in records], shape, Connection(bootstrap_servers))


def decrypt_personal(
    records: Iterable[Mapping[str, Any]], schema: Mapping[str, Any] | str, bootstrap_servers: str
) -> list[dict[str, Any]]:
    """Returns copies of the records, with their personal fields in plain text, or None for a forgotten person.

    Args:
        records: Dictionaries, many at a time as for `encrypt_personal`. Damaged cipher text raises ValueError.
        schema: The Avro or JSON schema that marks the personal fields.
        bootstrap_servers: The broker that holds the keys. EmberlogError is raised if it can't be reached.
    """
    shape = _shape(schema)
    copies = [dict(record) for record in records]
    found = [
        place
        for record in copies
        if shape.holds_personal
        for place in _places(shape, record, ChainMap(), "")
        if re.match(SEALED, _as_bytes(place.value))
    ]
    if found:
        opened, problems = unseal(keyring(Connection(bootstrap_servers)), [_as_bytes(place.value) for place in found])
        for index, problem in problems.items():
            raise DamagedValueError(at(found[index].path, problem))
        for place, plain in zip(found, opened, strict=True):
            place.replace(plain)
    return copies


def _shape(schema: Mapping[str, Any] | str) -> ValueShape:
    """Refuses a recursive schema: a personal field below the depth that it is unrolled to would stay in plain text."""
    format = Format(schema=schema, recursion_depth=0).resolve((), None)
    if format.kind == "protobuf":
        raise OptionError("personal fields need Avro or JSON Schema, and this schema is Protobuf")
    return format.shape()


def seal_records(copies: list[Any], shape: ValueShape, connection: Connection) -> list[Any]:
    """Changes the records themselves, and copies what is inside them."""
    found = [place for record in copies if shape.holds_personal for place in _places(shape, record, ChainMap(), "")]
    people, plain = [place.person() for place in found], [_as_bytes(place.value) for place in found]
    for place, parcel in zip(found, seal(keyring(connection), people, plain), strict=True):
        place.replace(parcel)
    return copies


class _Place(NamedTuple):
    """Where a personal value is."""

    holder: Any
    key: Any
    value: str | bytes
    field: ValueShape
    scope: ChainMap[str, Any]
    path: str

    def person(self) -> str:
        for name in self.field.personal:
            if self.scope[name] not in (None, ""):
                return id_text(self.scope[name], self.path)
        raise no_person(self.field, self.path)

    def replace(self, value: bytes | None) -> None:
        is_text = isinstance(self.value, str)
        self.holder[self.key] = value.decode() if is_text and value is not None else value


def _as_bytes(value: str | bytes) -> bytes:
    return value.encode() if isinstance(value, str) else value


def _places(shape: ValueShape, holder: Any, scope: ChainMap[str, Any], path: str) -> Iterator[_Place]:
    """Copies the containers on the way to each."""
    if shape.is_union or not isinstance(holder, dict if shape.fields else dict | list):
        raise BadDataError(at(path, "the personal fields there must be in plain dictionaries and lists, in no union"))
    slots: list[tuple[Any, ValueShape]]
    if shape.fields:
        scope = scope.new_child({name: holder.get(name) for name in shape.fields})
        slots = [(name, field) for name, field in shape.fields.items() if field.holds_personal and name in holder]
    else:
        slots = [(key, shape.children[0]) for key in (holder if isinstance(holder, dict) else range(len(holder)))]
    for key, inner in slots:
        if holder[key] is None:
            continue
        where = join(path, inner.name) if inner.name else path
        if not inner.personal:
            holder[key] = list(holder[key]) if isinstance(holder[key], tuple) else copy.copy(holder[key])
            yield from _places(inner, holder[key], scope, where)
        elif not isinstance(holder[key], str | bytes):
            raise BadDataError(at(where, "it is personal, so it must be a string or bytes"))
        else:
            yield _Place(holder, key, holder[key], inner, scope, where)
