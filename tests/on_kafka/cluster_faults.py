"""An App's commits on three Kafka nodes that are killed in turn and compact all the time. `make soak` runs it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from benchmarks.peers.kafka import SMALL_JVM, KafkaCluster
from emberlog import EmberlogError
from emberlog_pipelines.runtime import commits
from tests.support.commands import Commands
from tests.support.kafka_job import Job
from tests.support.waiting import wait_for

SETTINGS = {
    "min.insync.replicas": 2,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 3,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 3000,
    "log.cleaner.backoff.ms": 200,
}
ALWAYS_COMPACTING = {"segment.ms": "200", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "1000"}


def test_each_batch_is_published_once(tmp_path, monkeypatch):
    monkeypatch.setattr(commits, "SETTINGS", commits.SETTINGS | ALWAYS_COMPACTING)
    with KafkaCluster(tmp_path, SETTINGS, SMALL_JVM) as kafka, ThreadPoolExecutor(1) as background:
        wait_for(lambda: Commands(kafka.bootstrap_servers).run("cluster", "status").count(" up ") == 3)
        job, enough, published = Job(kafka.bootstrap_servers, "job", monkeypatch), threading.Event(), []
        job.start_driver()
        job.publish(quiet := job.start_query("quiet"), 0, "quiet")

        def publish():
            while not enough.is_set():
                with suppress(EmberlogError):
                    for _ in range(2):  # the second is a replay
                        job.publish(job.start_query(), len(published), str(len(published)))
                    published.append(str(len(published)))

        def wait_for_batches():
            wanted = len(published) + 20
            wait_for(lambda: len(published) >= wanted or (publishing.done() and publishing.result()), 120)

        publishing = background.submit(publish)
        try:
            for node in kafka.nodes.values():
                wait_for_batches()
                node.kill()
                wait_for_batches()
                node.start()
                node.wait_until_serving()
                Commands(kafka.bootstrap_servers).run("cluster", "status", "--wait", 60)
        finally:
            enough.set()
        publishing.result()
        job.publish(quiet, 0, "quiet")
        job.publish(job.start_query(), len(published), "last")
        assert job.seen()[:-1] == ["quiet", *published]
