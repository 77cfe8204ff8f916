"""Pickles validators for Spark's workers. Classes from the job's own script travel by value."""

import io
from typing import Any

from emberlog_common.errors import DefinitionError
from emberlog_connectors.spark_internals.conversions import CodePickler

_CACHE = "__msgspec_cache__"


class _Pickler(CodePickler):
    def reducer_override(self, value: Any) -> Any:
        # msgspec leaves a compiled description on each class that it has decoded, and has no public way to drop it.
        # It can't be pickled, and is made again when it is needed.
        if isinstance(value, type) and _CACHE in vars(value):
            delattr(value, _CACHE)
        return super().reducer_override(value)  # type: ignore[no-untyped-call]


def ship(value: object) -> bytes:
    pickled = io.BytesIO()
    _Pickler(pickled).dump(value)  # type: ignore[no-untyped-call]
    return pickled.getvalue()


def check_shipping(validator: object) -> None:
    try:
        ship(validator)
    except Exception as cause:
        raise DefinitionError(
            f"{type(validator).__name__} can't be sent to Spark's workers ({cause}): make such things in its setup()"
        ) from cause
