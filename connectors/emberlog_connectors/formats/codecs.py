"""Builds a format's shape, decoder and encoder."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from emberlog_common.kafka.connection import Connection
from emberlog_connectors.avro import AvroDecoder, AvroEncoder, AvroError
from emberlog_connectors.avro.schema import parse
from emberlog_connectors.avro.type_mapping import whole
from emberlog_connectors.errors import BadDataError, OptionError
from emberlog_connectors.formats.csv import CsvDecoder, check_flat, to_csv
from emberlog_connectors.formats.envelope import EnvelopeDecoder, change_shape, json_decoder, row_in
from emberlog_connectors.formats.format import Decoder, Encoder, Format, is_avro
from emberlog_connectors.formats.json_schema import SchemaValidator, json_schema_shape
from emberlog_connectors.formats.json_text import JsonBatch, JsonDecoder, to_json
from emberlog_connectors.formats.scalars import cast_each
from emberlog_connectors.formats.shape import ValueShape, arrow_shape, avro_shape, ddl_shape, struct_type_shape
from emberlog_connectors.formats.spans import Mask, faults_of, mask_of
from emberlog_connectors.formats.writers import writer_file, writer_schema
from emberlog_connectors.framed.frames import UNFRAMED, SchemaId, schema_id_of
from emberlog_connectors.framed.headers import bodies_of, frames_in
from emberlog_connectors.personal.columns import OpeningDecoder, SealingEncoder, check_marks
from emberlog_connectors.personal.keys import Location
from emberlog_registry.client import NotFoundError

_BARE = {"string": pa.string(), "bytes": pa.binary()}


def shape_of(format: Format) -> ValueShape:
    if format.envelope:
        return change_shape(_row_shape(format))
    if format.kind in _BARE:
        return ValueShape(_BARE[format.kind])
    if format.schema is None:
        raise OptionError(f"reading {format.kind} takes a schema: set {format.part}.schema, such as 'id string, n int'")
    language = _language(format)
    if language == "avro":
        shape = avro_shape(parse(format.schema, format.recursion_depth))
    elif language == "protobuf":
        from emberlog_connectors.protobuf.schema import unroll

        shape = arrow_shape(unroll(format.message(), format.recursion_depth).type)
    elif language == "json-schema":
        shape = json_schema_shape(format.schema, format.references)
    else:
        shape = ddl_shape(format.schema) if isinstance(format.schema, str) else struct_type_shape(format.schema)
    if format.kind == "csv" and language == "json-schema":
        raise OptionError("CSV takes Spark's DDL or an Avro record for its schema, not a JSON Schema")
    check_marks(shape)
    return check_flat(shape) if format.kind == "csv" else shape


def _row_shape(format: Format) -> ValueShape:
    shape = shape_of(replace(format, envelope=False))
    if shape.holds_personal and not format.frame_size:
        raise OptionError("debezium-json has no personal fields: use the format debezium")
    return row_in(shape) if format.frame_size else shape


def decoder(format: Format, connection: Connection | None, keys: Location | None) -> Decoder:
    if format.envelope and format.frame_size:
        return EnvelopeDecoder(decoder(replace(format, envelope=False), connection, keys), _row_shape(format))
    if format.envelope:
        return json_decoder(_row_shape(format))
    shape = shape_of(format)
    plain: Decoder
    if format.kind == "avro":
        writers = partial(_avro_by_id, format.with_registry(connection))
        plain = AvroDecoder(format.schema, writers, recursion_depth=format.recursion_depth)
    elif format.kind == "protobuf":
        from emberlog_connectors.protobuf.decoder import ProtobufDecoder

        files = partial(writer_file, format.with_registry(connection))
        plain = ProtobufDecoder(format.message(), files, format.recursion_depth)
    elif format.kind == "json-schema":
        plain = FramedJsonDecoder(shape, format.with_registry(connection))
    else:
        plain = unframed_decoder(format, shape, closed=False)
    return OpeningDecoder(plain, shape, keys) if shape.holds_personal else plain


def encoder(format: Format, keys: Location | None) -> Encoder:
    plain, shape = plain_encoder(format), None if format.schema is None else shape_of(format)
    return SealingEncoder(plain, shape, keys) if shape and shape.holds_personal else plain


def plain_encoder(format: Format) -> Encoder:
    """Personal fields are left as they are."""
    if format.kind in _BARE:
        return _Bare(_BARE[format.kind])
    if format.frame_size and format.schema_id is None:
        raise OptionError(f"the {format.part}'s schema must be registered before it is written")
    if format.kind == "avro":
        return AvroEncoder(format.schema, format.schema_id or 0, recursion_depth=format.recursion_depth)
    if format.kind == "protobuf":
        from emberlog_connectors.protobuf.encoder import ProtobufEncoder
        from emberlog_connectors.protobuf.files import refuse_personal_marks

        refuse_personal_marks(format.message().file)
        return ProtobufEncoder(format.message(), format.schema_id or 0, format.recursion_depth)
    return _TextEncoder(format, None if format.schema is None else shape_of(format))


def unframed_decoder(format: Format, shape: ValueShape, *, closed: bool) -> Decoder:
    """Reads the format's text with no frame; for Avro, that is JSON. Personal fields are left as they are."""
    if format.kind in _BARE:
        return _Bare(_BARE[format.kind])
    if format.kind == "csv":
        return CsvDecoder(shape, format.delimiter)
    if _language(format) == "json-schema":
        return _ValidatingDecoder(shape, SchemaValidator(format.schema, format.references))
    return JsonDecoder(shape, closed=closed)


