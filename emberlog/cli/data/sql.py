"""`emberlog sql`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from emberlog.cli.options import Broker, Registry, connect_admin, find_connection, require_text, text_option
from emberlog.cli.output import printable_json
from emberlog_common.text import printable

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_MOST_ROWS = 10_000  # a table is held in memory, to line up its columns


def sql(
    query: Annotated[str, typer.Argument(callback=require_text, help="A Spark SQL query, or - for standard input.")],
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on as records arrive.")] = False,
    tables: Annotated[
        list[str] | None,
        typer.Option("--table", "-t", metavar="TOPIC", help="Read this topic as the latest value of each key."),
    ] = None,
    into: Annotated[str | None, text_option(metavar="TOPIC", help="Write the rows to this topic.")] = None,
    key: Annotated[str | None, typer.Option(metavar="EXPRESSION", help="With --into: each record's key.")] = None,
    name: Annotated[
        str | None, typer.Option(help="With --follow --into: names the checkpoint.  [default: sql-TOPIC]")
    ] = None,
    complete: Annotated[
        bool, typer.Option("--complete", help="With --follow --into: write a whole aggregate after each batch.")
    ] = False,
    skip_bad_records: Annotated[
        bool, typer.Option("--skip-bad-records", help="Leave out records that don't decode, and not fail.")
    ] = False,
    servers: Broker = None,
    url: Registry = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each row as a JSON object on a line.")] = False,
) -> None:
    """Query topics as tables."""
    if key and not into:
        raise typer.BadParameter("--key goes with --into")
    if (name or complete) and not (follow and into):
        raise typer.BadParameter("--name and --complete go with --follow --into")
    query = require_text(sys.stdin.read()) if query == "-" else query
    topics = set(connect_admin(servers).topics())

    from emberlog_pipelines.sql import Runner, query_session, topic_named

    latest = {topic_named(table, topics) for table in tables or ()}
    show = _print_json if as_json else _print_table
    with query_session() as spark:
        runner = Runner(spark, find_connection(servers, url), topics, latest, skip_bad_records)
        if follow and into:
            runner.follow_into(query, into, key, name or f"sql-{into}"[:100], complete).run()
        elif follow:
            runner.follow(query, show)
        elif into:
            runner.once_into(query, into, key)
        else:
            runner.once(query, show)


def _print_json(rows: "DataFrame") -> None:
    for (line,) in rows.selectExpr("to_json(struct(*), map('ignoreNullFields', 'false'))").toLocalIterator():
        print(printable_json(line))
    sys.stdout.flush()


def _print_table(rows: "DataFrame") -> None:
    from pyspark.sql import functions as F

    numbered = rows.toDF(*(f"c{index}" for index in range(len(rows.columns))))  # two columns may have one name
    texts = [F.hex(name) if kind == "binary" else F.col(name).cast("string") for name, kind in numbered.dtypes]
    found = numbered.select(*texts)
    # A micro-batch must be read to its end, or its state is left unfinished.
    kept, count = [], 0
    for count, row in enumerate(found.toLocalIterator(), 1):
        if count <= _MOST_ROWS:
            kept.append(row)
    if kept:
        lines = [["NULL" if text is None else printable(text) for text in line] for line in (rows.columns, *kept)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        print("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines), flush=True)
    if count > _MOST_ROWS:
        print(f"{count - _MOST_ROWS} more rows are not shown; --json prints them all", file=sys.stderr)
