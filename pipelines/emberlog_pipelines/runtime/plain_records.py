"""Writes a test's plain records as a topic's bytes, and reads them back, with no registry."""

import io
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import fastavro
import msgspec
import pyarrow as pa
from msgspec.structs import replace

from emberlog_common.errors import DefinitionError
from emberlog_connectors.avro import AvroDecoder, AvroError, avro_schema
from emberlog_connectors.avro.plain import for_fastavro
from emberlog_connectors.errors import BadDataError
from emberlog_connectors.formats import Format
from emberlog_connectors.formats.codecs import unframed_decoder
from emberlog_connectors.formats.envelope import row_in
from emberlog_connectors.formats.format import Decoder, is_protobuf
from emberlog_pipelines.planning.plan import InputTopic
from emberlog_pipelines.stages.enriching import fitting

_FRAME = bytes(5)  # the registry's framing, with the schema id 0


class PlainRecords:
    """Validators see the same objects in any format. Avro takes Python's own types, and JSON takes any field's name."""

    def __init__(self, topic: str, declared: Format, given: Any, *, keep_format: bool = False) -> None:
        """With `keep_format`, records under a JSON Schema stay JSON, as a contract's rules expect them."""
        schema = given or declared.schema
        if schema is None and declared.kind not in ("string", "bytes"):
            raise DefinitionError(
                f"there is no registry here, so give the Harness a schema for {topic}: "
                "as schema= for the validated topic, or else in schemas={topic: ...}"
            )
        is_text = isinstance(schema, str) and not schema.lstrip().startswith("{")
        kind = "protobuf" if is_protobuf(schema) else "json" if is_text else declared.kind
        is_class = hasattr(schema, "DESCRIPTOR")
        format = _of_class(schema) if is_class else Format(kind, schema, record_name=declared.record_name)
        format = format.resolve([topic], None)
        if declared.envelope:  # a test writes envelopes, and may give the schema of those or of their rows
            is_row = "op" not in format.shape().fields or "after" not in format.shape().fields
            row = format.shape() if is_row else row_in(format.shape())
            format = Format("debezium-json", avro_schema(row.type, "Row"))
        elif format.kind not in ("avro", "protobuf") and (is_text or not keep_format):
            with suppress(AvroError):
                format = Format("avro", avro_schema(InputTopic(topic, format).record_type, "Record"))
        self._topic = topic
        self.decoder: Decoder
        self._avro: Any
        if format.envelope:
            self.format, self._avro, self.decoder = format, None, format.decoder()
        elif format.kind == "avro":
            self.format, self._avro = format, for_fastavro(format.schema)
            self.decoder = AvroDecoder(format.schema, {0: format.schema}.__getitem__)
        elif format.kind == "protobuf":
            from emberlog_connectors.protobuf.decoder import ProtobufDecoder

            self.format, message = format, format.message()
            self.decoder = ProtobufDecoder(message, lambda _: message.file)
        else:
            self.format, self._avro = replace(format, kind="json"), None
            self.decoder = unframed_decoder(self.format, self.format.shape(), closed=False)

    def write(self, record: Mapping[str, Any]) -> bytes:
        if isinstance(record, str | bytes):
            fields = ", ".join(self.decoder.type.names)
            raise DefinitionError(f"a record of {self._topic} is given as a dict of its fields, which are {fields}")
        try:
            if self.format.kind == "protobuf":
                return self._as_protobuf(record)
            return self._as_json(dict(record)) if self._avro is None else self._as_avro(dict(record), self._avro)
        except (fastavro.validation.ValidationError, BadDataError, ValueError, TypeError, OverflowError) as misfit:
            cause = " ".join(str(misfit).split()).removesuffix(" (row 0 of the batch)")
            raise DefinitionError(f"the record does not fit the schema of {self._topic}: {cause}") from None

    def read(self, value: bytes) -> dict[str, Any]:
        (record,) = self.decoder.decode(pa.array([value], pa.binary()))[0].to_pylist(maps_as_pydicts="lossy")
        return dict(record)

    def _as_avro(self, record: dict[str, Any], schema: Any) -> bytes:
        fastavro.validate(record, schema)
        fastavro.schemaless_writer(written := io.BytesIO(), schema, record, strict_allow_default=True)
        return _FRAME + written.getvalue()

    def _as_protobuf(self, record: Mapping[str, Any]) -> bytes:
        from emberlog_connectors.protobuf.encoder import ProtobufEncoder

        values = pa.array([fitting(self.decoder.type, "the record", "it")(record)], self.decoder.type)
        return bytes(ProtobufEncoder(self.format.message(), 0).encode(values)[0].as_py())

    def _as_json(self, record: dict[str, Any]) -> bytes:
        value = msgspec.json.encode(record)
        if problem := self.decoder.decode(pa.array([value], pa.binary()))[1][0].as_py():
            raise ValueError(problem)
        return value


def _of_class(generated: Any) -> Format:
    """Takes a class that `protoc` made. Unlike a text, it brings the files that it imports."""
    from emberlog_connectors.protobuf.files import imported_files
    from emberlog_registry.formats.protobuf import serialized

    message = generated.DESCRIPTOR
    references = {file.name: serialized(file) for file in imported_files(message.file)}
    return Format("protobuf", serialized(message.file), record_name=message.full_name, references=references)
