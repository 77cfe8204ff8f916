"""JSON Schema: the columns that hold its values, the schema for given columns, and validation."""

import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import jsonschema_rs
import msgspec
import pyarrow as pa

from emberlog_connectors.avro.schema import MAX_DEPTH
from emberlog_connectors.avro.type_mapping import is_list
from emberlog_connectors.errors import OptionError, at
from emberlog_connectors.formats.shape import ValueShape, list_of, map_of, owners, struct_of
from emberlog_registry.formats.json_patterns import for_engine, with_patterns

_MAX_PARTS = 50_000  # counted with references expanded, which can double the size at every level
_SCALARS = {"string": pa.string(), "integer": pa.int64(), "number": pa.float64(), "boolean": pa.bool_()}
_TYPE_NAMES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_DEFINITIONS = ("definitions", "$defs", "default", "examples")
_RAW = ValueShape(pa.string(), raw=True)
# Cipher text would break these, and every other reader of the topic validates what is stored.
_NOT_FOR_PERSONAL = ("pattern", "minLength", "maxLength", "enum", "const")

_Subschema = tuple[Any, Any]  # a schema, and the document that its `#` refers to


class SchemaValidator:
    """A `$ref` resolves in the schema or its registered references, and is never fetched. `format` asserts nothing."""

    def __init__(self, schema: Any, references: Mapping[str, Any]) -> None:
        def retrieve(uri: str) -> Any:
            for name in sorted(references, key=len, reverse=True):
                if uri == name or uri.endswith("/" + name.lstrip("./")):
                    return with_patterns(references[name], for_engine)
            raise LookupError("it is not among the schema's references")

        names_draft = isinstance(schema, dict) and "draft" in str(schema.get("$schema", ""))
        build: Any = jsonschema_rs.validator_for if names_draft else jsonschema_rs.Draft7Validator
        if isinstance(schema, dict) and not names_draft:
            schema = {keyword: value for keyword, value in schema.items() if keyword != "$schema"}
        try:
            self._validator = build(with_patterns(schema, for_engine), validate_formats=False, retriever=retrieve)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise OptionError(f"invalid JSON Schema: {str(error).splitlines()[0][:300]}") from None

    def problems(self, records: list[bytes]) -> dict[int, str]:
        """Returns why each invalid record is invalid, by its index. The records must be well-formed JSON."""
        try:
            verdicts = list(map(self._validator.is_valid, map(msgspec.json.decode, records)))
        except ValueError:
            verdicts = [False] * len(records)
        doubtful = (row for row, is_valid in enumerate(verdicts) if not is_valid)
        return {row: problem for row in doubtful if (problem := self._problem(records[row]))}

    def _problem(self, record: bytes) -> str | None:
        try:
            self._validator.validate(msgspec.json.decode(record))
        except jsonschema_rs.ValidationError as error:
            return at(".".join(map(str, error.instance_path))[-200:], error.message[-300:])
        except ValueError as error:  # such as a number that no double can hold
            return str(error)[:300]
        return None


def json_schema_shape(schema: Any, references: Mapping[str, Any]) -> ValueShape:
    """Validity is the validator's business, so every shape is nullable."""
    schema = json.loads(json.dumps(schema))  # parts are told apart by identity, so none may be shared
    SchemaValidator(schema, references)
    mapper = _Mapper(schema, references)
    shape = mapper.shape([(schema, schema)], ())
    if not mapper.honoured.issuperset(map(id, _marked([part for part, _ in mapper.visited.values()], _DEFINITIONS))):
        raise OptionError("a personal field must be named in properties, and so must each object around it")
    return shape


