"""Counts what a broker does. It exists only while `metrics.listener` is set, and belongs to the broker's loop."""

import asyncio
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import partial
from time import monotonic
from typing import Any

from emberlog_broker.log.disk import FileRegion
from emberlog_broker.metadata.controller import MetadataCache
from emberlog_broker.metadata.machines.image import Image
from emberlog_broker.metadata.topics import Topic

BUCKET_SECONDS = (0.0001, 0.0005, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0)

Body = Mapping[str, Any]


class Durations:
    __slots__ = ("counts", "total")

    def __init__(self) -> None:
        self.counts, self.total = [0] * (len(BUCKET_SECONDS) + 1), 0.0


class Meter:
    url: str  # where it is served

    def __init__(self, metadata: MetadataCache) -> None:
        self._node_id, self._topics = metadata.node_id, metadata.topics
        self.durations: defaultdict[str, Durations] = defaultdict(Durations)  # by API
        self.errors: Counter[tuple[str, int]] = Counter()  # by API and code
        self.fetched: Counter[str] = Counter()  # bytes by topic
        self.located: Counter[str] = Counter()
        self.isr_shrinks = self.isr_expansions = self.leader_elections = 0
        metadata.topics.on_deleted(self._forget)
        metadata.image_watchers.append(self._metadata_changed)

    def request(self, api: str, began: float, body: Any) -> None:
        """`body` is the answer, None if there is none, or the future that gives either."""
        if isinstance(body, asyncio.Future):
            body.add_done_callback(partial(self._settled, api, began))
            return
        seconds, durations = monotonic() - began, self.durations[api]
        durations.counts[bisect_left(BUCKET_SECONDS, seconds)] += 1
        durations.total += seconds
        if type(body) is dict:
            self._read_answer(api, body)

    def _metadata_changed(self, before: Image, after: Image) -> None:
        """Each change is counted by the partition's leader alone, so that the brokers' counts add up."""
        for topic in after.topics.values():
            earlier = before.topics_by_id.get(topic.topic_id)
            for old, new in zip(earlier.partitions, topic.partitions, strict=False) if earlier else ():
                if old is not new and new.leader == self._node_id:
                    self.leader_elections += old.leader != new.leader
                    self.isr_shrinks += len(set(old.isr) - set(new.isr))
                    self.isr_expansions += len(set(new.isr) - set(old.isr))

    def _settled(self, api: str, began: float, future: asyncio.Future[Any]) -> None:
        if not future.cancelled() and future.exception() is None:
            self.request(api, began, future.result())

    def _read_answer(self, api: str, body: Body) -> None:
        if code := body.get("error_code"):
            self.errors[api, code] += 1
        elif api == "produce":
            for topic in body["responses"]:
                for partition in topic["partition_responses"]:
                    if code := partition.get("error_code"):
                        self.errors[api, code] += 1
        elif api == "fetch":
            for topic in body["responses"]:
                for partition in topic["partitions"]:
                    if code := partition.get("error_code"):
                        self.errors[api, code] += 1
                    elif size := _size(partition["records"]):
                        self._add(self.fetched, topic, size)
        elif api == "locate" and (pieces := body.get("ranges") or body.get("blocks")):
            self._add(self.located, body, sum(each["length"] for each in pieces))

    def _add(self, counts: Counter[str], named: Body, size: int) -> None:
        topics = self._topics
        if topic := topics.get(named["topic"]) if "topic" in named else topics.by_id(named["topic_id"]):
            counts[topic.name] += size

    def _forget(self, topic: Topic) -> None:
        del self.fetched[topic.name], self.located[topic.name]


def _size(records: bytes | FileRegion) -> int:
    """A region shrinks as it is sent, which may have begun."""
    return records.source.length if isinstance(records, FileRegion) else len(records)
