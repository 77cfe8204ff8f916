"""Checks at start-up that a validator is well declared, and that the fields it names are in the schema."""

import dataclasses
import difflib
import dis
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from itertools import takewhile

import pyarrow as pa

from emberlog_common.errors import DefinitionError
from emberlog_connectors.formats.shape import ValueShape
from emberlog_pipelines.api.calls import CallPolicy
from emberlog_pipelines.api.keys import key_name, paths_of
from emberlog_pipelines.api.lookups import lookups_of
from emberlog_pipelines.api.records import steps_to
from emberlog_pipelines.api.validators import (
    AwaitingValidator,
    Check,
    Feed,
    KeyedValidator,
    ReservingValidator,
    Validator,
    is_async,
)
from emberlog_pipelines.planning.plan import InputTopic
from emberlog_pipelines.state.clock import LogClock
from emberlog_pipelines.state.codec_kernel import StateCodec, resolve_annotations
from emberlog_pipelines.state.pools import OpenPool, PoolLayout, Pools


def checked_validators(validators: object) -> tuple[Check, ...]:
    if not isinstance(validators, Iterable):
        raise DefinitionError("validators must be a list, even of one: [MyValidator()]")
    listed = tuple(validators)
    for validator in listed:
        check_validator(validator)
    return listed


def check_validator(validator: object) -> None:
    if isinstance(validator, type):
        raise DefinitionError(f"pass an instance of {validator.__name__}, not the class: {validator.__name__}()")
    owner = type(validator).__name__
    if not isinstance(validator, Check):
        raise DefinitionError(f"{owner} is not a validator: extend emberlog.Validator, or another kind")
    if not isinstance(validator.name, str) or not re.fullmatch(r"[\w.-]{1,100}", validator.name):
        raise DefinitionError(f"{owner}.name must be 1 to 100 letters, digits, dots, dashes or underscores")
    if validator.severity not in ("error", "warning", "shadow"):
        raise DefinitionError(f'{owner}.severity must be "error", "warning" or "shadow"')
    if isinstance(validator, KeyedValidator | ReservingValidator):
        if getattr(validator, "key", None) is None:
            raise DefinitionError(f"{owner} needs `key`, the name of a field")
        key_name(validator.key, f"{owner}.key")
        _check_state(owner, validator)
    ttl = validator.ttl if isinstance(validator, KeyedValidator) else None
    if ttl is not None and (not isinstance(ttl, timedelta) or ttl < timedelta(0)):
        raise DefinitionError(f"{owner}.ttl must be a timedelta or None, and not negative")
    _check_feed(owner, validator)
    if is_async(validator):
        _check_async(owner, validator)


def _check_feed(owner: str, validator: Check) -> None:
    feed = getattr(validator, "feed", None)
    if isinstance(validator, AwaitingValidator):
        deadline = getattr(validator, "deadline", None)
        if not isinstance(feed, Feed) or not isinstance(deadline, timedelta) or deadline <= timedelta(0):
            raise DefinitionError(f"{owner} needs `feed`, a Feed, and `deadline`, a timedelta above zero")
        if feed.reports or not isinstance(validator.ask, str | None):
            raise DefinitionError(f"{owner}.ask must be a topic's name or None, and its feed can have no reports")
    elif isinstance(validator, ReservingValidator):
        if not isinstance(feed, Feed | None):
            raise DefinitionError(f"{owner}.feed must be a Feed or None")
        if feed and type(validator).apply is ReservingValidator.apply:
            raise DefinitionError(f"{owner} has a feed, so it needs apply(self, event, pool)")
    elif isinstance(feed, Feed):
        raise DefinitionError(f"{owner} has a feed, which only a ReservingValidator or an AwaitingValidator reads")


def _check_async(owner: str, validator: Check) -> None:
    if not isinstance(validator, Validator):
        raise DefinitionError(f"{owner}.check is async, which only a plain Validator's may be")
    if any(lookups_of(validator)):
        raise DefinitionError(f"{owner}.check is async, so it can't use a Lookup: require a check that does")
    if not validator.name.isascii():
        raise DefinitionError(f"{owner}.name must be ASCII, as it names the topic of its calls")
    CallPolicy.of(validator)


