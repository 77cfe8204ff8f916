"""Two clusters with a mirror between them, and what ordinary clients see on each."""

import threading
from contextlib import closing, contextmanager

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition

from emberlog.mirror.following import Mirror
from emberlog.mirror.groups import read_commits
from emberlog.mirror.route import Route
from emberlog_common.kafka.client.cluster import Cluster
from emberlog_common.kafka.client.cluster import TopicPartition as Partition
from emberlog_common.kafka.client.reading import offset_ranges
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.ranges import RangeReader
from tests.support.commands import Commands
from tests.support.requests import batch, produce
from tests.support.wire import Wire

SETTINGS = {
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": "0",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.num.partitions": "1",
    "log.cleaner.backoff.ms": "50",
}
CODECS = ("none", "gzip", "snappy", "lz4", "zstd")


def consumer(address, group="reader", **settings):
    given = {"bootstrap.servers": address, "group.id": group, "enable.auto.commit": False, "fetch.wait.max.ms": 10}
    return closing(Consumer(given | {"auto.offset.reset": "error", "check.crcs": True} | settings))


def seen(message):
    return message.offset(), message.timestamp(), message.key(), message.value(), message.headers()


def read(address, topic, partition=0, isolation="read_committed"):
    """Returns all that librdkafka finds in the partition."""
    with consumer(address, **{"enable.partition.eof": True, "isolation.level": isolation}) as reader:
        reader.assign([TopicPartition(topic, partition, OFFSET_BEGINNING)])
        records = []
        while not (message := reader.poll(60)).error():
            records.append(seen(message))
        assert message.error().code() == KafkaError._PARTITION_EOF, message.error()
        return records


class Side(Commands):
    def __init__(self, address, topic):
        super().__init__(address)
        self.topic = topic

    def create(self, *settings, partitions=1):
        self.run("topic", "create", self.topic, "-p", partitions, *(f"--config={each}" for each in settings))

    def write(self, *values, key=None, partition=0, **options):
        """Writes one batch."""
        records = batch(*(value and value.encode() for value in values), key=key and key.encode(), **options)
        with Wire(self.address) as wire:
            assert produce(wire, self.topic, records, partition=partition).error_code == 0

    def producer(self, **settings):
        return Producer({"bootstrap.servers": self.address} | settings)

    def send(self, producer, *values, partition=0, **fields):
        """Writes with librdkafka, and returns the errors."""
        errors = []
        producer.list_topics(self.topic, timeout=60)
        for value in values:
            producer.produce(
                self.topic, value, partition=partition, on_delivery=lambda e, _: errors.append(e), **fields
            )
        assert producer.flush(60) == 0
        return [error.name() for error in errors if error]

    def records(self, partition=0, committed=True):
        with Cluster(Connection(self.address)) as cluster:
            ((at, offsets),) = offset_ranges(cluster, [Partition(self.topic, partition)]).items()
            return list(RangeReader.of(cluster, at, committed=committed).records(offsets))

    def values(self, partition=0):
        return {record.offset: record.value.decode() for record in self.records(partition, committed=False)}

    def commit(self, group, offset):
        self.run("group", "reset", group, "-t", self.topic, "--to", offset)

    def position(self, group):
        with Cluster(Connection(self.address)) as cluster:
            return next((commit.offset for commit in read_commits(cluster, group).values()), None)


class Pair:
    def __init__(self, source, target, topic):
        self.old, self.new, self.topic = Side(source, topic), Side(target, topic), topic
        self.command = ("mirror", "--from", source, "--topic", topic)

    def mirror(self, *flags):
        return self.new.run(*self.command, *flags)

    def failure(self, *flags):
        return self.new.failure(*self.command, *flags)

    def differences(self, *flags):
        outcome = self.new.attempt(*self.command, "--compare", *flags)
        assert outcome.error == "the two sides differ"
        return outcome.data.decode().replace(self.topic, "T").splitlines()

    def assert_equal(self):
        assert self.new.records(committed=False) == self.old.records()
        assert self.mirror("--compare") == "Both sides are equal\n"

    def route(self, patience=60):
        return Route(Connection(self.old.address, patience=patience), Connection(self.new.address), [self.topic])

    @contextmanager
    def following(self, patience=10):
        stop = threading.Event()
        with Mirror(self.route(patience)) as mirror:
            thread = threading.Thread(target=mirror.follow, args=[stop])
            thread.start()
            try:
                yield mirror
                assert thread.is_alive()
            finally:
                stop.set()
                thread.join()
