"""JSON in Confluent's framing. Each record is validated against the JSON Schema that its id names."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emberlog_common.kafka.connection import Connection
from emberlog_connectors.errors import OptionError
from emberlog_connectors.formats.json_reading import JsonBatch, JsonDecoder
from emberlog_connectors.formats.json_schema import SchemaValidator
from emberlog_connectors.formats.shape import ValueShape
from emberlog_connectors.formats.spans import Mask, mask_of, whole
from emberlog_connectors.registry import stored_schema
from emberlog_registry.client import NotFoundError

FRAME_SIZE = 5
UNFRAMED = "it does not start with a zero byte and a schema id"


class FramedJsonDecoder:
    def __init__(self, shape: ValueShape, connection: Connection) -> None:
        self.type, self._plain, self._connection = shape.type, JsonDecoder(shape), connection
        self._validators: dict[int, SchemaValidator] = {}

    def decode(self, records: pa.Array) -> tuple[pa.Array, pa.Array]:
        records = whole(records).cast(pa.binary())
        is_framed = pc.and_(pc.starts_with(records, "\0"), pc.greater_equal(pc.binary_length(records), FRAME_SIZE))
        framed = pc.if_else(is_framed, records, None)
        bodies = pc.binary_replace_slice(framed, 0, FRAME_SIZE, b"")
        batch = JsonBatch(bodies)
        batch.refuse(mask_of(pc.invert(is_framed)), batch.rows, "", UNFRAMED)
        frames = pc.binary_slice(framed, 0, FRAME_SIZE).dictionary_encode()
        writers = frames.indices.fill_null(-1).to_numpy()
        for index, frame in enumerate(frames.dictionary.to_pylist()):
            self._validate(int.from_bytes(frame), batch, bodies, batch.present & (writers == index))
        return self._plain.finish(batch)

    def _validate(self, schema_id: int, batch: JsonBatch, bodies: pa.Array, chosen: Mask) -> None:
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

    def _validator(self, schema_id: int) -> SchemaValidator:
        if schema_id not in self._validators:
            stored = stored_schema(self._connection, schema_id)
            if stored.type != "JSON":
                raise OptionError(f"it is {stored.type}, not JSON Schema")
            self._validators[schema_id] = SchemaValidator(stored.document, stored.references)
        return self._validators[schema_id]


def validate(validator: SchemaValidator, bodies: pa.Array, chosen: Mask) -> dict[int, str]:
    rows = np.flatnonzero(chosen)
    problems = validator.problems(bodies.take(rows).to_numpy(zero_copy_only=False).tolist())
    return {int(rows[index]): problem for index, problem in problems.items()}
