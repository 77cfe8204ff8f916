"""Kills the driver, a Python worker or the broker at random moments. EMBERLOG_KILL_ROUNDS=30 is the long run.

The job starts in another shape than the one under test, and is also killed while it moves its state.
"""

import random
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from confluent_kafka import Producer

from emberlog import App
from emberlog.testing import Harness
from emberlog_common.kafka.connection import Connection
from emberlog_orders import model
from emberlog_orders.application import NAME, validate_orders
from emberlog_orders.fraud import Fraud
from emberlog_orders.generator import generate
from emberlog_orders.inventory import Inventory
from emberlog_orders.publishing import publish_orders, publish_stock
from emberlog_orders.schemas import ORDER
from emberlog_orders.settings import Settings
from emberlog_pipelines import schemas
from emberlog_registry.server import RegistryThread
from tests.faults.killing import ROUNDS, kill_a_worker, victims
from tests.support.avro import unframe
from tests.support.broker_process import BrokerProcess
from tests.support.confluent import consume, create_topic
from tests.support.processes import Family
from tests.support.waiting import wait_for

STEP = 10


def feed(app, orders, enough):
    """Keeps both jobs busy. Returns how many orders, and as many numbers, it wrote."""
    producer = Producer({"bootstrap.servers": app.bootstrap_servers, "enable.idempotence": True, "log_level": 0})
    sent = 0
    while not enough.wait(0.3) and sent + STEP <= len(orders):
        publish_orders(app, orders[sent : sent + STEP])
        for number in range(sent, sent + STEP):
            producer.produce("numbers", str(number), str(number))
        sent += STEP
    assert producer.flush(120) == 0
    return sent


@pytest.mark.slow
@pytest.mark.timeout(300 + 60 * ROUNDS)
@pytest.mark.parametrize(
    ("buckets", "left_out", "shape"),
    [
        (1, [], "1 bucket in 1 operator"),
        pytest.param(2, ["fraud"], "2 buckets in 2 operators", marks=pytest.mark.soak),
        (2, [], "2 buckets in 3 operators"),
    ],
)
def test_no_row_is_lost_or_repeated(tmp_path, buckets, left_out, shape):
    rng = random.Random(shape)
    orders, stock = generate(3000 + 1500 * ROUNDS, seed=4)
    orders = [order for order in orders if all(line.quantity > 0 < line.unit_price for line in order.lines)]
    for event in stock:
        event.quantity = min(event.quantity, 5 * ROUNDS) if event.sku.endswith("0") else event.quantity

    with ExitStack() as stack:
        broker = stack.enter_context(BrokerProcess(tmp_path))
        registry = stack.enter_context(RegistryThread(Connection(broker.address)))
        app = validate_orders(App(NAME, bootstrap_servers=broker.address, registry_url=registry.url), Settings())
        app.prepare()
        publish_stock(app, stock)
        create_topic(broker.address, "numbers", partitions=2)
        create_topic(broker.address, "copy", partitions=2)
        variables = {"EMBERLOG_BOOTSTRAP_SERVERS": broker.address, "EMBERLOG_REGISTRY_URL": registry.url}

        def start(buckets=buckets):
            command = [sys.executable, Path(__file__).with_name("copy_and_orders.py"), *left_out]
            own = {"TMPDIR": str(scratch), "EMBERLOG_BUCKETS": str(buckets)}
            return stack.enter_context(Family(command, tmp_path, **own, **variables))

        def written():
            assert job.process.poll() is None, job.output[-5000:]
            return sum(map(len, consume(broker.address, "copy", 2))), len(consume(broker.address, model.STATUS)[0])

        def wait_until_both_reach(*counts):
            wait_for(
                lambda: time.sleep(0.3) or all(now >= then for now, then in zip(written(), counts, strict=True)), 280
            )

        scratch = stack.enter_context(TemporaryDirectory())  # short, because Spark puts Unix sockets in it
        enough = threading.Event()
        feeding = stack.enter_context(ThreadPoolExecutor(1)).submit(feed, app, orders, enough)
        stack.callback(enough.set)
        job = start(buckets=3 - buckets)
        for _ in range(2):
            wait_until_both_reach(*(so_far + 1 for so_far in written()))
        job.kill()
        job = start()
        wait_for(lambda: written() and f" to {shape}\n" in job.output, 280)
        time.sleep(rng.uniform(0, 12))
        job.kill()
        job = start()
        for victim in victims(rng):
            wait_until_both_reach(*(so_far + 1 for so_far in written()))
            time.sleep(rng.uniform(0, 2))
            if victim == "driver":
                job.kill()
                job = start()
            elif victim == "worker":
                kill_a_worker(job, rng)
            else:
                broker.kill()
                broker.start()
        enough.set()
        sent = feeding.result()
        wait_until_both_reach(sent, sent)

        copied = [int(message.value()) for messages in consume(broker.address, "copy", 2) for message in messages]
        statuses = [unframe(schemas.STATUS, each.value()) for each in consume(broker.address, model.STATUS)[0]]
        verdicts = Counter(each.key().decode() for each in consume(broker.address, model.VALIDATIONS)[0])

    undisturbed = Harness(
        [each for each in (Fraud(Settings()), Inventory()) if each.name not in left_out], schema=ORDER
    )
    for event in stock:
        undisturbed.send(model.INVENTORY, asdict(event))
    expected = zip(orders, undisturbed.check_all(map(asdict, orders[:sent])), strict=False)
    assert sorted(copied) == list(range(sent))
    assert verdicts == {order.order_id: 3 - len(left_out) for order in orders[:sent]}
    assert [
        (each["id"], {found["check"]: found["detail"] for found in each["failed_checks"]}) for each in statuses
    ] == [(order.order_id, outcome.details) for order, outcome in expected]
