"""`emberlog init`, `submit`, `retry`, `backtest`, `state`, `connect` and `data-docs`."""

import logging
import shlex
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from emberlog.cli.options import AsJson, Broker, Registry, connect_admin, find_connection, require_text
from emberlog.cli.output import print_json, print_table, progress_bar
from emberlog_common.defaults import DATA_DIRECTORY
from emberlog_common.errors import EmberlogError
from emberlog_common.text import printable

if TYPE_CHECKING:
    from emberlog_pipelines.backtest import ExplainedStatus

_SPARK_LOG = DATA_DIRECTORY / "spark.log"


def init(directory: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty directory.")]) -> None:
    """Write a small project to start from: a schema, validators, their test and a job."""
    from emberlog.project import write_template

    print(f"Wrote {', '.join(write_template(directory))}.")
    print(f"Next: cd {shlex.quote(str(directory))}, and follow README.md.")


def submit(
    arguments: Annotated[
        list[str],
        typer.Argument(metavar="[SPARK OPTIONS] JOB.py [ARGUMENTS]", help="As for spark-submit.", show_default=False),
    ],
    log: Annotated[Path, typer.Option(metavar="FILE", help="Where Spark's own output goes.")] = _SPARK_LOG,
) -> None:
    """Run a job with spark-submit, on this installation's Python and Spark."""
    from emberlog.project import spark_submit

    raise typer.Exit(spark_submit(arguments, log))


def retry(
    app: Annotated[str, typer.Argument(help="The App's name.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count what is waiting.")] = False,
    bootstrap_servers: Broker = None,
    as_json: AsJson = False,
) -> None:
    """Have an App judge its ERROR records again, once its code is mended."""
    from emberlog_pipelines.dead_letters.retry import retry

    counts = retry(app, find_connection(bootstrap_servers), dry_run=dry_run)
    rows = [{"check": check, "error": error, "records": count} for (check, error), count in sorted(counts.items())]
    if as_json:
        print_json(rows)
    elif rows:
        print("Waiting for a retry:" if dry_run else f"Handed back to {app}, which judges them when it next runs:")
        print_table(list(rows[0]), rows)
    else:
        print("No record is waiting for a retry.")


def backtest(
    job: Annotated[Path, typer.Argument(metavar="JOB.py", help="The job, with the validators to try.")],
    arguments: Annotated[list[str] | None, typer.Argument(help="For the job, after --.", show_default=False)] = None,
    examples: Annotated[int, typer.Option(min=0, help="How many changed records to list.")] = 10,
    skip: Annotated[
        list[str] | None,
        typer.Option(metavar="CHECK", help="Leave this check out; may be repeated.", show_default=False),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run a job's validators over its topic's history, and show which outcomes would change. Writes nothing."""
    from emberlog.project import load_app
    from emberlog_pipelines.backtest import backtest

    app = load_app(job, arguments or [])
    judged, changes, listed = 0, Counter[tuple[str, str]](), list[dict[str, Any]]()
    with progress_bar("Judging") as show:
        for id, before, after in backtest(app, show, skip or []):
            judged += 1
            if before != after:
                changes[_text(before), _text(after)] += 1
                if len(listed) < examples:
                    listed.append({"id": id, "before": _text(before), "after": _text(after)})
    rows = [{"before": before, "after": after, "records": count} for (before, after), count in changes.most_common()]
    if as_json:
        print_json({"records": judged, "changed": changes.total(), "changes": rows, "examples": listed})
        return
    print(f"{changes.total():,} of {judged:,} outcomes would change.")
    for table in filter(None, (rows, listed)):
        print()
        print_table(list(table[0]), table)


def state(
    app: Annotated[str, typer.Argument(metavar="APP", help="The App's name.")],
    validator: Annotated[str, typer.Argument(metavar="VALIDATOR", help="A keyed or a reserving validator's name.")],
    key: Annotated[str, typer.Argument(metavar="KEY", help="The value of its key field.", callback=require_text)],
    entries: Annotated[
        list[str] | None, typer.Argument(metavar="[ENTRY]...", help="The entries to show of a pool's tables.")
    ] = None,
    checkpoint: Annotated[
        str | None, typer.Option(metavar="DIR|URL", help="The App's checkpoint. [default: where the App would put it]")
    ] = None,
) -> None:
    """Print a validator's state for one key as JSON, as the job's last finished batch left it."""
    from emberlog_pipelines.app import App
    from emberlog_pipelines.inspection import read_state

    print_json(read_state(App(app, checkpoint=checkpoint).checkpoint, validator, key, entries or []))


def connect(
    file: Annotated[Path, typer.Argument(metavar="FILE.toml", help="The connector: a [source] and a [sink].")],
    once: Annotated[bool, typer.Option("--once", help="Stop after what is in the source now.")] = False,
) -> None:
    """Copy a folder, a SQL table or a topic to Parquet, a SQL table, a search index or a topic."""
    from emberlog_connectors.connect.connector import load

    for name in ("py4j", "SQLQueryContextLogger", "DataFrameQueryContextLogger"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)  # each would repeat an error, with a stack trace
    load(file).run(once=once)


def data_docs(
    topic: Annotated[str, typer.Argument(metavar="TOPIC", help="Such as orders-quality.", callback=require_text)],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the site goes.")] = Path("data-docs"),
    last: Annotated[int, typer.Option(min=1, help="How many of the latest results to show.")] = 20,
    servers: Broker = None,
    url: Registry = None,
) -> None:
    """Build Great Expectations' Data Docs from a topic of expectation results."""
    from emberlog.records.quality_results import latest_results
    from emberlog_pipelines.quality.data_docs import build_data_docs

    results = latest_results(connect_admin(servers, url), topic, last)
    try:
        out.mkdir(parents=True, exist_ok=True)
        print(printable(str(build_data_docs(results, out))))
    except OSError as failure:
        raise EmberlogError(printable(f"can't write to {out}: {failure.strerror}")) from None


def _text(result: "ExplainedStatus | None") -> str:
    if result is None:
        return "(no status)"
    return f"{result.status} ({', '.join(result.reasons)})" if result.reasons else result.status
