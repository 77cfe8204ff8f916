"""The records of `_schemas`: Confluent's JSON keys and values, whose `magic` is the format's version.

A change that depends on what came before is *sequenced*: its key also holds `seq`, one more than the last that its
writer saw, and a random `node`. The first record with each `seq` counts and any other has lost a race. Since no two
such keys are equal, compaction never lets a loser replace a winner.
"""

import logging
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from emberlog_registry.errors import RegistryUnavailableError
from emberlog_registry.model import CompatibilityLevel, Mode, Reference, Schema, Version
from emberlog_registry.store.catalog import Catalog

MAGIC = {"SCHEMA": 1, "DELETE_SUBJECT": 0, "CLEAR_SUBJECT": 0, "CONFIG": 0, "MODE": 0, "NOOP": 0}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SchemasRecord:
    key: bytes
    value: bytes | None


class Key(msgspec.Struct):
    keytype: str
    magic: int = 0
    subject: str | None = None
    version: int = 0
    seq: int | None = None


class Value(msgspec.Struct, rename="camel"):
    """The fields of all the key types together."""

    id: int = 0
    version: int = 0
    schema: str = ""
    schema_type: str | None = None
    references: tuple[Reference, ...] | None = None
    deleted: bool = False
    compatibility_level: CompatibilityLevel | None = None
    mode: Mode | None = None
    max_id: int = 0

    def as_schema(self) -> Schema:
        return Schema(self.schema, self.schema_type or "AVRO", self.references or ())


def version_record(version: Version, seq: int) -> SchemasRecord:
    key = _key("SCHEMA", subject=version.subject, version=version.number, **_sequenced(seq))
    return SchemasRecord(key, msgspec.json.encode(version.fields() | {"deleted": version.deleted}))


def delete_subject_record(subject: str, last_version: int, seq: int) -> SchemasRecord:
    key = _key("DELETE_SUBJECT", subject=subject, **_sequenced(seq))
    return SchemasRecord(key, msgspec.json.encode({"subject": subject, "version": last_version}))


def high_water_record(max_id: int, seq: int) -> SchemasRecord:
    """Precedes tombstones, so that the highest id and `seq` outlive the records that held them."""
    return SchemasRecord(_key("NOOP", subject=None, **_sequenced(seq)), msgspec.json.encode({"maxId": max_id}))


def level_record(subject: str | None, level: CompatibilityLevel | None) -> SchemasRecord:
    value = msgspec.json.encode({"subject": subject, "compatibilityLevel": level}) if level else None
    return SchemasRecord(_key("CONFIG", subject=subject), value)


def mode_record(subject: str | None, mode: Mode | None) -> SchemasRecord:
    value = msgspec.json.encode({"subject": subject, "mode": mode}) if mode else None
    return SchemasRecord(_key("MODE", subject=subject), value)


def _key(keytype: str, **fields: Any) -> bytes:
    return msgspec.json.encode({"keytype": keytype, **fields, "magic": MAGIC[keytype]})


def _sequenced(seq: int) -> dict[str, Any]:
    return {"seq": seq, "node": uuid.uuid4().hex}


class Replay:
    """Folds the records of `_schemas` into a catalog. Every registry on the log comes to the same one."""

    def __init__(self) -> None:
        self.catalog = Catalog()
        self.next_seq = 0
        self.winners: set[bytes] = set()
        self._losers: set[bytes] = set()
        self._keys: dict[tuple[str, int], list[bytes]] = {}  # a version's records, oldest first

    def apply(self, records: Sequence[SchemasRecord]) -> None:
        # The cleaner may have taken a winner and not yet its loser; both have tombstones further on.
        erased = {record.key for record in records if record.value is None}
        for record in records:
            try:
                key = msgspec.json.decode(record.key, type=Key)
                if key.keytype not in MAGIC:
                    continue
                if key.magic > MAGIC[key.keytype]:
                    raise RegistryUnavailableError(
                        f"_schemas holds a {key.keytype} record of format {key.magic}: upgrade this registry"
                    )
                if record.value is None:
                    self._erase(key, record.key)
                elif key.seq is None or record.key not in erased:
                    self._write(key, record.key, msgspec.json.decode(record.value, type=Value))
            except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
                logger.warning("skipped a record of _schemas with the key %r: %s", record.key[:200], error)

    def tombstones(self, versions: Sequence[Version]) -> list[SchemasRecord]:
        """Losers go first: with its winner gone, a loser would count at the next start."""
        # Another registry may have erased a version since, and given its number to a new one.
        doomed = [version for version in versions if version in self.catalog.history(version.subject, deleted=True)]
        keys = [key for version in doomed for key in self._keys[version.subject, version.number]]
        return [SchemasRecord(key, None) for key in (*self._losers, *keys)]

    def _write(self, key: Key, raw_key: bytes, value: Value) -> None:
        if key.seq is not None:
            if raw_key in self.winners:  # a tool that copied the topic sent it twice
                return
            if key.seq < self.next_seq:
                self._losers.add(raw_key)
                return
            self.next_seq = key.seq + 1
            self.winners.add(raw_key)
        catalog, subject = self.catalog, key.subject or ""
        match key.keytype:
            case "SCHEMA":
                catalog.put(Version(subject, key.version, value.id, value.as_schema(), value.deleted))
                self._keys.setdefault((subject, key.version), []).append(raw_key)
            case "DELETE_SUBJECT":
                for version in catalog.history(subject):
                    if version.number <= value.version:
                        catalog.put(msgspec.structs.replace(version, deleted=True))
            case "CLEAR_SUBJECT":
                for version in list(catalog.all_versions(deleted=True)):
                    if version.deleted and key.subject in (None, version.subject):
                        catalog.remove(version.subject, version.number)
            case "CONFIG" if value.compatibility_level:
                catalog.levels[key.subject] = value.compatibility_level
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
                self.catalog.levels.pop(key.subject, None)
            case "MODE":
                self.catalog.modes.pop(key.subject, None)
