"""Checks that a validator is well declared, whatever the records that it will see."""

import dataclasses
import re
from datetime import timedelta

from emberlog_common.errors import DefinitionError
from emberlog_pipelines.api.validators import Check, KeyedValidator, ReservingValidator
from emberlog_pipelines.state.clock import LogClock
from emberlog_pipelines.state.codec import StateCodec, resolve_annotations
from emberlog_pipelines.state.pools import OpenPool, PoolLayout, Pools


def check_validator(validator: object) -> None:
    if isinstance(validator, type):
        raise DefinitionError(f"pass an instance of {validator.__name__}, not the class: {validator.__name__}()")
    owner = type(validator).__name__
    if not isinstance(validator, Check):
        raise DefinitionError(f"{owner} is not a validator: extend emberlog.Validator, or another kind")
    if not isinstance(validator.name, str) or not re.fullmatch(r"[\w.-]{1,100}", validator.name):
        raise DefinitionError(f"{owner}.name must be 1 to 100 letters, digits, dots, dashes or underscores")
    if validator.severity not in ("error", "warning"):
        raise DefinitionError(f'{owner}.severity must be "error" or "warning"')
    if isinstance(validator, KeyedValidator | ReservingValidator):
        if not isinstance(getattr(validator, "key", None), str):
            raise DefinitionError(f"{owner} needs `key`, the name of a field")
        _check_state(owner, validator)
    if isinstance(validator, KeyedValidator) and not isinstance(validator.ttl, timedelta | None):
        raise DefinitionError(f"{owner}.ttl must be a timedelta or None")
    has_feed = isinstance(validator, ReservingValidator) and validator.feed
    if has_feed and getattr(type(validator), "apply", None) is ReservingValidator.apply:
        raise DefinitionError(f"{owner} has a feed, so it needs apply(self, event, pool)")


def _check_state(owner: str, validator: KeyedValidator | ReservingValidator) -> None:
    state = getattr(validator, "state", None)
    if not isinstance(state, type) or not dataclasses.is_dataclass(state):
        raise DefinitionError(f"{owner} needs `state`, a dataclass")
    try:
        resolve_annotations(state)
        if isinstance(validator, KeyedValidator):
            StateCodec(owner, state).encode(state())
        else:
            OpenPool(Pools(PoolLayout(owner, state), {}, LogClock({})), None).seal()
    except (TypeError, NameError) as cause:
        raise DefinitionError(
            f"{owner}.state can't be stored ({cause}): every field needs a default and a plain type"
        ) from cause
