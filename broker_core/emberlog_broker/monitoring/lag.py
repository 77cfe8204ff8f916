"""The lag of the groups that this broker coordinates. Each group has one coordinator, so none is reported twice."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable

from prometheus_client import Metric

from emberlog_broker.groups.coordinator import GroupCoordinator
from emberlog_broker.metadata.topics import TopicCache, TopicPartition
from emberlog_broker.replication.partitions import Partitions
from emberlog_broker.replication.peers import Peers
from emberlog_common.http.families import gauge
from emberlog_common.kafka.protocol.api import kafka_api
from emberlog_common.kafka.protocol.errors import ProtocolError

MAX_SERIES = 10_000  # clients choose the groups' names, and can make any number
_LATEST = -1
_TIMEOUT_MS = 2000


async def group_families(groups: GroupCoordinator, known: TopicCache, hosted: Partitions, peers: Peers) -> list[Metric]:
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
