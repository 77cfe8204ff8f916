"""A broker's metrics, read off its state. Labels name only what exists: topics, APIs and error codes."""

import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from prometheus_client import Metric

from emberlog_broker.metadata.topics import NO_LEADER
from emberlog_broker.monitoring.meter import BUCKET_SECONDS, Meter
from emberlog_common.http.families import counter, gauge, histogram
from emberlog_common.kafka.protocol.errors import ErrorCode

if TYPE_CHECKING:
    from emberlog_broker.server.broker import Broker


def broker_families(broker: "Broker", meter: Meter, connections: int, ready: bool) -> Iterator[Metric]:
    yield gauge("emberlog_broker_ready", "1 while /ready answers 200.", ready)
    yield gauge("emberlog_broker_connections", "Open connections.", connections)
    yield from _requests(meter)
    yield from _traffic(broker, meter)
    yield from _replication(broker, meter)
    yield from _disk(broker)
    yield counter("emberlog_broker_group_rebalances", "Generations that groups began here.", meter.rebalances)


def _requests(meter: Meter) -> Iterator[Metric]:
    rows = ((api, each.counts, each.total) for api, each in meter.durations.items())
    about = "Time from reading a request until its answer was ready."
    yield histogram("emberlog_broker_request_duration_seconds", about, BUCKET_SECONDS, rows, "api")
    errors = {(api, ErrorCode(code).name): count for (api, code), count in meter.errors.items()}
    yield counter("emberlog_broker_request_errors", "Refused requests and partitions.", errors, "api", "error")


def _traffic(broker: "Broker", meter: Meter) -> Iterator[Metric]:
    topics = {name: each for name, each in broker.directory.traffic.items() if broker.topics.get(name)}
    for name, about, values in (
        ("records_in", "Records appended as leader.", {name: each.records for name, each in topics.items()}),
        ("bytes_in", "Bytes appended as leader.", {name: each.bytes for name, each in topics.items()}),
        ("replicated_bytes", "Bytes appended as follower.", {name: each.replicated for name, each in topics.items()}),
        ("bytes_out", "Bytes fetched by consumers.", {name: meter.fetched[name] for name in topics}),
        ("direct_read_bytes", "Bytes given to direct reads.", {name: meter.located[name] for name in topics}),
    ):
        yield counter(f"emberlog_broker_{name}", about, values, "topic")


def _replication(broker: "Broker", meter: Meter) -> Iterator[Metric]:
    controller = broker.controller
    led = [partition.state for partition in broker.partitions if partition.leads]
    everywhere = (state for topic in broker.topics for state in topic.partitions)
    failed = (partition.log.durability.failure is not None for partition in broker.partitions)
    in_charge = not controller.clustered or controller.image.controller_id == broker.node_id
    for name, about, value in (
        ("partitions", "Replicas on this broker.", len(broker.partitions.by_name)),
        ("leader_partitions", "Partitions that it leads.", len(led)),
        (
            "under_replicated_partitions",
            "Led partitions with a replica out of sync.",
            sum(not set(state.replicas) <= {*state.isr, *state.adding} for state in led),
        ),
        ("under_min_isr_partitions", "Led partitions that refuse acks=all.", sum(len(s.isr) < s.min_isr for s in led)),
        (
            "offline_partitions",
            "The cluster's partitions with no leader.",
            sum(s.leader == NO_LEADER for s in everywhere),
        ),
        ("failed_partitions", "Replicas that a disk error made read-only.", sum(failed)),
        ("active_brokers", "Brokers that may lead, as this one sees them.", len(controller.live_brokers)),
        ("controller", "1 on the controller.", in_charge and not controller.is_cut_off),
    ):
        yield gauge(f"emberlog_broker_{name}", about, value)
    yield counter("emberlog_broker_isr_shrinks", "Replicas that left a led partition's ISR.", meter.isr_shrinks)
    yield counter("emberlog_broker_isr_expansions", "Replicas that joined one.", meter.isr_expansions)
    yield counter("emberlog_broker_leader_elections", "Partitions that it took the lead of.", meter.leader_elections)


def _disk(broker: "Broker") -> Iterator[Metric]:
    sizes: Counter[str] = Counter()
    for partition in broker.partitions:
        sizes[partition.topic] += partition.log.size
    yield gauge("emberlog_broker_log_bytes", "Size of the segments on this broker.", sizes, "topic")
    with suppress(OSError):
        usage = shutil.disk_usage(broker.directory.path)
        yield gauge("emberlog_broker_disk_size_bytes", "Size of the data directory's file system.", usage.total)
        yield gauge("emberlog_broker_disk_free_bytes", "Room left on it.", usage.free)
