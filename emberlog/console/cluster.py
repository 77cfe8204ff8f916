"""The brokers, each partition's leader and in-sync replicas, and the consumer groups with their lag."""

from contextlib import suppress
from typing import Any

from emberlog.admin import groups
from emberlog.admin.client import Admin, CommandError
from emberlog.admin.cluster import health_report, read_state
from emberlog.console.backend import Backend, Name
from emberlog.console.topic_reader import MissingError, OfflineError, ReadBudget
from emberlog_common.errors import EmberlogError

MOST_PARTITIONS = 2000

_ORDER = {"offline": 0, "under-replicated": 1, "moving": 2, None: 3}

_SECONDS = 5  # for measuring lag; the groups that are left are listed without it


def show_cluster(backend: Backend) -> dict[str, Any]:
    with backend.reader() as reader:
        state = read_state(reader.cluster)
    report = health_report(state)
    report["troubled"] = len(report.pop("troubled_partitions"))
    for broker in report["brokers"] if backend.own else ():
        broker["address"] = backend.own and backend.own.addresses.get(broker["id"], broker["address"])
    report["can_start"] = bool(backend.own and backend.own.start_again)
    # Those in trouble come first, so that the limit leaves out only healthy ones.
    names = sorted(state.partitions, key=lambda name: (_ORDER[state.trouble(name)], name.topic.startswith("_"), name))
    placement = [
        {
            "topic": name.topic,
            "partition": name.partition,
            "state": state.trouble(name) or "healthy",
            "leader": each.leader_id if each.leader_id >= 0 else None,
            "replicas": list(each.replica_nodes),
            "in_sync": list(each.isr_nodes),
        }
        for name in names[:MOST_PARTITIONS]
        for each in [state.partitions[name]]
    ]
    return report | {"placement": placement}


def start_broker(backend: Backend, id: int) -> dict[str, Any]:
    if not (backend.own and backend.own.start_again):
        raise EmberlogError("only the console of `emberlog up --brokers` can start a broker")
    backend.own.start_again(id)
    return {"started": id}


def list_groups(backend: Backend) -> dict[str, Any]:
    rows: list[dict[str, Any]] = [{"name": name, "state": state} for name, state in _states(backend)]
    admin, budget = backend.admin(), ReadBudget(seconds=_SECONDS)
    for row in rows:
        if budget.is_spent:
            return {"groups": rows, "limited": True}
        with suppress(CommandError):  # deleted meanwhile; its own page gives any other reason
            row |= _report(admin, row["name"])
            row["topics"] = sorted({each["topic"] for each in row.pop("partitions")})
    return {"groups": rows, "limited": False}


def show_group(backend: Backend, name: Name) -> dict[str, Any]:
    if name not in dict(_states(backend)):
        raise MissingError(f"there is no group {name!r}")
    return _report(backend.admin(), name)


def _states(backend: Backend) -> list[tuple[str, str]]:
    """Every broker is asked for its groups, and the client would wait half a minute for one that was just killed."""
    with backend.reader() as reader:
        listed = reader.cluster.retrying(lambda: reader.cluster.metadata([])).brokers
        if silent := reader.silent(broker.node_id for broker in listed):
            raise OfflineError(f"can't list the groups: broker {min(silent)} does not answer")
    return groups.states(backend.admin())


def _report(admin: Admin, name: str) -> dict[str, Any]:
    report = groups.report(admin, name)
    return report | {"offline": sum(each["high_watermark"] is None for each in report["partitions"])}
