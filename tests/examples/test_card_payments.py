"""The card-payment screen and its guide: the Harness, Spark, a rebuild and a backtest must agree on it."""

import json
import random
import runpy
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime, timedelta
from itertools import groupby
from threading import Event, Thread
from unittest import mock

import pytest

from emberlog import PASS, App, encrypt_personal
from emberlog.testing import Harness, Outcome
from emberlog_common.clock import wall_clock_ms
from tests.manual.pages import blocks_of, find
from tests.manual.reader import Reader
from tests.support.avro import frame
from tests.support.confluent import consume, create_topic, produce
from tests.support.processes import ROOT, run, stack_up
from tests.support.waiting import wait_for

FOLDER = ROOT / "examples/card_payments"
SCREEN = runpy.run_path(str(FOLDER / "screen.py"))
NOON = datetime(2024, 6, 1, 12, tzinfo=UTC)


@pytest.fixture
def scorer(monkeypatch):
    with runpy.run_path(str(FOLDER / "scorer.py"))["Scorer"](port=0) as server:
        server.RequestHandlerClass.log_message = lambda *_: None  # the commands swap standard error meanwhile
        Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("EMBERLOG_VALIDATOR_RISK_URL", server.url)
        yield server
        server.shutdown()


def new_harness():
    return Harness(SCREEN["screen"](App("screen")), now=NOON)


def payment(id, card, amount=20, merchant="cafe", at=NOON):
    return {"id": id, "card": card, "merchant": merchant, "amount": amount, "at": at, "email": f"{card}@example.com"}


def authorisation(id, amount=10_000):
    return {"id": f"for-{id}", "payment": id, "amount": amount}


def test_the_screens_own_tests_pass_and_the_guide_quotes_its_files(tmp_path):
    run([sys.executable, "-m", "pytest"], shutil.copytree(FOLDER, tmp_path / "copy"))
    files = "".join(path.read_text() for path in FOLDER.glob("*.*"))
    assert [each.text for each in blocks_of("screening") if each.language != "sh" and each.text not in files] == []


def outcomes_of(payments, cuts):
    """`cuts` chooses the batches, and whether an authorisation or a limit is read before its payment's batch."""
    harness, steps = new_harness(), [{"offset": 10, "amount": 100}, {"offset": 25, "amount": 7000}]
    ends, amounts = [0], {each["id"]: each["amount"] - (at % 7 == 0) for at, each in enumerate(payments) if at % 5}
    while ends[-1] < len(payments):
        start, end = ends[-1], ends[-1] + cuts.choice([1, 2, 5, 40])
        ends.append(end)
        harness.send("card-limits", {"steps": [each for each in steps if each["offset"] < end]}, key="c0")
        events = [authorisation(id, amounts[id]) for each in payments[start:end] if (id := each["id"]) in amounts]
        early = cuts.randint(0, len(events))
        for event in events[:early]:
            harness.send("authorisations", event)
        harness.check_all(payments[start:end])
        for event in events[early:]:
            harness.send("authorisations", event)
    harness.advance(timedelta(minutes=10))
    for id in [each["id"] for each in payments if harness.outcome(each["id"]).status == "PENDING"][::2]:
        harness.decide(id, PASS)
    harness.advance(timedelta(hours=4))
    return [(found, found.shadows, found.enriched) for found in (harness.outcome(each["id"]) for each in payments)]


def test_no_batch_cut_changes_an_outcome(scorer):
    rng = random.Random(1)
    kinds = [20, 3000, 6000], ["cafe", "cafe", "garage", "garage", "casino"]
    payments = [
        payment(f"p{n}", f"c{rng.randrange(3)}", *map(rng.choice, kinds), NOON + timedelta(minutes=n))
        for n in range(40)
    ]
    first, *others = (outcomes_of(payments, random.Random(seed)) for seed in range(4))
    assert others == [first] * 3
    reasons = {reason for found, shadows, _ in first for reason in (*found.reasons.values(), *shadows.values())}
    assert reasons == {"over_limit", "too_many", "split", "short", "deadline", "risky"}


class Both:
    """Gives the log and a Harness the same records. The log's are backdated, so that a deadline comes soon."""

    def __init__(self, reader):
        self.reader, self.harness, self.ids = reader, new_harness(), []

    def pay(self, *payments, age=0):
        address, schema = self.reader.address, SCREEN["PAYMENT"]
        sealed = encrypt_personal(payments, schema, address)
        records = [(each["card"], frame(schema, each, 1)) for each in sealed]
        produce(address, "payments", records, timestamp=wall_clock_ms() - 1000 * age)
        self.harness.check_all(payments)
        self.ids += [each["id"] for each in payments]

    def authorise(self, *events, age=0):
        records = [(None, json.dumps(each)) for each in events]
        produce(self.reader.address, "authorisations", records, timestamp=wall_clock_ms() - 1000 * age)
        for each in events:
            self.harness.send("authorisations", each)

    def type(self, text):
        return self.reader.shell(find("screening", text).text)

    def logged(self):
        """A record that has two statuses, or that waits beside its status, is listed twice."""
        found = []
        for each in self.reader.values("payment-status"):
            reasons = {one["check"]: one["reason"] for one in each["failed_checks"] + each["errors"]}
            found.append((each["id"], Outcome(each["status"], reasons)))
        for id, waits in groupby(self.reader.json("waiting", "screen"), lambda wait: wait["id"]):
            found.append((id, Outcome("PENDING", {one["check"]: one["reason"] or one["waits_for"] for one in waits})))
        return sorted(found, key=lambda each: each[0])

    def wait_to_agree(self, job):
        expected = [(id, self.harness.outcome(id)) for id in sorted(self.ids)]
        try:
            wait_for(lambda: wait([job], timeout=0.7).done or self.logged() == expected, 90)
        finally:
            assert self.logged() == expected

    def published(self):
        topics = ("payment-status", "payments-verdicts", "payments-cleared", "authorisation-requests")
        return {topic: [each.value() for each in consume(self.reader.address, topic)[0]] for topic in topics}


