"""Keys and values as text for a page. The browser never parses that text, so it can't round a number."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import compress
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emberlog.console.backend import Backend
from emberlog.console.topic_reader import Row
from emberlog.records.codecs import RecordDecoder
from emberlog_common.errors import EmberlogError
from emberlog_connectors.avro.type_mapping import items_of
from emberlog_connectors.formats.shape import ValueShape
from emberlog_connectors.framed.frames import frame_size, schema_id_of, with_frame
from emberlog_connectors.framed.headers import with_frames

Payload = dict[str, Any]

MOST_CHARACTERS, MOST_HEX_BYTES, MOST_DECODED_BYTES, MOST_HEADERS = 32_768, 2048, 2**20, 50
_HEADER_CHARACTERS = 1024
_ESCAPES = re.compile(r"\\\\|(?:\\u[0-9a-fA-F]{4})+")


class Presenter:
    def __init__(self, backend: Backend) -> None:
        self.problem: str | None = None  # why nothing is decoded
        self._decoder: RecordDecoder | None = None
        try:
            self._decoder = RecordDecoder(backend.connection)
        except EmberlogError as failure:
            self.problem = str(failure)

    def records(self, topic: str, rows: Sequence[Row]) -> list[dict[str, Any]]:
        keys, values, guessed = [], [], set()
        for index, row in enumerate(rows):
            headers = [(each["name"].decode(errors="replace"), each["value"]) for each in row.get("headers") or ()]
            keys.append(with_frame("key", row["key"], headers))
            values.append(with_frame("value", row["value"], headers))
            if self._decoder and self._decoder.framed_key(topic, row["key"], headers) is None:
                guessed.add(index)
        parts = self.payloads([row["key"] for row in rows], keys), self.payloads([row["value"] for row in rows], values)
        for index in guessed:  # a plain key may only look framed, so it is no problem if it does not decode
            if "problem" in parts[0][index]:
                parts[0][index] = plain(rows[index]["key"])
        return [
            {name: row[name] for name in ("partition", "offset", "timestamp")}
            | {"topic": topic, "key": key, "value": value, **_headers(row.get("headers") or [])}
            for row, key, value in zip(rows, *parts, strict=True)
        ]

    def payloads(self, values: Sequence[bytes | None], to_decode: Sequence[bytes | None] = ()) -> list[Payload]:
        """`to_decode` has each value with the frame from its headers."""
        shown, tried = list(map(plain, values)), to_decode or values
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
                if (body := plain(data[frame_size(data) :]))["kind"] == "json":
                    shown[index] = body | {"size": shown[index]["size"]}
                shown[index]["problem"] = problem
            else:
                value = _with_branch_names(shape, value) if (shape := self._decoder.avro_shape(data)) else value
                text, size = self._decoder.as_text(data, value), shown[index]["size"]
                shown[index] = _clipped("json", indented(text) or text, size) | {"schema_id": schema_id_of(data)}
        return shown

    def containing(self, table: pa.Table, text: str) -> pa.Table:
        """Keeps the rows that have the text in a stored key or value, or in one of its fields as a page shows it."""
        found = np.zeros(table.num_rows, bool)
        for part in ("key", "value"):
            stored = table[part].combine_chunks()
            found |= _matches(stored, text)
            for at in np.flatnonzero(_matches(stored, "\\u")):
                found[at] |= text in _unescaped(stored[at].as_py().decode(errors="replace"))
            framed = with_frames(part, stored, table["headers"].combine_chunks()).to_pylist()
            # Columns are far quicker than text, but hold no quoted names, and no message that is nested too deep.
            as_text = list(range(len(framed))) if '"' in text else []
            try:
                for places, values in self._decoder.columns(framed) if self._decoder and not as_text else ():
                    found[places] |= _matches(values, text)
                    as_text += compress(places, values.is_null().to_pylist())
            except EmberlogError as failure:
                self.problem = str(failure)
            for row, shown in zip(as_text, self.payloads([framed[at] for at in as_text]), strict=True):
                found[row] |= shown["kind"] == "json" and text in shown["text"]
        return table.filter(found)


def _matches(values: pa.Array, text: str) -> Any:
    """Returns whether the text is anywhere in each value."""
    found = np.zeros(len(values), bool)
    if pa.types.is_struct(values.type):
        for field in values.flatten():
            found |= _matches(field, text)
    elif pa.types.is_map(values.type) or pa.types.is_list(values.type):
        offsets, items = items_of(values)
        found[np.repeat(np.arange(len(values)), np.diff(offsets))[_matches(items, text)]] = True
    elif not pa.types.is_null(values.type):
        if pa.types.is_timestamp(values.type):  # Arrow spells the zone in its own way
            text = re.sub(r"(?<=\d)(Z|\+00:00)$", "", text)
        found |= pc.match_substring(_spelt(values), text).fill_null(False).to_numpy(zero_copy_only=False)
    return found


def _spelt(values: pa.Array) -> pa.Array:
    """Returns the values as a page has them. Arrow alone would write 20.0 as 20, and 0.0000001 as 1E-7."""
    if pa.types.is_binary(values.type):
        return values
    texts = values.cast(pa.string())
    if pa.types.is_floating(values.type):
        return pa.array([text and repr(float(text)) for text in texts.to_pylist()], pa.string())
    if pa.types.is_decimal(values.type):
        return pa.array([text and f"{Decimal(text):f}" for text in texts.to_pylist()], pa.string())
    return pc.replace_substring(texts, " ", "T") if pa.types.is_timestamp(values.type) else texts


def _with_branch_names(shape: ValueShape, value: Any) -> Any:
    """Shows a union as Avro's own JSON does: its one member, under its type's name."""
    if value is None or not shape.children:
        return value
    if shape.is_union:
        members = zip(shape.branches, shape.children, value.values(), strict=True)
        return {name: _with_branch_names(member, item) for name, member, item in members if item is not None}
    if isinstance(value, dict):
        return {key: _with_branch_names(shape.fields.get(key, shape.children[0]), item) for key, item in value.items()}
    return [_with_branch_names(shape.children[0], item) for item in value]


def _unescaped(text: str) -> str:
    """Spells out the letters that JSON has escaped. Anything invisible stays escaped."""

    def spelt(found: re.Match[str]) -> str:
        letters: str = json.loads(f'"{found[0]}"')
        return (
            letters if letters.isprintable() and not letters.isascii() and not set(letters) & set('"\\') else found[0]
        )

    return _ESCAPES.sub(spelt, text)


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
        return _unescaped(msgspec.json.format(text, indent=2))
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
