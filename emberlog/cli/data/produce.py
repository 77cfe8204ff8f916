"""`emberlog produce`."""

import os
import sys
from enum import StrEnum
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from emberlog.cli.options import Broker, Registry, connect_admin, require_text

if TYPE_CHECKING:
    from io import BufferedReader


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
        bool, typer.Option("--encode", "-e", help="Take JSON, and write it with the topic's Avro or JSON schema.")
    ] = False,
    subject: Annotated[
        str | None, typer.Option(callback=require_text, help="Encode values with this subject, not TOPIC-value.")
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
    if encode or subject:
        from emberlog.records.encoding import encode_lines

        batches = encode_lines(batches, connection, topic, subject or f"{topic}-value")
    with Sender(connection, topic, compression) as sender:
        for line in chain.from_iterable(batches):
            sender.send(line.number, key=line.key, value=line.value, **shared)
    print(f"Produced {sender.delivered:,} record{'s' * (sender.delivered != 1)} to {topic}")
