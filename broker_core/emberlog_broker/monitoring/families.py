"""A broker's metrics, read off its state. Labels name only what exists: topics, APIs and error codes."""

import asyncio
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from prometheus_client import Metric

from emberlog_broker.groups.coordinator import GroupCoordinator
from emberlog_broker.log.directory.data_directory import DataDirectory
from emberlog_broker.metadata.controller import Controller
from emberlog_broker.metadata.topics import NO_LEADER, TopicCache, TopicPartition
from emberlog_broker.monitoring.meter import BUCKET_SECONDS, Meter
from emberlog_broker.remote.tier import RemoteTier
from emberlog_broker.replication.partitions import Partitions
from emberlog_broker.replication.peers import Peers
from emberlog_common.http.families import counter, gauge, histogram
from emberlog_common.kafka.protocol.codec import kafka_api
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

MAX_SERIES = 10_000  # clients choose the groups' names, and can make any number
_LATEST = -1
_TIMEOUT_MS = 2000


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
    directory = partitions.directory
    for partition in partitions:
        sizes[partition.topic] += partition.log.size
    yield gauge("emberlog_broker_log_bytes", "Size of the segments on this broker.", sizes, "topic")
    damaged = directory.count_damaged()
    yield gauge("emberlog_broker_damaged_partitions", "Partitions that damage keeps offline on this broker.", damaged)
    yield counter("emberlog_broker_repairs", "Damaged partitions that it has repaired.", directory.repaired)
    yield counter("emberlog_broker_scrubbed_bytes", "Stored bytes that it has checked.", directory.scrub.checked_bytes)
    yield counter("emberlog_broker_scrub_passes", "Times that it has checked all of them.", directory.scrub.passes)
    with suppress(OSError):
        usage = shutil.disk_usage(directory.path)
        yield gauge("emberlog_broker_disk_size_bytes", "Size of the data directory's file system.", usage.total)
        yield gauge("emberlog_broker_disk_free_bytes", "Room left on it.", usage.free)


def remote_families(tier: RemoteTier) -> list[Metric]:
    prefix = "emberlog_broker_remote"
    return [
        gauge(f"{prefix}_failing_partitions", "Led partitions whose last work on the store failed.", len(tier.failing)),
        gauge(f"{prefix}_waiting_bytes", "Size of the sealed segments that are not uploaded.", tier.waiting_bytes()),
        gauge(f"{prefix}_cache_bytes", "Size of what is cached from the store.", tier.cache.size),
        counter(f"{prefix}_uploaded_bytes", "Bytes of records that it has uploaded.", tier.uploaded_bytes),
        counter(f"{prefix}_errors", "Uploads, deletions and reads that failed.", tier.errors),
    ]


async def group_families(groups: GroupCoordinator, known: TopicCache, hosted: Partitions, peers: Peers) -> list[Metric]:
    """The lag of the groups that this broker coordinates. Each has one coordinator, so none is reported twice."""
    shards = groups.loaded_shards()
    members = {group: len(shard.group(group).members) for shard in shards for group in shard.group_ids()}
    committed = [
        (group, partition, commit.offset)
        for shard in shards
        for group, offsets in shard.ledger.offsets.items()
        for partition, commit in offsets.items()
        if commit.offset >= 0
    ]
    ends = await _high_watermarks(known, hosted, peers, {partition for _, partition, _ in committed})
    lags: Counter[tuple[str, str]] = Counter()
    for group, partition, offset in committed:
        lags[group, partition[0]] += max(ends.get(partition, 0) - offset, 0)
    for group, partition, _ in committed:
        if partition not in ends:  # a part of the sum would pass for the whole
            del lags[group, partition[0]]
    largest, busiest = dict(lags.most_common(MAX_SERIES)), dict(Counter(members).most_common(MAX_SERIES))
    return [
        gauge(
            "emberlog_group_lag", "Offsets between a group's commits and the topic's end.", largest, "group", "topic"
        ),
        gauge("emberlog_group_members", "Members of a group.", busiest, "group"),
    ]


async def _high_watermarks(
    known: TopicCache, hosted: Partitions, peers: Peers, partitions: Iterable[TopicPartition]
) -> dict[TopicPartition, int]:
    """Returns the high watermark of each partition whose leader answers."""
    ends: dict[TopicPartition, int] = {}
    elsewhere: defaultdict[int, defaultdict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for name, index in partitions:
        here, topic = hosted.by_name.get((name, index)), known.get(name)
        if here and here.leads:
            ends[name, index] = here.high_watermark
        elif topic and index < len(topic.partitions):
            elsewhere[topic.partitions[index].leader][name].append(index)
    for answer in await asyncio.gather(*(_ask(peers, leader, topics) for leader, topics in elsewhere.items())):
        ends |= answer
    return ends


async def _ask(peers: Peers, leader: int, topics: dict[str, list[int]]) -> dict[TopicPartition, int]:
    wanted = [
        {"name": name, "partitions": [{"partition_index": index, "timestamp": _LATEST} for index in indexes]}
        for name, indexes in topics.items()
    ]
    request = {"replica_id": -1, "isolation_level": 0, "topics": wanted}
    try:
        answer = await peers.call(leader, kafka_api("list_offsets"), 6, request, _TIMEOUT_MS)
    except ProtocolError:
        return {}
    return {
        (topic.name, each.partition_index): each.offset
        for topic in answer.topics
        for each in topic.partitions
        if not each.error_code
    }
