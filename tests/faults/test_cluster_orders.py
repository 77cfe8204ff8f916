"""The order job on three brokers whose leaders are killed, and again from a backup taken in mid-stream."""

import shutil

import pytest

from emberlog import LocalStack
from emberlog_common.kafka.connection import Connection
from emberlog_orders import model
from emberlog_registry.server import RegistryThread
from tests.support import faults
from tests.support.cluster import Cluster
from tests.support.commands import Commands
from tests.support.order_job import job, statuses
from tests.support.samples import ORDER_KINDS, order_sample
from tests.support.waiting import wait_for

BATCH = 250

pytestmark = pytest.mark.slow


@pytest.mark.timeout(900)
def test_the_verdicts_survive_killed_leaders_and_a_restore(tmp_path):
    sample = order_sample(ORDER_KINDS[-1], tmp_path)
    expected = sample.expected()
    checkpoint, restored = tmp_path / "checkpoints" / "orders", tmp_path / "restored"
    with Cluster(tmp_path) as cluster, RegistryThread(Connection(cluster.bootstrap_servers)) as registry:
        commands, servers = Commands(cluster.bootstrap_servers), cluster.bootstrap_servers
        stack = ["--bootstrap-servers", servers, "--registry-url", registry.url]
        commands.run("orders", "load", *sample.files, "--stock", sample.stock, *stack)
        with job(tmp_path, stack, checkpoint, BATCH) as running:

            def wait_for_batch(number):
                wait_for(lambda: any(checkpoint.rglob(f"commits/{number}")) or running.poll() is not None, 300)
                assert running.poll() is None, (tmp_path / "job.txt").read_text()

            first_orders = len(sample.stock.read_text().splitlines()) // BATCH  # the stock is read first
            wait_for_batch(first_orders)
            with faults.kill(cluster, first := cluster.leader(model.STATUS)):
                wait_for_batch(first_orders + 2)
                commands.run("backup", tmp_path / "backup", "--checkpoints", checkpoint)
            for member in (member for member in cluster if member is not first):
                cluster.wait_until_in_sync()
                done = len(list(checkpoint.rglob("commits/[0-9]*")))
                with faults.kill(cluster, member):
                    wait_for_batch(done)
            assert running.wait(300) == 0, (tmp_path / "job.txt").read_text()
        assert statuses(servers, registry.url) == expected

    commands.run("restore", tmp_path / "backup", "--data-dir", restored)
    with LocalStack(restored) as single:
        stack = ["--bootstrap-servers", single.bootstrap_servers, "--registry-url", single.registry_url]
        assert 0 < len(statuses(single.bootstrap_servers, single.registry_url)) < len(expected)
        ahead = shutil.copytree(checkpoint, tmp_path / "ahead")
        # As if it had been copied with its last batch under way.
        last = max(ahead.rglob("commits/[0-9]*"), key=lambda path: int(path.name))
        last.unlink()
        last.with_name(f".{last.name}.crc").unlink(missing_ok=True)
        with job(tmp_path, stack, ahead, 10_000) as running:
            assert running.wait(300) == 1
            assert "checkpoint is ahead" in (tmp_path / "job.txt").read_text()
        with job(tmp_path, stack, restored / "checkpoints" / "orders", 10_000) as running:
            assert running.wait(300) == 0, (tmp_path / "job.txt").read_text()
        assert statuses(single.bootstrap_servers, single.registry_url) == expected
