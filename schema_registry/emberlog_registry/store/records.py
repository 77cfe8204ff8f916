"""The records of `_schemas`: Confluent's JSON keys and values, whose `magic` is the format's version.

A change that depends on what came before is *sequenced*: its key also holds `seq`, one more than the last that its
writer saw, and a random `node`. The first record with each `seq` counts and any other has lost a race. Since no two
such keys are equal, compaction never lets a loser replace a winner.
"""

import uuid
from dataclasses import dataclass
from typing import Any

import msgspec

from emberlog_registry import contexts
from emberlog_registry.model import Config, Mode, SchemaFields, Version

MAGIC = {"SCHEMA": 1, "DELETE_SUBJECT": 0, "CLEAR_SUBJECT": 0, "CONFIG": 0, "MODE": 0, "NOOP": 0, "CONTEXT": 0}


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
    node: str | int | None = None  # Redpanda's is a number


class Value(SchemaFields, rename="camel"):
    """The fields of all the key types but CONFIG together."""

    deleted: bool = False
    global_id: bool = False
    mode: Mode | None = None
    max_id: int = 0

    def as_version(self, key: Key) -> Version:
        subject, schema = key.subject or "", self.as_schema()
        # The release that stored no GUIDs knew no contexts, and may hold one text as both Avro and JSON Schema.
        context, early = contexts.context_of(subject), isinstance(key.node, str) and not self.guid
        guid = (self.guid or "").lower() or (schema.distinct_guid() if early and self.schema_type else schema.guid())
        global_id = context != contexts.DEFAULT and (self.global_id or early)
        references = tuple(one.explicit() if global_id else one.within(context) for one in schema.references)
        schema = msgspec.structs.replace(schema, references=references)
        return Version(subject, key.version, self.id or 0, guid, schema, self.deleted, global_id)


def version_record(version: Version, seq: int) -> SchemasRecord:
    key = _key("SCHEMA", subject=version.subject, version=version.number, **_sequenced(seq))
    flags = {"deleted": version.deleted} | ({"globalId": True} if version.global_id else {})
    return SchemasRecord(key, msgspec.json.encode(version.fields() | flags))


def delete_subject_record(subject: str, last_version: int, seq: int) -> SchemasRecord:
    key = _key("DELETE_SUBJECT", subject=subject, **_sequenced(seq))
    return SchemasRecord(key, msgspec.json.encode({"subject": subject, "version": last_version}))


def high_water_record(max_id: int, seq: int) -> SchemasRecord:
    """Precedes tombstones, so that the highest id and `seq` outlive the records that held them."""
    return SchemasRecord(_key("NOOP", subject=None, **_sequenced(seq)), msgspec.json.encode({"maxId": max_id}))


def config_record(subject: str | None, config: Config | None) -> SchemasRecord:
    value = msgspec.json.encode({"subject": subject} | config.fields()) if config else None
    return SchemasRecord(_key("CONFIG", subject=subject), value)


def mode_record(subject: str | None, mode: Mode | None) -> SchemasRecord:
    value = msgspec.json.encode({"subject": subject, "mode": mode}) if mode else None
    return SchemasRecord(_key("MODE", subject=subject), value)


def _key(keytype: str, **fields: Any) -> bytes:
    return msgspec.json.encode({"keytype": keytype, **fields, "magic": MAGIC[keytype]})


def _sequenced(seq: int) -> dict[str, Any]:
    return {"seq": seq, "node": uuid.uuid4().hex}
