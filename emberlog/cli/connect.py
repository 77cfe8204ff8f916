"""`emberlog connect`."""

from pathlib import Path
from typing import Annotated

import typer


def connect(
    file: Annotated[Path, typer.Argument(metavar="FILE.toml", help="The connector: a [source] and a [sink].")],
    once: Annotated[bool, typer.Option("--once", help="Stop after what is in the source now.")] = False,
) -> None:
    """Copy a folder, a SQL table or a topic to Parquet, a SQL table, a search index or a topic."""
    import logging

    from emberlog_connectors.connect.config import load

    for name in ("py4j", "SQLQueryContextLogger", "DataFrameQueryContextLogger"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)  # each would repeat an error, with a stack trace
    load(file).run(once=once)
