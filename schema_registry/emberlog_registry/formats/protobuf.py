"""Protobuf schemas: what is valid, and the forms in which one is stored and served.

A schema arrives as `.proto` text, or *serialized*: a FileDescriptorProto in base64. Both are stored as text, in one
layout, so both get the same id. An import names a reference or a well-known file, and nothing else.
"""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import import_module

from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from emberlog_registry.errors import InvalidSchemaError
from emberlog_registry.formats.document import check_size, too_deep
from emberlog_registry.formats.protobuf_compiler import compile_text, imports_of, messages_of, missing_extra
from emberlog_registry.formats.protobuf_text import to_text

MAX_NAME_LENGTH = 500  # of a full name, which a pool repeats for each member
_ROOT = "default"  # what Confluent's clients call the schema's own file
_BASE64 = re.compile(r"[A-Za-z0-9+/]+={0,2}")
_WELL_KNOWN = re.compile(r"((?:google/protobuf|google/type|confluent|confluent/types?)/[a-z_]+)\.proto")


@dataclass(frozen=True, eq=False)
class _File:
    """Compared by identity, so that it is a cheap key for the files that import it."""

    descriptor: bytes
    imports: tuple["_File", ...]


def load(text: str) -> str:
    check_size(text)
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InvalidSchemaError(f"the schema is not text: {error.reason}") from None
    if not text.strip():
        raise InvalidSchemaError("the schema is empty")
    return text


def parse(text: str, references: Mapping[str, str]) -> FileDescriptor:
    """Returns the schema in a pool of its own. `references` has the direct and the indirect ones, by import name.

    Each may be text or serialized. Only text needs the compiler.
    """
    found: dict[str, _File] = {}

    def resolve(name: str, importers: tuple[str, ...]) -> _File:
        if name in importers:
            raise InvalidSchemaError(f"the imports form a circle: {' -> '.join((*importers, name))}")
        if name not in found:
            source = references.get(name) if importers else text
            if source is None and (source := well_known(name)) is None:
                raise InvalidSchemaError(f"the import {name!r} is neither a reference nor a well-known file")
            imports = tuple(resolve(other, (*importers, name)) for other in imported_names(source))
            try:
                found[name] = _file(name, source, imports)
            except InvalidSchemaError as error:
                raise InvalidSchemaError(f"the import {name!r}: {error}") if importers else error from None
        return found[name]

    try:
        resolve(_ROOT, ())
    except RecursionError:
        raise too_deep() from None
    pool = DescriptorPool()
    try:
        added: list[FileDescriptor] = [pool.AddSerializedFile(f.descriptor) for f in found.values()]
    except (TypeError, ValueError) as error:
        raise InvalidSchemaError(f"the schema is not valid Protobuf: {error}") from None
    return added[-1]


def stored(file: FileDescriptor, references: Mapping[str, str], normalize: bool) -> str:
    """Returns the schema as text. The compiler reads that text back, since it checks more than a pool does."""
    text = to_text(file, sort=normalize)
    parse(text, references)
    return text


def normalized(file: FileDescriptor) -> str:
    """Returns a text that is equal for all spellings of one schema."""
    return to_text(file, sort=True)


def is_same(one: FileDescriptor, other: FileDescriptor) -> bool:
    """Tells whether two schemas, and all that they import, differ only in their spelling."""

    def texts(root: FileDescriptor) -> dict[str, str]:
        files = [root]
        for file in files:
            files += [imported for imported in file.dependencies if imported not in files]
        return {file.name: normalized(file) for file in files}

    return normalized(one) == normalized(other) and texts(one) == texts(other)


def may_spell(text: str, file: FileDescriptor) -> bool:
    """Rules most other schemas out with no compiler: a text of this one has the name of each of its fields."""
    messages = (message for _, message in messages_of(FileDescriptorProto.FromString(file.serialized_pb)))
    names = {field.name.lower() for message in messages if not message.options.map_entry for field in message.field}
    return bool(_BASE64.fullmatch(text)) or names <= set(re.findall(r"\w+", text.lower()))  # a group's is in capitals


def serialized(file: FileDescriptor) -> str:
    return base64.b64encode(file.serialized_pb).decode()


def imported_names(text: str) -> list[str]:
    return list(_decoded(text).dependency) if _BASE64.fullmatch(load(text)) else imports_of(text)


def well_known(name: str) -> str | None:
    """Returns the serialized form of a file that Google or Confluent bundles, or None for any other name."""
    match = _WELL_KNOWN.fullmatch(name)
    try:
        return _bundled(match[1].replace("/", ".")) if match else None
    except ModuleNotFoundError as error:
        if error.name == "google.type":
            raise missing_extra() from None
        return None


@cache
def _bundled(module: str) -> str:
    package = "confluent_kafka.schema_registry." if module.startswith("confluent") else ""
    return serialized(import_module(f"{package}{module}_pb2").DESCRIPTOR)


@lru_cache(maxsize=256)
def _file(name: str, text: str, imports: tuple[_File, ...]) -> _File:
    if _BASE64.fullmatch(text):
        proto = _decoded(text)
    else:
        needed = list(imports)
        for file in needed:
            needed += [other for other in file.imports if other not in needed]
        proto = compile_text(text, [file.descriptor for file in dict.fromkeys(needed)])
    proto.name = name
    proto.ClearField("source_code_info")
    _check_names(proto)
    return _File(proto.SerializeToString(), imports)


def _decoded(text: str) -> FileDescriptorProto:
    try:
        proto = FileDescriptorProto.FromString(base64.b64decode(text))
    except (DecodeError, ValueError):
        raise InvalidSchemaError(
            "the schema is neither .proto text nor a FileDescriptorProto in base64, or it nests too deeply"
        ) from None
    if not all(isinstance(name, str) for name in (proto.package, *proto.dependency)):
        raise InvalidSchemaError("the schema has a name that is not UTF-8")
    return proto


def _check_names(file: FileDescriptorProto) -> None:
    def check(*names: str) -> None:
        if any(len(name) > MAX_NAME_LENGTH for name in names):
            raise InvalidSchemaError(f"the schema has a name longer than the limit of {MAX_NAME_LENGTH} characters")

    check(file.package, *(enum.name for enum in file.enum_type), *(service.name for service in file.service))
    for name, message in messages_of(file):
        check(name, *(enum.name for enum in message.enum_type))
