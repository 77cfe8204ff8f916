"""Settings from a TOML file and the environment, for an App and for its validators."""

import copy
import difflib
import json
import os
import re
import sys
import typing
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from emberlog_common import defaults
from emberlog_common.errors import DefinitionError
from emberlog_common.kafka.connection import Connection, client_file
from emberlog_common.toml import read_toml
from emberlog_pipelines.api.validators import Check

CONFIG_VARIABLE = "EMBERLOG_CONFIG"
MAX_BUCKETS = 1024

Guarantee = Literal["exactly_once", "at_least_once"]

# These attributes define a validator, so no setting may change them.
_STRUCTURE = {"name", "key", "state", "feed"}


class AppSettings(msgspec.Struct, frozen=True):
    """An App's settings, each of which conf/app.toml explains."""

    bootstrap_servers: str = defaults.BROKER
    registry_url: str = defaults.REGISTRY
    checkpoints: str = defaults.CHECKPOINTS
    max_offsets_per_trigger: Annotated[int, msgspec.Meta(ge=1)] = 100_000
    buckets: Annotated[int, msgspec.Meta(ge=1, le=MAX_BUCKETS)] | None = None
    direct_reads: bool = True
    max_restarts: Annotated[int, msgspec.Meta(ge=0)] = 5
    rebuild: bool = False
    guarantee: Guarantee = "exactly_once"
    metrics_listener: str | None = None
    metrics_tls_cert: str | None = None
    metrics_tls_key: str | None = None
    metrics_credentials: str | None = None
    metrics_allowed_hosts: tuple[str, ...] = ()

    @property
    def connection(self) -> Connection:
        return Connection(self.bootstrap_servers, self.registry_url)


class Config:
    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self._path = path or os.environ.get(CONFIG_VARIABLE)
        self._tables = read_toml(self._path, dict) if self._path else {}
        self._refuse_unknown(self._tables, ["app", "validators"], "")

    def app_settings(self, given: Mapping[str, Any]) -> AppSettings:
        """Takes each setting from `given`, else the environment, else the file, else the client configuration."""
        kinds = {field.name: field.type for field in msgspec.structs.fields(AppSettings)}
        file = client_file()
        addresses = {"bootstrap_servers": file.bootstrap_servers, "registry_url": file.registry_url}
        values: dict[str, Any] = {name: address for name, address in addresses.items() if address}
        values |= self._read(self._tables.get("app", {}), kinds, "app", "EMBERLOG")
        values |= {name: _convert(value, kinds[name], name) for name, value in given.items() if value is not None}
        return AppSettings(**values)

    def configured(self, validators: Iterable[Check], *, are_all: bool = True) -> tuple[Check, ...]:
        """Returns the validators, each copied if the file or the environment sets one of its attributes."""
        validators, tables = tuple(validators), self._tables.get("validators", {})
        self._refuse_unknown(tables, [each.name for each in validators] if are_all else tables, "validators")
        return tuple(self._configured(each, tables.get(each.name, {})) for each in validators)

    def _configured(self, validator: Check, table: Any) -> Check:
        name = validator.name
        values = self._read(table, _settings_of(type(validator)), f"validators.{name}", f"EMBERLOG_VALIDATOR_{name}")
        if values:
            validator = copy.copy(validator)
            for setting, value in values.items():
                object.__setattr__(validator, setting, value)  # it may be frozen, or have slots
        return validator

    def _read(self, table: Any, kinds: Mapping[str, Any], section: str, prefix: str) -> dict[str, Any]:
        self._refuse_unknown(table, kinds, section)
        values = {
            name: _convert(value, kinds[name], f"{self._path}: {section}.{name}") for name, value in table.items()
        }
        for name, kind in kinds.items():
            variable = re.sub(r"\W", "_", f"{prefix}_{name}").upper()
            if text := os.environ.get(variable):
                values[name] = _convert(text, kind, variable)
        return values

    def _refuse_unknown(self, table: Any, known: Iterable[str], section: str) -> None:
        if not isinstance(table, dict):
            raise DefinitionError(f"{self._path}: {section} must be a table, as [{section}]")
        known = list(known)
        for name in table:
            if name not in known:
                nearest = difflib.get_close_matches(name, known, n=1, cutoff=0)
                path = f"{section}.{name}".lstrip(".")
                raise DefinitionError(f"{self._path}: {path} is unknown; the nearest is {nearest[0]}")


def _convert(value: Any, kind: Any, where: str) -> Any:
    try:
        return msgspec.convert(value, kind, strict=False, dec_hook=_by_constructor)
    except (msgspec.ValidationError, TypeError) as mistake:
        if isinstance(value, str):  # a list or a table in the environment is written as JSON
            with suppress(ValueError, TypeError):
                return msgspec.convert(json.loads(value), kind, strict=False, dec_hook=_by_constructor)
        raise DefinitionError(f"{where}: {mistake}") from None


def _by_constructor(kind: type, value: Any) -> Any:
    if issubclass(kind, Path):
        return kind(value)
    raise TypeError(f"a {kind.__name__} can't be given as a setting")


def _settings_of(validator: type) -> dict[str, Any]:
    kinds = {}
    for owner in reversed(validator.__mro__):
        names = vars(sys.modules[owner.__module__]) if owner.__module__ in sys.modules else {}
        for name, hint in getattr(owner, "__annotations__", {}).items():
            if not name.startswith("_") and name not in _STRUCTURE:
                with suppress(NameError):  # a type that is imported only for the type checker
                    holder = type("Holder", (), {"__annotations__": {name: hint}})
                    kinds[name] = typing.get_type_hints(holder, names, names, include_extras=True)[name]
    return kinds
