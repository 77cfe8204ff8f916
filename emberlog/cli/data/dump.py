"""`emberlog dump`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from emberlog.cli.options import AsJson
from emberlog_common.errors import EmberlogError
from emberlog_common.text import printable


def dump(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="A segment's .log file, or a partition's folder.")
    ],
    records: Annotated[bool, typer.Option("--records", help="Also print each record.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print and check the batches of segment files. Exits with 1 if any is damaged."""
    from emberlog.records.segments import find_segments, read_batches

    problems = []
    for segment in [segment for path in paths for segment in find_segments(path)]:
        if not as_json:
            print(printable(str(segment)))
        for batch in read_batches(segment):
            if batch["problem"]:
                problems.append(f"{segment} at byte {batch['position']}: {batch['problem']}")
            listed = batch.pop("records", [])
            if as_json:
                print(json.dumps({"file": str(segment)} | batch | ({"records": listed} if records else {})))
            else:
                print(f"  {_line(batch)}", *(f"    {_line(record)}" for record in listed if records), sep="\n")
    if problems:
        raise EmberlogError(printable(problems[0]) + f" (and {len(problems) - 1} more)" * (len(problems) > 1))


def _line(fields: dict[str, Any]) -> str:
    """Leaves out what is unset, but not a null key or value."""
    shown = {
        name: value
        for name, value in fields.items()
        if name in ("key", "value") or not (value in (None, -1, []) or value is False)
    }
    return printable(" ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in shown.items()))
