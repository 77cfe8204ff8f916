"""Three brokers of the release become this version's, one at a time and under load, by the manual's steps.

Building the release takes minutes and needs git's history. So pytest finds this file only by name, as in `make soak`.
"""

import sys
from itertools import count

import pytest

from benchmarks.peers.installs import release
from emberlog_broker.log.directory.identity import read_properties
from tests.faults.test_cluster_faults import check
from tests.support import faults
from tests.support.cluster import Cluster
from tests.support.commands import Commands
from tests.support.requests import batch, create, fetch, produce, values
from tests.support.waiting import wait_for
from tests.support.wire import Wire
from tests.support.workload import Workload

SETTINGS = {
    "log.segment.bytes": 4096,
    "log.cleaner.backoff.ms": 100,
    "leader.imbalance.check.interval.seconds": 1,  # so that each version leads, and follows the other
}


class ReleasedCluster(Cluster):
    @property
    def python(self):
        return str(release() / ".venv" / "bin" / "python")


def leave_legal_gaps(cluster):
    """Compaction and DeleteRecords leave gaps, which the new version must not take for damage."""
    with Wire(cluster[1].address) as wire:
        create(wire, "compacted", configs={"cleanup.policy": "compact", "segment.bytes": 300})
        create(wire, "trimmed", configs={"segment.bytes": 300})
    for topic in ("compacted", "trimmed"):
        with Wire(cluster.leader(topic).address) as wire:
            for number in range(30):
                records = batch(b"%d" % number, key=b"%d" % min(number, 1))
                wait_for(lambda topic=topic, records=records: produce(wire, topic, records).error_code == 0)
    with Wire(cluster.leader("trimmed").address) as wire:
        topics = [{"name": "trimmed", "partitions": [{"partition_index": 0, "offset": 13}]}]
        answer = wire.call("delete_records", 2, {"topics": topics, "timeout": 60_000})
        assert answer.topics[0].partitions[0].low_watermark == 13
    with Wire(cluster.leader("compacted").address) as wire:
        wait_for(lambda: b"1" not in values(fetch(wire, "compacted", 1)))


@pytest.mark.parametrize("end", [faults.stop, faults.kill])
def test_a_cluster_of_the_release_is_upgraded_one_broker_at_a_time(tmp_path, end):
    with ReleasedCluster(tmp_path, settings=SETTINGS) as cluster:
        commands, topics = Commands(cluster.bootstrap_servers), (f"new-{number}" for number in count())
        assert not any("emberlog.crc32c" in read_properties(member.data) for member in cluster)  # the release wrote it
        leave_legal_gaps(cluster)

        def replace(member, python):
            commands.run("cluster", "status", "--wait", 120)
            with end(cluster, member):
                workload.wait_for_progress()
                commands.run("verify", member.data)
                if python != sys.executable:
                    for file in [*member.data.rglob("*.crc"), *member.data.rglob("*.start")]:
                        file.unlink()
                member.python = python
            commands.run("cluster", "status", "--wait", 120)
            wait_for(lambda: member.node_id in {cluster.partition("left", index).leader_id for index in range(3)})
            with Wire(member.address) as wire:
                create(wire, next(topics))  # the other version has to read what this one writes to ZooKeeper
            for _ in range(5):
                workload.wait_for_progress()

        with Workload(cluster.bootstrap_servers) as workload:
            for _ in range(10):
                workload.wait_for_progress()
            controller = cluster.controller()
            first, second = (member for member in cluster if member is not controller)
            replace(first, sys.executable)
            replace(second, sys.executable)
            replace(controller, cluster.python)  # it comes back under a controller of the new version
            replace(first, cluster.python)  # an upgrade can be undone
            replace(first, sys.executable)
            replace(controller, sys.executable)
        if end is faults.stop:
            assert workload.errors == []
        with Wire(cluster.leader("trimmed").address) as wire:
            assert values(fetch(wire, "trimmed", 13))[0] == b"13"
        with Wire(cluster.leader("compacted").address) as wire:
            assert [values(fetch(wire, "compacted", offset))[0] for offset in (0, 29)] == [b"0", b"29"]
            deleted = wire.call("delete_topics", 5, {"topic_names": ["compacted", "trimmed"], "timeout": 60_000})
            assert [topic.error_code for topic in deleted.responses] == [0, 0]  # replicas clean at their own pace
        log = check(cluster, workload)
        for member in cluster:
            member.stop()
            commands.run("verify", member.data)
            assert [line for line in member.log.read_text().splitlines() if "ERROR" in line or "damage" in line] == []
    print(f"{len(log)} records, {len(workload.history.reads)} reads", workload.history.tally(), workload.errors)
