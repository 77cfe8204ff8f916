"""The routes /config and /mode, for the registry, a context or a subject."""

from enum import StrEnum
from typing import Annotated, Any, TypeVar

import msgspec
from fastapi import APIRouter, Query

from emberlog_registry import changes
from emberlog_registry.contracts import dropped_fields
from emberlog_registry.errors import Code, NotFoundError, RegistryError
from emberlog_registry.model import CompatibilityLevel, Config, Mode
from emberlog_registry.rest.requests import Body, SubjectOrAll, TheStore, decode
from emberlog_registry.store.catalog import Catalog

router = APIRouter()

Choice = TypeVar("Choice", bound=StrEnum)
OrGlobal = Annotated[bool, Query(alias="defaultToGlobal")]


@router.get("/config")
@router.get("/config/{subject}")
def get_config(store: TheStore, name: SubjectOrAll, or_global: OrGlobal = False) -> Any:
    def question(catalog: Catalog) -> dict[str, Any]:
        if name is None or or_global:
            return catalog.config(name).fields()
        if name in catalog.configs:
            return {"compatibilityLevel": catalog.level(name)} | catalog.configs[name].fields()
        raise NotFoundError(f"Subject {name!r} has no settings of its own.", Code.SUBJECT_LEVEL_NOT_SET)

    return store.query(question)


@router.put("/config")
@router.put("/config/{subject}")
def set_config(store: TheStore, name: SubjectOrAll, body: Body) -> Any:
    """A request calls the level `compatibility`, and so does its answer. Everything else says `compatibilityLevel`."""
    settings = decode(body, dict[str, Any])
    level = settings.pop("compatibility", None) or settings.get("compatibilityLevel")
    if level is not None or not settings:
        settings["compatibilityLevel"] = _choice(level, "compatibility", CompatibilityLevel, Code.INVALID_LEVEL)
    config = decode(msgspec.json.encode(settings), Config)
    answer = config.fields()
    _check_supported(settings, answer)
    for rule_set in filter(None, (config.default_rule_set, config.override_rule_set)):
        rule_set.check()
    store.change(lambda catalog, _: changes.set_config(catalog, name, settings))
    return {"compatibility" if field == "compatibilityLevel" else field: value for field, value in answer.items()}


@router.delete("/config")
@router.delete("/config/{subject}")
def reset_config(store: TheStore, name: SubjectOrAll) -> Any:
    return store.change(lambda catalog, _: changes.set_config(catalog, name, None)).fields()


@router.get("/mode")
@router.get("/mode/{subject}")
def get_mode(store: TheStore, name: SubjectOrAll, or_global: OrGlobal = False) -> Any:
    def question(catalog: Catalog) -> Mode:
        if name is None or or_global or name in catalog.modes:
            return catalog.mode(name)
        raise NotFoundError(f"Subject {name!r} has no mode of its own.", Code.SUBJECT_MODE_NOT_SET)

    return {"mode": store.query(question)}


@router.put("/mode")
@router.put("/mode/{subject}")
def set_mode(store: TheStore, name: SubjectOrAll, body: Body, force: bool = False) -> Any:
    settings = decode(body, dict[str, Any])
    mode = _choice(settings.get("mode"), "mode", Mode, Code.INVALID_MODE)
    _check_supported(settings, {"mode": mode})
    store.change(lambda catalog, _: changes.set_mode(catalog, name, mode, force=force))
    return {"mode": mode}


@router.delete("/mode")
@router.delete("/mode/{subject}")
def reset_mode(store: TheStore, name: SubjectOrAll) -> Any:
    return {"mode": store.change(lambda catalog, _: changes.set_mode(catalog, name, None))}


def _check_supported(settings: dict[str, Any], kept: dict[str, Any]) -> None:
    if unknown := next(dropped_fields(settings, kept), None):
        raise RegistryError(f"the setting {unknown!r} is not supported", Code.INVALID_REQUEST)


def _choice(value: Any, field: str, choices: type[Choice], code: Code) -> Choice:
    try:
        return choices(str(value).upper())
    except ValueError:
        raise RegistryError(f"{field!r} must be one of {', '.join(choices)}", code) from None
