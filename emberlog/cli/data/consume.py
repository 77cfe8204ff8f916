"""`emberlog consume`."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from emberlog.cli.options import (
    POSITION_HELP,
    AsJson,
    Broker,
    Partitions,
    Registry,
    connect_admin,
    parse_position,
    require_text,
)
from emberlog_common.text import json_bytes, printable

if TYPE_CHECKING:
    from emberlog.admin.client import Admin

Renderer = Callable[[list[Any]], Iterator[bytes]]


def consume(
    topics: Annotated[list[str], typer.Argument(metavar="TOPIC...", callback=require_text)],
    offset: Annotated[
        str, typer.Option("--offset", "-o", metavar="POSITION", help=f"Where to begin: {POSITION_HELP}")
    ] = "start",
    only: Partitions = None,
    group: Annotated[
        str | None,
        typer.Option(
            "--group",
            "-g",
            metavar="GROUP",
            callback=require_text,
            help="Join this group, go on from its offsets, and commit.",
        ),
    ] = None,
    count: Annotated[int | None, typer.Option("--num", "-n", min=1, help="Stop after this many records.")] = None,
    until_end: Annotated[bool, typer.Option("--exit", "-e", help="Stop at the end, not wait for more.")] = False,
    uncommitted: Annotated[
        bool, typer.Option("--uncommitted", help="Also print the records of open and aborted transactions.")
    ] = False,
    decode: Annotated[bool, typer.Option("--decode", "-d", help="Print Avro and JSON Schema records as JSON.")] = False,
    servers: Broker = None,
    url: Registry = None,
    as_json: AsJson = False,
) -> None:
    """Print each record's value on a line. With --json, print the whole record as a JSON object on a line."""
    from emberlog.records.receiver import Receiver

    position = parse_position(offset)
    if group == "" or (group and (only or position.kind not in ("start", "end"))):
        raise typer.BadParameter("--group takes a name, no --partition, and only start or end as its --offset")
    admin = connect_admin(servers, url)
    partitions = [one for topic in dict.fromkeys(topics) for one in admin.partitions(topic, only)]
    render = _decoding(admin, as_json) if decode else _plain(as_json)
    receiver = Receiver(admin, partitions, position, group, until_end=until_end, uncommitted=uncommitted)
    with suppress(KeyboardInterrupt), receiver:
        for messages in receiver.batches(count):
            for line in render(messages):
                sys.stdout.buffer.write(line + b"\n")
            sys.stdout.buffer.flush()


def _plain(as_json: bool) -> Renderer:
    on_terminal = sys.stdout.isatty()

    def render(message: Any) -> bytes:
        if as_json:
            return json.dumps(_describe(message, json_bytes(message.key()), json_bytes(message.value()))).encode()
        value: bytes = message.value() or b""
        return printable(value.decode(errors="backslashreplace")).encode() if on_terminal else value

    return lambda messages: map(render, messages)


def _decoding(admin: "Admin", as_json: bool) -> Renderer:
    from emberlog.records.decoding import RecordDecoder

    decoder = RecordDecoder(admin.connection)

    def render(messages: list[Any]) -> Iterator[bytes]:
        # Plain keys, such as numbers, may look framed. So only the topics that have a key schema are tried.
        typed = [one.key() if as_json and f"{one.topic()}-key" in decoder.subjects else None for one in messages]
        rows = zip(messages, decoder.decode(typed), decoder.decode([one.value() for one in messages]), strict=True)
        for message, (key, _), (value, problem) in rows:
            if problem:
                place = f"{message.topic()}-{message.partition()} offset {message.offset()}"
                print(printable(f"warning: {place} is not decoded: {problem}"), file=sys.stderr)
            key = json_bytes(message.key()) if key is None else key
            yield json.dumps(_describe(message, key, value) if as_json else value).encode()

    return render


def _describe(message: Any, key: Any, value: Any) -> dict[str, Any]:
    return {
        "topic": message.topic(),
        "partition": message.partition(),
        "offset": message.offset(),
        "timestamp": message.timestamp()[1],
        "key": key,
        "value": value,
        "headers": [{"key": name, "value": json_bytes(data)} for name, data in message.headers() or ()],
    }
