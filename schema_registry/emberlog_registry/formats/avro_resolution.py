"""Whether one Avro schema can read all that another writes, by the specification's rules of schema resolution.

One rule is stricter than Java's checker: a decimal keeps its scale and may not lose precision, because the bytes
would be read as another number.
"""

from collections.abc import Iterator
from typing import Any

from emberlog_registry.formats.avro_names import NAMED, PRIMITIVES, PROMOTIONS, definitions, short_name
from emberlog_registry.formats.problem import Direction, StepBudget, child


def problems(reader: Any, writer: Any, direction: Direction) -> list[str]:
    return list(_Resolution(reader, writer, direction).compare(reader, writer, ""))


class _Resolution:
    def __init__(self, reader: Any, writer: Any, direction: Direction) -> None:
        self._reader_types = definitions(reader)
        self._writer_types = definitions(writer)
        self._direction = direction
        self._budget = StepBudget()
        self._compared_records: set[tuple[str, str]] = set()

    def compare(self, reader: Any, writer: Any, path: str) -> Iterator[str]:
        readers = [_expanded(branch, self._reader_types) for branch in _branches(reader)]
        for branch in _branches(writer):
            self._budget.spend(len(readers))
            written = _expanded(branch, self._writer_types)
            matches = [candidate for candidate in readers if _matches(candidate, written)]
            if matches:
                closest = max(matches, key=lambda match: _label(match) == _label(written))
                yield from self._compare_matched(closest, written, path)
            else:
                yield self._mismatch(readers, written, path)

    def _mismatch(self, readers: list[Any], written: Any, path: str) -> str:
        sides, label = self._direction, _label(written)
        readable = " or ".join(_label(reader) for reader in readers) or "nothing"
        renamed = written["type"] in NAMED and any(reader["type"] == written["type"] for reader in readers)
        return sides.problem(
            path,
            f"can be {label} in {sides.writer}, which {sides.reader} can't read as {readable}",
            f"keep the name {written['name']!r} or list it in 'aliases'"
            if renamed
            else f"keep {label}, alone or in a union",
            f"keep to {readable}, and add a new field for other values",
        )

    def _compare_matched(self, reader: Any, writer: Any, path: str) -> Iterator[str]:
        sides, kind = self._direction, reader["type"]
        if kind in ("record", "error"):
            yield from self._compare_records(reader, writer, path)
        elif kind == "array":
            yield from self.compare(reader["items"], writer["items"], f"{path}[]")
        elif kind == "map":
            yield from self.compare(reader["values"], writer["values"], f"{path}{{}}")
        elif kind == "enum" and "default" not in reader:
            self._budget.spend(len(writer["symbols"]))
            if unknown := ", ".join(sorted(set(writer["symbols"]) - set(reader["symbols"]))):
                yield sides.problem(
                    path,
                    f"can be {unknown} in {sides.writer} but not in {sides.reader}",
                    "keep the symbols, or give the enum a default",
                    "first register a version whose enum has a default",
                )
        elif kind == "fixed" and reader["size"] != writer["size"]:
            fault = f"has {writer['size']} bytes in {sides.writer} and {reader['size']} in {sides.reader}"
            yield sides.problem(path, fault, "keep the size", "keep the size")
        elif _is_decimal(reader) and _is_decimal(writer):
            (read_precision, read_scale), (precision, scale) = _digits(reader), _digits(writer)
            if read_scale != scale or read_precision < precision:
                yield sides.problem(
                    path,
                    f"is decimal({precision}, {scale}) in {sides.writer} "
                    f"and decimal({read_precision}, {read_scale}) in {sides.reader}",
                    "keep the scale, and don't lower the precision",
                    "keep the scale, and don't raise the precision",
                )

    def _compare_records(self, reader: Any, writer: Any, path: str) -> Iterator[str]:
        if (pair := (reader["name"], writer["name"])) in self._compared_records:
            return
        self._compared_records.add(pair)
        written = {field["name"]: field for field in writer["fields"]}
        for field in reader["fields"]:
            names = [field["name"], *field.get("aliases", ())]
            source = next((written[name] for name in names if name in written), None)
            if source is not None:
                yield from self.compare(field["type"], source["type"], child(path, field["name"]))
            elif "default" not in field:
                yield self._direction.problem(
                    child(path, field["name"]),
                    f"is missing from {self._direction.writer} and has no default in {self._direction.reader}",
                    "give it a default, or list its former name in 'aliases'",
                    "keep it, or first register a version that gives it a default",
                )


def _branches(schema: Any) -> list[Any]:
    return schema if isinstance(schema, list) else [schema]


def _expanded(schema: Any, named_types: dict[str, Any]) -> Any:
    if isinstance(schema, str):
        return {"type": schema} if schema in PRIMITIVES else named_types[schema]
    return schema


def _matches(reader: Any, writer: Any) -> bool:
    if reader["type"] != writer["type"]:
        return reader["type"] in PROMOTIONS.get(writer["type"], ())
    if reader["type"] not in NAMED:
        return True
    return short_name(writer["name"]) in map(short_name, (reader["name"], *reader.get("aliases", ())))


def _label(schema: Any) -> str:
    return f"{schema['type']} {schema['name']}" if schema["type"] in NAMED else str(schema["type"])


def _is_decimal(schema: Any) -> bool:
    return schema["type"] in ("bytes", "fixed") and schema.get("logicalType") == "decimal"


def _digits(schema: Any) -> tuple[int, int]:
    return schema.get("precision", 0), schema.get("scale", 0)
