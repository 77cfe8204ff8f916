"""Decides what a registration means: a version that the subject has, a new one, or an import. No I/O.

A new version that gives no metadata or no rules inherits those of the latest. The subject's defaults go under them,
and its overrides on top.
"""

from functools import reduce
from typing import TypeVar

from msgspec.structs import replace

from emberlog_registry import contexts, parsing
from emberlog_registry.changes import check_subject, check_writable, not_permitted
from emberlog_registry.contracts import Metadata, RuleSet
from emberlog_registry.errors import Code, RegistryError
from emberlog_registry.formats.table import format_of
from emberlog_registry.model import MAX_ID, Mode, Schema, Version
from emberlog_registry.store import records
from emberlog_registry.store.catalog import Catalog, identity
from emberlog_registry.store.store import Change

Part = TypeVar("Part", Metadata, RuleSet)

_VERSION_PROPERTY = "confluent:version"  # metadata that has it holds its own version's number
_PROBLEMS_SHOWN = 10


def register(
    catalog: Catalog,
    seq: int,
    subject: str,
    sent: Schema,
    schema_id: int | None = None,
    number: int | None = None,
    guid: str | None = None,
    *,
    normalize: bool = False,
) -> Change[Version]:
    """Only an import chooses its id and GUID; a chosen version number must otherwise be the next."""
    check_subject(subject)
    if not contexts.split(subject)[1]:
        raise RegistryError(f"{subject!r} names a context, and no subject in it", Code.INVALID_SUBJECT)
    importing = catalog.mode(subject) is Mode.IMPORT
    only_contract = not sent.text and (sent.metadata, sent.rule_set) != (None, None)
    if only_contract and (live := catalog.history(subject)):
        sent = replace(live[-1].schema, metadata=sent.metadata, rule_set=sent.rule_set)
    schema = parsing.prepared(catalog, subject, sent, normalize=normalize, deleted=importing)
    existing = None if importing and schema_id is not None else find(catalog, subject, schema)
    if existing and schema_id in (None, existing.id) and number in (None, existing.number):
        return Change(existing)
    check_writable(catalog, subject)
    history = catalog.history(subject, deleted=True)
    next_number = history[-1].number + 1 if history else 1
    if importing:
        if schema_id is None:
            raise not_permitted(f"subject {subject!r} is in IMPORT mode: give the schema's id, or set READWRITE")
        if repeated := [
            one for one in catalog.history(subject) if one.id == schema_id and number in (None, one.number)
        ]:
            number = repeated[-1].number
        version = Version(subject, number or next_number, schema_id, guid or sent.guid(), schema)
        _check_import(catalog, version, history)
        if repeated:
            return Change(repeated[-1])
    else:
        if schema_id is not None or number not in (None, next_number):
            raise not_permitted(f"subject {subject!r} must be in IMPORT mode to take a chosen id or version")
        schema = _numbered(completed(catalog, subject, schema), next_number)
        check_new(catalog, schema)
        _check_compatible(catalog, subject, schema)
        version = Version(subject, next_number, *_names_for(catalog, subject, schema), schema)
    if max(version.id, version.number) > MAX_ID:
        raise not_permitted(f"ids and versions end at {MAX_ID}")
    return Change(version, records.version_record(version, seq))


def find(catalog: Catalog, subject: str, schema: Schema, *, deleted: bool = False) -> Version | None:
    """Returns the newest version that is this prepared schema, either as it is or as registering would complete it."""
    history = catalog.history(subject, deleted=deleted)[::-1]
    full = completed(catalog, subject, schema)
    for wanted in [schema] if full == schema else [schema, full]:
        same = catalog.with_schema(wanted)
        if found := next((version for version in history if version in same), None):
            return found
        for version in history:
            stored = _numbered(version.schema, None)
            # The index has settled all but the version's number and Protobuf's layout.
            unsettled = stored != version.schema or stored.type == "PROTOBUF"
            if unsettled and parsing.is_same(catalog, _numbered(wanted, None), stored):
                return version
    return None


def completed(catalog: Catalog, subject: str, schema: Schema) -> Schema:
    """Returns the schema with the metadata and the rules that it would have as the subject's next version."""
    config, history = catalog.config(subject), catalog.history(subject)
    last = history[-1].schema if history else Schema("")
    return replace(
        schema,
        metadata=_merged(config.default_metadata, last.metadata, schema.metadata, config.override_metadata),
        rule_set=_merged(config.default_rule_set, last.rule_set, schema.rule_set, config.override_rule_set),
    )


def check_new(catalog: Catalog, schema: Schema) -> None:
    """A text that is stored already has records, so it is not held to the rules for new ones."""
    if schema.rule_set:
        schema.rule_set.check()
    if not catalog.has_text(schema):
        format_of(schema.type).check_new(parsing.parsed(catalog, schema))


def _merged(default: Part | None, last: Part | None, given: Part | None, override: Part | None) -> Part | None:
    """An empty part ends the inheritance. Where there is nothing to end, it counts as none."""
    own = last if given is None else (None if last is None and not given else given)
    parts = [part for part in (default, own, override) if part is not None]
    return reduce(lambda under, over: under.merged(over), parts, type(parts[0])()) if parts else None


def _numbered(schema: Schema, number: int | None) -> Schema:
    """Sets the version property, or with no number removes it, if the schema has one."""
    if schema.metadata is None or _VERSION_PROPERTY not in schema.properties:
        return schema
    properties = schema.properties | {_VERSION_PROPERTY: str(number)}
    if number is None:
        del properties[_VERSION_PROPERTY]
    return replace(schema, metadata=replace(schema.metadata, properties=properties) or None)


def _names_for(catalog: Catalog, subject: str, schema: Schema) -> tuple[int, str]:
    """Returns the id and the GUID. A schema has one id in a context, and one GUID in all."""
    same = sorted(catalog.with_schema(schema), key=lambda version: version.id)
    for version in same:
        if version.context == contexts.context_of(subject):
            return version.id, version.guid
    guid = same[0].guid if same else schema.guid()
    if any(version not in same for version in catalog.with_guid(guid)):
        guid = schema.distinct_guid()
    return catalog.max_id + 1, guid


def _check_compatible(catalog: Catalog, subject: str, schema: Schema) -> None:
    level = catalog.level(subject)
    if found := parsing.problems(catalog, subject, schema, catalog.history(subject)):
        if len(found) > _PROBLEMS_SHOWN:
            found[_PROBLEMS_SHOWN:] = [f"and {len(found) - _PROBLEMS_SHOWN} more"]
        raise RegistryError(
            f"the schema is incompatible with subject {subject!r} ({level}): {'; '.join(found)}",
            Code.INCOMPATIBLE_SCHEMA,
        )


def _check_import(catalog: Catalog, version: Version, history: list[Version]) -> None:
    namesakes = [other for other in catalog.with_guid(version.guid) if other.context == version.context]
    for name, others in (
        (f"id {version.id}", catalog.with_id(version.id, version.context)),
        (f"GUID {version.guid}", namesakes),
    ):
        if any(identity(other.schema) != identity(version.schema) for other in others):
            raise not_permitted(f"{name} already belongs to another schema")
    if any(other.number == version.number and other.id != version.id for other in history):
        raise not_permitted(f"version {version.number} of subject {version.subject!r} already has another id")
