"""Avro's types and names, and rewrites that only follow them. They need no Avro library, so clients use them too."""

import re
from collections.abc import Iterable
from typing import Any

PRIMITIVES = frozenset({"null", "boolean", "int", "long", "float", "double", "bytes", "string"})
NAMED = frozenset({"record", "error", "enum", "fixed"})
NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# The other types that each type may be read as.
PROMOTIONS = {
    "int": {"long", "float", "double"},
    "long": {"float", "double"},
    "float": {"double"},
    "string": {"bytes"},
    "bytes": {"string"},
}


def with_full_names(schema: Any, namespace: str = "") -> Any:
    """One spelling for each type: full names, no `namespace` to inherit, and bare primitives."""
    if isinstance(schema, list):
        return [with_full_names(branch, namespace) for branch in schema]
    if isinstance(schema, str):
        return schema if schema in PRIMITIVES else _qualified(schema, namespace)
    kind = schema["type"]
    if kind in PRIMITIVES and len(schema) == 1:
        return kind
    result = dict(schema)
    if kind in NAMED:
        result["name"] = _qualified(schema["name"], result.pop("namespace", namespace))
        if namespace and "." not in result["name"]:
            result["namespace"] = ""
        namespace = result["name"].rpartition(".")[0]
    if kind in ("record", "error"):
        result["fields"] = [{**field, "type": with_full_names(field["type"], namespace)} for field in schema["fields"]]
    elif kind in ("array", "map"):
        inner = "items" if kind == "array" else "values"
        result[inner] = with_full_names(schema[inner], namespace)
    return result


def definitions(schema: Any) -> dict[str, Any]:
    """Every named type that a schema with full names defines."""
    found, pending = {}, [schema]
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += node
        elif isinstance(node, dict):
            if node["type"] in NAMED:
                found[node["name"]] = node
            if node["type"] in ("record", "error"):
                pending += [field["type"] for field in node["fields"]]
            elif node["type"] in ("array", "map"):
                pending.append(node["items" if node["type"] == "array" else "values"])
    return found


def inlined(schema: Any, referenced: Iterable[Any]) -> Any:
    """A schema that stands alone: each referenced type is defined where it is first used."""
    known: dict[str, Any] = {}
    for document in referenced:
        known |= definitions(with_full_names(document))
    defined: set[str] = set()

    def visit(node: Any) -> Any:
        if isinstance(node, list):
            return [visit(branch) for branch in node]
        if isinstance(node, str):
            if node not in known or node in defined:
                return node
            node = known[node] if "." in node else {**known[node], "namespace": ""}
        kind = node["type"]
        if kind in NAMED:
            if node["name"] in defined and node == known.get(node["name"]):
                return node["name"]
            defined.add(node["name"])
        if kind in ("record", "error"):
            return {**node, "fields": [{**field, "type": visit(field["type"])} for field in node["fields"]]}
        if kind in ("array", "map"):
            inner = "items" if kind == "array" else "values"
            return {**node, inner: visit(node[inner])}
        return node

    return visit(with_full_names(schema))


def short_name(name: str) -> str:
    return name.rpartition(".")[2]


def _qualified(name: str, namespace: str | None) -> str:
    return f"{namespace}.{name}" if namespace and "." not in name else name
