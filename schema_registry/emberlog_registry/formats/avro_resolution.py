"""Avro's schema resolution: which type, field and symbol of a reader takes what a writer wrote.

The decoder builds its steps from the functions here, and `problems` approves a change by the same ones. They follow the
specification, and are stricter than Java's checker about logical types, which that ignores. Where only some values
fit, such as a decimal's at a lower precision, the decoder reads those and `problems` refuses the change.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from emberlog_registry.formats.avro import TypeGraph
from emberlog_registry.formats.avro_names import short_name
from emberlog_registry.formats.avro_types import CLOCKS, NO_DEFAULT, AvroField, Node
from emberlog_registry.formats.problem import MOST_PROBLEMS, Direction, StepBudget, child

# The other types that each type may be read as.
_PROMOTIONS = {
    "int": {"long", "float", "double"},
    "long": {"float", "double"},
    "float": {"double"},
    "string": {"bytes"},
    "bytes": {"string"},
}


def branch_for(writer: Node, reader: Node) -> Node | None:
    """Returns the reader's branch that takes a writer's type, which is no union. The same type beats a promotion."""
    fitting = [branch for branch in reader.branches if _matches(writer, branch)]
    if writer.name:
        return min(fitting, key=lambda branch: branch.name != writer.name, default=None)
    return min(fitting, key=lambda branch: branch.kind != writer.kind, default=None)


def _matches(writer: Node, reader: Node) -> bool:
    if reader.logical == "decimal" and writer.logical != "decimal":
        return False  # nothing says where the writer's point was
    if writer.logical == "decimal" and reader.kind == "string":
        return False
    if len({CLOCKS[node.logical].measures for node in (writer, reader) if node.logical in CLOCKS}) > 1:
        return False
    if writer.name:
        same_kind = writer.kind == reader.kind or {writer.kind, reader.kind} == {"record", "cut"}
        return same_kind and writer.size == reader.size and short_name(writer.name) in reader.short_names
    return writer.kind == reader.kind or reader.kind in _PROMOTIONS.get(writer.kind, ())


def field_targets(writer: Node, reader: Node) -> dict[str, AvroField]:
    """Returns the reader's field for each written one that is read. Names go before aliases, and none is read twice."""
    written = {field.name for field in writer.fields}
    targets = {field.name: field for field in reader.fields if field.name in written}
    for field in reader.fields:
        free = [alias for alias in field.aliases if alias in written and alias not in targets]
        if free and field.name not in written:
            targets[free[0]] = field
    return targets


def symbol_for(written: str, reader: Node) -> str | None:
    return written if written in reader.symbol_indexes else reader.default_symbol


def default_fault(field: AvroField) -> str | None:
    """Says why a field can't be filled in. A null default always serves, as stored schemas give it to any type."""
    if field.default is NO_DEFAULT:
        return "no default"
    if field.default is not None and (field.encoded_default is None or field.default_overflows):
        return f"a default that does not fit {field.type!s:.200}"
    return None


def problems(reader: Any, writer: Any, direction: Direction) -> list[str]:
    found = _Comparison(direction).compare(TypeGraph(reader).root, TypeGraph(writer).root, "")
    return list(islice(found, MOST_PROBLEMS))


class _Comparison:
    def __init__(self, sides: Direction) -> None:
        self._sides = sides
        self._budget = StepBudget()
        self._compared: set[tuple[Node, Node]] = set()  # records; a recursive one meets itself here

    def compare(self, reader: Node, writer: Node, path: str) -> Iterator[str]:
        for written in writer.branches:
            self._budget.spend(1 + len(reader.branches))
            read = branch_for(written, reader)
            if read is None:
                yield self._mismatch(reader, written, path)
            elif read.kind == "record":
                yield from self._records(read, written, path)
            elif read.children:
                inner = path + ("[]" if read.kind == "array" else "{}")
                yield from self.compare(read.children[0], written.children[0], inner)
            elif read.kind == "enum":
                yield from self._symbols(read, written, path)
            elif read.logical and written.logical and (remedies := _remedies(read, written)):
                fault = f"is {written} in {self._sides.writer} and {read} in {self._sides.reader}"
                yield self._sides.problem(path, fault, *remedies)

    def _mismatch(self, reader: Node, written: Node, path: str) -> str:
        sides, kin = self._sides, [branch for branch in reader.branches if branch.kind == written.kind]
        renamed = kin and not any(short_name(written.name) in branch.short_names for branch in kin)
        return sides.problem(
            path,
            f"can be {written} in {sides.writer}, which {sides.reader} can't read as {reader}",
            f"keep the name {written.name!r} or list it in 'aliases'"
            if renamed
            else f"keep {written}, alone or in a union",
            f"keep to {reader}, and add a new field for other values",
        )

    def _symbols(self, reader: Node, writer: Node, path: str) -> Iterator[str]:
        self._budget.spend(len(writer.symbols))
        if unknown := sorted(symbol for symbol in writer.symbols if symbol_for(symbol, reader) is None):
            yield self._sides.problem(
                path,
                f"can be {', '.join(unknown[:10])} in {self._sides.writer} but not in {self._sides.reader}",
                "keep the symbols, or give the enum a default",
                "first register a version whose enum has a default",
            )

    def _records(self, reader: Node, writer: Node, path: str) -> Iterator[str]:
        if (reader, writer) in self._compared:
            return
        self._compared.add((reader, writer))
        self._budget.spend(len(writer.fields) + sum(1 + len(field.aliases) for field in reader.fields))
        targets = field_targets(writer, reader)
        sources = {targets[field.name]: field for field in writer.fields if field.name in targets}
        for field in reader.fields:
            if field in sources:
                yield from self.compare(field.type, sources[field].type, child(path, field.name))
            elif fault := default_fault(field):
                yield self._sides.problem(
                    child(path, field.name),
                    f"is missing from {self._sides.writer} and has {fault} in {self._sides.reader}",
                    "give it a default, or list its former name in 'aliases'",
                    "keep it, or first register a version that gives it a default",
                )


def _remedies(reader: Node, writer: Node) -> tuple[str, str] | None:
    """Returns the advice for a new reader and for a new writer, if only some values of a logical type fit the other."""
    if reader.logical == "decimal":
        if reader.scale != writer.scale or reader.precision < writer.precision:
            return "keep the scale, and don't lower the precision", "keep the scale, and don't raise the precision"
    elif (CLOCKS[reader.logical].unit == "ns") != (CLOCKS[writer.logical].unit == "ns"):
        advice = "keep the unit, because nanoseconds are finer than the others and end in the year 2262"
        return advice, advice
    return None
