"""Which checkpoint an App's output belongs to, and which driver may run it. Both are decided by a topic's order.

Every start appends a claim. A claim holds if it is for the checkpoint that owns the App, or names that one as the one
it replaces. A driver runs until any later claim appears.
"""

import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import msgspec

from emberlog_common.clock import wall_clock_ms
from emberlog_common.errors import EmberlogError, StateError
from emberlog_common.kafka.client import reading, writing
from emberlog_common.kafka.client.cluster import Cluster, TopicPartition
from emberlog_common.kafka.client.sink import SinkBatch, SinkClient
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.records.record import Record, build_batch
from emberlog_connectors.sink.writers import sink_of_query
from emberlog_pipelines.planning.plan import own_topic
from emberlog_pipelines.runtime.history import OwnTopic
from emberlog_pipelines.runtime.written_topics import TopicIds, TopicWatch, topic_ids

_LAST_BATCH = 2**62


class Claim(msgspec.Struct):
    checkpoint: str
    replaces: str | None
    driver: str
    version: int = 1


def query_id(checkpoint: str, query: str) -> str:
    return str(uuid.uuid5(uuid.UUID(checkpoint), query))


def sink_prefix(app: str) -> str:
    """Returns the prefix of the App's transactional ids. Its own topics share it, so one prefixed ACL covers both."""
    return own_topic(app, "")


class Ownership:
    def __init__(self, app: str, connection: Connection) -> None:
        self._app, self._connection = app, connection
        self._partition = TopicPartition(own_topic(app, "drivers"), 0)
        self._topic = OwnTopic(connection, self._partition.topic)
        self._claimed_at: int | None = None
        self._written = TopicWatch(app, {})

    def owner(self) -> str | None:
        return self._standing()[0]

    def retire(self, checkpoint: str, query: str) -> None:
        """Commits an empty batch with a number that no real one reaches, so that its sink can never write again."""
        sink = sink_of_query(sink_prefix(self._app), query_id(checkpoint, query))
        with Cluster(self._connection) as cluster:
            SinkClient(cluster, SinkBatch(sink, f"retired-{uuid.uuid4()}", _LAST_BATCH, one_off=False)).commit([])

    def claim(self, checkpoint: str, replaces: str | None) -> None:
        driver = str(uuid.uuid4())
        record = Record(timestamp=wall_clock_ms(), value=msgspec.json.encode(Claim(checkpoint, replaces, driver)))
        with Cluster(self._connection) as cluster:
            id, epoch = writing.new_producer(cluster)
            batch = build_batch([record], producer_id=id, producer_epoch=epoch, base_sequence=0)
            writing.produce(cluster, {self._partition: batch})
        _, winner, self._claimed_at = self._standing()
        if winner != driver:
            raise StateError(f"another driver of {self._app} started at the same moment, and has taken over")

    def watch(self, topics: Iterable[str]) -> TopicIds:
        """Has `check` watch the topics that the App writes, and that of the claims. Returns their present ids."""
        with Cluster(self._connection) as cluster:
            ids = topic_ids(cluster, [self._partition.topic, *topics])
        self._written = TopicWatch(self._app, ids)
        return ids

    def check(self) -> None:
        """Raises if a later driver has claimed the App, or a watched topic was deleted.

        A silent broker passes, as the sink fences an old driver.
        """
        ids = end = None
        with suppress(EmberlogError), Cluster(replace(self._connection, patience=0, request_timeout=2)) as cluster:
            ids = topic_ids(cluster, self._written.names)
            end = cluster.retrying(lambda: reading.list_offsets(cluster, {self._partition: reading.LATEST}, False))
        if ids is not None:
            self._written.check(ids)
        if end and self._claimed_at is not None and end[self._partition] > self._claimed_at + 1:
            raise StateError(f"another driver of {self._app} has started, so this one is fenced and has stopped")

    def _standing(self) -> tuple[str | None, str | None, int | None]:
        """Returns the checkpoint and the driver that own the App, and the offset of the last claim."""
        owner = driver = offset = None
        for offset, value in self._topic.values(0, self._topic.end()):  # noqa: B007
            claim = msgspec.json.decode(value, type=Claim)
            if claim.version != 1:
                raise StateError(
                    f"{self._partition.topic} has format {claim.version}, and this Emberlog reads 1: upgrade"
                )
            if owner in (claim.checkpoint, claim.replaces):
                owner, driver = claim.checkpoint, claim.driver
        return owner, driver, offset
