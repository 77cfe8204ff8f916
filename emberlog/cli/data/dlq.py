"""`emberlog dlq`."""

from __future__ import annotations

import json
import re
from collections import Counter
from datetime import UTC, datetime
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

import typer

from emberlog.cli.options import AsJson, Broker, Registry
from emberlog.cli.output import json_bytes, print_json, print_rows, print_summary, print_table, require_text
from emberlog.cli.positions import parse_position
from emberlog_common.kafka.connection import Connection

if TYPE_CHECKING:
    from emberlog.cli.letters import Letter, Selection

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Inspect dead letters, and send them back.")

Topic = Annotated[str, typer.Argument(metavar="TOPIC", callback=require_text, help="A dead-letter topic.")]
Reasons = Annotated[list[str] | None, typer.Option("--reason", "-r", help="Only this reason; may be repeated.")]
Source = Annotated[str | None, typer.Option("--source", metavar="TOPIC", help="Only the records of this topic.")]
Match = Annotated[str | None, typer.Option("--match", "-m", metavar="TEXT", help="Only if the detail has this text.")]
Since = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Only records from this time on: @2031-05-06T07:08, @EPOCH_MS, @-90m."),
]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Only records before this time.")]
Count = Annotated[int | None, typer.Option("--num", "-n", min=1, help="Stop after this many letters.")]

_DETAIL_WIDTH = 100
_LAST_MS = 253_402_300_799_999  # of the year 9999


@app.command("list")
def list_letters(
    topic: Annotated[str | None, typer.Argument(metavar="TOPIC", callback=require_text)] = None,
    reasons: Reasons = None,
    source: Source = None,
    match: Match = None,
    since: Since = None,
    until: Until = None,
    count: Count = None,
    everything: Annotated[bool, typer.Option("--all", "-a", help="Also those that were sent back.")] = False,
    servers: Broker = None,
    url: Registry = None,
    as_json: AsJson = False,
) -> None:
    """List a topic's waiting letters. With no topic, count the letters of every dead-letter topic."""
    from emberlog.admin.client import Admin
    from emberlog.cli.letters import Mailbox, dead_letter_topics

    selection = _selection(None, reasons, source, match, since, until)
    admin = Admin(Connection.find(servers, url))
    if topic is None:
        counts: Counter[tuple[str, str, bool]] = Counter()
        for name in dead_letter_topics(admin):
            counts.update((name, one.reason, one.redriven) for one in Mailbox(admin, name).letters(selection))
        kinds = sorted({(name, reason) for name, reason, _ in counts})
        totals = [(*kind, counts[(*kind, False)], counts[(*kind, True)]) for kind in kinds]
        print_rows(("topic", "reason", "waiting", "redriven"), totals, as_json)
        return
    found = (one for one in Mailbox(admin, topic).letters(selection) if everything or not one.redriven)
    rows = list(map(_describe, islice(found, count)))
    if as_json:
        print_json(rows)
        return
    columns = ("id", "topic", "partition", "offset", "time", *["redriven"] * everything, "reason", "detail")
    print_table(columns, [row | {"detail": row["detail"][:_DETAIL_WIDTH]} for row in rows])


@app.command()
def show(
    topic: Topic,
    id: Annotated[str, typer.Argument(metavar="ID", help="As `dlq list` prints it.")],
    raw: Annotated[bool, typer.Option("--raw", help="Write only the value's bytes.")] = False,
    servers: Broker = None,
    url: Registry = None,
    as_json: AsJson = False,
) -> None:
    """Show one letter, with its record's key and value."""
    from emberlog.admin.client import Admin
    from emberlog.cli.letters import Mailbox
    from emberlog.records.decoding import RecordDecoder

    selection = _selection([id])
    connection = Connection.find(servers, url)
    (letter,) = Mailbox(Admin(connection), topic).letters(selection)
    if raw:
        typer.echo(letter.value or b"", nl=False)
        return
    ((decoded, problem),) = RecordDecoder(connection).decode([letter.value])
    record = {"key": json_bytes(letter.key), "value": json_bytes(letter.value), "decoded": None if problem else decoded}
    if as_json:
        print_json(_describe(letter) | record)
    else:
        summary = _describe(letter) | {name: json.dumps(one, ensure_ascii=False) for name, one in record.items()}
        print_summary(summary, *summary)


@app.command()
def redrive(
    topic: Topic,
    ids: Annotated[list[str] | None, typer.Argument(metavar="ID", help="Default: every waiting letter.")] = None,
    reasons: Reasons = None,
    source: Source = None,
    match: Match = None,
    since: Since = None,
    until: Until = None,
    count: Count = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count what would be sent.")] = False,
    servers: Broker = None,
    url: Registry = None,
) -> None:
    """Send letters back to the topics that they came from, each at most once."""
    from rich.console import Console

    from emberlog.admin.client import Admin
    from emberlog.cli.letters import Mailbox
    from emberlog.cli.redriving import Redrive

    selection = _selection(ids, reasons, source, match, since, until)
    admin = Admin(Connection.find(servers, url))
    mailbox = Mailbox(admin, topic)
    # Lazy: what is waiting is read only once the run has shut out every other.
    waiting = islice((letter for letter in mailbox.letters(selection) if not letter.redriven), count)
    if dry_run:
        total = sum(1 for _ in waiting)
    else:
        run = Redrive(admin, mailbox)
        with Console(stderr=True).status("Sending letters back") as status:
            for sent in run.send(waiting):
                status.update(f"Sent {sent:,} letters back")
        total = run.sent
    print(f"{'Would send' if dry_run else 'Sent'} {total:,} letter{'s' * (total != 1)} back")


def _selection(
    ids: list[str] | None,
    reasons: list[str] | None = None,
    source: str | None = None,
    match: str | None = None,
    since: str | None = None,
    until: str | None = None,
) -> Selection:
    from emberlog.cli.letters import Selection

    return Selection(frozenset(map(_place, ids or ())), reasons or (), source, match or "", _time(since), _time(until))


def _place(id: str) -> tuple[int, int]:
    if not (parts := re.fullmatch(r"([0-9]{1,9}):([0-9]{1,18})", id)):
        raise typer.BadParameter(f"a letter's id looks like 0:17, not {id!r}")
    return int(parts[1]), int(parts[2])


def _time(text: str | None) -> int | None:
    try:
        return None if text is None else parse_position("@" + text.removeprefix("@")).number
    except typer.BadParameter:
        raise typer.BadParameter(f"{text!r} is not a time: give @2031-05-06T07:08, @EPOCH_MS or @-90m") from None


def _describe(letter: Letter) -> dict[str, Any]:
    moment = datetime.fromtimestamp(letter.timestamp_ms / 1000, UTC) if 0 <= letter.timestamp_ms < _LAST_MS else None
    return {
        "id": "{}:{}".format(*letter.place),
        "topic": letter.topic,
        "partition": letter.partition,
        "offset": letter.offset,
        "time": moment and moment.isoformat(timespec="milliseconds"),
        "redriven": letter.redriven,
        "reason": letter.reason,
        "detail": letter.detail,
    }
