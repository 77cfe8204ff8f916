"""Reads a connector from a TOML file. Its keys are the classes' arguments."""

import dataclasses
import difflib
import os
from pathlib import Path
from typing import Any, get_type_hints

import msgspec

import emberlog_connectors
from emberlog_common.errors import DefinitionError
from emberlog_common.toml import read_toml
from emberlog_connectors.connect.batch import PathName
from emberlog_connectors.connect.connector import Connector

# Each names a public class, such as `TableSink`, whose module is imported only when a file asks for it.
_TYPES = {"source": ("folder", "table", "topic"), "sink": ("parquet", "table", "search", "topic")}


def load(path: Path) -> Connector:
    table = read_toml(path, dict)
    try:
        ends = {side: _end(side, table.pop(side, None)) for side in _TYPES}
        return Connector(**ends, **_arguments(Connector, {"name": path.stem, **table}, ""))
    except (OSError, ValueError, DefinitionError) as mistake:
        raise DefinitionError(f"{path}: {getattr(mistake, 'strerror', mistake)}") from None


def _end(side: str, table: Any) -> Any:
    if not isinstance(table, dict):
        raise DefinitionError(f"it needs one [{side}] table")
    if (kind := table.pop("type", None)) not in _TYPES[side]:
        raise DefinitionError(f"{side}.type must be {' or '.join(_TYPES[side])}")
    end = getattr(emberlog_connectors, f"{kind.title()}{side.title()}")
    return end(**_arguments(end, table, f"{side}."))


def _arguments(owner: type, table: dict[str, Any], prefix: str) -> dict[str, Any]:
    fields = {field.name: field for field in dataclasses.fields(owner) if field.name not in _TYPES}
    kinds, arguments = get_type_hints(owner), {}
    for name, value in table.items():
        if name not in fields:
            nearest = difflib.get_close_matches(name, fields, n=1, cutoff=0)[0]
            raise DefinitionError(f"{prefix}{name} is unknown; the nearest is {prefix}{nearest}")
        if is_variable := (isinstance(value, dict) and list(value) == ["env"]):
            variable = str(value["env"])
            if (value := os.environ.get(variable)) is None:
                raise DefinitionError(f"{prefix}{name} is to come from the variable {variable}, which is not set")
        kind = str if kinds[name] in (PathName, PathName | None, Any) else kinds[name]
        try:
            arguments[name] = msgspec.convert(value, kind, strict=not is_variable)
        except msgspec.ValidationError as mistake:
            raise DefinitionError(f"{prefix}{name}: {mistake}") from None
    for name, field in fields.items():
        if name not in table and field.default is field.default_factory is dataclasses.MISSING:
            raise DefinitionError(f"{prefix}{name} is missing")
    return arguments
