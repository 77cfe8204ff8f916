"""`emberlog produce`."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from enum import StrEnum
from itertools import chain, count
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, cast

import typer

from emberlog.cli.options import Broker, Registry
from emberlog.cli.output import require_text
from emberlog_common.kafka.connection import Connection

if TYPE_CHECKING:
    from io import BufferedReader

    from emberlog.records.encoding import LineEncoder

MAX_LINE_BYTES = 100 * 2**20  # a broker's default limit on a request; the topic's own limit is usually lower
_READ_BYTES = 2**20


class Line(NamedTuple):
    number: int
    key: bytes | None
    value: bytes | None


class Codec(StrEnum):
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
    compression: Annotated[Codec, typer.Option("--compression", "-z")] = Codec.NONE,
    tombstone: Annotated[bool, typer.Option("--tombstone", "-Z", help="Send an empty value as null.")] = False,
    encode: Annotated[
        bool, typer.Option("--encode", "-e", help="Take JSON, and write it with the topic's Avro or JSON schema.")
    ] = False,
    subject: Annotated[
        str | None, typer.Option(callback=require_text, help="Encode values with this subject, not TOPIC-value.")
    ] = None,
    servers: Broker = None,
    url: Registry = None,
) -> None:
    """Send each line of standard input as a record, and stop at the first that fails."""
    from emberlog.admin.client import Admin
    from emberlog.records.sender import Sender

    if separator == "" or (separator and key is not None):
        raise typer.BadParameter("give --key or a --key-separator that is not empty, but not both")
    if any("=" not in header for header in headers or ()):
        raise typer.BadParameter("a header looks like NAME=VALUE")
    shared: dict[str, Any] = {
        "headers": [(name, os.fsencode(value)) for name, value in (header.split("=", 1) for header in headers or ())],
        "partition": -1 if partition is None else partition,
    }
    admin = Admin(Connection.find(servers, url))
    batches = _records(None if key is None else os.fsencode(key), separator, tombstone)
    if encode or subject:
        batches = _encoded(batches, *_encoders(topic, subject or f"{topic}-value", admin.connection))
    with Sender(admin, topic, compression, MAX_LINE_BYTES) as sender:
        for line in chain.from_iterable(batches):
            sender.send(line.number, key=line.key, value=line.value, **shared)
    print(f"Produced {sender.delivered:,} record{'s' * (sender.delivered != 1)} to {topic}")


def _records(key: bytes | None, separator: str | None, tombstone: bool) -> Iterator[list[Line]]:
    """A batch is what has arrived, so that a slow writer's lines do not wait for more."""
    from emberlog.admin.client import CommandError

    numbers = count(1)
    for texts in _lines():
        lines: list[Line] = []
        for value, number in zip(texts, numbers, strict=False):
            problem = f"is longer than {MAX_LINE_BYTES:,} bytes" if len(value) > MAX_LINE_BYTES else None
            if separator and not problem:
                key, found, value = value.partition(os.fsencode(separator))
                problem = None if found else f"has no {separator!r} after its key"
            if problem:
                yield lines
                raise CommandError(f"line {number} {problem}")
            lines.append(Line(number, key, None if tombstone and not value else value))
        yield lines


def _lines() -> Iterator[list[bytes]]:
    stdin = cast("BufferedReader", sys.stdin.buffer)
    while chunk := stdin.read1(_READ_BYTES):
        if not chunk.endswith(b"\n"):
            chunk += stdin.readline(MAX_LINE_BYTES + 1)
        yield chunk.removesuffix(b"\n").split(b"\n")


def _encoders(topic: str, subject: str, connection: Connection) -> tuple[LineEncoder | None, LineEncoder]:
    """Keys stay text unless the topic has a key schema."""
    from emberlog.admin.client import CommandError
    from emberlog.records.encoding import LineEncoder

    values = LineEncoder.of_subject(subject, connection)
    if values is None:
        raise CommandError(f"there is no schema to encode with: emberlog schema register {subject} FILE")
    return LineEncoder.of_subject(f"{topic}-key", connection), values


def _encoded(batches: Iterator[list[Line]], keys: LineEncoder | None, values: LineEncoder) -> Iterator[list[Line]]:
    from emberlog.admin.client import CommandError

    for lines in filter(None, batches):
        given = [line.key for line in lines]
        new_keys, key_problem = keys.encode(given) if keys else (given, None)
        new_values, value_problem = values.encode([line.value for line in lines])
        good = [Line(line.number, *pair) for line, *pair in zip(lines, new_keys, new_values, strict=False)]
        yield good
        if len(good) < len(lines):
            problem = value_problem if len(good) == len(new_values) else f"key: {key_problem}"
            raise CommandError(f"line {lines[len(good)].number} does not fit the schema: {problem}")
