"""Gives fastavro, which reads and writes single records as Python's own types, any schema that the registry holds."""

from typing import Any

import fastavro

from emberlog_registry.formats.avro_names import with_inner
from emberlog_registry.formats.avro_types import Node, with_logical_type


def for_fastavro(schema: Any, named: dict[str, Any] | None = None) -> Any:
    """fastavro alone would refuse a default or a decimal that is not valid."""

    def tidied(node: Any) -> Any:
        if isinstance(node, dict) and node.get("logicalType") == "decimal":
            is_valid = with_logical_type(Node(node["type"], size=node.get("size", 0)), node).logical
            node = node if is_valid else {**node, "logicalType": None}
        return with_inner(node, tidied)

    return fastavro.parse_schema(tidied(schema), named, _ignore_default_error=True)
