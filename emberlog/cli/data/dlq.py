"""`emberlog dlq`."""

from __future__ import annotations

import json
import re
from collections import Counter
from datetime import UTC, datetime
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

import typer

from emberlog.cli.options import AsJson, Broker, Registry, connect_admin, parse_position, require_text
from emberlog.cli.output import print_json, print_rows, print_summary, print_table
from emberlog_common.text import json_bytes

if TYPE_CHECKING:
    from emberlog_common.kafka.client.cluster import Cluster
    from emberlog_pipelines.dead_letters.letters import Letter, LetterFilter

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
    from emberlog_pipelines.dead_letters.letters import DeadLetterTopic, dead_letter_topics

    wanted = _filter(None, reasons, source, match, since, until)
    with _cluster(servers, url) as cluster:
        if topic is None:
            topics = (DeadLetterTopic(cluster, name) for name in dead_letter_topics(cluster))
            counts = Counter((each.name, one.reason, one.redriven) for each in topics for one in each.letters(wanted))
            kinds = sorted({(name, reason) for name, reason, _ in counts})
            totals = [(*kind, counts[(*kind, False)], counts[(*kind, True)]) for kind in kinds]
            print_rows(("topic", "reason", "waiting", "redriven"), totals, as_json)
            return
        dead = DeadLetterTopic(cluster, topic)
        rows = list(map(_describe, islice(dead.letters(wanted) if everything else dead.waiting(wanted), count)))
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
    from emberlog.records.codecs import RecordDecoder
    from emberlog_pipelines.dead_letters.letters import DeadLetterTopic

    wanted = _filter([id])
    with _cluster(servers, url) as cluster:
        dead = DeadLetterTopic(cluster, topic)
        (letter,) = dead.letters(wanted)
        if raw:
            typer.echo(dead.with_record(letter).value or b"", nl=False)
            return
    value = letter.value if letter.is_copy else None
    ((decoded, problem),) = RecordDecoder(cluster.connection).decode([value])
    record = {"key": json_bytes(letter.key), "value": json_bytes(value), "decoded": None if problem else decoded}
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

    from emberlog_pipelines.dead_letters.letters import DeadLetterTopic
    from emberlog_pipelines.dead_letters.redriving import Redrive

    wanted, total = _filter(ids, reasons, source, match, since, until), 0
    with _cluster(servers, url) as cluster:
        dead = DeadLetterTopic(cluster, topic)
        waiting = islice(dead.waiting(wanted), count)
        if dry_run:
            total = sum(1 for _ in waiting)
        else:
            with Console(stderr=True).status("Sending letters back") as status:
                for total in (run := Redrive(dead)).send(waiting):
                    status.update(f"Sent {total:,} letters back")
            if run.without_headers:
                lost = f"{run.without_headers:,} went without their records' headers, which the log no longer gives"
                typer.echo(f"warning: of the letters, {lost}", err=True)
    print(f"{'Would send' if dry_run else 'Sent'} {total:,} letter{'s' * (total != 1)} back")


def _cluster(servers: str | None, url: str | None) -> Cluster:
    from emberlog_common.kafka.client.cluster import Cluster

    return Cluster(connect_admin(servers, url).connection)


def _filter(
    ids: list[str] | None,
    reasons: list[str] | None = None,
    source: str | None = None,
    match: str | None = None,
    since: str | None = None,
    until: str | None = None,
) -> LetterFilter:
    from emberlog_pipelines.dead_letters.letters import LetterFilter

    return LetterFilter(frozenset(map(_id, ids or ())), reasons or (), source, match or "", _time(since), _time(until))


def _id(id: str) -> tuple[int, int]:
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
        "id": "{}:{}".format(*letter.id),
        "topic": letter.topic,
        "partition": letter.partition,
        "offset": letter.offset,
        "time": moment and moment.isoformat(timespec="milliseconds"),
        "redriven": letter.redriven,
        "copied": letter.is_copy,
        "reason": letter.reason,
        "detail": letter.detail,
    }
