"""Clients that keep a cluster busy and write down what they are told."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from itertools import count

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client import writing
from emberlog_common.kafka.client.cluster import Cluster
from emberlog_common.kafka.client.cluster import TopicPartition as Name
from emberlog_common.kafka.client.sink import Attempt, SinkBatch, SinkClient
from emberlog_common.kafka.connection import Connection
from tests.support.history import History, Outcome, Read
from tests.support.requests import batch
from tests.support.waiting import wait_for

TOPICS, PARTITIONS = ("left", "right"), 3
NAMES = [Name(topic, index) for topic in TOPICS for index in range(PARTITIONS)]
PATIENCE = 90  # seconds
_BOOKMARK = ("left", 0)  # each transaction commits its own number as a group's offset here


class Workload:
    """An idempotent producer, a transactional one, an exactly-once sink and a consumer group, on the same topics."""

    def __init__(self, bootstrap_servers, seed=0, topic_configs=None):
        self._topic_configs = topic_configs or {}
        self.history, self.errors, self.progress = History(), [], Counter()
        self.servers, self._seed, self._stop = bootstrap_servers, seed, threading.Event()
        self._common = {
            "bootstrap.servers": bootstrap_servers,
            "log_level": 0,
            "reconnect.backoff.max.ms": 500,
            "socket.timeout.ms": 8000,
            "socket.connection.setup.timeout.ms": 3000,
            "topic.metadata.refresh.interval.ms": 2000,  # nothing else tells that a silent leader was replaced
        }

    def __enter__(self):
        admin = AdminClient(self._common)
        topics = [NewTopic(topic, PARTITIONS, 3, config=self._topic_configs.get(topic, {})) for topic in TOPICS]
        for created in admin.create_topics(topics).values():
            created.result()
        self._threads = ThreadPoolExecutor()
        self._clients = [self._threads.submit(one) for one in (self._write, self._transact, self._sink, self._read)]
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._threads.shutdown()
        for client in self._clients:
            client.result()

    def wait_for_progress(self):
        """Until every client has succeeded once more."""
        before = self.progress.copy()

        def stuck():
            for client in self._clients:
                if client.done():
                    client.result()
            return [name for name in ("plain", "transaction", "sink", "read") if self.progress[name] <= before[name]]

        with suppress(AssertionError):
            wait_for(lambda: not stuck(), 2 * PATIENCE)
        assert not stuck(), self.errors[-5:]

    def _acknowledge(self, operation):
        operation.outcome = Outcome.ACKNOWLEDGED
        self.progress[operation.writer] += 1

    def _write(self):
        def delivered(operation, error, message):
            if error:
                self.errors.append(f"plain: {error}")
            else:
                operation.places.append(_as_read(message))
                self._acknowledge(operation)

        choice = random.Random(self._seed).choice
        producer = Producer(self._common | {"enable.idempotence": True, "message.timeout.ms": PATIENCE * 1000})
        for number in count():
            if self._stop.wait(0.02):
                break
            operation, (topic, index) = self.history.begin("plain", [b"plain-%d" % number]), choice(NAMES)
            producer.produce(topic, operation.values[0], partition=index, on_delivery=partial(delivered, operation))
            producer.poll(0)
        producer.flush()

    def _transact(self):
        chance, producer = random.Random(self._seed + 1), None
        with closing(self._consumer("bookmarks")) as consumer:
            for number in count():
                if self._stop.wait(0.1) and producer:
                    return
                operation = self.history.begin("transaction", [b"transaction-%d-%d" % (number, n) for n in range(3)])
                try:
                    producer = producer or self._transactional_producer()
                    self._one_transaction(producer, consumer, operation, number, chance)
                except KafkaException as failure:
                    self.errors.append(f"transaction: {failure}")
                    producer = None  # the next one ends what this one has left open

    def _transactional_producer(self):
        # In librdkafka 2.16, send_offsets_to_transaction waits for a group coordinator that has left the cluster until
        # some connection changes state (confluentinc/librdkafka#5511). Idle ones that close see to that.
        settings = {"transaction.timeout.ms": PATIENCE * 1000, "connections.max.idle.ms": 8000}
        producer = Producer(self._common | settings | {"transactional.id": "worker"})
        producer.init_transactions(PATIENCE)
        return producer

    def _one_transaction(self, producer, consumer, operation, number, chance):
        def delivered(error, message):
            if not error:
                operation.places.append(_as_read(message))

        operation.outcome = Outcome.FAILED  # until a commit is asked for
        producer.begin_transaction()
        for value, (topic, index) in zip(operation.values, chance.sample(NAMES, 3), strict=True):
            producer.produce(topic, value, partition=index, on_delivery=delivered)
        bookmark = [TopicPartition(*_BOOKMARK, number)]
        producer.send_offsets_to_transaction(bookmark, consumer.consumer_group_metadata(), PATIENCE)
        if chance.random() < 0.25:
            producer.flush(PATIENCE)
            producer.abort_transaction(PATIENCE)
        else:
            operation.outcome = Outcome.UNKNOWN
            producer.commit_transaction(PATIENCE)
            self._acknowledge(operation)

    def _sink(self):
        """As Spark does: tasks may run twice, and after a failure a new run replays the batch."""
        chance, runs = random.Random(self._seed + 2), count()
        run = f"run-{next(runs)}"
        with Cluster(Connection(self.servers, request_timeout=8, patience=PATIENCE)) as cluster:
            for number in count():
                if self._stop.wait(0.1):
                    return
                operation = self.history.begin("sink", [b"sink-%d-%d" % (number, n) for n in range(3)])
                deadline = time.monotonic() + 2 * PATIENCE
                while operation.outcome is Outcome.UNKNOWN:
                    try:
                        _one_batch(cluster, SinkBatch("query", run, number, False), operation.values, chance)
                        self._acknowledge(operation)
                    except EmberlogError as failure:
                        if time.monotonic() > deadline:
                            raise
                        self.errors.append(f"sink: {failure}")
                        run = f"run-{next(runs)}"

    def _read(self):
        with closing(self._consumer("readers", {"auto.commit.interval.ms": 500})) as consumer:
            consumer.subscribe(list(TOPICS))
            while not self._stop.is_set():
                for message in consumer.consume(500, 0.2):
                    if message.error():
                        self.errors.append(f"read: {message.error()}")
                    else:
                        self.history.reads.append(_as_read(message))
                        self.progress["read"] += 1

    def _consumer(self, group, settings=None):
        usual = {"group.id": group, "auto.offset.reset": "earliest", "session.timeout.ms": 10_000}
        return Consumer(self._common | usual | (settings or {}))

    def final_log(self):
        """Fails if a transaction that nobody ends holds readers back."""
        with closing(self._consumer("final", {"enable.partition.eof": True, "enable.auto.commit": False})) as consumer:
            with closing(self._consumer("final", {"isolation.level": "read_uncommitted"})) as all_seeing:
                ends = {name: all_seeing.get_watermark_offsets(TopicPartition(*name), PATIENCE)[1] for name in NAMES}
            consumer.assign([TopicPartition(*name, OFFSET_BEGINNING) for name in NAMES])
            log, deadline = [], time.monotonic() + PATIENCE
            while ends:
                assert time.monotonic() < deadline, f"readers never reach {ends}"
                for message in consumer.consume(1000, 0.1):
                    name = (message.topic(), message.partition())
                    if not message.error():
                        log.append(_as_read(message))
                    elif message.error().code() == KafkaError._PARTITION_EOF and message.offset() >= ends.get(name, 0):
                        ends.pop(name, None)
            return log

    def bookmark(self):
        with closing(self._consumer("bookmarks")) as consumer:
            return consumer.committed([TopicPartition(*_BOOKMARK)], PATIENCE)[0].offset


def _one_batch(cluster, sink_batch, values, chance):
    sink = SinkClient(cluster, sink_batch)
    for _ in range(chance.choice((1, 1, 2))):
        names = chance.sample(NAMES, len(values))
        begun = sink.begin(names, PATIENCE * 1000)
        if begun.already_committed:
            sink.commit([])
            return
        producer = {"producer_id": begun.producer_id, "producer_epoch": begun.producer_epoch}
        batches = [batch(value, transactional=True, base_sequence=0, **producer) for value in values]
        writing.produce(cluster, dict(zip(names, batches, strict=True)), sink_batch.sink_id)
    sink.commit([Attempt(**producer, record_count=len(values))])


def _as_read(message):
    return Read(message.topic(), message.partition(), message.offset(), message.value())
