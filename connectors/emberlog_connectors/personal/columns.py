"""Encrypts and decrypts the personal fields of whole columns, at any depth."""

from collections.abc import Callable, Mapping
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emberlog_common.kafka.connection import Connection
from emberlog_connectors.avro.schema import join
from emberlog_connectors.avro.type_mapping import is_list, items_of, whole
from emberlog_connectors.errors import BadDataError, OptionError, at
from emberlog_connectors.formats.format import Decoder, Encoder
from emberlog_connectors.formats.scalars import cast_each
from emberlog_connectors.formats.shape import ValueShape
from emberlog_connectors.formats.spans import Numbers, faults_of, mask_of, with_faults
from emberlog_connectors.personal.keys import Keyring, Location, keyring
from emberlog_connectors.personal.sealing import SEALED, seal, unseal

# The columns of the enclosing records by name, each with the row in it of every value in hand.
_Scope = Mapping[str, tuple[pa.Array, Numbers]]
_Change = Callable[[ValueShape, pa.Array, _Scope, Numbers, str], pa.Array]

_TEXT = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def check_marks(shape: ValueShape, scope: Mapping[str, ValueShape] | None = None) -> None:
    scope = {**(scope or {}), **shape.fields}
    if shape.personal and (shape.raw or shape.type not in _TEXT):
        raise OptionError(f"field {shape.name}: only a string or bytes can be personal")
    for name in shape.personal:
        if name not in scope or not (scope[name].type == pa.string() or pa.types.is_integer(scope[name].type)):
            raise OptionError(f"field {shape.name}: its person's id, {name!r}, must be a string or integer field")
    for child in shape.children:
        if child.holds_personal:
            check_marks(child, scope)


def no_person(field: ValueShape, path: str) -> BadDataError:
    return BadDataError(at(path, f"it is personal, and there is no {' or '.join(field.personal)} to say whose"))


def id_text(id: object, path: str) -> str:
    """The id as `forget` is given it. A key filed under 7.0 would never be found for the person 7."""
    if not isinstance(id, float | Decimal):
        return str(id)
    if not Decimal(id).is_finite() or not -(2**63) <= id < 2**63 or id != int(id):
        raise BadDataError(at(path, f"its person's id must be a string or an integer, not {id}"))
    return str(int(id))


class SealingEncoder:
    def __init__(self, plain: Encoder, shape: ValueShape, keys: Location | None) -> None:
        self._plain, self._shape, self._ring = plain, shape, _ring(keys)

    def encode(self, values: pa.Array) -> pa.Array:
        return self._plain.encode(self.seal(values))

    def seal(self, values: pa.Array) -> pa.Array:
        return _walk(self._shape, values, {}, np.arange(len(values)), "", self._seal)

    def _seal(self, field: ValueShape, column: pa.Array, scope: _Scope, rows: Numbers, path: str) -> pa.Array:
        if column.type not in _TEXT:
            raise BadDataError(at(path, f"it is personal, so it must be a string or binary, not {column.type}"))
        people = pa.nulls(len(column), pa.string())
        for ids, places in (scope[name] for name in field.personal if name in scope):
            ids = whole(ids).take(places)
            if pa.types.is_floating(ids.type) or pa.types.is_decimal(ids.type):
                ids = pa.array([None if one is None else id_text(one, path) for one in ids.to_pylist()], pa.string())
            ids = ids.cast(pa.string())
            people = pc.coalesce(people, pc.if_else(pc.equal(ids, ""), None, ids))
        people = people.filter(column.is_valid())
        if people.null_count:
            raise no_person(field, path)
        sealed = seal(self._ring, people.to_pylist(), column.drop_null().cast(pa.binary()).to_pylist())
        return pc.replace_with_mask(column, column.is_valid(), pa.array(sealed, pa.binary()).cast(column.type))


class OpeningDecoder:
    """A value that was written in plain text passes as it is."""

    def __init__(self, plain: Decoder, shape: ValueShape, keys: Location | None) -> None:
        self.type, self._plain, self._shape, self._ring = plain.type, plain, shape, _ring(keys)

    def decode(self, records: pa.Array) -> tuple[pa.Array, pa.Array]:
        values, errors = self._plain.decode(records)
        faults: dict[int, str] = {}

        def opened(field: ValueShape, column: pa.Array, scope: _Scope, rows: Numbers, path: str) -> pa.Array:
            is_sealed = pc.match_substring_regex(column, SEALED).fill_null(False)
            if not is_sealed.true_count:
                return column
            distinct = column.filter(is_sealed).cast(pa.binary()).dictionary_encode()
            plain, problems = unseal(self._ring, distinct.dictionary.to_pylist())
            if problems:
                for row, index in zip(rows[mask_of(is_sealed)].tolist(), distinct.indices.to_pylist(), strict=True):
                    if index in problems:
                        faults.setdefault(row, at(path, problems[index]))
            found = cast_each(pa.array(plain, pa.binary()), column.type).take(distinct.indices)
            return pc.replace_with_mask(column, is_sealed, found)

        values = _walk(self._shape, values, {}, np.arange(len(values)), "", opened).cast(self.type)
        return with_faults(values, faults | faults_of(errors)) if faults else (values, errors)


def _ring(keys: Location | None) -> Keyring:
    if keys is None or (isinstance(keys, Connection) and not keys.bootstrap_servers):
        raise OptionError("the schema has personal fields, and no broker is given for their keys")
    return keyring(keys)


def _walk(shape: ValueShape, array: pa.Array, scope: _Scope, rows: Numbers, path: str, change: _Change) -> pa.Array:
    """The array with its personal fields changed. It is refused where it is too unlike the shape to find them."""
    if not shape.holds_personal or array.null_count == len(array):
        return array
    array = whole(array)
    kind, nulls = array.type, array.is_null()
    if shape.personal:
        return change(shape, array, scope, rows, path)
    if shape.fields and pa.types.is_struct(kind) and (not shape.is_union or shape.fields.keys() >= set(kind.names)):
        columns = list(zip(kind.names, array.flatten(), strict=True))
        places = np.arange(len(array))
        scope = {name: found for name, found in scope.items() if name not in shape.fields}
        scope |= {name: (column, places) for name, column in columns}
        changed = [
            _walk(shape.fields[name], column, scope, rows, join(path, name), change) if name in shape.fields else column
            for name, column in columns
        ]
        return pa.StructArray.from_arrays(changed, kind.names, mask=nulls)
    if shape.fields or not (pa.types.is_map(kind) or is_list(kind)):
        raise BadDataError(at(path, f"the schema has personal fields there, which {kind} does not match"))
    offsets, items = items_of(array)
    parents = np.repeat(np.arange(len(array)), np.diff(offsets))
    scope = {name: (column, places[parents]) for name, (column, places) in scope.items()}
    keys, items = items.flatten() if pa.types.is_map(kind) else (None, items)
    items = _walk(shape.children[0], items, scope, rows[parents], path, change)
    if keys is None:
        return pa.ListArray.from_arrays(offsets, items, mask=nulls)
    return pa.MapArray.from_arrays(offsets, keys, items, mask=nulls)
