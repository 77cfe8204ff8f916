"""Keys and values as text for a page. The browser never parses that text, so it can't round a number."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from emberlog.console.backend import Backend
from emberlog.console.topic_reader import Row
from emberlog.records.codecs import RecordDecoder
from emberlog_common.errors import EmberlogError
from emberlog_connectors.framed.frames import schema_id_of, with_frame

Payload = dict[str, Any]

MOST_CHARACTERS, MOST_HEX_BYTES, MOST_DECODED_BYTES, MOST_HEADERS = 32_768, 2048, 2**20, 50
_HEADER_CHARACTERS = 1024


class Presenter:
    def __init__(self, backend: Backend) -> None:
        self.problem: str | None = None  # why nothing is decoded
        self._decoder: RecordDecoder | None = None
        try:
            self._decoder = RecordDecoder(backend.connection)
        except EmberlogError as failure:
            self.problem = str(failure)

    def records(self, topic: str, rows: Sequence[Row]) -> list[dict[str, Any]]:
        keys, values = [], []
        for row in rows:
            headers = [(each["name"].decode(errors="replace"), each["value"]) for each in row.get("headers") or ()]
            keys.append(self._decoder.framed_key(topic, row["key"], headers) if self._decoder else None)
            values.append(with_frame("value", row["value"], headers))
        parts = self.payloads([row["key"] for row in rows], keys), self.payloads([row["value"] for row in rows], values)
        return [
            {name: row[name] for name in ("partition", "offset", "timestamp")}
            | {"topic": topic, "key": key, "value": value, **_headers(row.get("headers") or [])}
            for row, key, value in zip(rows, *parts, strict=True)
        ]

    def payloads(self, values: Sequence[bytes | None], with_frames: Sequence[bytes | None] = ()) -> list[Payload]:
        """`with_frames` has what to decode in place of each value, or None for one that is not to be decoded."""
        shown, tried = list(map(plain, values)), with_frames or values
        framed = {index: data for index, data in enumerate(tried) if data and schema_id_of(data) is not None}
        for index in [index for index, data in framed.items() if len(data) > MOST_DECODED_BYTES]:
            shown[index]["problem"] = "it is over 1 MiB, so the console does not decode it"
            del framed[index]
        if self._decoder is None:
            return shown
        try:
            decoded = self._decoder.decode(list(framed.values()))
        except EmberlogError as failure:
            self.problem = str(failure)
            return shown
        for (index, data), (value, problem) in zip(framed.items(), decoded, strict=True):
            if problem:
                shown[index]["problem"] = problem
            else:
                text, size = self._decoder.as_text(data, value), shown[index]["size"]
                shown[index] = _clipped("json", indented(text) or text, size) | {"schema_id": schema_id_of(data)}
        return shown


def plain(data: bytes | None, most: int = MOST_CHARACTERS) -> Payload:
    if data is None:
        return {"kind": "null", "text": "", "size": 0, "clipped": False}
    with suppress(UnicodeDecodeError):
        text = data.decode()
        if not any(character < " " and character not in "\t\r\n" for character in set(text[:most])):
            as_json = indented(text) if text.lstrip()[:1] in ("{", "[") and len(text) <= most else None
            return _clipped("json" if as_json else "text", as_json or text, len(data), most)
    hexed = data[: min(most, MOST_HEX_BYTES)]
    return {"kind": "binary", "text": hexed.hex(), "size": len(data), "clipped": len(hexed) < len(data)}


def indented(text: str) -> str | None:
    """Keeps each number as it was spelt. Returns None if the text is not JSON."""
    try:
        return msgspec.json.format(text, indent=2)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None


def _clipped(kind: str, text: str, size: int, most: int = MOST_CHARACTERS) -> Payload:
    return {"kind": kind, "text": text[:most], "size": size, "clipped": len(text) > most}


def _headers(headers: list[dict[str, bytes]]) -> dict[str, Any]:
    shown = [
        {
            "name": each["name"][:_HEADER_CHARACTERS].decode(errors="backslashreplace"),
            "value": plain(each["value"], _HEADER_CHARACTERS),
        }
        for each in headers[:MOST_HEADERS]
    ]
    return {"headers": shown, "header_count": len(headers)}
