"""Three broker processes under load. EMBERLOG_FAULTS=100 makes the long run, and EMBERLOG_FAULT_SEED varies it."""

import os
import random
import time
from collections import Counter
from itertools import pairwise

import pytest

from emberlog_broker.remote.uploads import upload_of
from emberlog_common.kafka.connection import Connection
from emberlog_registry.client import RegistryClient
from emberlog_registry.server import RegistryThread
from tests.support import faults
from tests.support.cluster import Cluster
from tests.support.commands import Commands
from tests.support.history import violations
from tests.support.logs import decode
from tests.support.tiering import TIERED, flaky_bucket, tiering
from tests.support.waiting import wait_for
from tests.support.workload import Workload

pytestmark = pytest.mark.slow

FAULTS = int(os.environ.get("EMBERLOG_FAULTS", "7"))
SEED = int(os.environ.get("EMBERLOG_FAULT_SEED", "1"))
SETTINGS = {
    "zookeeper.session.timeout.ms": 3000,
    "replica.lag.time.max.ms": 3000,
    "replica.socket.timeout.ms": 3000,
    "leader.imbalance.check.interval.seconds": 3,
    "log.segment.bytes": 2**20,
    "log.scrub.interval.ms": 1000,
}
TIERED_TOPIC = "right"


def schedule(chance):
    """The essential kinds first, so that a short run has each of them."""
    kinds = [*faults.ESSENTIAL]
    while len(kinds) < FAULTS:
        kinds += chance.sample(faults.ALL, len(faults.ALL))
    return kinds[:FAULTS]


def stored_log(folder):
    try:
        stored = b"".join(path.read_bytes() for path in sorted(folder.glob("*.log")))
    except FileNotFoundError:  # a segment has just left the disk
        return stored_log(folder)
    if folder.name.startswith("__"):  # each replica compacts a coordinator's log at a moment of its own
        return frozenset({record.key: record for record in decode(stored)}.values())
    return stored


def stored_logs(member):
    folders = (folder for folder in member.data.iterdir() if folder.name.rpartition("-")[2].isdecimal())
    return {folder.name: stored_log(folder) for folder in folders}


def are_equal(name, logs):
    if name.startswith(TIERED_TOPIC) and None not in logs:  # each replica keeps a tail of its own length
        return all(max(logs, key=len).endswith(log) and log for log in logs)
    return len(set(logs)) == 1


def unequal_replicas(cluster):
    logs = [stored_logs(member) for member in cluster]
    assert logs[0]
    return [name for name in set().union(*logs) if not are_equal(name, [log.get(name) for log in logs])]


def has_garbage(names):
    """Whether an upload lacks its index, or does not begin where the one before it ends."""
    uploads = sorted({(name.partition("/v1/")[0], upload_of(name)) for name in names})
    overlap = any(a[0] == b[0] and a[1].end != b[1].start for a, b in pairwise(uploads))
    return overlap or len(uploads) != sum(name.endswith(".json") for name in names)


def check(cluster, workload):
    cluster.wait_until_in_sync()
    log = workload.final_log()
    assert violations(workload.history, log)[:10] == []
    numbers = [int(read.value.split(b"-")[1]) for read in log if read.value.startswith(b"transaction")]
    assert workload.bookmark() == max(numbers)
    deadline = time.monotonic() + 30  # the coordinators' last records may be on their way
    while unequal := unequal_replicas(cluster):
        assert time.monotonic() < deadline, unequal
        time.sleep(0.2)
    assert [member.node_id for member in cluster if "Traceback" in member.log.read_text()] == []
    return log


@pytest.mark.timeout(300 + 60 * FAULTS)
def test_no_fault_loses_repeats_or_tears_anything(tmp_path):
    chance = random.Random(SEED)
    kinds = schedule(chance)
    tiered = {TIERED_TOPIC: TIERED | {"segment.bytes": "8000", "local.retention.bytes": "8000"}}
    with (
        flaky_bucket() as bucket,
        Cluster(tmp_path, settings=SETTINGS | tiering(bucket.url, interval_ms=250), links=True) as cluster,
    ):
        with Workload(cluster.bootstrap_servers, SEED, tiered) as workload:
            workload.wait_for_progress()
            for number, fault in enumerate(kinds, start=1):
                victim = cluster[chance.randint(1, 3)]
                # Past the session's end for the essential ones, and on either side of it for the rest.
                seconds = 5 if number <= len(faults.ESSENTIAL) else chance.triangular(0, 6, 0)
                print(
                    f"{time.strftime('%X')} fault {number}: {fault.__name__}, broker {victim.node_id}, {seconds:.1f} s"
                )
                with fault(cluster, victim):
                    time.sleep(seconds)
                if chance.random() < 0.7:  # otherwise the next fault strikes during the recovery
                    workload.wait_for_progress()
            workload.wait_for_progress()
        log = check(cluster, workload)
        for row in Commands(cluster.bootstrap_servers).json("topic", "describe", TIERED_TOPIC)["partitions"]:
            assert row["log_start_offset"] == 0 < row["local_start_offset"]
        bucket.link.share = 0
        wait_for(lambda: not has_garbage(bucket.names()))
    print(dict(Counter(fault.__name__ for fault in kinds)), workload.history.tally(), sep="\n")
    print(f"{len(log)} records, {len(workload.history.reads)} reads; errors shown: {Counter(workload.errors)}")


def test_a_rolling_restart_shows_the_application_no_error(tmp_path):
    with Cluster(tmp_path) as cluster, RegistryThread(Connection(cluster.bootstrap_servers)) as registry:
        client, ids = RegistryClient(registry.connection, patience=0), []

        def register():
            ids.append(client.register(f"s{len(ids)}", f'{{"type": "fixed", "name": "f", "size": {len(ids) + 1}}}'))

        with Workload(cluster.bootstrap_servers) as workload:
            workload.wait_for_progress()
            for member in cluster:
                with faults.stop(cluster, member):
                    register()
                    workload.wait_for_progress()
                Commands(cluster.bootstrap_servers).run("cluster", "status", "--wait", 120)
                register()
        assert workload.errors == []
        check(cluster, workload)
        with faults.kill(cluster, cluster.leader("_schemas")):
            register()
        assert [client.latest(f"s{number}").id for number in range(len(ids))] == ids == sorted(set(ids))


def test_a_broker_is_added_and_another_drained_while_traffic_flows(tmp_path):
    with Cluster(tmp_path) as cluster:
        commands = Commands(cluster.bootstrap_servers)

        def replicas():
            return {one["id"]: one["replicas"] for one in commands.json("cluster", "status", "--wait", 120)["brokers"]}

        with Workload(cluster.bootstrap_servers) as workload:
            workload.wait_for_progress()
            assert "add a broker first" in commands.failure("cluster", "drain", 1)
            cluster.add()
            wait_for(lambda: 4 in replicas())
            assert commands.json("cluster", "rebalance", "--dry-run")
            assert replicas() == {1: 12, 2: 12, 3: 12, 4: 0}
            commands.run("cluster", "rebalance")
            assert replicas() == {1: 9, 2: 9, 3: 9, 4: 9}
            commands.run("cluster", "drain", 1)
            assert replicas() == {1: 0, 2: 12, 3: 12, 4: 12}
            cluster.members.pop(1).stop()
            workload.wait_for_progress()
        assert workload.errors == []
        check(cluster, workload)
