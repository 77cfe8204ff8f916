"""Turns the keys of a look-up topic into the text by which `Lookup.get` finds them."""

from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa

from emberlog_common.kafka.connection import Connection
from emberlog_connectors.errors import OptionError
from emberlog_connectors.formats import Format
from emberlog_connectors.formats.format import Decoder
from emberlog_pipelines.api.keys import joined
from emberlog_registry.client import NotFoundError

_FRAMED = Format(part="key")


class KeyDecoder:
    """A key is text, unless it starts as the registry's frames do, which no text does."""

    def __init__(self, registry: Connection | None) -> None:
        self._registry, self._by_id = registry, dict[int, Decoder]()

    def texts(self, keys: Sequence[bytes | None]) -> list[str | Exception | None]:
        texts: list[str | Exception | None] = [
            None if key is None else key.decode(errors="backslashreplace") for key in keys
        ]
        by_id, frame = defaultdict(list), _FRAMED.frame_size
        for row, key in enumerate(keys):
            if key and key[0] == 0 and len(key) >= frame:
                by_id[int.from_bytes(key[:frame])].append(row)
        for id, rows in by_id.items():
            for row, text in zip(rows, self._decode(id, [keys[row] for row in rows]), strict=True):
                texts[row] = text
        return texts

    def _decode(self, id: int, keys: list[bytes | None]) -> list[str | Exception | None]:
        try:
            if id not in self._by_id:
                registry = _FRAMED.with_registry(self._registry)
                self._by_id[id] = _FRAMED.of_id(id, registry).decoder(registry)
            values, problems = self._by_id[id].decode(pa.array(keys, pa.binary()))
            fields = values.flatten() if pa.types.is_struct(values.type) else [values]
            texts = joined([each.cast(pa.string()) for each in fields])
        except (NotFoundError, OptionError, pa.ArrowException) as unfit:
            return [ValueError(f"its key has the schema id {id}: {unfit}")] * len(keys)
        pairs = zip(texts.to_pylist(), problems.to_pylist(), strict=True)
        return [text if problem is None else ValueError(f"its key: {problem}") for text, problem in pairs]
