"""Tells a running reader that its topic has a newer schema, with fields or symbols that its own schema lacks."""

import math
import time
from collections.abc import Iterable, Iterator

import pyarrow as pa
from msgspec.structs import replace

from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.avro.schema import Node, join, parse
from emberlog_connectors.formats import Format
from emberlog_registry.client import RegistryClient, RegistryUnavailableError
from emberlog_registry.formats.avro_names import short_name

_POLL_SECONDS = 5
# The caller waits for each request, so a registry that does not answer is asked seldom.
_OUTAGE_SECONDS = 300
_MOST_NAMED = 10


class DroppedData:
    """Compares each topic's reader with the latest version of its subject. It tells of each version once."""

    def __init__(self, readers: Iterable[tuple[str, Format]], connection: Connection) -> None:
        self._readers = [(topic, reader) for topic, reader in readers if reader.frame_size]
        self._connection, self._seen, self._next_poll = connection, set[tuple[int, int]](), -math.inf

    def warnings(self) -> list[str]:
        """Asks the registry only now and then, so it may be called often. It never fails."""
        found: list[str] = []
        if not self._readers or time.monotonic() < self._next_poll:
            return found
        self._next_poll = time.monotonic() + _POLL_SECONDS
        for index in range(len(self._readers)):
            try:
                found += self._review(index)
            except RegistryUnavailableError:
                self._next_poll = time.monotonic() + _OUTAGE_SECONDS
                break
            except EmberlogError:  # records whose schema can't be used are bad records, and are reported as such
                continue
        return found

    def _review(self, index: int) -> Iterator[str]:
        topic, reader = self._readers[index]
        with RegistryClient(self._connection, patience=0) as registry:
            latest = registry.latest(reader.subject(topic))
        if (index, latest.id) in self._seen:
            return
        named = reader
        if reader.kind == "protobuf":
            from emberlog_connectors.protobuf.files import local_name

            named = replace(reader, record_name=local_name(reader.message()))  # its package may have changed
        lost = list(dict.fromkeys(_lost(named.of_id(latest.id, self._connection), reader)))
        self._seen.add((index, latest.id))
        if lost:
            more = f" and {len(lost) - _MOST_NAMED} more" if lost[_MOST_NAMED:] else ""
            yield (
                f"{latest.subject} is at version {latest.version}, and the schema that {topic} is read with drops "
                f"{', '.join(lost[:_MOST_NAMED])}{more}. A job takes its schema as it starts: the one that it is "
                "given, or else the latest"
            )


def _lost(writer: Format, reader: Format) -> Iterator[str]:
    if writer.kind == reader.kind == "avro":
        written, read = (parse(each.schema, each.recursion_depth) for each in (writer, reader))
        yield from _lost_in_avro(written, read, "")
    elif writer.kind == reader.kind == "protobuf":
        from emberlog_connectors.protobuf.schema import lost_fields

        yield from (f"the field {path}" for path in lost_fields(writer.message(), reader.message()))
    elif writer.kind == reader.kind:
        yield from _lost_columns(writer.arrow_type(), reader.arrow_type(), "")


def _lost_in_avro(writer: Node, reader: Node, path: str) -> Iterator[str]:
    """Leaves out what makes the decoder refuse a record, since that is not lost in silence."""
    for written in writer.members:
        read = next((each for each in reader.members if _is_read_as(written, each)), None)
        if read is None:
            continue
        fields = {alias: field for field in read.fields for alias in field.aliases}
        fields |= {field.name: field for field in read.fields}
        for field in written.fields:
            if field.name in fields:
                yield from _lost_in_avro(field.type, fields[field.name].type, join(path, field.name))
            else:
                yield f"the field {join(path, field.name)}"
        for symbol in written.symbols if read.default_symbol else ():
            if symbol not in read.symbols:
                yield f"the symbol {symbol} of {path or read.name} (read as {read.default_symbol})"
        if written.children:
            yield from _lost_in_avro(written.children[0], read.children[0], path)


def _is_read_as(writer: Node, reader: Node) -> bool:
    return writer.kind == reader.kind and short_name(writer.name) in map(short_name, (reader.name, *reader.aliases))


def _lost_columns(writer: pa.DataType, reader: pa.DataType, path: str) -> Iterator[str]:
    if pa.types.is_struct(writer) and pa.types.is_struct(reader):
        for field in writer:
            if reader.get_field_index(field.name) < 0:
                yield f"the field {join(path, field.name)}"
            else:
                yield from _lost_columns(field.type, reader.field(field.name).type, join(path, field.name))
    elif pa.types.is_map(writer) and pa.types.is_map(reader):
        yield from _lost_columns(writer.item_type, reader.item_type, path)
    elif pa.types.is_list(writer) and pa.types.is_list(reader):
        yield from _lost_columns(writer.value_type, reader.value_type, path)
