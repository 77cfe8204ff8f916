"""Checks what validators require of each other, and puts them in an order that can be run."""

import difflib
from collections.abc import Collection, Sequence
from graphlib import CycleError, TopologicalSorter

from emberlog_common.errors import DefinitionError
from emberlog_pipelines.api.validators import AwaitingValidator, Check, ReservingValidator, is_async

_OWN = "If `requires` means something else in this class, rename it"


def requirements(validators: Sequence[Check], taken_as_passed: Collection[str]) -> dict[str, tuple[str, ...]]:
    """Returns `Plan.requires`."""
    by_name = {each.name: each for each in validators}
    direct = {each.name: _direct(each, by_name, taken_as_passed) for each in validators}
    whole: dict[str, tuple[str, ...]] = {}
    try:
        for name in TopologicalSorter(direct).static_order():
            whole[name] = tuple(dict.fromkeys(each for other in direct[name] for each in (*whole[other], other)))
    except CycleError as cycle:
        raise DefinitionError(f"these checks require each other: {' -> '.join(reversed(cycle.args[1]))}") from None
    required = {other for others in direct.values() for other in others}
    waiting = {each.name for each in validators if isinstance(each, AwaitingValidator) or is_async(each)}
    return {name: others for name, others in whole.items() if others or name in required or name in waiting}


def _direct(validator: Check, by_name: dict[str, Check], taken_as_passed: Collection[str]) -> list[str]:
    owner, names = type(validator).__name__, getattr(validator, "requires", ())
    if not isinstance(names, tuple | list) or not all(isinstance(name, str) for name in names):
        raise DefinitionError(f'{owner}.requires must be a tuple of checks\' names, such as ("blocklist",). {_OWN}')
    names = [name for name in names if name not in taken_as_passed]
    for name in names:
        if name not in by_name:
            (nearest,) = difflib.get_close_matches(name, by_name, n=1, cutoff=0)
            raise DefinitionError(
                f"{owner} requires {name}, and no check has that name; the nearest is {nearest}. {_OWN}"
            )
        if by_name[name].severity == "shadow" != validator.severity:
            raise DefinitionError(f"{owner} requires {name}, a shadow check, which must change nothing")
        if isinstance(by_name[name], ReservingValidator) and not isinstance(validator, ReservingValidator):
            raise DefinitionError(f"{owner} requires {name}, a reserving validator, which runs after all the others")
    return names
