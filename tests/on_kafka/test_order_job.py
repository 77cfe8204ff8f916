"""The order job on a secured Apache Kafka, with the manual's rights, while its driver and its workers are killed."""

import os
import random
import shlex
import sys
from collections import Counter
from contextlib import ExitStack, suppress

import psutil
import pytest

from emberlog_common.kafka.client.cluster import Cluster, TopicPartition
from emberlog_common.kafka.client.reading import LATEST, list_offsets
from emberlog_common.kafka.connection import VARIABLE, Connection
from emberlog_orders import model
from emberlog_orders.application import NAME
from emberlog_pipelines import schemas
from tests.faults.killing import ROUNDS, kill_a_worker
from tests.support.avro import unframe
from tests.support.clients import documented_rights, write_properties
from tests.support.confluent import consume
from tests.support.processes import EMBERLOG, QUICK_JVM, ROOT, Family, run
from tests.support.samples import ORDER_KINDS, order_sample
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300 + 60 * ROUNDS)]

KILLS = ROUNDS // 3  # of the driver, and as many of a worker
GUARANTEE = os.environ.get("EMBERLOG_GUARANTEE", "exactly_once")
STATUSES = TopicPartition(model.STATUS, 0)


def test_no_status_is_lost_or_repeated(broker, registry, tmp_path):
    sample, rng = order_sample(ORDER_KINDS[-1], tmp_path), random.Random(1)
    expected, addresses = sample.expected(), ["-b", broker.address, "--registry-url", registry.url]
    client = write_properties(tmp_path / "client", broker.add_user("orders") | {"schema.registry.url": registry.url})
    for line in documented_rights("orders"):
        broker.commands.run(*shlex.split(line))
    run([*EMBERLOG, "orders", "load", *sample.files, "--stock", sample.stock, *addresses], tmp_path)

    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster(Connection(broker.address)))

        def start():
            submit = [*EMBERLOG, "submit", "--master", "local[2,2]", "--driver-java-options", QUICK_JVM]
            size = len(expected) // (3 + 4 * KILLS)
            command = [*submit, ROOT / "jobs/order_validation.py", "--once", "--max-offsets-per-trigger", size]
            variables = {VARIABLE: str(client), "EMBERLOG_BUCKETS": "2", "PYSPARK_PYTHON": sys.executable}
            return stack.enter_context(Family(command, tmp_path, EMBERLOG_GUARANTEE=GUARANTEE, **variables))

        def end(committed):
            assert job.process.poll() is None, job.output[-5000:]
            return cluster.retrying(lambda: list_offsets(cluster, {STATUSES: LATEST}, committed))[STATUSES]

        def wait_for_a_transaction():
            """Returns as soon as a batch has statuses in the log, which is mostly before it commits."""
            before = end(committed=False)
            wait_for(lambda: end(committed=False) > before + 1, 250)

        job = start()
        for _ in range(KILLS):
            wait_for_a_transaction()
            assert kill_a_worker(job, rng)
            members = job.members()
            wait_for_a_transaction()
            for process in members:
                with suppress(psutil.Error):
                    process.kill()
            job.kill()
            job = start()
        job.finish()

    statuses = [unframe(schemas.STATUS, each.value()) for each in consume(broker.address, model.STATUS)[0]]
    found = Counter(
        (each["id"], each["status"], "+".join(f["check"] for f in each["failed_checks"])) for each in statuses
    )
    verdicts = Counter(each.key().decode() for each in consume(broker.address, model.VALIDATIONS)[0])
    assert sorted(map(list, found)) == expected
    assert verdicts.keys() == {id for id, *_ in expected}
    if GUARANTEE == "exactly_once":
        assert (set(found.values()), set(verdicts.values())) == ({1}, {3})
    assert broker.commands.json("group", "describe", NAME)["total_lag"] == 0
