"""Topics, and their records."""

from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import Query

from emberlog.console.backend import Backend, Topic
from emberlog.console.paging import parse_cursor, read_page
from emberlog.console.payloads import Presenter
from emberlog.console.topic_reader import MissingError, Offsets, Ranges, ReadBudget, TopicReader, within
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_common.kafka.client.errors import AccessError
from emberlog_common.kafka.client.reading import LATEST, list_offsets
from emberlog_common.kafka.protocol.codec import Message, kafka_api
from emberlog_common.kafka.protocol.errors import ErrorCode
from emberlog_common.kafka.topics import describe_settings
from emberlog_connectors.personal.keys import TOPIC as KEYS_TOPIC

_SET_ON_TOPIC = 1


def list_topics(backend: Backend) -> dict[str, Any]:
    with backend.reader() as reader:
        topics = sorted(reader.cluster.retrying(reader.cluster.metadata).topics, key=lambda topic: topic.name)
        ranges, sizes = reader.ranges(reader.online_partitions(topic.name for topic in topics)), _sizes(reader)
    return {"topics": [_summary(topic.name, _partitions(topic, ranges, sizes)) for topic in topics]}


def show_topic(backend: Backend, name: Topic) -> dict[str, Any]:
    with backend.reader() as reader:
        partitions = _partitions(
            _metadata(reader, name), reader.ranges(reader.online_partitions([name])), _sizes(reader)
        )
        return _summary(name, partitions) | {"partitions": partitions, "settings": _settings(reader, name)}


def browse(
    backend: Backend,
    topic: Topic,
    partition: int | None = None,
    start: Literal["newest", "oldest", "offset", "time", "before", "after"] = "newest",
    at: str = "",
    text: Annotated[str, Query(max_length=1000)] = "",
    limit: Annotated[int, Query(ge=1, le=100)] = 25,
) -> dict[str, Any]:
    """`at` is the offset, the time in ms, or the cursor that `start` needs."""
    if topic == KEYS_TOPIC:
        raise EmberlogError(f"{topic} holds the keys of personal fields, so the console does not show its records")

    presenter = Presenter(backend)
    with backend.reader() as reader:
        indexes = {each.partition_index for each in _metadata(reader, topic).partitions}
        if partition is not None and partition not in indexes:
            raise MissingError(f"{topic} has partitions 0 to {max(indexes)}, and no {partition}")
        wanted = indexes if partition is None else {partition}
        ranges = reader.ranges(each for each in reader.online_partitions([topic]) if each.partition in wanted)
        origin, backwards = _origin(reader, ranges, start, at), start in ("newest", "before")
        keep = partial(presenter.containing, text=text) if text else lambda table: table
        page = read_page(reader, ranges, origin, limit, ReadBudget(), backwards=backwards, keep=keep)
        records, held = presenter.records(topic, page.rows), _held_back(reader, ranges)
    return {
        "records": records,
        "older": page.older,
        "newer": page.newer,
        "limited": page.limited,
        "offline": sorted(wanted - {each.partition for each in ranges}),
        "held": held,
        "problem": presenter.problem,
    }


def _held_back(reader: TopicReader, ranges: Ranges) -> dict[str, Any] | None:
    """Returns how many offsets lie behind open transactions, and whose those are, as far as the brokers tell."""
    cluster = reader.cluster
    ends = cluster.retrying(lambda: list_offsets(cluster, dict.fromkeys(ranges, LATEST), committed=False))
    # Those that have come since `ranges` was read are not held back.
    stable = reader.ranges(ranges)
    held = {each: ends[each] - stable[each].stop for each in ranges if ends[each] > stable[each].stop}
    if not held:
        return None
    producers, names = set[int](), set[str]()
    with suppress(OSError, EmberlogError):
        for each in held:
            request = {"topics": [{"name": each.topic, "partition_indexes": [each.partition]}]}
            (answer,) = cluster.leader(each).call(kafka_api("describe_producers"), 0, request).topics[0].partitions
            producers |= {one.producer_id for one in answer.active_producers if one.current_txn_start_offset >= 0}
        for broker in cluster.metadata([]).brokers if producers else ():
            theirs = {"producer_id_filters": sorted(producers)}
            listed = cluster.broker(broker.node_id).call(kafka_api("list_transactions"), 0, theirs).transaction_states
            names |= {one.transactional_id for one in listed}
    return {"offsets": sum(held.values()), "transactions": sorted(names)}


def _origin(reader: TopicReader, ranges: Ranges, start: str, at: str) -> Offsets:
    if start in ("newest", "oldest"):
        return {each: offsets.stop if start == "newest" else offsets.start for each, offsets in ranges.items()}
    if start in ("before", "after"):
        return parse_cursor(at, ranges)
    if not (at.isascii() and at.isdigit() and len(at) <= 18):
        raise EmberlogError(f"the {start} must be a whole number of 0 or more, not {at!r}")
    if start == "time":
        return reader.offsets_at(ranges, int(at))
    return {each: within(offsets, int(at)) for each, offsets in ranges.items()}


def _metadata(reader: TopicReader, name: str) -> Message:
    (topic,) = reader.cluster.retrying(lambda: reader.cluster.metadata([name])).topics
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


def _sizes(reader: TopicReader) -> dict[TopicPartition, int]:
    """Returns the size of each partition's largest replica. A broker that is down, or will not tell, is left out."""
    sizes: Counter[TopicPartition] = Counter()
    for broker in reader.cluster.retrying(lambda: reader.cluster.metadata([])).brokers:
        with suppress(OSError, EmberlogError):
            answer = reader.cluster.broker(broker.node_id).call(kafka_api("describe_log_dirs"), 2, {"topics": None})
            for topic in (topic for directory in answer.results for topic in directory.topics):
                for each in topic.partitions:
                    name = TopicPartition(topic.name, each.partition_index)
                    sizes[name] = max(sizes[name], each.partition_size)
    return dict(sizes)


def _settings(reader: TopicReader, name: str) -> list[dict[str, Any]]:
    """Returns none to a user who may not see them."""
    try:
        entries = sorted(describe_settings(reader.cluster, name).items())
    except AccessError:
        return []
    return [{"name": key, "value": one.value, "overridden": one.config_source == _SET_ON_TOPIC} for key, one in entries]
