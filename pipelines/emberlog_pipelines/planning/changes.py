"""Decides whether a changed validation can use its checkpoint, by comparing signatures.

A signature is stored in the checkpoint. It holds field names and kinds of types, never a class or a module.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import inspect

from emberlog_common.errors import StateError
from emberlog_pipelines.api.keys import key_name
from emberlog_pipelines.api.validators import KeyedValidator, ReservingValidator
from emberlog_pipelines.planning.plan import Plan
from emberlog_pipelines.state.pools import PoolLayout

_LISTS = (inspect.ListType, inspect.VarTupleType, inspect.SetType, inspect.FrozenSetType)
_MAX_DEPTH = 8
_REBUILD = "move the checkpoint away and start with EMBERLOG_REBUILD=true"


class StateSignature(msgspec.Struct):
    kind: str
    key: str
    # Each path in the state, such as stock[].held, with the types that it may hold.
    types: dict[str, list[str]]
    required: list[str]  # the paths that have no default
    feed: str | None = None

    @property
    def fields(self) -> dict[str, bool]:
        """Tells of each of the state's own fields whether it is a table."""
        names = {path.removeprefix("state."): types for path, types in self.types.items() if path != "state"}
        return {name: types == ["table"] for name, types in names.items() if name.isidentifier()}


class ValidationSignature(msgspec.Struct):
    topic: str
    id: str
    validators: dict[str, StateSignature]


def signature_of(plan: Plan) -> ValidationSignature:
    return ValidationSignature(
        plan.source.topic, plan.source.id or "", {each.name: _describe(each) for each in plan.stateful}
    )


def carry_over(stored: ValidationSignature, new: ValidationSignature) -> ValidationSignature:
    """Returns the signature to store. It keeps what was removed, because that state is still in the checkpoint."""
    if (stored.topic, stored.id) != (new.topic, new.id):
        raise StateError(
            f"the checkpoint is for {stored.topic} with the id {stored.id}: "
            "go back to those, or give the App a new name to start afresh"
        )
    validators = dict(stored.validators)
    for name, now in new.validators.items():
        before = stored.validators.get(name, now)
        if conflict := next(_conflicts(before, now), None):
            way_out = _REBUILD if now.feed else "give the validator a new `name` to start it afresh"
            raise StateError(
                f"the validator {name} can't use its stored state, because {conflict}: undo that, or {way_out}"
            )
        earlier = next((other for other, was in stored.validators.items() if now.feed and was.feed == now.feed), name)
        if earlier != name:
            raise StateError(
                f"the feed {now.feed} has been read for the validator {earlier}, so {name} would miss its events: "
                f"keep the name {earlier}. For a new state, {_REBUILD}"
            )
        validators[name] = StateSignature(now.kind, now.key, before.types | now.types, now.required, now.feed)
    return ValidationSignature(new.topic, new.id, validators)


def _conflicts(before: StateSignature, now: StateSignature) -> Iterator[str]:
    if before.kind != now.kind:
        yield f"it was a {before.kind} validator and is now a {now.kind} one"
    if before.key != now.key:
        yield f"its key was {before.key} and is now {now.key}"
    for path, types in now.types.items():
        readable = {*types, *(["int"] if {"float", "decimal"} & {*types} else [])}
        if path in before.types and "any" not in types and not readable.issuperset(before.types[path]):
            yield f"{path} was {' | '.join(before.types[path])} and is now {' | '.join(types)}"
    for path in now.required:
        if path not in before.required and path.rpartition(".")[0] in before.types:
            yield f"{path} has no default"


def _describe(validator: KeyedValidator | ReservingValidator) -> StateSignature:
    kind = "keyed" if isinstance(validator, KeyedValidator) else "reserving"
    described = StateSignature(kind, key_name(validator.key), {}, [])
    if isinstance(validator, KeyedValidator):
        _walk(inspect.type_info(validator.state), "state", described)
        return described
    described.feed = validator.feed.topic if validator.feed else None
    layout = PoolLayout(validator.name, validator.state)
    for name, codec in layout.codecs.items():
        if name in layout.tables:
            described.types[f"state.{name}"] = ["table"]
        _walk(inspect.type_info(codec.declared), f"state.{name}" + "[]" * (name in layout.tables), described)
    return described


def _walk(kind: Any, path: str, into: StateSignature) -> None:
    if isinstance(kind, inspect.Metadata | inspect.UnionType):
        for member in getattr(kind, "types", None) or [kind.type]:  # type: ignore[union-attr]
            _walk(member, path, into)
        return
    word = "record" if hasattr(kind, "fields") else "list" if isinstance(kind, _LISTS) else None
    into.types.setdefault(path, []).append(word or type(kind).__name__.removesuffix("Type").lower())
    if path.count(".") > _MAX_DEPTH:  # a state may hold its own type
        return
    for field in getattr(kind, "fields", ()):
        if field.required:
            into.required.append(f"{path}.{field.name}")
        _walk(field.type, f"{path}.{field.name}", into)
    for attribute, suffix in (("item_type", "[]"), ("value_type", "[]"), ("key_type", "'s keys")):
        if inner := getattr(kind, attribute, None):
            _walk(inner, path + suffix, into)
