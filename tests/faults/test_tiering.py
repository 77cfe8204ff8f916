"""Tiered topics on a real S3 server, behind a link that delays, refuses and cuts requests."""

import shutil

import pytest

from emberlog_common.kafka.connection import Connection
from emberlog_orders import model
from emberlog_registry.server import RegistryThread
from tests.support import source
from tests.support.broker_process import BrokerProcess
from tests.support.commands import Commands
from tests.support.order_job import job, statuses
from tests.support.requests import batch, create, produce
from tests.support.samples import order_sample
from tests.support.tiering import TIERED, flaky_bucket, local_start, tiering
from tests.support.waiting import wait_for
from tests.support.wire import Wire

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def bucket():
    with flaky_bucket() as bucket:
        yield bucket


def test_kills_during_uploads_lose_nothing_and_leave_nothing_behind(tmp_path, bucket):
    written = [b"%04d" % number * 25_000 for number in range(150)]
    with BrokerProcess(tmp_path, tiering(bucket.url)) as broker:
        with Wire(broker.address) as wire:
            create(wire, "t", configs=TIERED | {"segment.bytes": 1_050_000})
        for first in range(0, len(written), 30):
            before = bucket.names()
            with Wire(broker.address) as wire:
                assert {produce(wire, "t", batch(one)).error_code for one in written[first : first + 30]} == {0}
            wait_for(lambda before=before: bucket.names() != before)
            broker.kill()
            broker.start()
        with Wire(broker.address) as wire:
            wait_for(lambda: local_start(wire, "t") == 140)
        for direct in (False, True):
            assert [row["value"] for row in source.read(broker.address, subscribe="t", directReads=direct)] == written
        wait_for(lambda: len(bucket.names()) == 2 * 14)
        commands = Commands(broker.address)
        commands.run("topic", "trim", "t", "--before", 100)
        wait_for(lambda: len(bucket.names()) == 2 * 4)
        commands.run("topic", "delete", "t")
        wait_for(lambda: not bucket.names())
        assert "Traceback" not in broker.output.read_text()
    assert set(bucket.link.harms) == {"delay", "refusal", "cut"}


def test_the_order_job_is_rebuilt_from_the_store(tmp_path, bucket):
    sample, checkpoint = order_sample("generated", tmp_path, 2000), tmp_path / "checkpoint"
    header, *lines = sample.files[0].read_text().splitlines(keepends=True)
    middle = lines[len(lines) * 3 // 4].partition(",")[0]
    cut = next(number for number, line in enumerate(lines) if line.startswith(f"{middle},"))
    for name, some in (("early.csv", lines[:cut]), ("late.csv", lines[cut:])):
        (tmp_path / name).write_text(header + "".join(some))
    with BrokerProcess(tmp_path, tiering(bucket.url)) as broker, RegistryThread(Connection(broker.address)) as registry:
        commands = Commands(broker.address)
        stack = ["--bootstrap-servers", broker.address, "--registry-url", registry.url]

        def run_job():
            with job(tmp_path, stack, checkpoint, 10_000) as running:
                assert running.wait(250) == 0, (tmp_path / "job.txt").read_text()

        def is_all_remote(topic):
            rows = commands.json("topic", "describe", topic)["partitions"]
            return all(row["local_start_offset"] == row["high_watermark"] for row in rows)

        commands.run("orders", "load", tmp_path / "early.csv", "--stock", sample.stock, *stack)
        run_job()
        for topic in (model.ORDERS, model.INVENTORY):
            commands.run(
                "topic", "config", topic, "--set", "remote.storage.enable=true", "--set", "local.retention.ms=0"
            )
            wait_for(lambda topic=topic: is_all_remote(topic))
        commands.run("orders", "load", tmp_path / "late.csv", *stack)
        shutil.rmtree(checkpoint)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("EMBERLOG_REBUILD", "true")
            run_job()
        assert statuses(broker.address, registry.url) == sample.expected()
