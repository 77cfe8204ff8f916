"""What makes an Avro schema valid, and its translation to a graph of types.

There are two bars. A schema that is stored somewhere only needs a meaning, because its records exist. A new one must
also keep the rules of the specification that some libraries enforce and others let pass.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from emberlog_registry.formats import avro_names
from emberlog_registry.formats.avro_defaults import DefaultEncoder
from emberlog_registry.formats.avro_names import CONTENT, NAME, NAMED, PRIMITIVES, RECORDS, invalid, short_name
from emberlog_registry.formats.avro_types import NO_DEFAULT, AvroField, Node, with_logical_type
from emberlog_registry.formats.document import check_nesting, dump, too_deep

MISPLACED_PERSONAL = '"personal" belongs on a field, beside its name, and not in its type'


def parse(document: Any, referenced: Mapping[str, Any]) -> Any:
    """The schema with full names and its references inlined. It takes every schema that has a meaning."""
    try:
        schema = avro_names.inlined(document, referenced.values())
    except RecursionError:
        raise too_deep() from None
    check_nesting(schema)
    TypeGraph(schema)
    return schema


def check_new(parsed: Any) -> None:
    """Refuses a parsed schema that may be stored or imported, but not newly registered."""
    if faults := TypeGraph(parsed).faults:
        raise invalid(faults[0])


def normalized(document: Any) -> str:
    return dump(avro_names.with_full_names(document), sort_keys=True)


class TypeGraph:
    """Raises InvalidSchemaError for a schema with no meaning. `faults` lists what only a new schema is refused for."""

    def __init__(self, schema: Any) -> None:
        self.faults: list[str] = []
        self._names = avro_names.FullNames()
        self._named: dict[str, tuple[Node, Any]] = {}  # each with its definition
        try:
            avro_names.check_structure(schema)
            self.root = self._type(schema, "")
        except RecursionError:
            raise too_deep() from None
        defaults = DefaultEncoder()  # a default may hold a record that was still open where it was given
        for field in (field for node, _ in self._named.values() for field in node.fields):
            if field.default is not NO_DEFAULT:
                defaults.fill_in(field)
                if field.encoded_default is None:
                    self.faults.append(f"the default of field {field.name!r} is not a valid {field.type!s:.200}")

    def _type(self, schema: Any, namespace: str) -> Node:
        if isinstance(schema, str):
            return Node(schema) if schema in PRIMITIVES else self._reference(schema, namespace)
        if isinstance(schema, list):
            return _union([self._type(branch, namespace) for branch in schema])
        if "personal" in schema:
            self.faults.append(MISPLACED_PERSONAL)
        kind = schema["type"]
        if isinstance(kind, str):
            if kind in PRIMITIVES:
                return with_logical_type(Node(kind), schema)
            if kind in CONTENT:
                return Node(kind, children=(self._type(schema[CONTENT[kind]], namespace),))
            if kind in NAMED:
                return self._definition(schema, self._names.of(schema["name"], schema.get("namespace", namespace)))
        node = self._type(kind, namespace)
        self.faults.append(f"an object's 'type' must be one of Avro's own: give {node!s:.200} with no object around it")
        return node

    def _reference(self, name: str, namespace: str) -> Node:
        if found := self._named.get(self._names.of(name, namespace)) or self._named.get(name):
            return found[0]
        raise invalid(f"unknown type {name[:100]!r}: it is not defined before its use, nor in a reference")

    def _definition(self, schema: dict[str, Any], name: str) -> Node:
        if name in self._named:
            node, first = self._named[name]
            if first != schema:
                raise invalid(f"{name!r} is defined twice")
            self.faults.append(f"{name!r} is defined twice: give only its name the second time")
            return node
        node = Node("record" if schema["type"] in RECORDS else schema["type"], name, tuple(schema.get("aliases", ())))
        self._named[name] = node, schema
        if node.kind == "enum":
            self._symbols(node, schema)
        elif node.kind == "fixed":
            node.size = schema["size"]
            with_logical_type(node, schema)
        else:
            namespace = name.rpartition(".")[0]
            node.fields = tuple([self._field(field, namespace) for field in schema["fields"]])
            if (twice := _repeated(field.name for field in node.fields)) is not None:
                raise invalid(f"{name!r} has the field {twice!r} twice")
        self._check_spelling([short_name(name), *node.symbols, *(field.name for field in node.fields)])
        return node

    def _symbols(self, node: Node, schema: dict[str, Any]) -> None:
        node.symbols = tuple(schema["symbols"])
        if (twice := _repeated(node.symbols)) is not None:
            self.faults.append(f"{node.name!r} has the symbol {twice!r} twice")
        if schema.get("default") in node.symbols:
            node.default_symbol = schema["default"]
        elif "default" in schema:
            self.faults.append(f"the default of {node.name!r} is not one of its symbols")

    def _field(self, field: dict[str, Any], namespace: str) -> AvroField:
        node, aliases = self._type(field["type"], namespace), tuple(field.get("aliases", ()))
        return AvroField(field["name"], node, aliases, field.get("default", NO_DEFAULT), field.get("personal"))

    def _check_spelling(self, names: list[str]) -> None:
        advice = "use letters, digits and '_', and no digit first"
        self.faults += [f"{name!r} is not a name: {advice}" for name in names if not NAME.fullmatch(name)]


def _union(branches: list[Node]) -> Node:
    if any(branch.kind == "union" for branch in branches):
        raise invalid("it has a union directly inside a union")
    if (twice := _repeated(branch.name or branch.kind for branch in branches)) is not None:
        raise invalid(f"a union has the type {twice!r} twice")
    return Node("union", children=tuple(branches))


def _repeated(names: Iterable[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)
