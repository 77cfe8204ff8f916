"""Which checkpoint an App's output belongs to, and which driver may run it. Both are decided by a topic's order.

Every start appends a claim. A claim holds if it is for the checkpoint that owns the App, or names that one as the one
it replaces. A driver runs until any later claim appears. Until it notices, its sinks fence it: Emberlog's broker does
that itself, and on Apache Kafka the App's commits do.
"""

import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import msgspec

from emberlog_common.clock import wall_clock_ms
from emberlog_common.errors import EmberlogError, StateError
from emberlog_common.kafka.client import reading, writing
from emberlog_common.kafka.client.cluster import Cluster, TopicPartition
from emberlog_common.kafka.client.sink import SinkBatch, SinkClient
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.records.record import Record, build_batch
from emberlog_common.kafka.topics import ensure_topics
from emberlog_connectors.sink.options import PREFIX_OPTION
from emberlog_connectors.sink.writers import sink_of_query
from emberlog_pipelines.planning.plan import own_topic
from emberlog_pipelines.planning.settings import Guarantee
from emberlog_pipelines.runtime import commits
from emberlog_pipelines.runtime.history import OwnTopic
from emberlog_pipelines.runtime.written_topics import TopicIds, TopicWatch, topic_ids

# A sink's option that holds a `KafkaRun`, as JSON. Without it, the broker is Emberlog's.
KAFKA_OPTION = "kafkarun"

_LAST_BATCH = 2**62


class Claim(msgspec.Struct):
    checkpoint: str
    replaces: str | None
    driver: str
    version: int = 1


class KafkaRun(msgspec.Struct):
    """One start of a query that writes to Apache Kafka."""

    app: str
    query: str
    id: str
    exactly_once: bool


def query_id(checkpoint: str, query: str) -> str:
    return str(uuid.uuid5(uuid.UUID(checkpoint), query))


def sink_prefix(app: str) -> str:
    """Returns the prefix of the App's transactional ids. Its own topics share it, so one prefixed ACL covers both."""
    return own_topic(app, "")


class Ownership:
    def __init__(self, app: str, connection: Connection, guarantee: Guarantee = "exactly_once") -> None:
        self._app, self._connection, self._guarantee = app, connection, guarantee
        self._driver, self._commits_topic = "", own_topic(app, commits.PURPOSE)
        self._partition = TopicPartition(own_topic(app, "drivers"), 0)
        self._topic = OwnTopic(connection, self._partition.topic)
        self._claimed_at: int | None = None
        self._written = TopicWatch(app, {})

    def owner(self) -> str | None:
        return self._standing()[0]

    def retire(self, checkpoint: str, query: str) -> None:
        """Commits an empty batch with a number that no real one reaches, so that its sink can never write again."""
        if not self._is_emberlog:
            return  # the claim that follows ends every run
        sink = sink_of_query(sink_prefix(self._app), query_id(checkpoint, query))
        with Cluster(self._connection) as cluster:
            SinkClient(cluster, SinkBatch(sink, f"retired-{uuid.uuid4()}", _LAST_BATCH, one_off=False)).commit([])

    def claim(self, checkpoint: str, replaces: str | None) -> None:
        driver = self._driver = str(uuid.uuid4())
        record = Record(timestamp=wall_clock_ms(), value=msgspec.json.encode(Claim(checkpoint, replaces, driver)))
        with Cluster(self._connection) as cluster:
            id, epoch = writing.new_producer(cluster)
            batch = build_batch([record], producer_id=id, producer_epoch=epoch, base_sequence=0)
            writing.produce(cluster, {self._partition: batch})
        _, winner, self._claimed_at = self._standing()
        if winner != driver:
            raise StateError(f"another driver of {self._app} started at the same moment, and has taken over")
        if self._marks_commits:
            ensure_topics(self._connection, {self._commits_topic: commits.SETTINGS}, partitions=1)
            with Cluster(self._connection, known_to_exist=True) as cluster:
                commits.Commits(cluster, self._app).end_every_run(self._check_claim)

    def open_sink(self, query: str) -> dict[str, str]:
        """Returns the options of a query's sink, for one start. Read the App's history only after this call."""
        if self._is_emberlog:
            return {PREFIX_OPTION: sink_prefix(self._app)}
        run = KafkaRun(self._app, query, str(uuid.uuid4()), self._marks_commits)
        if run.exactly_once:
            with Cluster(self._connection, known_to_exist=True) as cluster:
                id = commits.transactional_id(self._app, query)
                commits.Commits(cluster, self._app).start_run(id, run.id, self._check_claim)
        return {KAFKA_OPTION: msgspec.json.encode(run).decode()}

    def watch(self, topics: Iterable[str]) -> TopicIds:
        """Has `check` watch the topics that the App writes, and those of its claims and commits. Returns their ids."""
        own = [self._partition.topic, self._commits_topic] if self._marks_commits else [self._partition.topic]
        with Cluster(self._connection) as cluster:
            ids = topic_ids(cluster, [*own, *topics])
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
            raise self._fenced()

    @cached_property
    def _is_emberlog(self) -> bool:
        with Cluster(self._connection) as cluster:
            return cluster.is_emberlog()

    @property
    def _marks_commits(self) -> bool:
        return self._guarantee == "exactly_once" and not self._is_emberlog

    def _check_claim(self) -> None:
        """Unlike `check`, this does not let a silent broker pass."""
        if self._standing()[1] != self._driver:
            raise self._fenced()

    def _fenced(self) -> StateError:
        return StateError(f"another driver of {self._app} has started, so this one is fenced and has stopped")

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