@contextmanager
def running(app):
    stop = Event()
    with (
        mock.patch("emberlog_pipelines.app.stop_requests", return_value=nullcontext(stop)),
        ThreadPoolExecutor() as thread,
    ):
        job = thread.submit(SCREEN["screen"](app).run)
        try:
            yield job
        finally:
            stop.set()
            job.result()


@pytest.mark.slow
def test_the_harness_spark_a_rebuild_and_a_backtest_agree(spark, scorer, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FOLDER, folder := tmp_path / "copy"))
    with stack_up(tmp_path) as stack:
        for name, value in stack.items():
            monkeypatch.setenv(name, value)
        reader = Reader(*stack.values(), None)
        both = Both(reader)
        for topic in ("payments", "authorisations"):
            create_topic(reader.address, topic, {"message.timestamp.type": "CreateTime"})
        reader.run("schema", "register", "payments-value", "payment.avsc")
        SCREEN["screen"](App("screen")).prepare()

        with running(App("screen", spark=spark, buckets=1)) as job:
            both.authorise(*map(authorisation, ["p2", "p3", "p5", "p6", "p7", "p0"]), authorisation("p4", 19), age=599)
            both.pay(payment("p0", "c1", 3000), payment("p2", "c1", 3000), payment("p3", "c2", 6000), age=599)
            both.pay(payment("p4", "c3"), payment("p5", "c4", merchant="casino"), age=599)
            both.wait_to_agree(job)

            both.type("produce card-limits")
            both.harness.send("card-limits", json.loads(reader.run("consume", "card-limits", "--exit")), key="c5")
            both.pay(payment("p6", "c5", 900), payment("p7", "c5", 900), age=599)
            assert "p3" in both.type("emberlog waiting")[0]
            both.harness.decide("p3", PASS)
            both.wait_to_agree(job)
            assert "is not waiting" in reader.failure("decide", "screen", "p3", "fail", "--why", "second thoughts")

            both.pay(payment("p8", "c6"), age=595)  # nothing is written after it
            both.harness.advance(timedelta(minutes=10))
            both.wait_to_agree(job)

            both.type("produce payments")
            both.harness.check(payment("p1", "c1", 3000))
            both.harness.send("authorisations", authorisation("p1", 3000))
            both.ids.append("p1")
            both.pay(payment("p9", "c7", 6000))
            both.wait_to_agree(job)
        before, calls = both.published(), scorer.calls
        same, without_limit = both.type("emberlog backtest")
        assert same == "0 of 10 outcomes would change.\n"
        assert without_limit.startswith("1 of 10 outcomes would change.")
        assert "p7 FAILED (limit: over_limit) PENDING (risk: call)" in " ".join(without_limit.split())

        shutil.rmtree(folder / "emberlog-data/checkpoints")
        monkeypatch.setenv("EMBERLOG_REBUILD", "true")
        with running(App("screen", spark=spark, buckets=1)) as job:
            reader.run("produce", "authorisations", stdin=json.dumps(authorisation("p9")))
            reader.run("decide", "screen", "p9", "pass", "--why", "known customer")
            both.harness.send("authorisations", authorisation("p9"))
            both.harness.decide("p9", PASS)
            both.wait_to_agree(job)
        after = both.published()
        assert scorer.calls == calls
        assert [len(after[topic]) - len(before[topic]) for topic in after] == [1, 6, 1, 0]  # all for p9

        outcomes = {id: both.harness.outcome(id) for id in both.ids}
        assert {id: list(each.reasons.values()) for id, each in outcomes.items() if each.reasons} == {
            "p4": ["short"],
            "p5": ["risky"],
            "p7": ["over_limit"],
            "p8": ["deadline"],
        }
        cleared = {each["id"]: {**each, "at": NOON} for each in reader.values("payments-cleared")}
        assert cleared == {id: each.enriched for id, each in outcomes.items() if each.status == "VALIDATED"}
        assert all(b"emberlog:1:" in value and b"example.com" not in value for value in after["payments-cleared"])
        verdicts = reader.values("payments-verdicts")
        assert [each["id"] for each in verdicts if each["reason"] == "split"] == ["p2", "p1"]
        assert (reader.json("backtest", "screen.py")["changed"], scorer.calls) == (0, calls)
