"""Tables and JSON for the commands that talk about topics, groups and records."""

import base64
import json
from collections.abc import Mapping, Sequence
from typing import Any

import typer

Row = Mapping[str, Any]


def printable(text: str) -> str:
    """Escape whatever a terminal might obey."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def require_text(given: Any) -> Any:
    """An option's callback. An argument that is not UTF-8 would crash the Kafka client."""
    for text in given if isinstance(given, list | tuple) else [given or ""]:
        if any("\ud800" <= character <= "\udfff" for character in text):
            raise typer.BadParameter(f"{text!r} is not valid UTF-8")
    return given


def print_json(content: Any) -> None:
    print(json.dumps(content, indent=2))


def print_rows(columns: Sequence[str], rows: Sequence[Sequence[Any]], as_json: bool) -> None:
    if as_json:
        print_json([dict(zip(columns, row, strict=True)) for row in rows])
    else:
        print_table(columns, [dict(zip(columns, row, strict=True)) for row in rows])


def print_table(columns: Sequence[str], rows: Sequence[Row]) -> None:
    lines = [[column.upper().replace("_", "-") for column in columns]]
    lines += [[cell(row[column]) for column in columns] for row in rows]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(text.ljust(width) for text, width in zip(line, widths, strict=True)).rstrip())


def print_summary(summary: Row, *keys: str) -> None:
    for key in keys:
        print(f"{key.upper().replace('_', '-'):{max(map(len, keys))}}  {cell(summary[key])}")


def cell(value: Any) -> str:
    if isinstance(value, list):
        value = ",".join(map(str, value))
    return "-" if value is None or value == "" else printable(str(value))


def json_bytes(data: bytes | None) -> Any:
    """Text if the bytes are UTF-8, and otherwise an object that no text can be mistaken for."""
    try:
        return None if data is None else data.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data or b"").decode()}
