"""Prints tables, JSON and progress."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from emberlog_common.text import printable

Row = Mapping[str, Any]


def print_json(content: Any) -> None:
    print(json.dumps(content, indent=2))


def print_rows(columns: Sequence[str], rows: Sequence[Sequence[Any]], as_json: bool) -> None:
    if as_json:
        print_json([dict(zip(columns, row, strict=True)) for row in rows])
    else:
        print_table(columns, [dict(zip(columns, row, strict=True)) for row in rows])


def print_table(columns: Sequence[str], rows: Sequence[Row]) -> None:
    lines = [[column.upper().replace("_", "-") for column in columns]]
    lines += [[_cell(row[column]) for column in columns] for row in rows]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(text.ljust(width) for text, width in zip(line, widths, strict=True)).rstrip())


def print_summary(summary: Row, *keys: str) -> None:
    for key in keys:
        print(f"{key.upper().replace('_', '-'):{max(map(len, keys))}}  {_cell(summary[key])}")


def _cell(value: Any) -> str:
    if isinstance(value, list):
        value = ",".join(map(str, value))
    return "-" if value is None or value == "" else printable(str(value))


def printable_json(text: str) -> str:
    """Uses JSON's escapes for whatever a terminal might obey, so that printed JSON keeps its meaning."""
    return text if text.isprintable() else "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """Shows a bar if standard error is a terminal. Gives a function that takes the work done and the work in all."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(description, total=None)
        yield lambda done, total: progress.update(task, completed=done, total=total)
