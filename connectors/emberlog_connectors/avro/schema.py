"""An Avro schema as a finite tree, for columns: the registry's graph of types, unrolled to a bounded size."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from emberlog_common.errors import FinalError
from emberlog_connectors.errors import at
from emberlog_registry.errors import InvalidSchemaError
from emberlog_registry.formats.avro import MISPLACED_PERSONAL, TypeGraph
from emberlog_registry.formats.avro_types import NO_DEFAULT, AvroField, Node
from emberlog_registry.formats.problem import child as join

__all__ = [
    "NO_DEFAULT",
    "AvroError",
    "AvroField",
    "Node",
    "at",
    "default_bytes",
    "depth_for",
    "join",
    "parse",
    "parse_written",
]

MAX_DEPTH = 64
MAX_TYPES = 20_000  # counted after references are expanded, which can double the size at every level
MAX_TEXT = 4_000_000  # characters of names, aliases and symbols, counted likewise

# These bound a recursion depth that nobody chose. Every record pays for each column, however shallow it is.
_MOST_UNROLLED_TYPES = 2_000
_LEAST_DEPTH = 3  # even for a record so wide that it passes that bound
_MOST_NESTING = 56  # Arrow's streams stop at 64 levels, and a row puts a few around its value


class AvroError(FinalError):
    """A schema that can't be used, or values that don't fit one."""


def parse(schema: Any, recursion_depth: int | None = None) -> Node:
    """A record may hold itself up to `recursion_depth` levels deep: by default `depth_for` says, and 0 refuses it."""
    if isinstance(schema, Node):
        return schema
    root = _graph(schema)
    return _Unroller(_depth_for(root) if recursion_depth is None else recursion_depth).unroll(root)


def parse_written(schema: Any, reader_depth: int) -> Node:
    """Unrolls a writer as deep as its reader, if that fits, and further for a recursive field that is only skipped."""
    if isinstance(schema, Node):
        return schema
    root = _graph(schema)
    depth = _depth_for(root)
    unroller = _Unroller(depth)
    tree = unroller.unroll(root)
    with suppress(AvroError):  # a writer with more recursive fields than its reader grows faster
        while unroller.has_cut and depth < reader_depth:
            depth += 1
            unroller = _Unroller(depth)
            tree = unroller.unroll(root)
    return tree


def depth_for(schema: Any) -> int:
    """Returns how many levels of a recursive schema can be unrolled at a modest cost. It is 1 for any other schema."""
    return 1 if isinstance(schema, Node) else _depth_for(_graph(schema))


def _graph(schema: Any) -> Node:
    try:
        graph = TypeGraph(schema)
    except InvalidSchemaError as error:
        raise AvroError(str(error)) from None
    if MISPLACED_PERSONAL in graph.faults:  # or else the field would be stored as plain text
        raise AvroError(MISPLACED_PERSONAL)
    return graph.root


def _depth_for(root: Node) -> int:
    depth, first = 1, _Unroller(1)
    first.unroll(root)
    with suppress(AvroError):  # the next level is too deep or too large
        while first.has_cut:
            deeper = _Unroller(depth + 1)
            if _nesting(deeper.unroll(root)) > _MOST_NESTING:
                break
            if depth >= _LEAST_DEPTH and deeper.types - first.types > _MOST_UNROLLED_TYPES:
                break
            depth += 1
    return depth


def _nesting(node: Node) -> int:
    """Counts the levels of the node's column. A map is a list of structs, and an optional value adds no level."""
    own = {"record": 1, "array": 1, "map": 2, "union": len(node.members) > 1}.get(node.kind, 0)
    return own + max(map(_nesting, (*node.children, *(field.type for field in node.fields))), default=0)


class _Unroller:
    def __init__(self, recursion_depth: int) -> None:
        self._recursion_depth = recursion_depth
        self._open_records: list[Node] = []
        self.types = self._text = 0
        self.has_cut = False

    def unroll(self, node: Node, depth: int = 0) -> Node:
        self.types += 1
        if depth > MAX_DEPTH:
            raise AvroError(f"the Avro schema is nested more than {MAX_DEPTH} levels deep")
        if self.types > MAX_TYPES:
            raise AvroError(f"the Avro schema expands to more than {MAX_TYPES:,} types")
        self._count(node.name, *node.aliases, *node.symbols)
        if node.kind == "record":
            return self._record(node, depth)
        children = tuple([self.unroll(inner, depth + 1) for inner in node.children])
        return replace(node, children=children) if children else node

    def _record(self, node: Node, depth: int) -> Node:
        if node in self._open_records and not self._recursion_depth:
            raise AvroError(f"the Avro record {node.name!r} is recursive, and the recursion depth is 0")
        if self._open_records.count(node) >= max(self._recursion_depth, 1):
            self.has_cut = True
            return replace(node, kind="cut", fields=())
        self._open_records.append(node)
        fields = tuple([replace(field, type=self.unroll(field.type, depth + 1)) for field in node.fields])
        self._open_records.pop()
        self._count(*(name for field in fields for name in (field.name, *field.aliases)))
        return replace(node, fields=fields)

    def _count(self, *names: str) -> None:
        self._text += len(names) + sum(map(len, names))
        if self._text > MAX_TEXT:
            raise AvroError(f"the Avro schema expands to more than {MAX_TEXT:,} characters of names")


def default_bytes(field: AvroField, path: str) -> bytes:
    if field.encoded_default is None:
        raise AvroError(at(path, f"the default is not a valid {field.type}"))
    return field.encoded_default