def _language(format: Format) -> str:
    schema = format.schema
    if format.frame_size:
        return format.kind
    if isinstance(schema, str) or (isinstance(schema, dict) and schema.get("type") == "struct"):
        return "spark"
    return "avro" if is_avro(schema) else "json-schema"


def _avro_by_id(connection: Connection, schema_id: SchemaId) -> Any:
    try:
        return writer_schema(connection, schema_id, "AVRO").document
    except OptionError as error:
        raise AvroError(str(error)) from None


class _Bare:
    def __init__(self, kind: pa.DataType) -> None:
        self.type = kind

    def decode(self, records: pa.Array) -> tuple[pa.Array, pa.Array]:
        values = cast_each(whole(records), self.type)
        is_bad = pc.and_(whole(records).is_valid(), values.is_null())
        return values, pc.if_else(is_bad, "it is not UTF-8", pa.scalar(None, pa.string()))

    def encode(self, values: pa.Array) -> pa.Array:
        try:
            return whole(values).cast(self.type).cast(pa.binary())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise BadDataError(f"these values of type {values.type} can't be written as {self.type}") from None


class _ValidatingDecoder:
    def __init__(self, shape: ValueShape, validator: SchemaValidator) -> None:
        self.type, self._plain, self._validator = shape.type, JsonDecoder(shape), validator

    def decode(self, records: pa.Array) -> tuple[pa.Array, pa.Array]:
        batch = JsonBatch(records)
        batch.faults |= validate(self._validator, whole(records), batch.present)
        return self._plain.finish(batch)


class _TextEncoder:
    """What is written under a schema is read back first, so nothing is stored that a reader would refuse."""

    def __init__(self, format: Format, shape: ValueShape | None) -> None:
        self._format, self._shape = format, shape
        self._checker = shape and unframed_decoder(format, shape, closed=True)

    def encode(self, values: pa.Array) -> pa.Array:
        format, shape = self._format, self._shape
        texts = to_csv(values, shape, format.delimiter) if format.kind == "csv" else to_json(values, shape)
        records = texts.cast(pa.binary())
        if self._checker and (faults := faults_of(self._checker.decode(records)[1])):
            raise BadDataError(f"{faults[min(faults)]} (row {min(faults)} of the batch)")
        if not format.frame_size:
            return records
        return pc.binary_join_element_wise((format.schema_id or 0).to_bytes(format.frame_size), records, b"")


class FramedJsonDecoder:
    """Reads JSON in Confluent's framing. Each record is validated against the JSON Schema that its id names."""

    def __init__(self, shape: ValueShape, connection: Connection) -> None:
        self.type, self._plain, self._connection = shape.type, JsonDecoder(shape), connection
        self._validators: dict[SchemaId, SchemaValidator] = {}

    def decode(self, records: pa.Array) -> tuple[pa.Array, pa.Array]:
        records = whole(records).cast(pa.binary())
        frames = frames_in(records)
        bodies = bodies_of(records, frames)
        batch = JsonBatch(bodies)
        batch.refuse(mask_of(pc.and_(records.is_valid(), frames.is_null())), batch.rows, "", UNFRAMED)
        frames = frames.dictionary_encode()
        writers = frames.indices.fill_null(-1).to_numpy()
        for index, frame in enumerate(frames.dictionary.to_pylist()):
            self._validate(schema_id_of(frame) or 0, batch, bodies, batch.present & (writers == index))
        return self._plain.finish(batch)

    def _validate(self, schema_id: SchemaId, batch: JsonBatch, bodies: pa.Array, chosen: Mask) -> None:
        if not chosen.any():
            return
        try:
            validator = self._validator(schema_id)
        except NotFoundError:
            batch.refuse(chosen, batch.rows, "", f"the registry has no schema with the id {schema_id}")
        except OptionError as error:
            batch.refuse(chosen, batch.rows, "", f"schema {schema_id}: {error}")
        else:
            batch.faults |= validate(validator, bodies, chosen)

    def _validator(self, schema_id: SchemaId) -> SchemaValidator:
        if schema_id not in self._validators:
            stored = writer_schema(self._connection, schema_id, "JSON")
            self._validators[schema_id] = SchemaValidator(stored.document, stored.references)
        return self._validators[schema_id]


def validate(validator: SchemaValidator, bodies: pa.Array, chosen: Mask) -> dict[int, str]:
    rows = np.flatnonzero(chosen)
    problems = validator.problems(bodies.take(rows).to_numpy(zero_copy_only=False).tolist())
    return {int(rows[index]): problem for index, problem in problems.items()}
