"""What makes an Avro schema valid: fastavro's verdict, and the rules of the specification that it leaves out."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import fastavro
from fastavro.schema import SchemaParseException, UnknownType

from emberlog_registry.errors import InvalidSchemaError
from emberlog_registry.formats import avro_names
from emberlog_registry.formats.document import check_nesting, dump, too_deep

_REQUIRED: dict[str, dict[str, type]] = {
    "record": {"name": str, "fields": list},
    "error": {"name": str, "fields": list},
    "enum": {"name": str, "symbols": list},
    "fixed": {"name": str, "size": int},
    "array": {"items": object},
    "map": {"values": object},
}


def parse(document: Any, referenced: Mapping[str, Any]) -> Any:
    """The schema with full names and its references inlined."""
    _check_type(document, "the schema")
    try:
        schema = avro_names.inlined(document, referenced.values())
    except RecursionError:
        raise too_deep() from None
    check_nesting(schema)
    try:
        fastavro.parse_schema(schema)
    except UnknownType as error:
        raise _invalid(f"the type {error.name!r} is not defined before its use, nor in a reference") from None
    except (SchemaParseException, TypeError, ValueError, OverflowError) as error:
        raise _invalid(str(error)) from None
    return schema


def normalized(document: Any) -> str:
    return dump(avro_names.with_full_names(document), sort_keys=True)


def _check_type(node: Any, where: str) -> None:
    if isinstance(node, list):
        _check_union(node, where)
    elif isinstance(node, dict):
        _check_object(node, where)
    elif not isinstance(node, str):
        raise _invalid(f"{where} has {dump(node)} for a type")


def _check_union(branches: list[Any], where: str) -> None:
    for branch in branches:
        if isinstance(branch, list):
            raise _invalid(f"{where} has a union directly inside a union")
        _check_type(branch, where)
    kinds = (branch["type"] if isinstance(branch, dict) else branch for branch in branches)
    _check_unique((kind for kind in kinds if kind not in avro_names.NAMED), f"the union of {where} has the type")


def _check_object(node: dict[str, Any], where: str) -> None:
    kind = node.get("type")
    if not isinstance(kind, str) or not (kind in _REQUIRED or kind in avro_names.PRIMITIVES):
        raise _invalid(f"{where} needs a 'type' that names an Avro type, not {dump(kind)[:60]}")
    for attribute, expected in _REQUIRED.get(kind, {}).items():
        if attribute not in node or not isinstance(node[attribute], expected):
            raise _invalid(f"the {kind} in {where} needs a valid {attribute!r}")
    if kind in avro_names.NAMED:
        _check_name(node["name"].rpartition(".")[2], node)
        if not isinstance(node.get("namespace") or "", str):
            raise _invalid(f"the namespace of {node['name']!r} is not a string")
    if kind == "fixed" and node["size"] < 0:
        raise _invalid(f"the size of {node['name']!r} is negative")
    if node.get("logicalType") == "decimal" and not all(
        isinstance(node.get(attribute, 0), int) for attribute in ("precision", "scale")
    ):
        raise _invalid(f"the decimal in {where} needs whole numbers for precision and scale")
    if kind in ("record", "error"):
        _check_fields(node["fields"], node["name"])
    elif kind in ("array", "map"):
        _check_type(node["items" if kind == "array" else "values"], where)


def _check_fields(fields: list[Any], record: str) -> None:
    for field in fields:
        if not (isinstance(field, dict) and isinstance(field.get("name"), str) and "type" in field):
            raise _invalid(f"each field of {record!r} needs a 'name' and a 'type'")
        _check_name(field["name"], field)
        _check_type(field["type"], f"field {field['name']!r}")
    _check_unique((field["name"] for field in fields), f"{record!r} has the field")


def _check_name(name: str, owner: dict[str, Any]) -> None:
    if not avro_names.NAME.fullmatch(name):
        raise _invalid(f"{name!r} is not a name: use letters, digits and '_', and no digit first")
    aliases = owner.get("aliases", [])
    if not (isinstance(aliases, list) and all(isinstance(alias, str) for alias in aliases)):
        raise _invalid(f"the aliases of {name!r} are not a list of strings")


def _check_unique(names: Iterable[str], complaint: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise _invalid(f"{complaint} {name!r} twice")


def _invalid(reason: str) -> InvalidSchemaError:
    return InvalidSchemaError(f"invalid Avro schema: {reason}")
