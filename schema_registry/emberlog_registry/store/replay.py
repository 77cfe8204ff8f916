"""Rebuilds the catalog from the records of `_schemas`.

Another registry may have written the topic. A record of its that we can't serve rightly stops this one, by name.
"""

import logging
from collections.abc import Iterator, Sequence

import msgspec

from emberlog_registry import contexts
from emberlog_registry.contracts import dropped_fields
from emberlog_registry.errors import InvalidSchemaError, RegistryUnavailableError
from emberlog_registry.model import Config, Version
from emberlog_registry.store.catalog import Catalog, identity
from emberlog_registry.store.records import MAGIC, Key, SchemasRecord, Value

_NOT_SETTINGS = ("subject", "offset", "ts", "createTs")  # in the value of a CONFIG record
_ENCRYPTED = "__enc__"  # the property with which Confluent marks metadata that it has encrypted

logger = logging.getLogger(__name__)


class _UnservableError(Exception):
    """Says what a record holds that we would serve wrongly."""


class Replay:
    """Folds the records of `_schemas` into a catalog. Every registry on the log comes to the same one."""

    def __init__(self) -> None:
        self.catalog = Catalog()
        self.next_seq = 0
        self.winners: set[bytes] = set()
        self._losers: set[bytes] = set()
        self._keys: dict[tuple[str, int], list[bytes]] = {}  # a version's records, oldest first
        self._unservable: dict[bytes, str] = {}  # by key, until a later record replaces it

    def apply(self, records: Sequence[SchemasRecord]) -> None:
        # The cleaner may have taken a winner and not yet its loser; both have tombstones further on.
        erased = {record.key for record in records if record.value is None}
        written: set[tuple[int, str]] = set()
        for record in records:
            self._unservable.pop(record.key, None)
            key = None
            try:
                key = msgspec.json.decode(record.key, type=Key)
                if key.magic > MAGIC.get(key.keytype, key.magic):
                    raise RegistryUnavailableError(
                        f"_schemas holds a {key.keytype} record of format {key.magic}: upgrade this registry"
                    )
                if record.value is None:
                    self._erase(key, record.key)
                elif key.seq is None or record.key not in erased:
                    value = _decoded(key, record.value)
                    self._write(key, record.key, value)
                    if isinstance(value, Value) and value.id is not None:
                        written.add((value.id, contexts.context_of(key.subject or "")))
            except (_UnservableError, InvalidSchemaError, msgspec.DecodeError, UnicodeError, RecursionError) as error:
                if key and isinstance(error, _UnservableError | InvalidSchemaError | msgspec.ValidationError):
                    self._unservable[record.key] = f"the record {record.key.decode(errors='replace')}: {error}"
                else:  # no registry can have read it
                    logger.warning("skipped a record of _schemas with the key %r: %s", record.key[:200], error)
        if found := [*self._unservable.values(), *self._clashes(written)]:
            raise RegistryUnavailableError(
                "_schemas holds what this registry can't serve rightly. Remove each for good, through the registry "
                "that wrote it or with a tombstone for its key:\n  " + "\n  ".join(found)
            )

    def tombstones(self, versions: Sequence[Version]) -> list[SchemasRecord]:
        """Losers go first: with its winner gone, a loser would count at the next start."""
        # Another registry may have erased a version since, and given its number to a new one.
        doomed = [version for version in versions if version in self.catalog.history(version.subject, deleted=True)]
        keys = [key for version in doomed for key in self._keys[version.subject, version.number]]
        return [SchemasRecord(key, None) for key in (*self._losers, *keys)]

    def _clashes(self, ids: set[tuple[int, str]]) -> Iterator[str]:
        """Two leaders at once leave one id with two schemas, and nothing tells which of them a record has."""
        for schema_id, context in sorted(ids):
            uses = self.catalog.with_id(schema_id, context)
            if len(uses) > 1 and len({identity(use.schema) for use in uses}) > 1:
                names = ", ".join(f"version {use.number} of {use.subject!r}" for use in uses)
                yield f"the id {schema_id} stands for different schemas: {names}"

    def _write(self, key: Key, raw_key: bytes, value: Value | Config) -> None:
        if key.seq is not None:
            if raw_key in self.winners:  # a tool that copied the topic sent it twice
                return
            if key.seq < self.next_seq:
                self._losers.add(raw_key)
                return
            self.next_seq = key.seq + 1
            self.winners.add(raw_key)
        catalog, subject = self.catalog, key.subject or ""
        if isinstance(value, Config):
            catalog.configs[key.subject] = value
            return
        match key.keytype:
            case "SCHEMA":
                catalog.put(value.as_version(key))
                self._keys.setdefault((subject, key.version), []).append(raw_key)
            case "DELETE_SUBJECT":
                for version in catalog.history(subject):
                    if version.number <= (value.version or 0):
                        catalog.put(msgspec.structs.replace(version, deleted=True))
            case "CLEAR_SUBJECT":
                for version in list(catalog.all_versions(deleted=True)):
                    if version.deleted and key.subject in (None, version.subject):
                        catalog.remove(version.subject, version.number)
            case "MODE" if value.mode:
                catalog.modes[key.subject] = value.mode
            case "NOOP":
                catalog.max_id = max(catalog.max_id, value.max_id)

    def _erase(self, key: Key, raw_key: bytes) -> None:
        self._losers.discard(raw_key)
        self.winners.discard(raw_key)
        match key.keytype:
            case "SCHEMA":
                slot = (key.subject or "", key.version)
                self._keys[slot] = [other for other in self._keys.get(slot, ()) if other != raw_key]
                if not self._keys[slot]:
                    del self._keys[slot]
                    self.catalog.remove(*slot)
            case "CONFIG":
                self.catalog.configs.pop(key.subject, None)
            case "MODE":
                self.catalog.modes.pop(key.subject, None)


def _decoded(key: Key, raw: bytes) -> Value | Config:
    if key.keytype not in MAGIC:
        raise _UnservableError("this type of record is not supported")
    given = msgspec.json.decode(raw)
    if key.keytype == "CONFIG":
        config = msgspec.convert(given, Config)
        if unknown := [name for name in dropped_fields(given, config.fields()) if name not in _NOT_SETTINGS]:
            raise _UnservableError(f"{', '.join(map(repr, unknown))} is not supported")
        return config
    value = msgspec.convert(given, Value)
    value.check_nothing_lost(given)
    if key.keytype == "SCHEMA" and (value.id is None or not value.schema):
        raise _UnservableError("it lacks an id or a schema")
    if _ENCRYPTED in value.as_schema().properties:
        raise _UnservableError("its sensitive metadata is encrypted with the other registry's secret")
    return value
