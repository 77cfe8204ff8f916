"""The brokers, and each partition's leader and in-sync replicas."""

from typing import Any

from emberlog.admin.cluster import health_report, read_state
from emberlog.console.backend import Backend

MOST_PARTITIONS = 2000

_ORDER = {"offline": 0, "under-replicated": 1, "moving": 2, None: 3}


def show_cluster(backend: Backend) -> dict[str, Any]:
    with backend.reader() as reader:
        state = read_state(reader.cluster)
    report = health_report(state)
    report["troubled"] = len(report.pop("troubled_partitions"))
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
