"""Replicas of a tiered partition share one history in the store."""

import asyncio
import threading

import pytest

from emberlog_broker.remote import ranges
from emberlog_broker.remote.uploads import upload_of
from tests.support import source
from tests.support.disks import flip
from tests.support.requests import batch
from tests.support.tiering import TIERED, local_start, tiering, value
from tests.support.waiting import wait_for


class Tiered:
    """The topic "t", which broker 1 leads at first. A segment holds five records."""

    def __init__(self, brokers, store):
        self.brokers, self.store, self.written = brokers, store, []
        store.mkdir()
        brokers.settings |= tiering(store.as_uri()) | {"log.scrub.interval.ms": 20}
        brokers.start(1, 2, 3)
        brokers.create("t", [1, 2, 3], configs=TIERED | {"segment.bytes": 900})

    def fill(self, leader, count):
        for _ in range(count):
            self.written.append(value(len(self.written)))
            assert self.brokers.produce(leader, "t", batch(self.written[-1])).error_code == 0

    def wait_until_remote(self, leader, offset):
        with self.brokers.wire(leader) as wire:
            wait_for(lambda: local_start(wire, "t") >= offset)

    def read(self):
        return [row["value"] for row in source.read(self.brokers.addresses, subscribe="t")]

    def uploads(self):
        found = (upload_of(str(path)) for path in self.store.glob("*/*/0/v1/indexes/*.json"))
        return sorted((upload.start, upload.end) for upload in found)


@pytest.fixture
def tiered(brokers, tmp_path):
    return Tiered(brokers, tmp_path / "store")


def test_a_new_replica_copies_only_the_tail_and_then_leads_the_whole(brokers, tiered):
    brokers.stop(2)
    tiered.fill(1, 22)
    tiered.wait_until_remote(1, 20)
    brokers.start(2)
    brokers.wait_for_state("t", 1, {1, 2, 3})
    assert brokers.stored(2, "t") == brokers.stored(1, "t")
    assert len(brokers.stored(2, "t")) == 2 * 170
    brokers.stop(1)
    brokers.wait_for_state("t", 2, {2, 3})
    tiered.fill(2, 4)
    tiered.wait_until_remote(2, 25)
    assert (tiered.read(), tiered.uploads()) == (tiered.written, [(start, start + 5) for start in range(0, 25, 5)])
    brokers.call(2, "delete_topics", 5, {"topic_names": ["t"], "timeout": 60_000})
    wait_for(lambda: not any(tiered.store.iterdir()))


def test_the_upload_of_a_former_leader_never_counts(brokers, tiered, monkeypatch):
    add_upload, is_held, may_go_on, outcomes = ranges.add_upload, threading.Event(), threading.Event(), []

    async def late(controller, partition, upload):
        await asyncio.to_thread(may_go_on.wait)
        outcomes.extend(await asyncio.gather(add_upload(controller, partition, upload), return_exceptions=True))

    async def held_on_broker_1(controller, partition, upload):
        if controller.metadata.node_id != 1:
            return await add_upload(controller, partition, upload)
        is_held.set()
        return await asyncio.shield(late(controller, partition, upload))

    monkeypatch.setattr(ranges, "add_upload", held_on_broker_1)
    try:
        tiered.fill(1, 6)
        assert is_held.wait(60)
        moved = [{"name": "t", "partitions": [{"partition_index": 0, "replicas": [2, 3]}]}]
        brokers.call(1, "alter_partition_reassignments", 0, {"timeout": 60_000, "topics": moved})
        brokers.wait_for_state("t", 2, {2, 3})
        tiered.wait_until_remote(2, 5)
    finally:
        may_go_on.set()
    assert "not_leader_or_follower" in repr(wait_for(lambda: outcomes)[0].code)
    wait_for(lambda: tiered.uploads() == [(0, 5)])
    assert tiered.read() == tiered.written


def test_damage_is_repaired_and_never_uploaded(brokers, tiered):
    tiered.store.rmdir()
    tiered.fill(1, 11)
    flip(min((brokers.directory / "1/t-0").glob("*.log")), 100)
    tiered.store.mkdir()
    wait_for(lambda: tiered.uploads() == [(0, 5), (5, 10)])
    wait_for(lambda: {len(brokers.stored(node_id, "t")) for node_id in (1, 2, 3)} == {170})
    assert tiered.read() == tiered.written