def _check_state(owner: str, validator: KeyedValidator | ReservingValidator) -> None:
    state = getattr(validator, "state", None)
    if not isinstance(state, type) or not dataclasses.is_dataclass(state):
        raise DefinitionError(f"{owner} needs `state`, a dataclass")
    try:
        resolve_annotations(state)
        if isinstance(validator, KeyedValidator):
            StateCodec(owner, state).snapshot(state())
        else:
            OpenPool(Pools(PoolLayout(owner, state), {}, LogClock({})), None).seal()
    except (TypeError, NameError) as cause:
        raise DefinitionError(
            f"{owner}.state can't be stored ({cause}): every field needs a default and a plain type"
        ) from cause


def check_key(source: InputTopic, name: str, role: str) -> None:
    for path in paths_of(name):
        kind = _follow(source, steps_to(source.record_type, path), f"{role} is {path!r}", strictly=True)
        if pa.types.is_nested(kind) or pa.types.is_binary(kind) or pa.types.is_floating(kind):
            raise DefinitionError(f"{role} is {path!r}, a {kind}: it must be text, a whole number, a date or a time")


def check_attributes(source: InputTopic, method: Callable[..., object], role: str, argument: int = 1) -> None:
    """Checks each `record.field` in the method's own code. A wrong field read in another way is an ERROR verdict."""
    for path in _attributes_of(method, argument):
        _follow(source, path, f"{role} reads {'.'.join(path)}", strictly=False)


def _follow(source: InputTopic, path: Sequence[str], claim: str, strictly: bool) -> pa.DataType:
    kind = source.record_type
    for name in path:
        if not pa.types.is_struct(kind) and not strictly:
            break  # the rest is a method of the value, such as text's `upper`
        if pa.types.is_map(kind):
            kind = kind.item_type
            continue
        names = kind.names if pa.types.is_struct(kind) else []
        if name not in names:
            close = difflib.get_close_matches(name, names, n=1)
            hint = f"did you mean {close[0]}?" if close else f"it has {', '.join(names) or 'no fields'}"
            raise DefinitionError(f"{claim}, which the schema of {source.topic} lacks: {hint}")
        kind = kind.field(name).type
    return kind


def _attributes_of(method: Callable[..., object], argument: int) -> Iterator[list[str]]:
    code = getattr(inspect.unwrap(method), "__code__", None)
    if code is None or not inspect.ismethod(method) or code.co_argcount <= argument:
        return
    record, steps = code.co_varnames[argument], list(dis.get_instructions(code))

    def touches(step: dis.Instruction, verb: str) -> bool:
        last = step.argval[-1] if isinstance(step.argval, tuple) and step.argval else step.argval
        return step.opname.startswith((f"{verb}_FAST", f"{verb}_DEREF")) and last == record

    # Code that rebinds the name, or expects a field to be missing, is beyond this reading.
    if {"hasattr", "AttributeError"} & set(code.co_names) or any(touches(step, "STORE") for step in steps):
        return
    for index, step in enumerate(steps):
        if touches(step, "LOAD"):
            reads = takewhile(
                lambda later: later.opname == "LOAD_ATTR" and not later.is_jump_target, steps[index + 1 :]
            )
            if (path := [read.argval for read in reads]) and not path[0].startswith("__"):
                yield path


def check_stays_personal(given: ValueShape, written: ValueShape, path: str = "") -> None:
    """Refuses a schema for `passed` that has one of the input's personal fields without its mark."""
    if given.personal and not written.personal:
        raise DefinitionError(f"{path} is personal, and the schema for `passed` would store it unencrypted: mark it")
    pairs = [(field, written.fields.get(name)) for name, field in given.fields.items()]
    for inner, copy in pairs or zip(given.children, written.children, strict=False):
        if copy is not None:
            check_stays_personal(inner, copy, ".".join(filter(None, (path, inner.name))))
