"""Consumer groups with their lag."""

from contextlib import suppress
from typing import Any

from emberlog.admin import groups
from emberlog.admin.client import Admin, CommandError
from emberlog.console.log import Budget, MissingError, OfflineError
from emberlog.console.sources import Sources

_SECONDS = 5  # for measuring lag; the groups that are left are listed without it


def list_groups(sources: Sources) -> dict[str, Any]:
    admin = sources.admin()
    rows: list[dict[str, Any]] = [{"name": name, "state": state} for name, state in _states(sources)]
    budget = Budget(seconds=_SECONDS)
    for row in rows:
        if budget.is_spent:
            return {"groups": rows, "limited": True}
        with suppress(CommandError):  # deleted meanwhile; its own page gives any other reason
            row |= _report(admin, row["name"])
            row["topics"] = sorted({each["topic"] for each in row.pop("partitions")})
    return {"groups": rows, "limited": False}


def show_group(sources: Sources, name: str) -> dict[str, Any]:
    admin = sources.admin()
    if name not in dict(_states(sources)):
        raise MissingError(f"there is no group {name!r}")
    return _report(admin, name)


def _states(sources: Sources) -> list[tuple[str, str]]:
    """Every broker is asked for its groups, and the client would wait half a minute for one that was just killed."""
    with sources.log() as log:
        listed = log.cluster.retrying(lambda: log.cluster.metadata([])).brokers
        if silent := log.silent(broker.node_id for broker in listed):
            raise OfflineError(f"can't list the groups: broker {min(silent)} does not answer")
    return groups.states(sources.admin())


def _report(admin: Admin, name: str) -> dict[str, Any]:
    report = groups.report(admin, name)
    return report | {"offline": sum(each["high_watermark"] is None for each in report["partitions"])}
