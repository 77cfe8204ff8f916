"""Framed Avro records to one Arrow array, by the rules of resolution that the registry approves changes by.

A writer's and a reader's schema are compiled into the decode kernel's steps. A mismatch becomes a step that refuses
the record, so a union's other branches and an empty array still read. The steps fill columns, which become arrays
with no copy.
"""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from emberlog_connectors.avro import decode_kernel as kernel
from emberlog_connectors.avro.schema import MAX_TYPES, AvroError, AvroField, Node, depth_for, join, parse, parse_written
from emberlog_connectors.avro.type_mapping import column_type, has_member_columns
from emberlog_connectors.framed.columns import TOO_LARGE, decode_records, new_column, null_size
from emberlog_connectors.framed.columns_kernel import Column, Step
from emberlog_connectors.framed.frames import SchemaId
from emberlog_registry.client import NotFoundError
from emberlog_registry.formats.avro_defaults import varint
from emberlog_registry.formats.avro_resolution import branch_for, default_fault, field_targets, symbol_for
from emberlog_registry.formats.avro_types import CLOCKS, MAX_PRECISION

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
                writer = parse_written(self._writer_by_id(schema_id), self._recursion_depth)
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
        if not branch_for(writer, reader):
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
        branch = branch_for(writer, reader)
        if branch is None:
            return _mismatch(writer, reader, path)
        if branch.kind == "null" or not has_member_columns(reader):
            return self.read(writer, branch, column, path)
        steps = [
            self.read(writer, member, child, path) if member is branch else Step(path, child)
            for member, child in zip(reader.members, column.children, strict=True)
        ]
        return kernel.Struct(column, steps)

    def _record(self, writer: Node, reader: Node, column: Column, path: str) -> Step:
        unread, targets = dict(zip(reader.fields, column.children, strict=True)), field_targets(writer, reader)
        steps = []
        for source in writer.fields:
            if field := targets.get(source.name):
                steps.append(self.read(source.type, field.type, unread.pop(field), join(path, field.name)))
            else:
                steps.append(self._skip(source.type, join(path, source.name)))
        steps += [self._default(field, child, join(path, field.name)) for field, child in unread.items()]
        return kernel.Struct(column, steps)

    def _default(self, field: AvroField, column: Column, path: str) -> Step:
        if fault := default_fault(field):
            return kernel.Refuse(path, f"the writer's schema lacks it and the reader's gives {fault}")
        if field.encoded_default is None:
            return Step(path, column)
        self._work += len(field.encoded_default)
        return kernel.Constant(self.read(field.type, field.type, column, path), field.encoded_default)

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
        text = kernel.Bytes(path, column, kernel.SIZED, False)
        steps: list[Step] = []
        for written in writer.symbols:
            if (symbol := symbol_for(written, reader)) is not None:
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
