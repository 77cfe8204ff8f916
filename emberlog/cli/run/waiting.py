"""`emberlog waiting` and `decide`."""

import getpass
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Annotated

import typer

from emberlog.cli.options import AsJson, Broker, find_connection, require_text
from emberlog.cli.output import print_rows
from emberlog_common.text import printable

AppName = Annotated[str, typer.Argument(metavar="APP", help="The App's name.", callback=require_text)]


class Ruling(StrEnum):
    PASS = "pass"
    FAIL = "fail"


def waiting(
    app: AppName,
    held: Annotated[bool, typer.Option("--held", help="Only what waits for a person.")] = False,
    bootstrap_servers: Broker = None,
    as_json: AsJson = False,
) -> None:
    """List the records that wait, the oldest first: for which check, for what, and until when."""
    from emberlog_pipelines.runtime.deciding import waiting_records

    rows = [
        (each.id, wait.check, wait.kind, wait.reason, _time(wait.since), _time(wait.until), wait.detail)
        for each in waiting_records(app, find_connection(bootstrap_servers))
        for wait in each.waits
        if wait.kind == "decision" or not held
    ]
    if rows or as_json:
        print_rows(("id", "check", "waits_for", "reason", "since", "until", "detail"), rows, as_json)
    else:
        print("No record is held." if held else "No record is waiting.")


def decide(
    app: AppName,
    id: Annotated[str, typer.Argument(metavar="ID", help="The record's id.", callback=require_text)],
    ruling: Annotated[Ruling, typer.Argument(metavar="pass|fail", help="The verdict.", case_sensitive=False)],
    why: Annotated[str, typer.Option(metavar="TEXT", help="Goes into the verdict.", callback=require_text)],
    by: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who decides. [default: your login]", callback=require_text)
    ] = None,
    reason: Annotated[str, typer.Option(metavar="CODE", help="The verdict's reason.")] = "decided",
    check: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The one wait to end, even for an event or a call. [default: all holds]"),
    ] = None,
    bootstrap_servers: Broker = None,
) -> None:
    """Pass or fail a record that is held for a person. Only the first decision counts."""
    from emberlog_pipelines.api.verdicts import Verdict
    from emberlog_pipelines.runtime.deciding import decide

    if not why.strip():
        raise typer.BadParameter("a decision must say why", param_hint="--why")
    connection = find_connection(bootstrap_servers)
    login = connection.credentials.broker.login
    by = by or (login.user if login else getpass.getuser())
    checks = decide(app, connection, id, Verdict("PASS" if ruling is Ruling.PASS else "FAIL", reason), by, why, check)
    print(
        printable(f"{by} has decided that {id} {'passes' if ruling is Ruling.PASS else 'fails'} {', '.join(checks)}.")
    )


def _time(milliseconds: int | None) -> str | None:
    if milliseconds is None:
        return None
    try:
        return (datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=milliseconds)).isoformat(timespec="seconds")
    except OverflowError:
        return "after the year 9999"
