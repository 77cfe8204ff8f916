"""Framed Avro records to one Arrow array, by Avro's schema resolution.

A writer's and a reader's schema are compiled into the decode kernel's steps. A mismatch becomes a step that refuses
the record, so a union's other branches and an empty array still read. The steps fill columns, which become arrays
with no copy.
"""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from emberlog_connectors.avro import decode_kernel as kernel
from emberlog_connectors.avro.schema import (
    CLOCKS,
    MAX_TYPES,
    NO_DEFAULT,
    AvroError,
    AvroField,
    Node,
    default_bytes,
    depth_for,
    join,
    parse,
    varint,
)
from emberlog_connectors.avro.type_mapping import MAX_PRECISION, column_type, has_member_columns
from emberlog_connectors.framed.columns import TOO_LARGE, decode_records, new_column, null_size
from emberlog_connectors.framed.columns_kernel import Column, Step
from emberlog_connectors.framed.frames import SchemaId
from emberlog_registry.client import NotFoundError
from emberlog_registry.formats.avro_names import PROMOTIONS, short_name

MAX_STEPS = 25 * MAX_TYPES

_TICKS = {"day": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_SKIPPED_SIZES = {"null": 0, "boolean": 1, "float": 4, "double": 8, "string": kernel.SIZED, "bytes": kernel.SIZED}
_TOO_DEEP = "a recursive record is nested deeper than the recursion depth allows"


class AvroDecoder:
    """Reads records of any writer version as the reader's schema. One thread uses it at a time.

    `writer_by_id` raises NotFoundError or KeyError for an id that names no schema, and AvroError for one that names
    a schema of another format: those are bad records. Whatever else it raises, such as an outage, reaches the caller.
    """

    def __init__(
        self, reader_schema: Any, writer_by_id: Callable[[Any], Any], *, recursion_depth: int | None = None
    ) -> None:
        self._recursion_depth = depth_for(reader_schema) if recursion_depth is None else recursion_depth
        self._reader = parse(reader_schema, self._recursion_depth)
        self._writer_by_id = writer_by_id
        self.type = column_type(self._reader)
        self._root = new_column(self.type)
        self._steps: dict[SchemaId, Step] = {}

    def decode(self, records: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, pa.Array]:
        """Return the values and the errors, row for row. A bad record is a null value with a reason."""
        try:
            return decode_records(records, self._root, self.type, self._step)
        except OverflowError:
            raise AvroError(TOO_LARGE) from None

    def _step(self, schema_id: SchemaId) -> Step:
        if schema_id not in self._steps:
            try:
                schema = self._writer_by_id(schema_id)
                # The writer may have a recursive field that the reader only skips.
                writer = parse(schema, max(self._recursion_depth, depth_for(schema)))
                self._steps[schema_id] = _Resolver(writer).read(writer, self._reader, self._root, "")
            except (NotFoundError, KeyError):
                return kernel.Refuse("", f"the registry has no schema with the id {schema_id}")
            except AvroError as error:
                self._steps[schema_id] = kernel.Refuse("", f"schema {schema_id}: {error}")
        return self._steps[schema_id]


class _Resolver:
    def __init__(self, root: Node) -> None:
        self._root = root
        self._steps = 0
        self._work = 0  # what one item costs beyond its columns: skipped fields, and bytes copied from the schema

    def read(self, writer: Node, reader: Node, column: Column, path: str) -> Step:
        self._count(1)
        if writer.kind == "union":
            return kernel.Choice(path, [self.read(branch, reader, column, path) for branch in writer.children])
        if reader.kind == "union":
            return self._into_union(writer, reader, column, path)
        if "cut" in (writer.kind, reader.kind):
            return kernel.Refuse(path, _TOO_DEEP)
        if not _matches(writer, reader):
            return _mismatch(writer, reader, path)
        if reader.kind == "record":
            return self._record(writer, reader, column, path)
        if reader.kind in ("array", "map"):
            return self._collection(writer, reader, column, path)
        if reader.kind == "enum":
            return self._enum(writer, reader, column, path)
        return self._scalar(writer, reader, column, path)

    def _count(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise AvroError(f"resolving the schemas takes more than {MAX_STEPS:,} steps")

    def _into_union(self, writer: Node, reader: Node, column: Column, path: str) -> Step:
        self._count(len(reader.children))
        fitting = [branch for branch in reader.children if _matches(writer, branch)]
        if not fitting:
            return _mismatch(writer, reader, path)
        branch = min(fitting, key=lambda branch: (branch.kind != writer.kind, branch.name != writer.name))
        if branch.kind == "null" or not has_member_columns(reader):
            return self.read(writer, branch, column, path)
        steps = [
            self.read(writer, member, child, path) if member is branch else Step(path, child)
            for member, child in zip(reader.members, column.children, strict=True)
        ]
        return kernel.Struct(column, steps)

    def _record(self, writer: Node, reader: Node, column: Column, path: str) -> Step:
        unread = {field.name: (field, child) for field, child in zip(reader.fields, column.children, strict=True)}
        written = {field.name for field in writer.fields}
        renamed = {alias: field.name for field in reader.fields if field.name not in written for alias in field.aliases}
        steps = []
        for source in writer.fields:
            if target := unread.pop(source.name, None) or unread.pop(renamed.get(source.name, ""), None):
                field, child = target
                steps.append(self.read(source.type, field.type, child, join(path, field.name)))
            else:
                steps.append(self._skip(source.type, join(path, source.name)))
        steps += [self._default(field, child, join(path, field.name)) for field, child in unread.values()]
        return kernel.Struct(column, steps)

    def _default(self, field: AvroField, column: Column, path: str) -> Step:
        if field.default is NO_DEFAULT:
            return kernel.Refuse(path, "the writer's schema lacks it and the reader's gives no default")
        encoded = default_bytes(field, path)
        self._work += len(encoded)
        return kernel.Constant(self.read(field.type, field.type, column, path), encoded)

    def _collection(self, writer: Node, reader: Node, column: Column, path: str) -> Step:
        work_before = self._work
        (items,) = column.children
        if reader.kind == "array":
            item = self.read(writer.children[0], reader.children[0], items, path)
        else:
            keys, values = items.children
            value = self.read(writer.children[0], reader.children[0], values, path)
            item = kernel.Struct(items, [kernel.Bytes(path, keys, kernel.SIZED, True), value])
        cost = null_size(column_type(reader.children[0])) + self._work - work_before
        self._work = work_before
        return kernel.Blocks(path, column, item, cost)

    def _enum(self, writer: Node, reader: Node, column: Column, path: str) -> Step:
        self._count(len(writer.symbols) + len(reader.symbols))
        self._work += max(map(len, reader.symbols), default=0)
        known, text = set(reader.symbols), kernel.Bytes(path, column, kernel.SIZED, False)
        steps: list[Step] = []
        for written in writer.symbols:
            symbol = written if written in known else reader.default_symbol
            if isinstance(symbol, str) and symbol in known:
                steps.append(kernel.Constant(text, varint(len(symbol.encode())) + symbol.encode()))
            else:
                steps.append(kernel.Refuse(path, f"the reader's {reader} has no symbol {written!r} and no default"))
        return kernel.Choice(path, steps)

    def _scalar(self, writer: Node, reader: Node, column: Column, path: str) -> Step:
        if writer.kind == "null":
            return Step(path, column)
        if writer.kind == "boolean":
            return kernel.Boolean(path, column)
        if writer.kind in ("int", "long"):
            return _integer(writer, reader, column, path)
        if writer.kind in ("float", "double"):
            return kernel.Real(path, column, 4 if writer.kind == "float" else 8)
        size = writer.size if writer.kind == "fixed" else kernel.SIZED
        if writer is self._root and writer.kind == "bytes":
            size = kernel.REST  # Confluent's serializers write a schema of just bytes with no length
        if reader.logical == "decimal":
            precision = min(reader.precision, MAX_PRECISION)
            misfit = f"the {writer} value does not fit decimal({precision}, {reader.scale}) exactly"
            return kernel.Decimal(path, column, size, reader.scale - writer.scale, precision, misfit)
        return kernel.Bytes(path, column, size, reader.kind == "string")

    def _skip(self, node: Node, path: str) -> Step:
        self._work += 1
        if node.kind == "cut":
            return kernel.Refuse(path, _TOO_DEEP)
        if node.kind == "record":
            return kernel.Struct(None, [self._skip(field.type, join(path, field.name)) for field in node.fields])
        if node.kind == "union":
            return kernel.Choice(path, [self._skip(branch, path) for branch in node.children])
        if node.kind in ("array", "map"):
            work_before = self._work
            item = self._skip(node.children[0], path)
            if node.kind == "map":
                item = kernel.Struct(None, [kernel.Skip(path, kernel.SIZED), item])
            return kernel.Blocks(path, None, item, self._work - work_before)
        return kernel.Skip(path, node.size if node.kind == "fixed" else _SKIPPED_SIZES.get(node.kind))


def _matches(writer: Node, reader: Node) -> bool:
    if reader.logical == "decimal" and writer.logical != "decimal":
        return False  # nothing says where the writer's point was
    clocks = {CLOCKS[node.logical].measures for node in (writer, reader) if node.logical in CLOCKS}
    if len(clocks) > 1:
        return False
    if writer.name:
        names = {short_name(name) for name in (reader.name, *reader.aliases)}
        same_kind = writer.kind == reader.kind or {writer.kind, reader.kind} == {"record", "cut"}
        return same_kind and writer.size == reader.size and short_name(writer.name) in names
    return writer.kind == reader.kind or reader.kind in PROMOTIONS.get(writer.kind, ())


def _mismatch(writer: Node, reader: Node, path: str) -> Step:
    return kernel.Refuse(path, f"the writer's {writer} can't be read as {str(reader)[:200]}")


def _integer(writer: Node, reader: Node, column: Column, path: str) -> Step:
    multiplier = divisor = 1
    if reader.logical:
        written = _TICKS[CLOCKS[writer.logical or reader.logical].unit]
        stored = _TICKS[getattr(column_type(reader), "unit", CLOCKS[reader.logical].unit)]
        multiplier, divisor = max(stored // written, 1), max(written // stored, 1)
    limit = min(2**31 - 1 if writer.kind == "int" else 2**63, (2**63 - 1) // multiplier)
    return kernel.Integer(path, column, limit, multiplier, divisor, reader.kind in ("float", "double"))
