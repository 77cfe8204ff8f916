"""Topics, and their records."""

from collections import Counter
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from emberlog.console.log import Budget, Log, MissingError, Ranges
from emberlog.console.paging import Offsets, parse_cursor, read_page, within
from emberlog.console.payloads import Presenter
from emberlog.console.sources import Sources
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_common.kafka.protocol.api import kafka_api
from emberlog_common.kafka.protocol.codec import Message
from emberlog_common.kafka.protocol.errors import ErrorCode
from emberlog_connectors.personal.key_topic import TOPIC as KEYS_TOPIC

_TOPIC_RESOURCE, _SET_ON_TOPIC = 2, 1


def list_topics(sources: Sources) -> dict[str, Any]:
    with sources.log() as log:
        topics = sorted(log.cluster.retrying(log.cluster.metadata).topics, key=lambda topic: topic.name)
        ranges, sizes = log.ranges(log.online_partitions(topic.name for topic in topics)), _sizes(log)
    return {"topics": [_summary(topic.name, _partitions(topic, ranges, sizes)) for topic in topics]}


def show_topic(sources: Sources, name: str) -> dict[str, Any]:
    with sources.log() as log:
        partitions = _partitions(_metadata(log, name), log.ranges(log.online_partitions([name])), _sizes(log))
        return _summary(name, partitions) | {"partitions": partitions, "settings": _settings(log, name)}


def browse(
    sources: Sources, name: str, partition: int | None, start: str, at: str, text: str, limit: int
) -> dict[str, Any]:
    """`start` is newest, oldest, offset, time, before or after; `at` is the offset, the time in ms, or the cursor."""
    if name == KEYS_TOPIC:
        raise EmberlogError(f"{name} holds the keys of personal fields, so the console does not show its records")

    def matching(table: pa.Table) -> pa.Table:
        in_key, in_value = (pc.match_substring(table[part], text).fill_null(False) for part in ("key", "value"))
        return table.filter(pc.or_(in_key, in_value))

    with sources.log() as log:
        indexes = {each.partition_index for each in _metadata(log, name).partitions}
        if partition is not None and partition not in indexes:
            raise MissingError(f"{name} has partitions 0 to {max(indexes)}, and no {partition}")
        wanted = indexes if partition is None else {partition}
        ranges = log.ranges(each for each in log.online_partitions([name]) if each.partition in wanted)
        origin, backwards = _origin(log, ranges, start, at), start in ("newest", "before")
        keep = matching if text else lambda table: table
        page = read_page(log, ranges, origin, limit, Budget(), backwards=backwards, keep=keep)
        presenter = Presenter(sources)
        records = presenter.records(name, page.rows)
    return {
        "records": records,
        "older": page.older,
        "newer": page.newer,
        "limited": page.limited,
        "offline": sorted(wanted - {each.partition for each in ranges}),
        "problem": presenter.problem,
    }


def _origin(log: Log, ranges: Ranges, start: str, at: str) -> Offsets:
    if start in ("newest", "oldest"):
        return {each: offsets.stop if start == "newest" else offsets.start for each, offsets in ranges.items()}
    if start in ("before", "after"):
        return parse_cursor(at, ranges)
    if not (at.isascii() and at.isdigit() and len(at) <= 18):
        raise EmberlogError(f"the {start} must be a whole number of 0 or more, not {at!r}")
    if start == "time":
        return log.offsets_at(ranges, int(at))
    return {each: within(offsets, int(at)) for each, offsets in ranges.items()}


def _metadata(log: Log, name: str) -> Message:
    (topic,) = log.cluster.retrying(lambda: log.cluster.metadata([name])).topics
    if topic.error_code == ErrorCode.topic_authorization_failed:
        raise EmberlogError(f"the console's user has no right to describe the topic {name!r}")
    if not topic.partitions:
        raise MissingError(f"there is no topic {name!r}")
    return topic


def _partitions(topic: Message, ranges: Ranges, sizes: dict[TopicPartition, int]) -> list[dict[str, Any]]:
    return [
        {
            "partition": name.partition,
            "leader": each.leader_id if name in ranges else None,
            "replicas": list(each.replica_nodes),
            "in_sync": list(each.isr_nodes),
            "start": ranges[name].start if name in ranges else None,
            "end": ranges[name].stop if name in ranges else None,
            "bytes": sizes.get(name),
        }
        for each in sorted(topic.partitions, key=lambda each: each.partition_index)
        for name in [TopicPartition(topic.name, each.partition_index)]
    ]


def _summary(name: str, partitions: list[dict[str, Any]]) -> dict[str, Any]:
    sizes = [each["bytes"] for each in partitions if each["bytes"] is not None]
    return {
        "name": name,
        "partition_count": len(partitions),
        "replicas": max((len(each["replicas"]) for each in partitions), default=0),
        "offsets": sum(each["end"] - each["start"] for each in partitions if each["end"] is not None),
        "bytes": sum(sizes) if sizes else None,
        "offline": sum(each["leader"] is None for each in partitions),
        "under_replicated": sum(len(each["in_sync"]) < len(each["replicas"]) for each in partitions),
    }


def _sizes(log: Log) -> dict[TopicPartition, int]:
    """Of each partition's largest replica. A broker that is down, or will not tell, is left out."""
    sizes: Counter[TopicPartition] = Counter()
    for broker in log.cluster.retrying(lambda: log.cluster.metadata([])).brokers:
        with suppress(OSError, EmberlogError):
            answer = log.cluster.broker(broker.node_id).call(kafka_api("describe_log_dirs"), 2, {"topics": None})
            for topic in (topic for directory in answer.results for topic in directory.topics):
                for each in topic.partitions:
                    name = TopicPartition(topic.name, each.partition_index)
                    sizes[name] = max(sizes[name], each.partition_size)
    return dict(sizes)


def _settings(log: Log, name: str) -> list[dict[str, Any]]:
    """Empty for a user who may not see them."""
    request = {"resources": [{"resource_type": _TOPIC_RESOURCE, "resource_name": name, "configuration_keys": None}]}
    (found,) = log.cluster.retrying(
        lambda: log.cluster.any_broker().call(kafka_api("describe_configs"), 2, request)
    ).results
    return [
        {"name": each.name, "value": each.value, "overridden": each.config_source == _SET_ON_TOPIC}
        for each in sorted(found.configs, key=lambda each: each.name)
    ]
