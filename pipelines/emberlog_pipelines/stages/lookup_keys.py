"""Turns the keys of a look-up topic into the text by which `Lookup.get` finds them."""

from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa
from msgspec.structs import replace

from emberlog_common.kafka.connection import Connection
from emberlog_connectors.errors import OptionError
from emberlog_connectors.formats import Format
from emberlog_connectors.formats.format import Decoder
from emberlog_connectors.formats.writers import writer_schema, written_message
from emberlog_connectors.framed.frames import SchemaId, schema_id_of
from emberlog_pipelines.api.keys import joined
from emberlog_registry.client import NotFoundError

_FRAMED = Format(part="key")


class KeyDecoder:
    """A key is text, unless it starts as the registry's frames do, which no text does."""

    def __init__(self, registry: Connection | None) -> None:
        self._registry, self._by_id = registry, dict[tuple[SchemaId, str | None], Decoder]()

    def texts(self, keys: Sequence[bytes | None]) -> list[str | Exception | None]:
        texts: list[str | Exception | None] = [
            None if key is None else key.decode(errors="backslashreplace") for key in keys
        ]
        by_id = defaultdict(list)
        for row, key in enumerate(keys):
            if key and key[0] <= 1 and (id := schema_id_of(key)) is not None:
                by_id[id].append(row)
        for id, rows in by_id.items():
            for row, text in zip(rows, self._decode(id, [keys[row] or b"" for row in rows]), strict=True):
                texts[row] = text
        return texts

    def _decode(self, id: SchemaId, keys: list[bytes]) -> list[str | Exception | None]:
        try:
            registry = _FRAMED.with_registry(self._registry)
            writer_schema(registry, id)
        except (NotFoundError, OptionError) as unfit:
            return [ValueError(f"its key has the schema id {id}: {unfit}")] * len(keys)
        texts, by_message = dict[int, str | Exception | None](), defaultdict(list)
        for row, key in enumerate(keys):
            try:
                by_message[written_message(registry, id, key)[0]].append(row)
            except OptionError as unfit:
                texts[row] = ValueError(f"its key has the schema id {id}: {unfit}")
        for message, rows in by_message.items():
            texts.update(zip(rows, self._joined(registry, id, message, [keys[row] for row in rows]), strict=True))
        return [texts[row] for row in range(len(keys))]

    def _joined(
        self, registry: Connection, id: SchemaId, message: str | None, keys: list[bytes]
    ) -> list[str | Exception | None]:
        try:
            if (id, message) not in self._by_id:
                self._by_id[id, message] = replace(_FRAMED, record_name=message).of_id(id, registry).decoder(registry)
            values, problems = self._by_id[id, message].decode(pa.array(keys, pa.binary()))
            fields = values.flatten() if pa.types.is_struct(values.type) else [values]
            texts = joined([each.cast(pa.string()) for each in fields])
        except (OptionError, pa.ArrowException) as unfit:
            return [ValueError(f"its key has the schema id {id}: {unfit}")] * len(keys)
        pairs = zip(texts.to_pylist(), problems.to_pylist(), strict=True)
        return [text if problem is None else ValueError(f"its key: {problem}") for text, problem in pairs]
