"""Turns lines of JSON into framed Avro or JSON Schema records."""

from collections.abc import Iterator
from decimal import Decimal

import msgspec
import pyarrow as pa

from emberlog.admin.client import CommandError
from emberlog.records.decoding import RECURSION_DEPTH
from emberlog.records.sender import InputLine
from emberlog_common.defaults import INTERACTIVE_PATIENCE
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.avro import AvroError
from emberlog_connectors.errors import BadDataError
from emberlog_connectors.formats import Format
from emberlog_connectors.formats.codecs import unframed_decoder
from emberlog_connectors.personal.records import seal_records
from emberlog_registry.client import NotFoundError, RegistryClient

_EXACT_READER = msgspec.json.Decoder(float_hook=Decimal)
_EXACT_WRITER = msgspec.json.Encoder(decimal_format="number")


def encode_lines(
    batches: Iterator[list[InputLine]], connection: Connection, topic: str, subject: str
) -> Iterator[list[InputLine]]:
    """Values get the subject's latest schema. Keys stay text unless the topic has a key schema."""
    values = _Encoder.of_subject(subject, connection)
    if values is None:
        raise CommandError(f"there is no schema to encode with: emberlog schema register {subject} FILE")
    keys = _Encoder.of_subject(f"{topic}-key", connection)

    def encoded() -> Iterator[list[InputLine]]:
        for lines in filter(None, batches):
            given = [line.key for line in lines]
            new_keys, key_problem = keys.encode(given) if keys else (given, None)
            new_values, value_problem = values.encode([line.value for line in lines])
            good = [InputLine(line.number, *pair) for line, *pair in zip(lines, new_keys, new_values, strict=False)]
            yield good
            if len(good) < len(lines):
                problem = value_problem if len(good) == len(new_values) else f"key: {key_problem}"
                raise CommandError(f"line {lines[len(good)].number} does not fit the schema: {problem}")

    return encoded()


class _Encoder:
    def __init__(self, format: Format, connection: Connection) -> None:
        self._format, self._connection, self._shape = format, connection, format.shape()
        self._reader, self._encoder = unframed_decoder(format, self._shape, closed=True), format.encoder(connection)

    @classmethod
    def of_subject(cls, subject: str, connection: Connection) -> "_Encoder | None":
        try:
            with RegistryClient(connection, INTERACTIVE_PATIENCE) as registry:
                schema_id = registry.latest(subject).id
        except NotFoundError:
            return None
        return cls(Format(recursion_depth=RECURSION_DEPTH).of_id(schema_id, connection), connection)

    def encode(self, lines: list[bytes | None]) -> tuple[list[bytes | None], str | None]:
        """Returns the records up to the first line that does not fit, and what is wrong with that one."""
        try:
            return self._all(lines), None
        except (AvroError, BadDataError) as error:
            if len(lines) == 1:
                return [], str(error).removesuffix(" (row 0 of the batch)")
        head, problem = self.encode(lines[: len(lines) // 2])
        tail, problem = ([], problem) if problem else self.encode(lines[len(lines) // 2 :])
        return head + tail, problem

    def _all(self, lines: list[bytes | None]) -> list[bytes | None]:
        values, errors = self._reader.decode(pa.array(lines, pa.binary()))
        if errors.null_count < len(errors):
            raise BadDataError(errors.drop_null()[0].as_py())
        if self._format.kind == "avro":
            return list(self._encoder.encode(values).to_pylist())
        # JSON goes as it was given, with the properties that an open schema does not name.
        if self._shape.holds_personal:
            documents = [_EXACT_READER.decode(line) for line in lines if line is not None]
            sealed = map(_EXACT_WRITER.encode, seal_records(documents, self._shape, self._connection))
            lines = [None if line is None else next(sealed) for line in lines]
        frame = (self._format.schema_id or 0).to_bytes(self._format.frame_size)
        return [None if line is None else frame + line.strip() for line in lines]
