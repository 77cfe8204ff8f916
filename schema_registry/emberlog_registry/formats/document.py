"""Schema text to JSON and back, within the limits that keep every later walk cheap."""

import json
import math
from typing import Any, NoReturn

from emberlog_registry.errors import Code, InvalidSchemaError

MAX_SCHEMA_BYTES = 512 * 1024
MAX_NESTING = 100  # JSON objects and arrays; an Avro record inside a record takes three


def check_size(text: str) -> None:
    if (size := len(text.encode(errors="replace"))) > MAX_SCHEMA_BYTES:
        raise InvalidSchemaError(
            f"the schema has {size:,} bytes, and the limit is {MAX_SCHEMA_BYTES:,}", Code.SCHEMA_TOO_LARGE
        )


def load(text: str) -> Any:
    check_size(text)
    try:
        document = json.loads(text, parse_constant=_refuse_number, parse_float=_finite)
        check_nesting(document)
        dump(document).encode()  # an escaped lone surrogate parses, but can't be stored
    except RecursionError:
        raise too_deep() from None
    except ValueError as error:
        raise InvalidSchemaError(f"the schema is not JSON: {error}") from None
    return document


def dump(document: Any, *, sort_keys: bool = False) -> str:
    return json.dumps(document, separators=(",", ":"), ensure_ascii=False, sort_keys=sort_keys)


def check_nesting(document: Any) -> None:
    layer = [document]
    for _ in range(MAX_NESTING + 1):
        containers = [item for item in layer if isinstance(item, dict | list)]
        if not containers:
            return
        layer = [child for item in containers for child in (item.values() if isinstance(item, dict) else item)]
    raise too_deep()


def too_deep() -> InvalidSchemaError:
    return InvalidSchemaError(f"the schema nests deeper than the limit of {MAX_NESTING} levels")


def _finite(literal: str) -> float:
    return number if math.isfinite(number := float(literal)) else _refuse_number(literal)


def _refuse_number(literal: str) -> NoReturn:
    raise ValueError(f"{literal} is not a finite number")
