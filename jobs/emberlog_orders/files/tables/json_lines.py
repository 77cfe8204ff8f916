"""Reads rows from JSON Lines, which has an order on each line."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from emberlog.toolkit import plain_name
from emberlog_orders.files.cells import FIELDS, Number, Row
from emberlog_orders.files.tables.columns import ColumnError, Kind, find_columns

_ID = Kind(("order_id",), ())
_ORDER = Kind(("order_id", "placed_at"), ("customer_id", "warehouse", "country", "email", "currency", "time_of_day"))
_LINES = Kind(("lines",), ())
_LINE = Kind(("sku", "quantity", "unit_price"), ("currency",))
_NO_LINE = {"sku": None, "quantity": "0", "unit_price": "0"}
_EMPTY = dict.fromkeys(FIELDS, "")
# Numbers keep their digits, so that a price is never a float.
_decode = json.JSONDecoder(parse_float=Number, parse_int=Number, parse_constant=str).decode

Find = Callable[[tuple[str, ...], Kind], dict[str, str]]


def json_rows(lines: Iterable[str], mapping: Mapping[str, str]) -> Iterator[Row]:
    @lru_cache(maxsize=256)
    def find(keys: tuple[str, ...], kind: Kind) -> dict[str, str]:
        # An object may leave out an optional field, even one that has been given another name.
        named = {
            field: key
            for field, key in mapping.items()
            if field in kind.required or plain_name(key) in map(plain_name, keys)
        }
        return {field: keys[at] for field, at in find_columns(keys, kind, named).items()}

    for number, text in enumerate(lines, 1):
        if not text.strip():
            continue
        fields, problem = _EMPTY, ""
        items: list[dict[str, Any]] = []
        try:
            order = _decode(text)
            fields = fields | _fields(order, _ID, find)
            fields = fields | _fields(order, _ORDER, find)
            listed = order[find(tuple(order), _LINES)["lines"]]
            if not isinstance(listed, list):
                raise ValueError("lines is not a list")
            items = [_fields(item, _LINE, find) for item in listed]
        except (json.JSONDecodeError, RecursionError) as mistake:
            problem = f"the line is not JSON: {getattr(mistake, 'msg', 'it is nested too deeply')}"
        except (ValueError, ColumnError) as mistake:
            problem = str(mistake)
        for item in items or [_NO_LINE]:
            yield number, problem, *(fields | item).values()


def _fields(record: Any, kind: Kind, find: Find) -> dict[str, Any]:
    if not isinstance(record, dict):
        raise ValueError("an order and each of its lines must be a JSON object")
    fields = {field: "" if record[key] is None else record[key] for field, key in find(tuple(record), kind).items()}
    if wrong := [field for field, value in fields.items() if not isinstance(value, str | Number)]:
        raise ValueError(f"{wrong[0]} must be text or a number")
    return fields
