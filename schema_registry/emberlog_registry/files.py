"""Schemas in a user's files."""

import json
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from emberlog_registry.errors import InvalidSchemaError, RegistryError
from emberlog_registry.formats import protobuf
from emberlog_registry.formats.document import MAX_SCHEMA_BYTES
from emberlog_registry.model import Reference, Schema

SUFFIXES = (".avsc", ".json", ".proto")
UNREGISTERED = 0  # the version of a reference to another of the files, until that one has been registered


def subjects_in(folder: Path) -> dict[str, Path]:
    """Each file is named for its subject: `orders-value.avsc`."""
    try:
        paths = sorted(path for path in folder.iterdir() if path.suffix in SUFFIXES and path.is_file())
    except OSError as error:
        raise RegistryError(f"can't list {folder}: {error.strerror}") from None
    found: dict[str, Path] = {}
    for path in paths:
        if (other := found.setdefault(path.stem, path)) != path:
            raise RegistryError(f"{other} and {path} name the same subject")
    if not found:
        raise RegistryError(f"{folder} has no {', '.join(SUFFIXES[:-1])} or {SUFFIXES[-1]} file")
    return found


def read_schema(path: Path, schema_type: str | None = None) -> Schema:
    """With no type given, a `.json` file is JSON Schema unless it defines a named Avro type.

    A `.proto` file is Protobuf, and any other is Avro.
    """
    is_protobuf = schema_type == "PROTOBUF" or (schema_type is None and path.suffix == ".proto")
    try:
        with path.open("rb") as file:
            content = file.read(MAX_SCHEMA_BYTES + 1)
        if len(content) > MAX_SCHEMA_BYTES:
            raise InvalidSchemaError(f"{path} is larger than the limit of {MAX_SCHEMA_BYTES:,} bytes")
        text = content.decode("utf-8-sig")
        if is_protobuf:
            return Schema(text, "PROTOBUF")
        document = json.loads(text)
    except OSError as error:
        raise RegistryError(f"can't read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InvalidSchemaError(f"{path} is not {'text' if is_protobuf else 'JSON'}: {error}") from None
    surely_avro = isinstance(document, list) or (
        isinstance(document, dict) and document.get("type") in ("record", "enum", "fixed")
    )
    return Schema(text, schema_type or ("JSON" if path.suffix == ".json" and not surely_avro else "AVRO"))


def read_schemas(
    paths: Mapping[str, Path], schema_type: str | None, references: Sequence[Reference], roots: Sequence[Path]
) -> dict[str, Schema]:
    """Returns the schemas by subject, each after the files that it imports.

    An imported file's subject is its import name, as with Confluent's serializers. It is looked for below `roots`.
    If it is not there, the import means that subject's latest version.
    """
    given = {reference.name: reference for reference in references}
    schemas: dict[str, Schema] = {}
    pending = list(paths.items())
    for subject, path in pending:
        if subject in schemas:
            continue
        schema = read_schema(path, schema_type if subject in paths else "PROTOBUF")
        used = list(references) if schema.type != "PROTOBUF" else []
        for name in protobuf.imported_names(schema.text) if schema.type == "PROTOBUF" else ():
            if name in given:
                used.append(given[name])
            elif not protobuf.well_known(name):
                found = _below(roots, name)
                pending += [(name, found)] if found else []
                used.append(Reference(name, name, UNREGISTERED if found else -1))
        schemas[subject] = Schema(schema.text, schema.type, tuple(used))
    order = {subject: imported_files(schema) for subject, schema in schemas.items()}
    try:
        return {subject: schemas[subject] for subject in TopologicalSorter(order).static_order()}
    except CycleError as error:
        raise InvalidSchemaError(f"the imports form a circle: {' -> '.join(error.args[1])}") from None


def imported_files(schema: Schema) -> list[str]:
    return [reference.subject for reference in schema.references if reference.version == UNREGISTERED]


def _below(roots: Sequence[Path], name: str) -> Path | None:
    """Neither the name nor a link may lead out of the folder."""
    try:
        paths = ((root.resolve(), (root / name).resolve()) for root in roots)
        return next((path for root, path in paths if path.is_relative_to(root) and path.is_file()), None)
    except (OSError, RuntimeError, ValueError):
        return None
