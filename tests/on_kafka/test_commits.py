"""An App's commits on Kafka, cut short at each step."""

import uuid

import pytest

from emberlog import EmberlogError
from emberlog_common.kafka.client.cluster import Cluster
from emberlog_common.kafka.client.errors import BrokerUnavailableError
from emberlog_common.kafka.client.transactions import Transaction
from emberlog_common.kafka.connection import Connection
from emberlog_pipelines.runtime.commits import Commits, transactional_id
from tests.support.kafka_job import Job

pytestmark = pytest.mark.slow


@pytest.fixture
def job(broker, topic, monkeypatch):
    return Job(broker.address, topic, monkeypatch)


def test_a_batch_appears_whole_at_its_commit_and_once_however_often_it_is_tried(job):
    writer = job.start_driver()
    job.write(writer, 0, "of a killed worker")
    written = job.write(writer, 0, "a", "b")
    assert job.seen() == job.seen(job.history) == []
    writer.commit(written, 0)
    assert job.seen() == ["a", "b"]

    writer = job.start_driver()  # killed after the commit, before Spark had recorded it
    job.publish(writer, 0, "a", "b")
    job.write(writer, 1, "of a killed driver")
    job.publish(job.start_driver(), 1, "c")
    assert (job.seen(), job.seen(job.history)) == (["a", "b", "c"], ["note 0", "note 1"])


def test_an_old_driver_can_publish_nothing(job):
    old, old_driver = job.start_driver(), job.driver
    written = job.write(old, 0, "old")
    new = job.start_driver()
    with pytest.raises(EmberlogError, match=r"fenced|epoch"):
        old.commit(written, 0)
    with pytest.raises(EmberlogError, match="batch 1 is fenced"):
        job.publish(old, 1, "old")
    with pytest.raises(EmberlogError, match="so this one is fenced"):
        old_driver.open_sink("validation")
    job.publish(new, 0, "new")
    assert job.seen() == ["new"]


def test_a_new_driver_ends_the_transaction_of_a_query_that_it_no_longer_has(job):
    job.start_driver()
    job.write(job.start_query("writes/gone"), 0, "left open")
    job.publish(job.start_driver(), 0, "a")
    assert job.seen() == ["a"]


def test_a_restart_gives_way_to_a_query_whose_commit_was_cut_short(job, broker, monkeypatch):
    job.start_driver()
    with monkeypatch.context() as outage:
        outage.setattr(Transaction, "commit", lambda *_: None)
        job.start_query("writes/other")
    with (
        Cluster(Connection(broker.address, patience=1)) as cluster,
        pytest.raises(BrokerUnavailableError, match="another query has left a transaction open"),
    ):
        Commits(cluster, job.name).start_run(transactional_id(job.name, "validation"), "run", lambda: None)
    job.start_query("writes/other")
    job.publish(job.start_query(), 0, "a")
    assert job.seen() == ["a"]


def test_an_old_checkpoint_is_refused_and_a_new_one_counts_from_the_start(job):
    writer = job.start_driver()
    for batch in range(2):
        job.publish(writer, batch, str(batch))
    with pytest.raises(EmberlogError, match=r"the checkpoint is at batch 0, but the log already holds .* batch 1"):
        job.publish(job.start_driver(), 0, "again")
    job.checkpoint = str(uuid.uuid4())
    job.publish(job.start_driver(), 0, "rebuilt")
    assert job.seen() == ["0", "1", "rebuilt"]


def test_at_least_once_notes_a_batch_only_when_all_of_it_is_written(job):
    writer = job.start_driver("at_least_once")
    job.write(writer, 0, "a")
    assert (job.seen(), job.seen(job.history)) == (["a"], [])
    job.publish(writer, 0, "a", "b")
    assert (job.seen(), job.seen(job.history)) == (["a", "a", "b"], ["note 0"])
