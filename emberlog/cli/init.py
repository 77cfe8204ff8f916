"""`emberlog init`."""

import shlex
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from emberlog_common.errors import EmberlogError

_SUFFIX = ".template"


def init(directory: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty directory.")]) -> None:
    """Write a small project to start from: a schema, validators, their test and a job."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        templates = {
            directory / each.name.removesuffix(_SUFFIX): each for each in (files("emberlog") / "template").iterdir()
        }
        if taken := sorted(path for path in templates if path.exists()):
            raise EmberlogError(f"{taken[0]} exists already, and nothing was written")
        for path, template in templates.items():
            path.write_bytes(template.read_bytes())
    except OSError as failure:
        raise EmberlogError(f"{directory}: {failure.strerror}") from None
    print(f"Wrote {', '.join(sorted(path.name for path in templates))}.")
    print(f"Next: cd {shlex.quote(str(directory))}, and follow README.md.")
