"""Kills the driver, a Python worker and the broker while records wait. EMBERLOG_FAULT_SEED gives another run."""

import json
import os
import random
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from heapq import heappop, heappush
from itertools import chain, count
from tempfile import TemporaryDirectory

import pytest
from confluent_kafka import Producer

from emberlog import PASS, App, fail
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.connection import Connection
from emberlog_pipelines import schemas
from emberlog_pipelines.runtime.deciding import decide, waiting_records
from emberlog_registry.server import RegistryThread
from tests.faults import waiting_job
from tests.faults.killing import ROUNDS, kill_a_worker, victims
from tests.faults.waiting_job import DEADLINE_MS, NAME
from tests.support import kafka
from tests.support.avro import unframe
from tests.support.broker_process import BrokerProcess
from tests.support.confluent import consume
from tests.support.processes import EMBERLOG, QUICK_JVM, Family
from tests.support.waiting import wait_for

SEED = int(os.environ.get("EMBERLOG_FAULT_SEED", "1"))
PARTITIONS = 2
RACE_MS = 30  # how near to its deadline an event is that races it


def pay(address, enough):
    """Sends ten payments a second, and their events: early, in time, around the deadline, late, twice or never."""
    settings = {"enable.idempotence": True, "linger.ms": 0, "reconnect.backoff.max.ms": 200, "log_level": 0}
    producer, rng, due = Producer({"bootstrap.servers": address, **settings}), random.Random(SEED), []
    numbers = count()
    while due or not enough.is_set():
        if not enough.is_set():
            number = next(numbers)
            id, card, at = str(number), f"card-{rng.randrange(20)}", time.monotonic() + 1
            heappush(due, (at, "payments", card, json.dumps({"id": id, "card": card, "large": number % 15 == 0})))
            race = DEADLINE_MS + rng.uniform(-RACE_MS, RACE_MS)
            for delay in rng.choice([[], [-500], [300], [300, 600], [1.5 * DEADLINE_MS], *[[race]] * 5]):
                grant = {"id": f"grant-{id}-{delay:.0f}", "payment": id}
                heappush(due, (at + delay / 1000, "grants", id, json.dumps(grant)))
        next_payment = time.monotonic() + 0.1
        while due and due[0][0] < next_payment:
            at, topic, key, value = heappop(due)
            time.sleep(max(at - time.monotonic(), 0))
            producer.produce(topic, value, key)
        time.sleep(max(next_payment - time.monotonic(), 0))
    assert producer.flush(120) == 0


def is_refused(id):
    return int(id) % 2 == 1


def review(connection, done):
    """Decides what is listed as held. The list lags, so many decisions are repeats, and a kill cuts some short."""
    while not done.wait(1):
        with suppress(EmberlogError):
            for each in waiting_records(NAME, connection):
                if not done.is_set() and any(wait.kind == "decision" for wait in each.waits):
                    with suppress(EmberlogError):
                        verdict = fail("refused") if is_refused(each.id) else PASS
                        decide(NAME, connection, each.id, verdict, "ann", "looked at it", None)


def expected_from(payments, grants):
    """Returns each payment's outcome by the log's timestamps, and how long after its deadline each event came."""
    events, seen, outcomes, lateness = defaultdict(list), Counter(), {}, []
    for message in grants:
        grant = json.loads(message.value())
        events[grant["payment"]].append((message.timestamp()[1], grant["id"]))
    for message in payments:
        payment, at = json.loads(message.value()), message.timestamp()[1]
        id, card = payment["id"], payment["card"]
        seen[card] += 1
        lateness += [logged - at - DEADLINE_MS for logged, _ in events[id]]
        grant = next((name for logged, name in events[id] if abs(logged - at) <= DEADLINE_MS), None)
        if payment["large"] and is_refused(id):
            outcomes[id] = "FAILED", {"large": "refused"}
        elif not payment["large"] and not grant:
            outcomes[id] = "FAILED", {"authorised": "deadline"}
        else:
            warnings = {"counted": f"number-{seen[card]}", "authorised": grant or "deadline", "scored": f"score-{id}"}
            outcomes[id] = "VALIDATED", warnings
    return outcomes, lateness


def outcome(status):
    return status["status"], {each["check"]: each["reason"] for each in status["failed_checks"] or status["warnings"]}


@pytest.mark.slow
@pytest.mark.timeout(300 + 60 * ROUNDS)
def test_every_waiting_record_gets_the_one_status_that_the_log_gives_it(tmp_path):
    rng = random.Random(SEED)
    with ExitStack() as stack:
        kind = kafka.chosen_kafka if kafka.CHOSEN else BrokerProcess
        broker = stack.enter_context(kind(tmp_path, {"num.partitions": PARTITIONS}))
        registry = stack.enter_context(RegistryThread(connection := Connection(broker.address)))
        waiting_job.screen(App(NAME, bootstrap_servers=broker.address, registry_url=registry.url)).prepare()
        scratch = stack.enter_context(TemporaryDirectory())  # short, because Spark puts Unix sockets in it
        variables = {"EMBERLOG_BOOTSTRAP_SERVERS": broker.address, "EMBERLOG_REGISTRY_URL": registry.url}

        def start():
            options = ["--master", "local[2,2]", "--driver-java-options", QUICK_JVM]
            command = [*EMBERLOG, "submit", *options, waiting_job.__file__]
            return stack.enter_context(Family(command, tmp_path, TMPDIR=scratch, EMBERLOG_BUCKETS="2", **variables))

        def read(topic):
            return list(chain(*consume(broker.address, topic, PARTITIONS)))

        def wait_for_statuses(least):
            def have_come():
                time.sleep(0.5)
                assert job.process.poll() is None, job.output[-5000:]
                assert not reviewing.done(), reviewing.exception()
                return len(read("status")) >= least

            wait_for(have_come, 200)

        job, enough, done = start(), threading.Event(), threading.Event()
        threads = stack.enter_context(ThreadPoolExecutor(2))
        paying, reviewing = threads.submit(pay, broker.address, enough), threads.submit(review, connection, done)
        stack.callback(enough.set)
        stack.callback(done.set)
        for victim in victims(rng):
            wait_for_statuses(len(read("status")) + 1)
            time.sleep(rng.uniform(0, 3))
            assert waiting_records(NAME, connection)
            if victim == "driver":
                job.kill()
                job = start()
            elif victim == "worker":
                wait_for(lambda job=job: kill_a_worker(job, rng))
            else:
                broker.kill()
                broker.start()
        wait_for_statuses(len(read("status")) + 1)
        enough.set()  # the last deadlines pass on quiet topics
        paying.result()
        expected, lateness = expected_from(read("payments"), read("grants"))
        wait_for_statuses(len(expected))
        wait_for(lambda: not waiting_records(NAME, connection))

        statuses = [unframe(schemas.STATUS, each.value()) for each in read("status")]
        verdicts = [unframe(schemas.VERDICT, each.value()) for each in read("payments-verdicts")]
        assert read("payments-dead-letters") == []

    assert Counter(each["id"] for each in statuses) == dict.fromkeys(expected, 1)
    assert {each["id"]: outcome(each) for each in statuses} == expected
    assert set(Counter((each["id"], each["check"]) for each in verdicts).values()) == {1}
    assert {late > 0 for late in lateness if abs(late) <= RACE_MS} == {True, False}, "no event raced its deadline"
