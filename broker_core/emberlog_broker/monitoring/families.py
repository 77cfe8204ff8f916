"""A broker's metrics, read off its state. Labels name only what exists: topics, APIs and error codes."""

import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from prometheus_client import Metric

from emberlog_broker.log.directory.data_directory import DataDirectory
from emberlog_broker.metadata.controller import Controller
from emberlog_broker.metadata.topics import NO_LEADER, TopicCache
from emberlog_broker.monitoring.meter import BUCKET_SECONDS, Meter
from emberlog_broker.replication.partitions import Partitions
from emberlog_common.http.families import counter, gauge, histogram
from emberlog_common.kafka.protocol.errors import ErrorCode


def broker_families(
    controller: Controller, partitions: Partitions, meter: Meter, rebalances: int, connections: int, ready: bool
) -> Iterator[Metric]:
    yield gauge("emberlog_broker_ready", "1 while /ready answers 200.", ready)
    yield gauge("emberlog_broker_connections", "Open connections.", connections)
    yield from _requests(meter)
    yield from _traffic(controller.metadata.topics, partitions.directory, meter)
    yield from _replication(controller, partitions, meter)
    yield from _disk(partitions)
    yield counter("emberlog_broker_group_rebalances", "Generations that groups began here.", rebalances)


def _requests(meter: Meter) -> Iterator[Metric]:
    rows = ((api, each.counts, each.total) for api, each in meter.durations.items())
    about = "Time from reading a request until its answer was ready."
    yield histogram("emberlog_broker_request_duration_seconds", about, BUCKET_SECONDS, rows, "api")
    errors = {(api, ErrorCode(code).name): count for (api, code), count in meter.errors.items()}
    yield counter("emberlog_broker_request_errors", "Refused requests and partitions.", errors, "api", "error")


def _traffic(known: TopicCache, directory: DataDirectory, meter: Meter) -> Iterator[Metric]:
    topics = {name: each for name, each in directory.traffic.items() if known.get(name)}
    for name, about, values in (
        ("records_in", "Records appended as leader.", {name: each.records for name, each in topics.items()}),
        ("bytes_in", "Bytes appended as leader.", {name: each.bytes for name, each in topics.items()}),
        ("replicated_bytes", "Bytes appended as follower.", {name: each.replicated for name, each in topics.items()}),
        ("bytes_out", "Bytes fetched by consumers.", {name: meter.fetched[name] for name in topics}),
        ("direct_read_bytes", "Bytes given to direct reads.", {name: meter.located[name] for name in topics}),
    ):
        yield counter(f"emberlog_broker_{name}", about, values, "topic")


def _replication(controller: Controller, partitions: Partitions, meter: Meter) -> Iterator[Metric]:
    metadata = controller.metadata
    led = [partition.state for partition in partitions if partition.leads]
    everywhere = (state for topic in metadata.topics for state in topic.partitions)
    failed = (partition.log.durability.failure is not None for partition in partitions)
    in_charge = not controller.clustered or metadata.image.controller_id == metadata.node_id
    for name, about, value in (
        ("partitions", "Replicas on this broker.", len(partitions.by_name)),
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
        ("active_brokers", "Brokers that may lead, as this one sees them.", len(metadata.live_brokers)),
        ("controller", "1 on the controller.", in_charge and not controller.is_cut_off),
    ):
        yield gauge(f"emberlog_broker_{name}", about, value)
    yield counter("emberlog_broker_isr_shrinks", "Replicas that left a led partition's ISR.", meter.isr_shrinks)
    yield counter("emberlog_broker_isr_expansions", "Replicas that joined one.", meter.isr_expansions)
    yield counter("emberlog_broker_leader_elections", "Partitions that it took the lead of.", meter.leader_elections)


def _disk(partitions: Partitions) -> Iterator[Metric]:
    sizes: Counter[str] = Counter()
    for partition in partitions:
        sizes[partition.topic] += partition.log.size
    yield gauge("emberlog_broker_log_bytes", "Size of the segments on this broker.", sizes, "topic")
    with suppress(OSError):
        usage = shutil.disk_usage(partitions.directory.path)
        yield gauge("emberlog_broker_disk_size_bytes", "Size of the data directory's file system.", usage.total)
        yield gauge("emberlog_broker_disk_free_bytes", "Room left on it.", usage.free)