class _Mapper:
    def __init__(self, schema: Any, references: Mapping[str, Any]) -> None:
        self._references, self._steps = references, 0
        self._has_marks = _is_marked([schema, *references.values()])
        self.visited: dict[int, _Subschema] = {}
        self.honoured: set[int] = set()  # the schemas that became fields

    def shape(self, given: list[_Subschema], parents: tuple[frozenset[int], ...]) -> ValueShape:
        """Returns the shape of the values that satisfy all of `given`."""
        if len(parents) > MAX_DEPTH:
            raise OptionError(f"the JSON Schema is nested more than {MAX_DEPTH} levels deep")
        parts = self._expanded(given)
        identity, kind = frozenset(id(part) for part, _ in parts if "$ref" not in part), _only_type(parts)
        if kind in _SCALARS:
            return ValueShape(_SCALARS[kind])
        if identity not in parents:  # or else it holds itself, and no column can
            parents = (*parents, identity)
            items = [(part["items"], root) for part, root in parts if isinstance(part.get("items"), dict)]
            if kind == "array" and not any("prefixItems" in part for part, _ in parts):
                return list_of(self.shape(items, parents) if items else self._raw(parts))
            if kind == "object":
                return self._object(parts, parents)
        return self._raw(parts)

    def _raw(self, parts: list[_Subschema]) -> ValueShape:
        if self._has_marks and any(_is_marked(part) or '"$ref"' in json.dumps(part) for part, _ in parts):
            raise OptionError("a schema with personal fields can't be recursive, or have them among alternatives")
        return _RAW

    def _object(self, parts: list[_Subschema], parents: tuple[frozenset[int], ...]) -> ValueShape:
        properties: dict[str, list[_Subschema]] = {}
        for part, root in parts:
            for name, inner in part.get("properties", {}).items():
                properties.setdefault(name, []).append((inner, root))
        if properties:
            required = {name for part, _ in parts for name in part.get("required", ())}
            return struct_of(
                [self._field(name, given, name in required, parents) for name, given in properties.items()]
            )
        others = [(part["additionalProperties"], root) for part, root in parts if part.get("additionalProperties")]
        if others and not any("patternProperties" in part for part, _ in parts):
            return map_of(self.shape(others, parents))
        return self._raw(parts)

    def _field(
        self, name: str, given: list[_Subschema], required: bool, parents: tuple[frozenset[int], ...]
    ) -> ValueShape:
        parts = [part for part, _ in self._expanded(given)]
        self.honoured.update(map(id, parts))
        personal = owners(next((part["personal"] for part in parts if "personal" in part), None), name)
        if personal and (broken := [keyword for part in parts for keyword in _NOT_FOR_PERSONAL if keyword in part]):
            raise OptionError(f"field {name}: a personal field is stored encrypted, so it can't have {broken[0]}")
        return replace(self.shape(given, parents), name=name, always_written=required, personal=personal)

    def _expanded(self, given: list[_Subschema]) -> list[_Subschema]:
        """Follows `$ref`, `allOf`, and a choice between null and one other schema."""
        pending, parts = given[::-1], dict[int, _Subschema]()
        while pending:
            node, root = pending.pop()
            self._steps += 1
            if self._steps > _MAX_PARTS:
                raise OptionError(f"the JSON Schema expands to more than {_MAX_PARTS:,} parts")
            if not isinstance(node, dict) or id(node) in parts:
                continue
            parts[id(node)] = node, root
            pending += [(inner, root) for inner in reversed(node.get("allOf", ()))]
            for keyword in ("anyOf", "oneOf"):
                choices = [
                    one for one in node.get(keyword, ()) if not isinstance(one, dict) or one.get("type") != "null"
                ]
                if len(choices) == 1:
                    pending.append((choices[0], root))
                else:
                    self._raw([(choice, root) for choice in choices])
            if "$ref" in node:
                pending.append(self._lookup(node["$ref"], root))
        if self._has_marks:
            self.visited |= parts
        return list(parts.values())

    def _lookup(self, ref: str, root: Any) -> _Subschema:
        """A target that only an anchor or an `$id` names is not followed: its values stay JSON text."""
        name, _, pointer = ref.partition("#")
        root = self._references.get(name) if name else root
        node: Any = root
        try:
            for step in unquote(pointer).removeprefix("/").split("/") if pointer else ():
                node = node[int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            node = None
        return node, root


def _only_type(parts: list[_Subschema]) -> str | None:
    allowed = {*_SCALARS, "array", "object"}
    for part, _ in parts:
        if "type" in part:
            names = {part["type"]} if isinstance(part["type"], str) else set(part["type"])
        elif "enum" in part:
            names = {_TYPE_NAMES.get(type(value), "") for value in part["enum"]}
            names = allowed if "" in names else names
        else:
            continue
        allowed &= names | {"integer"} if "number" in names else names
    if "number" in allowed:
        allowed.discard("integer")
    if len(allowed) > 1 and "object" in allowed and all("type" not in part for part, _ in parts):
        return "object" if any("properties" in part for part, _ in parts) else None
    return allowed.pop() if len(allowed) == 1 else None


def _is_marked(node: Any) -> bool:
    return bool(_marked(node))


def _marked(node: Any, skipped: Collection[str] = ()) -> list[Any]:
    """Returns the schemas inside this one that are marked personal."""
    pending, seen, found = [node], set(), []
    while pending:
        node = pending.pop()
        if isinstance(node, dict) and id(node) not in seen:
            seen.add(id(node))
            found += [node] if isinstance(node.get("personal"), str | list) else []
            pending += [inner for keyword, inner in node.items() if keyword not in skipped]
        elif isinstance(node, list):
            pending += node
    return found


def json_schema(kind: pa.DataType) -> dict[str, Any]:
    """Objects are closed, which is what lets a later version add a property."""
    if pa.types.is_struct(kind):
        schema = {"type": "object", "properties": {field.name: _slot(field) for field in kind}}
        required = [field.name for field in kind if not field.nullable]
        return schema | ({"required": required} if required else {}) | {"additionalProperties": False}
    if pa.types.is_map(kind):
        return {"type": "object", "additionalProperties": _slot(kind.item_field)}
    if is_list(kind):
        return {"type": "array", "items": _slot(kind.value_field)}
    if pa.types.is_timestamp(kind) and kind.tz:
        return {"type": "string", "format": "date-time"}
    if pa.types.is_date(kind):
        return {"type": "string", "format": "date"}
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return {"type": "number"}
    if pa.types.is_integer(kind):
        return {"type": "integer"}
    return {"type": "boolean" if pa.types.is_boolean(kind) else "string"}


def _slot(field: pa.Field) -> dict[str, Any]:
    schema = json_schema(field.type)
    return schema | {"type": [schema["type"], "null"]} if field.nullable else schema
