"""Reads a schema together with its references, and compares it with a subject's versions. No I/O."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from emberlog_registry import contexts
from emberlog_registry.errors import Code, InvalidSchemaError, NotFoundError
from emberlog_registry.formats import document, protobuf
from emberlog_registry.formats.problem import Direction
from emberlog_registry.formats.table import format_of
from emberlog_registry.model import CompatibilityLevel, Reference, Schema, Version
from emberlog_registry.store.catalog import Catalog, identity

MAX_REFERENCES = 200  # direct and indirect together
MAX_REFERENCED_BYTES = 4 * 1024 * 1024


def prepared(
    catalog: Catalog, subject: str, schema: Schema, *, normalize: bool = False, deleted: bool = False
) -> Schema:
    """The schema as the subject would store it, if it has a meaning. A reference to version -1 gets the latest."""
    if not schema.text:
        raise InvalidSchemaError("the request has no 'schema'")
    if len(schema.references) > MAX_REFERENCES:
        raise _too_many_references()
    normalize = normalize or bool(catalog.config(subject).normalize)
    references = [reference.within(contexts.context_of(subject)) for reference in schema.references]
    references = [replace(one, version=_target(catalog, one, deleted=deleted).number) for one in references]
    schema = replace(schema, references=tuple(sorted(set(references)) if normalize else references))
    text = format_of(schema.type).stored(schema.text, _referenced(catalog, schema), normalize=normalize)
    return replace(schema, text=text)


def parsed(catalog: Catalog, schema: Schema) -> Any:
    rules = format_of(schema.type)
    return rules.parse(rules.load(schema.text), _referenced(catalog, schema))


def formatted(catalog: Catalog, schema: Schema, format: str) -> Schema:
    if not format:
        return schema
    return replace(schema, text=format_of(schema.type).formatted(schema.text, _referenced(catalog, schema), format))


def is_same(catalog: Catalog, schema: Schema, stored: Schema) -> bool:
    """Another registry lays Protobuf out in its own way, which only the compiler sees through."""
    if identity(schema) == identity(stored):
        return True
    if schema.type == "PROTOBUF" and identity(replace(schema, text=stored.text)) == identity(stored):
        with suppress(InvalidSchemaError):
            file = parsed(catalog, schema)
            return protobuf.may_spell(stored.text, file) and protobuf.is_same(file, parsed(catalog, stored))
    return False


def problems(catalog: Catalog, subject: str, schema: Schema, earlier: Sequence[Version]) -> list[str]:
    """Why `schema` may not follow `earlier` under the subject's settings; empty when it may."""
    if group := catalog.config(subject).compatibility_group:
        earlier = [one for one in earlier if one.schema.properties.get(group) == schema.properties.get(group)]
    history = [(one.number, one.schema.type, partial(parsed, catalog, one.schema)) for one in earlier]
    return level_problems(catalog.level(subject), schema.type, parsed(catalog, schema), history)


def level_problems(
    level: str, schema_type: str, new: Any, history: Sequence[tuple[int, str, Callable[[], Any]]]
) -> list[str]:
    """`history` has each earlier version's number, its type and a function that parses it, oldest first."""
    if level == CompatibilityLevel.NONE:
        return []
    for number, old_type, parse_old in reversed(history if level.endswith("_TRANSITIVE") else history[-1:]):
        if old_type != schema_type:
            found = [f"the type changes from {old_type} to {schema_type}: use a new subject"]
        else:
            try:
                found = list(_compare(schema_type, new, parse_old(), level))
            except RecursionError:
                raise document.too_deep() from None
        if found:
            return [f"against version {number}, {problem}" for problem in dict.fromkeys(found)]
    return []


def _compare(schema_type: str, new: Any, old: Any, level: str) -> Iterator[str]:
    compare = format_of(schema_type).problems
    if level.startswith(("BACKWARD", "FULL")):
        yield from compare(new, old, Direction(new_reads=True))
    if level.startswith(("FORWARD", "FULL")):
        yield from compare(old, new, Direction(new_reads=False))


def _referenced(catalog: Catalog, schema: Schema) -> dict[str, Any]:
    """Where two references share a name, the nearer one counts."""
    texts: dict[str, str] = {}
    pending = list(schema.references)
    for reference in pending:
        if reference.name in texts:
            continue
        target = _target(catalog, reference, deleted=True).schema
        if target.type != schema.type:
            raise InvalidSchemaError(f"the reference {reference.name!r} is of type {target.type}, not {schema.type}")
        texts[reference.name] = target.text
        pending += target.references
        if len(texts) > MAX_REFERENCES:
            raise _too_many_references()
    if sum(map(len, texts.values())) > MAX_REFERENCED_BYTES:
        raise InvalidSchemaError(
            f"the referenced schemas exceed the limit of {MAX_REFERENCED_BYTES:,} bytes", Code.SCHEMA_TOO_LARGE
        )
    return {name: format_of(schema.type).load(text) for name, text in reversed(texts.items())}


def _target(catalog: Catalog, reference: Reference, *, deleted: bool) -> Version:
    try:
        return catalog.version(
            contexts.qualified(reference.subject),
            None if reference.version == -1 else reference.version,
            deleted=deleted,
        )
    except NotFoundError as error:
        raise InvalidSchemaError(f"the reference {reference.name!r} leads nowhere: {error}") from None


def _too_many_references() -> InvalidSchemaError:
    return InvalidSchemaError(f"the schema has more than the limit of {MAX_REFERENCES} references")
