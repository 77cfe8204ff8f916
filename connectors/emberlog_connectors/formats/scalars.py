"""Scalar columns to and from their text in JSON and CSV. No conversion rounds a value, other than to a float."""

import base64
from contextlib import suppress
from decimal import Context, Decimal, InvalidOperation

import pyarrow as pa
import pyarrow.compute as pc

from emberlog_connectors.errors import BadDataError

_ZONED = r"[T ].*(Z|[+-]\d\d(:?\d\d)?)$"
_NUMBER = r"^-?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?$"


def from_text(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    """A text that is no value of this type gives a null."""
    if pa.types.is_null(kind):
        return pa.nulls(len(texts))
    if pa.types.is_binary(kind):
        return pa.array(map(_from_base64, texts.to_pylist()), kind, size=len(texts))
    if pa.types.is_timestamp(kind) and kind.tz:
        is_zoned = pc.match_substring_regex(texts, _ZONED)
        in_utc = cast_each(pc.if_else(is_zoned, None, texts), pa.timestamp(kind.unit)).cast(kind)
        return pc.if_else(is_zoned, cast_each(pc.if_else(is_zoned, texts, None), kind), in_utc)
    if pa.types.is_decimal(kind):
        return _decimals(texts, kind)
    if pa.types.is_integer(kind) and not pc.all(pc.ascii_is_decimal(pc.ascii_ltrim(texts, "-")), min_count=0).as_py():
        # JSON Schema counts 1.0 and 1e3 as integers, and Arrow's cast would take 0x10.
        return cast_each(_decimals(texts, pa.decimal128(19, 0)), kind)
    values = cast_each(texts, kind)
    if pa.types.is_floating(kind) and pc.is_inf(values).true_count:
        overflowed = pc.and_not(pc.is_inf(values), pc.match_substring(texts, "inf", ignore_case=True))
        return pc.if_else(overflowed, None, values)
    return values


def cast_each(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Arrow's cast fails as a whole, so halving finds the values at fault. They become nulls."""
    try:
        return array.cast(kind)
    except pa.ArrowInvalid:
        if len(array) == 1:
            return pa.nulls(1, kind)
    half = len(array) // 2
    return pa.concat_arrays([cast_each(array[:half], kind), cast_each(array[half:], kind)])


def _decimals(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    """Arrow parses only what plainly fits: it overflows in silence on long numbers."""
    whole_digits = kind.precision - kind.scale
    before = rf"\d{{1,{whole_digits}}}" if whole_digits else "0"
    after = rf"(\.\d{{1,{kind.scale}}})?" if kind.scale else ""
    is_plain = pc.match_substring_regex(texts, f"^-?{before}{after}$").fill_null(True)
    plain = pc.if_else(is_plain, texts, None).cast(kind)
    if not is_plain.false_count:
        return plain
    others = pc.if_else(pc.and_not(pc.match_substring_regex(texts, _NUMBER), is_plain), texts, None)
    return pc.coalesce(plain, pa.array([text and _exact(text, kind) for text in others.to_pylist()], kind))


def _exact(text: str, kind: pa.DataType) -> Decimal | None:
    with suppress(InvalidOperation):
        number = Decimal(text)
        fitted = number.quantize(Decimal(1).scaleb(-kind.scale), context=Context(prec=kind.precision))
        return fitted if fitted == number else None
    return None


def _from_base64(text: str | None) -> bytes | None:
    with suppress(ValueError):
        return None if text is None else base64.b64decode(text, validate=True)
    return None


def to_text(values: pa.Array) -> pa.Array:
    kind = values.type
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind):
        return pa.array([data and base64.b64encode(data) for data in values.to_pylist()], pa.binary()).cast(pa.string())
    if pa.types.is_timestamp(kind):
        texts = pc.replace_substring(values.cast(pa.timestamp(kind.unit)).cast(pa.string()), " ", "T")
        return concatenated(texts, "Z") if kind.tz else texts
    if pa.types.is_duration(kind):  # in seconds, as Protobuf's JSON has it
        micros = values.cast(pa.duration("us")).cast(pa.int64()).cast(pa.decimal128(19, 0))
        return concatenated(micros.view(pa.decimal128(19, 6)).cast(pa.string()), "s")
    if pa.types.is_nested(kind):
        raise BadDataError(f"a value of type {kind} can't be written in this format")
    texts = values.cast(pa.string())
    if pa.types.is_floating(kind) and pc.is_finite(values).false_count:
        return pc.replace_substring(pc.replace_substring(texts, "nan", "NaN"), "inf", "Infinity")
    return texts


def concatenated(*parts: pa.Array | str) -> pa.Array:
    """Joins texts row by row. The result is null where any part is null."""
    return pc.binary_join_element_wise(*parts, "")
