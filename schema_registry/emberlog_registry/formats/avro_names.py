"""Avro schemas as JSON: the structure that each must have, and rewrites that only follow names."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from emberlog_registry.errors import InvalidSchemaError

PRIMITIVES = frozenset({"null", "boolean", "int", "long", "float", "double", "bytes", "string"})
RECORDS = frozenset({"record", "error"})
NAMED = RECORDS | {"enum", "fixed"}
NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
CONTENT = {"array": "items", "map": "values"}  # the attribute that holds a collection's type

MAX_NAME_LENGTH = 1_000
MAX_FIXED_SIZE = 2**31 - 1
MAX_FULL_NAMES = 8_000_000  # characters: each use of a short name repeats its namespace

_REQUIRED: dict[str, dict[str, type]] = {
    "record": {"name": str, "fields": list},
    "error": {"name": str, "fields": list},
    "enum": {"name": str, "symbols": list},
    "fixed": {"name": str, "size": int},
    "array": {"items": object},
    "map": {"values": object},
}


def invalid(reason: str) -> InvalidSchemaError:
    return InvalidSchemaError(f"invalid Avro schema: {reason}")


def check_structure(schema: Any, where: str = "the schema") -> None:
    """Every other walk relies on this one for the attributes that a type has, and for their JSON types."""
    if isinstance(schema, list):
        for branch in schema:
            check_structure(branch, where)
    elif isinstance(schema, dict):
        _check_object(schema, where)
    elif not isinstance(schema, str):
        raise invalid(f"{where} has {schema!r:.60} for a type")


def _check_object(schema: dict[str, Any], where: str) -> None:
    if "type" not in schema:
        raise invalid(f"{where} needs a 'type' that names an Avro type")
    if not isinstance(kind := schema["type"], str):
        check_structure(kind, where)
        return
    for attribute, expected in _REQUIRED.get(kind, {}).items():
        if attribute not in schema or not isinstance(schema[attribute], expected):
            raise invalid(f"the {kind} in {where} needs a valid {attribute!r}")
    if kind in NAMED:
        _check_names([schema["name"], schema.get("namespace") or ""], schema.get("aliases", []))
    if kind == "enum":
        _check_names(schema["symbols"])
    elif kind == "fixed" and not 0 <= schema["size"] <= MAX_FIXED_SIZE:
        raise invalid(f"the size of {schema['name']!r} is out of range")
    elif kind in CONTENT:
        check_structure(schema[CONTENT[kind]], where)
    for field in schema["fields"] if kind in RECORDS else ():
        if not (isinstance(field, dict) and "name" in field and "type" in field):
            raise invalid(f"each field of {schema['name']!r} needs a 'name' and a 'type'")
        _check_names([field["name"]], field.get("aliases", []))
        check_structure(field["type"], f"field {field['name']!r}")


def _check_names(*lists: Any) -> None:
    for names in lists:
        if not isinstance(names, list) or not all(isinstance(name, str) and name.isprintable() for name in names):
            raise invalid("names and namespaces must be printable strings, and aliases and symbols lists of them")
        if max(map(len, names), default=0) > MAX_NAME_LENGTH:
            raise invalid(f"a name is longer than {MAX_NAME_LENGTH:,} characters")


class FullNames:
    """Puts namespaces in front of names, up to a limit for all of them together."""

    def __init__(self) -> None:
        self._left = MAX_FULL_NAMES

    def of(self, name: str, namespace: str | None) -> str:
        full_name = f"{namespace}.{name}" if namespace and "." not in name else name
        _check_names([full_name])
        self._left -= len(full_name)
        if self._left < 0:
            raise invalid(f"its names, each with its namespace, have more than {MAX_FULL_NAMES:,} characters")
        return full_name


def with_full_names(schema: Any, names: FullNames | None = None) -> Any:
    """One spelling for each type: full names, no `namespace` to inherit, and bare primitives."""
    check_structure(schema)
    full_name = (names or FullNames()).of

    def visit(node: Any, namespace: str) -> Any:
        if isinstance(node, str):
            return node if node in PRIMITIVES else full_name(node, namespace)
        if (kind := _kind(node)) in PRIMITIVES and len(node) == 1:
            return kind
        if kind in NAMED:
            node = dict(node)
            node["name"] = full_name(node["name"], node.pop("namespace", namespace))
            if namespace and "." not in node["name"]:
                node["namespace"] = ""
            namespace = node["name"].rpartition(".")[0]
        return with_inner(node, lambda inner: visit(inner, namespace))

    return visit(schema, "")


def inlined(schema: Any, referenced: Iterable[Any]) -> Any:
    """A schema that stands alone: each referenced type is defined where it is first used."""
    names, known, defined = FullNames(), dict[str, Any](), set[str]()

    def collect(node: Any) -> None:
        if _kind(node) in NAMED:
            known[node["name"]] = node
        with_inner(node, collect)

    def visit(node: Any) -> Any:
        if isinstance(node, str) and node in known and node not in defined:
            node = known[node] if "." in node else {**known[node], "namespace": ""}
        if _kind(node) in NAMED:
            if node["name"] in defined and node == known.get(node["name"]):
                return node["name"]
            defined.add(node["name"])
        return with_inner(node, visit)

    for document in referenced:
        collect(with_full_names(document, names))
    return visit(with_full_names(schema, names))


def short_name(name: str) -> str:
    return name.rpartition(".")[2]


def _kind(node: Any) -> str:
    """Returns the `type` of an object if that is a word, and otherwise nothing."""
    return node["type"] if isinstance(node, dict) and isinstance(node["type"], str) else ""


def with_inner(node: Any, change: Callable[[Any], Any]) -> Any:
    """Returns the node with each type that it holds directly changed."""
    if isinstance(node, list):
        return [change(branch) for branch in node]
    if (kind := _kind(node)) in RECORDS:
        return {**node, "fields": [{**field, "type": change(field["type"])} for field in node["fields"]]}
    if isinstance(node, str) or kind in NAMED or kind in PRIMITIVES:
        return node
    inner = CONTENT.get(kind, "type")
    return {**node, inner: change(node[inner])}
