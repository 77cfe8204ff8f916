"""Ids and keys are compared as text. One of several fields is their texts, joined by a bar."""

from collections.abc import Sequence
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from emberlog_common.errors import DefinitionError
from emberlog_pipelines.api.records import field_as_text
from emberlog_pipelines.state.clock import RecordPosition

Fields = str | Sequence[str]

# Stands for the id's field when a record's position in the log is its id.
POSITION = "(position)"

_BAR = "|"


def key_name(fields: object, role: str = "a key") -> str:
    """Returns one name for the fields, which `paths_of` takes apart."""
    paths = [fields] if isinstance(fields, str) else fields
    if not isinstance(paths, Sequence) or not paths or not all(isinstance(path, str) for path in paths):
        raise DefinitionError(f"{role} must be the name of a field, or a tuple of names")
    return _BAR.join(paths)


def id_name(fields: object) -> str:
    return POSITION if fields is None else key_name(fields, "id")


def paths_of(name: str) -> list[str]:
    return name.split(_BAR)


def key_column(values: pa.StructArray, name: str) -> pa.StringArray:
    """Returns each record's key, which is null if any of its fields is."""
    return joined([field_as_text(values, path) for path in paths_of(name)])


def joined(texts: Sequence[pa.StringArray]) -> pa.StringArray:
    """Escapes bars and backslashes, so that no two keys get one text."""
    if len(texts) == 1:
        return texts[0]
    return pc.binary_join_element_wise(*(pc.replace_substring_regex(each, r"[|\\]", r"\\\0") for each in texts), _BAR)


def position_id(at: RecordPosition) -> str:
    return f"{at.partition}/{at.offset}"


def position_ids(partitions: pa.Array, offsets: pa.Array) -> pa.StringArray:
    return pc.binary_join_element_wise(partitions.cast(pa.string()), offsets.cast(pa.string()), "/")


def key_text(value: object) -> str | None:
    """Returns the key of a field's value, or of a tuple of them."""
    parts = value if isinstance(value, tuple) else (value,)
    try:
        texts = [pa.array([str(part) if isinstance(part, UUID) else part]).cast(pa.string()) for part in parts]
        text: str | None = joined(texts)[0].as_py()
    except (pa.ArrowException, OverflowError, ValueError):
        return None
    return text
