"""`emberlog produce`, `consume`, `dump` and `forget`."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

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
    text_option,
)
from emberlog_common.errors import EmberlogError
from emberlog_common.text import json_bytes, printable

if TYPE_CHECKING:
    from io import BufferedReader

    from emberlog.admin.client import Admin

Renderer = Callable[[list[Any]], Iterator[bytes]]


class CompressionType(StrEnum):
    NONE = "none"
    GZIP = "gzip"
    SNAPPY = "snappy"
    LZ4 = "lz4"
    ZSTD = "zstd"


def produce(
    topic: Annotated[str, typer.Argument(metavar="TOPIC", callback=require_text)],
    key: Annotated[str | None, typer.Option("--key", "-k", help="The key of every record.")] = None,
    separator: Annotated[
        str | None, typer.Option("--key-separator", "-K", help="Split each line into key and value at the first one.")
    ] = None,
    headers: Annotated[
        list[str] | None, typer.Option("--header", "-H", metavar="NAME=VALUE", help="May be repeated.")
    ] = None,
    partition: Annotated[
        int | None, typer.Option("--partition", "-p", min=0, max=2**31 - 1, help="Default: by the key's murmur2 hash.")
    ] = None,
    compression: Annotated[CompressionType, typer.Option("--compression", "-z")] = CompressionType.NONE,
    tombstone: Annotated[bool, typer.Option("--tombstone", "-Z", help="Send an empty value as null.")] = False,
    encode: Annotated[
        bool, typer.Option("--encode", "-e", help="Take JSON, and write it with the topic's schema.")
    ] = False,
    subject: Annotated[
        str | None, typer.Option(callback=require_text, help="Encode values with this subject, not TOPIC-value.")
    ] = None,
    message: Annotated[
        str | None, typer.Option(callback=require_text, help="Encode values as this Protobuf message, not the first.")
    ] = None,
    servers: Broker = None,
    url: Registry = None,
) -> None:
    """Send each line of standard input as a record, and stop at the first that fails."""
    from emberlog.records.sender import Sender, read_lines

    if separator == "" or (separator and key is not None):
        raise typer.BadParameter("give --key or a --key-separator that is not empty, but not both")
    if any("=" not in header for header in headers or ()):
        raise typer.BadParameter("a header looks like NAME=VALUE")
    shared: dict[str, Any] = {
        "headers": [(name, os.fsencode(value)) for name, value in (header.split("=", 1) for header in headers or ())],
        "partition": -1 if partition is None else partition,
    }
    connection, stdin = connect_admin(servers, url).connection, cast("BufferedReader", sys.stdin.buffer)
    batches = read_lines(stdin, None if key is None else os.fsencode(key), separator, tombstone)
    if encode or subject or message:
        from emberlog.records.codecs import encode_lines

        batches = encode_lines(batches, connection, topic, subject or f"{topic}-value", message)
    with Sender(connection, topic, compression) as sender:
        for line in chain.from_iterable(batches):
            sender.send(line.number, key=line.key, value=line.value, **shared)
    print(f"Produced {sender.delivered:,} record{'s' * (sender.delivered != 1)} to {topic}")


def consume(
    topics: Annotated[list[str], typer.Argument(metavar="TOPIC...", callback=require_text)],
    offset: Annotated[
        str, typer.Option("--offset", "-o", metavar="POSITION", help=f"Where to begin: {POSITION_HELP}")
    ] = "start",
    only: Partitions = None,
    group: Annotated[
        str | None,
        text_option("--group", "-g", metavar="GROUP", help="Join this group, go on from its offsets, and commit."),
    ] = None,
    count: Annotated[int | None, typer.Option("--num", "-n", min=1, help="Stop after this many records.")] = None,
    until_end: Annotated[bool, typer.Option("--exit", "-e", help="Stop at the end, not wait for more.")] = False,
    uncommitted: Annotated[
        bool, typer.Option("--uncommitted", help="Also print the records of open and aborted transactions.")
    ] = False,
    decode: Annotated[bool, typer.Option("--decode", "-d", help="Print records that have a schema as JSON.")] = False,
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
    from emberlog.records.codecs import RecordDecoder
    from emberlog_connectors.framed.frames import with_frame

    decoder = RecordDecoder(admin.connection)

    def render(messages: list[Any]) -> Iterator[bytes]:
        keys = [decoder.framed_key(one.topic(), one.key(), one.headers()) if as_json else None for one in messages]
        values = [with_frame("value", one.value(), one.headers()) for one in messages]
        rows = zip(messages, values, decoder.decode(keys), decoder.decode(values), strict=True)
        for message, data, (key, key_problem), (value, problem) in rows:
            if problem:
                value = json_bytes(message.value())
                place = f"{message.topic()}-{message.partition()} offset {message.offset()}"
                print(printable(f"warning: {place} is not decoded: {problem}"), file=sys.stderr)
            key = json_bytes(message.key()) if key is None or key_problem else key
            if as_json or problem or data is None:
                yield json.dumps(_describe(message, key, value) if as_json else value).encode()
            else:
                yield decoder.as_line(data, value).encode()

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


def forget(
    people: Annotated[list[str], typer.Argument(metavar="ID...", callback=require_text, help="A person's id.")],
    timeout: Annotated[int, typer.Option(min=1, metavar="SECONDS", help="How long to wait for compaction.")] = 300,
    servers: Broker = None,
) -> None:
    """Make a person's personal fields unreadable for good, tell views to drop them, and wait until the key is gone."""
    from rich.console import Console

    from emberlog_connectors.personal.forgetting import announce, await_erasure, delete_keys, ensure_notices

    connection = connect_admin(servers).connection
    ensure_notices(connection)
    found = delete_keys(connection, people)
    announce(connection, set(people))
    if found:
        with Console(stderr=True).status("The fields read as null. Waiting for compaction to erase the key"):
            await_erasure(connection, set().union(*found.values()), timeout)
    for person in dict.fromkeys(people):
        if person in found:
            print(f"Forgot {printable(person)}")
        else:
            print(
                f"No key for {printable(person)}: nothing was encrypted under this id, or it is forgotten already. "
                "Views of the log were told to drop it"
            )
