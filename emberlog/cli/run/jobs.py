"""`emberlog retry` and `emberlog backtest`: commands about a user's App."""

from __future__ import annotations

import runpy
import sys
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from emberlog.cli.options import AsJson, Broker
from emberlog.cli.output import print_json, print_table
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.connection import Connection

if TYPE_CHECKING:
    from emberlog_pipelines.app import App
    from emberlog_pipelines.backtest import ExplainedStatus


def retry(
    app: Annotated[str, typer.Argument(help="The App's name.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count what is waiting.")] = False,
    bootstrap_servers: Broker = None,
    as_json: AsJson = False,
) -> None:
    """Have an App judge its ERROR records again, once its code is mended."""
    from emberlog_pipelines.dead_letters.retry import retry

    counts = retry(app, Connection.find(bootstrap_servers), dry_run=dry_run)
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
    as_json: AsJson = False,
) -> None:
    """Run a job's validators over its topic's history, and show which outcomes would change. Writes nothing."""
    from rich.console import Console
    from rich.progress import Progress

    from emberlog_pipelines.backtest import backtest

    app = load_app(job, arguments or [])
    judged, changes, listed = 0, Counter[tuple[str, str]](), list[dict[str, Any]]()
    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as progress:
        task = progress.add_task("Judging", total=None)
        for id, before, after in backtest(app, lambda done, total: progress.update(task, completed=done, total=total)):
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


class _Found(BaseException):
    """Not an Exception, so that the job's own handlers let it through."""


def load_app(job: Path, arguments: list[str]) -> App:
    """Runs the job's file as far as its App's `run`."""
    from emberlog_pipelines.app import instead_of_running

    def stop_at(app: App) -> None:
        raise _Found(app)

    if not job.is_file():
        raise EmberlogError(f"{job}: there is no such file")
    token, argv, sys.argv = instead_of_running.set(stop_at), sys.argv, [str(job), *arguments]
    sys.path.insert(0, str(job.resolve().parent))
    try:
        with redirect_stdout(sys.stderr):
            runpy.run_path(str(job), run_name="__main__")
    except _Found as found:
        app: App = found.args[0]
        return app
    finally:
        sys.argv = argv
        instead_of_running.reset(token)
    raise EmberlogError(f"{job} never calls an App's run()")


def _text(result: ExplainedStatus | None) -> str:
    if result is None:
        return "(no status)"
    return f"{result.status} ({', '.join(result.reasons)})" if result.reasons else result.status
