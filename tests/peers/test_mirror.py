"""Moving from Apache Kafka to three brokers, under load, while the mirror and a broker are killed."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest

from benchmarks.peers.kafka import run_tool
from emberlog_common.kafka.records.batch import iter_headers
from tests.support.cluster import Cluster
from tests.support.commands import Commands
from tests.support.mirroring import CODECS, Side, consumer, read, seen
from tests.support.processes import EMBERLOG, Family
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

COMPACTION = ("cleanup.policy=compact", "segment.ms=100", "min.cleanable.dirty.ratio=0")
COMPACTED, TRANSACTIONAL, COMPRESSED = TOPICS = ("mirror-compacted", "mirror-transactional", "mirror-compressed")
CHOSEN = [f"--topic={name}" for name in TOPICS]
PARTITIONS = (0, 1)


class Writers:
    def __init__(self, address):
        self._side = side = Side(address, "")
        self._plain = [side.producer(**{"compression.type": codec, "enable.idempotence": True}) for codec in CODECS]
        self._atomic = side.producer(**{"transactional.id": "mirror", "compression.type": "lz4"})
        self._atomic.init_transactions()
        self._rounds = count()

    def write(self):
        """Every third transaction is aborted. Most keys come again, so compaction thins batches and removes some."""
        number = next(self._rounds)
        plain, aborts = self._plain[number % len(CODECS)], number % 3 == 1
        self._atomic.begin_transaction()
        for index in range(40):
            fields = {"partition": index % 2, "headers": [("round", str(number)), ("none", None)]}
            value, key = f"{number} {index} " * 20, f"{number}" if index == 7 else f"key {index}"
            plain.produce(COMPRESSED, value, **fields)
            plain.produce(COMPACTED, None if index == 9 else value, key, **fields)
            for topic in (TRANSACTIONAL, COMPACTED):
                self._atomic.produce(topic, "aborted" if aborts else value, f"atomic {key}", **fields)
        assert plain.flush(60) == self._atomic.flush(60) == 0
        (self._atomic.abort_transaction if aborts else self._atomic.commit_transaction)()

    @contextmanager
    def running(self):
        def keep_writing():
            while not stop.wait(0.02):
                self.write()

        stop = threading.Event()
        with ThreadPoolExecutor(1) as thread:
            writing = thread.submit(keep_writing)
            try:
                yield
            finally:
                stop.set()
                writing.result()
        self._side.producer(**{"transactional.id": "mirror"}).init_transactions()  # which waits for the last markers


def consume(address, wanted):
    """Joins the group, commits after so many records, and leaves."""
    with consumer(address, "mirror-readers", **{"auto.offset.reset": "earliest"}) as reader:
        reader.subscribe([TRANSACTIONAL])
        messages = [reader.poll(60) for _ in range(wanted)]
        reader.commit(asynchronous=False)
        return [(message.partition(), *seen(message)) for message in messages]


def latest(records):
    return {record[2]: record for record in records}


def stored(member, topic):
    return [b"".join(map(Path.read_bytes, sorted(member.data.glob(f"{topic}-{at}/*.log")))) for at in PARTITIONS]


def printed_by_java(address, records):
    fields = [f"--formatter-property=print.{name}=true" for name in ("partition", "offset", "timestamp", "headers")]
    chosen = ["--bootstrap-server", address, "--topic", TRANSACTIONAL, "--from-beginning", "--max-messages", records]
    main = "org.apache.kafka.tools.consumer.ConsoleConsumer"
    lines = run_tool(main, *chosen, "--isolation-level", "read_committed", *fields).splitlines()
    return sorted(line for line in lines if line.startswith("CreateTime"))


def test_a_mirror_killed_twice_under_load_is_equal_and_a_group_goes_on(kafka, tmp_path):
    for topic in TOPICS:
        Side(kafka.address, topic).create(*COMPACTION * (topic == COMPACTED), partitions=len(PARTITIONS))
    writers = Writers(kafka.address)
    writers.write()
    wait_for(lambda: writers.write() or read(kafka.address, COMPACTED)[0][0] > 0)  # Kafka has begun to compact

    with Cluster(tmp_path) as cluster:
        new, command = Commands(cluster.bootstrap_servers), ["mirror", "--from", kafka.address, *CHOSEN]

        def compressed_lag():
            return min(row["lag"] for row in new.json(*command, "--status") if row["topic"] == COMPRESSED)

        def copied():
            return sum(row["copied_end"] or 0 for row in new.json(*command, "--status"))

        def wait_for_progress(mirror):
            goal = copied() + 2000
            wait_for(lambda: copied() > goal or mirror.process.poll() is not None)
            assert mirror.process.poll() is None, mirror.output

        follow = [*EMBERLOG, *command, "-b", cluster.bootstrap_servers]
        with writers.running():
            for _ in range(2):
                with Family(follow, tmp_path) as mirror:  # which is killed at the end
                    wait_for_progress(mirror)
            before_moving = consume(kafka.address, 333)
            wait_for(lambda: compressed_lag() > 100)  # so that the replicas must all start again, inside a batch
            Commands(kafka.address).run("topic", "trim", COMPRESSED, "-p", 1, "--before", -3)
            with Family(follow, tmp_path) as mirror:
                wait_for_progress(mirror)
                (leader := cluster.leader(TRANSACTIONAL)).kill()
                wait_for_progress(mirror)
                leader.start()
                wait_for_progress(mirror)
                mirror.press_ctrl_c()
                assert f"of {COMPRESSED}-1 before they were copied" in mirror.finish()
        assert new.run(*command, "--cut-over") == f"Cut over: {', '.join(sorted(TOPICS))}\n"
        assert new.run(*command, "--compare") == "Both sides are equal\n"

        for at in PARTITIONS:
            for topic, view in ((COMPRESSED, list), (TRANSACTIONAL, list), (COMPACTED, latest)):
                copy = read(new.address, topic, at, "read_uncommitted")
                assert view(copy) == view(read(kafka.address, topic, at))
                assert b"aborted" not in {record[3] for record in copy}
        everything = [(at, *record) for at in PARTITIONS for record in read(kafka.address, TRANSACTIONAL, at)]
        assert sorted(before_moving + consume(new.address, len(everything) - 333)) == everything
        from_java = printed_by_java(new.address, len(everything))
        assert len(from_java) == len(everything)
        assert from_java == printed_by_java(kafka.address, len(everything))

        cluster.wait_until_in_sync()
        for member in cluster:
            member.kill()
    for member in cluster:
        new.run("verify", member.data)
        for topic in (TRANSACTIONAL, COMPRESSED):
            assert stored(member, topic) == stored(cluster[1], topic)
    assert {header.compression for _, header in iter_headers(stored(cluster[1], COMPRESSED)[0])} == set(range(5))


def test_kafka_is_refused_as_a_target(kafka, emberlog):
    assert "can't hold a mirror" in Commands(kafka.address).failure("mirror", "--from", emberlog.address, "--once")
