"""`emberlog data-docs`."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from emberlog.cli.options import Broker, Registry
from emberlog.cli.output import printable, require_text
from emberlog.cli.positions import parse_position
from emberlog_common.kafka.connection import Connection

if TYPE_CHECKING:
    from emberlog.admin.client import Admin, Partition
    from emberlog_pipelines.quality.data_docs import Published


def data_docs(
    topic: Annotated[str, typer.Argument(metavar="TOPIC", help="Such as orders-quality.", callback=require_text)],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the site goes.")] = Path("data-docs"),
    last: Annotated[int, typer.Option(min=1, help="How many of the latest results to show.")] = 20,
    servers: Broker = None,
    url: Registry = None,
) -> None:
    """Build Great Expectations' Data Docs from a topic of expectation results."""
    from emberlog.admin.client import Admin, CommandError

    admin = Admin(Connection.find(servers, url))
    messages = [each for partition in admin.partitions(topic) for each in _latest(admin, partition, last)]
    if not messages:
        raise CommandError(f"the topic {topic} holds no results yet")
    messages.sort(key=lambda message: (message.timestamp()[1], message.offset()))
    batches = list(_decoded(topic, messages[-last:], admin.connection))
    from emberlog_pipelines.quality.data_docs import build_data_docs

    try:
        out.mkdir(parents=True, exist_ok=True)
        print(printable(str(build_data_docs(batches, out))))
    except OSError as failure:
        raise CommandError(f"can't write to {out}: {failure.strerror}") from None


def _decoded(topic: str, messages: list[Any], connection: Connection) -> Iterator["Published"]:
    import pyarrow as pa

    from emberlog.admin.client import CommandError
    from emberlog_connectors.avro import AvroDecoder
    from emberlog_pipelines.quality.data_docs import Published
    from emberlog_pipelines.quality.results import SCHEMA
    from emberlog_registry.client import RegistryClient

    decoder = AvroDecoder(SCHEMA, RegistryClient(connection).schema_by_id)
    values, problems = decoder.decode(pa.array([message.value() for message in messages], pa.binary()))
    if values.null_count:
        raise CommandError(f"the topic {topic} does not hold expectation results: {problems.drop_null()[0]}")
    for message, value in zip(messages, values.to_pylist(), strict=True):
        written = datetime.fromtimestamp(message.timestamp()[1] / 1000, UTC)
        yield Published(topic, message.partition(), message.offset(), written, value)


def _latest(admin: "Admin", partition: "Partition", count: int) -> list[Any]:
    from emberlog.records.receiver import Receiver

    span = admin.end_offsets([partition])[partition] - admin.start_offsets([partition])[partition]
    back = count
    while True:
        back *= 4  # markers and aborted records take offsets too
        start = parse_position(f"-{back}")
        with Receiver(admin, [partition], start, None, until_end=True, uncommitted=False) as receiver:
            found = [message for some in receiver.batches(None) for message in some if message.value()]
        if len(found) >= count or back >= span:
            return found
