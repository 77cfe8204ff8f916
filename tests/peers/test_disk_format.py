"""Apache Kafka reads our files, and we read its."""

import random
import re
import time

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from benchmarks.peers.kafka import SMALL_JVM, Kafka, run_tool
from emberlog_broker.log.directory.offline import OfflineDirectory
from tests.support.confluent import consume, create_topic
from tests.support.logs import Bench, decode, stored_headers
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


def test_kafkas_dump_tool_verifies_every_kind_of_file(tmp_path):
    bench, rng = (
        Bench(tmp_path, segment_bytes=4000, index_interval_bytes=200, cleanup_policy="compact"),
        random.Random(2),
    )
    for number in range(400):
        pairs = [(b"%d" % rng.randrange(150), rng.choice([None, b"value"])) for _ in range(rng.randint(1, 4))]
        fields = {"timestamp": bench.now + number + rng.randrange(20), "compression": number % 5}
        if number % 3:
            bench.transact(7, *pairs, **fields)
        else:
            bench.append(*pairs, **fields)
            bench.end(7, committed=number % 2 == 0)
        if number == 200:
            bench.configure(file_delete_delay_ms=0)
            bench.clean()
            bench.maintain()
    batches, aborted = stored_headers(bench.log), bench.log.aborted_transactions(0, 10**6)
    assert bench.log.cleaned_offset
    bench.close()

    files = ",".join(str(file) for file in sorted(bench.folder.glob("0*")) if file.suffix not in (".crc", ".start"))
    output = run_tool("org.apache.kafka.tools.DumpLogSegments", "--deep-iteration", "--files", files)
    lines = output.splitlines()
    assert output.count("isvalid: true") == len(batches)
    assert output.count("lastStableOffset: ") == len(aborted) > 0
    assert any(line.startswith("producerId: 7 producerEpoch: 0") for line in lines)
    for entry in ("offset: ", "timestamp: "):
        assert sum(line.startswith(entry) for line in lines) > 50
    known = ("Dumping ", "Log starting", "baseOffset: ", "| ", "offset: ", "timestamp: ", "version: 0", "producerId: ")
    # The tool lists the gaps that compaction leaves, and counts each file's first offset as following -1.
    gaps = re.findall(r"(?m)^  \d+ is followed by (\d+)$", output)
    assert max(map(int, gaps)) < bench.log.cleaned_offset
    remarks = re.compile(r"SLF4J|Non-consecutive offsets in |  -?\d+ is followed by ")
    assert [line for line in lines if not line.startswith(known) and not remarks.match(line)] == []


def offline_records(path):
    with OfflineDirectory(path) as view:
        topics = view.topics()
        assert "__cluster_metadata" not in topics
        start, stable, _ = view.offsets("t", 0)
        chunk = view.read("t", 0, topics["t"].topic_id, range(start, stable), 2**30, committed=True)
        return [(r.offset, r.value) for r in decode(chunk.batches, chunk.aborted) if r.offset >= start]


def test_kafkas_directory_reads_as_its_consumers_read_it(tmp_path):
    often = {
        "replica.high.watermark.checkpoint.interval.ms": "200",
        "log.flush.start.offset.checkpoint.interval.ms": "200",
    }
    kafka = Kafka(
        tmp_path, {"transaction.state.log.num.partitions": "1", "log.initial.task.delay.ms": "0", **often}, SMALL_JVM
    )
    rng = random.Random(3)
    with kafka:
        create_topic(kafka.address, "t", {"segment.bytes": "1048576"})
        producer = Producer({"bootstrap.servers": kafka.address, "transactional.id": "t", "batch.size": 20_000})
        producer.init_transactions(120)
        for number in range(13):
            producer.begin_transaction()
            for _ in range(100):
                producer.produce("t", rng.randbytes(2000), timestamp=int(time.time()) * 1000)
            producer.flush(60)
            if number < 12:
                (producer.commit_transaction if number % 3 else producer.abort_transaction)(60)
        admin = AdminClient({"bootstrap.servers": kafka.address})
        [deletion] = admin.delete_records([TopicPartition("t", 0, 150)]).values()
        deletion.result()
        expected = [(message.offset(), message.value()) for message in consume(kafka.address, "t")[0]]
        assert len(expected) == 751
        wait_for(lambda: offline_records(kafka.data_directory) == expected)
        del producer, admin
        kafka.process.kill()
    assert offline_records(kafka.data_directory) == expected
    with kafka:
        pass
    assert offline_records(kafka.data_directory) == expected
