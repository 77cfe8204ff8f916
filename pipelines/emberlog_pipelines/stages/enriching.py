"""Makes the records for `passed` with the App's `enrich`. One that can't be made is that record's ERROR."""

from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from types import SimpleNamespace
from typing import Any, cast

import pyarrow as pa

from emberlog_connectors.avro import AvroError
from emberlog_connectors.errors import BadDataError
from emberlog_connectors.formats.format import Encoder
from emberlog_pipelines.api.records import DecodedRecord
from emberlog_pipelines.api.validators import Check
from emberlog_pipelines.api.verdicts import PASS, Verdict, error, finding, status_of, values_of
from emberlog_pipelines.planning.plan import ENRICH, Enrichment
from emberlog_pipelines.stages.messages import AdmittedRecord
from emberlog_pipelines.stages.oversize import MAX_COPIED_BYTES
from emberlog_pipelines.stages.workspace import Workspace

_MISFIT = (pa.ArrowException, AvroError, BadDataError, TypeError, ValueError, OverflowError)


class Enricher:
    """Serves one round in one bucket."""

    def __init__(self, enrichment: Enrichment, encoder: Encoder, space: Workspace) -> None:
        self._function, self._encoder, self._type = enrichment.function, encoder, enrichment.format.arrow_type()
        self._fit = fitting(self._type, "the record", "the schema for `passed`")
        as_check = cast(Check, SimpleNamespace(name=ENRICH, severity="error", _part=0))
        self._caller = space.caller(as_check, self._make_row)
        self._rows: list[Any] = []

    def enrich(self, ready: Sequence[tuple[AdmittedRecord, Any]]) -> list[bytes | None]:
        """Returns each record's new value. One that has not passed so far has none."""
        self._rows, places = [], list[int]()
        for place, (record, decoded) in enumerate(ready):
            if status_of(record.findings) == "VALIDATED":
                given = decoded if isinstance(decoded, Exception) else (decoded, values_of(record.findings))
                self._caller.alone(given, record.findings)
                places += [place] * (len(self._rows) - len(places))
        values: list[bytes | None] = [None] * len(ready)
        for place, value in zip(places, self._encode(self._rows), strict=True):
            if isinstance(value, Exception):
                ready[place][0].findings.append(finding(ENRICH, error(value)))
            else:
                values[place] = value
        return values

    def _make_row(self, given: tuple[DecodedRecord, Mapping[str, Any]]) -> Verdict:
        changes = self._function(*given)
        if not isinstance(changes, Mapping):
            raise TypeError(f"enrich returned {type(changes).__name__}; return a dict of the fields to set")
        self._rows.append(self._fit({**_shared_fields(given[0], self._type), **changes}))
        return PASS

    def _encode(self, rows: list[Any]) -> list[bytes | Exception]:
        try:
            values = self._encoder.encode(pa.array(rows, self._type)).to_pylist() if rows else []
        except _MISFIT as misfit:
            half = len(rows) // 2
            return (
                self._encode(rows[:half]) + self._encode(rows[half:]) if half else [self._unquoted(rows[0]) or misfit]
            )
        too_large = ValueError(f"the enriched record has more than {MAX_COPIED_BYTES:,} bytes")
        return [value if len(value) <= MAX_COPIED_BYTES else too_large for value in values]

    def _unquoted(self, row: dict[str, Any]) -> Exception | None:
        """Names the field that Arrow refuses. Its own message would quote the value, which may be personal."""
        for name, value in row.items():
            try:
                pa.array([value], kind := self._type.field(name).type)
            except _MISFIT:
                return TypeError(f"{name} is a {kind}, and can't take this {type(value).__name__}")
        return None


def _shared_fields(record: DecodedRecord, kind: pa.StructType) -> dict[str, Any]:
    return {name: getattr(record, name) for name in kind.names if name in record.__names__}


def fitting(kind: pa.DataType, path: str, schema: str) -> Callable[[Any], Any]:
    """Returns what readies a value for Arrow, which would drop an unknown field or a fraction in silence."""
    if pa.types.is_struct(kind):
        fields = {field.name: fitting(field.type, field.name, schema) for field in kind}

        def fit(value: Any) -> Any:
            given = _shared_fields(value, kind) if isinstance(value, DecodedRecord) else dict(value)
            if unknown := given.keys() - fields.keys():
                raise ValueError(f"{schema} has no field {min(map(str, unknown))} in {path}")
            return {name: fields[name](each) for name, each in given.items()}

    elif pa.types.is_map(kind) or pa.types.is_list(kind):
        is_map = pa.types.is_map(kind)
        item = fitting(kind.item_type if is_map else kind.value_type, path, schema)

        def fit(value: Any) -> Any:
            if isinstance(value, str | bytes):
                raise TypeError(f"{path} takes a {'dict' if is_map else 'list'}, not text")
            return [(key, item(each)) for key, each in value.items()] if is_map else list(map(item, value))

    elif pa.types.is_integer(kind):

        def fit(value: Any) -> Any:
            if not isinstance(value, Real | Decimal) or value % 1:
                raise ValueError(f"{path} takes a whole number")
            return value

    else:
        return lambda value: value
    return lambda value: None if value is None else fit(value)
