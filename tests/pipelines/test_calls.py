"""Async checks, time limits, and the records that an App enriches."""

import asyncio
import signal
import sys
import threading
import time
from datetime import timedelta

import pytest

from emberlog import PASS, App, EmberlogError, FrameValidator, Validator, hold, passing
from emberlog.testing import Harness, Outcome
from emberlog_pipelines.runtime import calling
from tests.support.avro import record
from tests.support.engine import Engine
from tests.support.payments import PAYMENT, Count, Credit, Positive, TwiceAtMost, payment
from tests.support.screening import Large, Scored, having

SHORT = timedelta(milliseconds=50)


def test_calls_run_together_up_to_their_concurrency():
    class Gathering(Validator):
        concurrency, running, most = 4, 0, 0

        async def setup(self):
            self.all_here = asyncio.Barrier(4)

        async def check(self, payment):
            self.running += 1
            self.most = max(self.most, self.running)
            await self.all_here.wait()
            self.running -= 1
            return PASS

    check = Gathering()
    assert Harness([check], schema=PAYMENT).check_all(map(payment, range(12))) == [Outcome("VALIDATED")] * 12
    assert check.most == 4


class Flaky(Validator):
    backoff, timeout, attempts = timedelta(0), SHORT, 0

    async def check(self, payment):
        self.attempts += 1
        if payment.amount < 0:
            await asyncio.Event().wait()
        if self.attempts <= payment.amount:
            raise ConnectionError("it is down")
        return PASS


@pytest.mark.parametrize(
    ("failures", "settings", "outcome", "attempts"),
    [
        (2, {}, Outcome("VALIDATED"), 3),
        (3, {}, Outcome("ERROR", {"flaky": "ConnectionError"}), 3),
        (-1, {"retries": 1}, Outcome("ERROR", {"flaky": "TimeoutError"}), 2),
        (1, {"retries": 0, "fallback": PASS}, Outcome("VALIDATED"), 1),
        (9, {"fallback": hold("no_score")}, Outcome("PENDING", {"flaky": "no_score"}), 3),
    ],
)
def test_a_call_is_retried_and_then_gets_the_chosen_verdict(failures, settings, outcome, attempts):
    check = having(Flaky(), **settings)
    assert Harness([check], schema=PAYMENT).check(payment(1, failures)) == outcome
    assert check.attempts == attempts


def test_a_call_that_blocks_its_loop_fails_alone(monkeypatch):
    class Blocking(Validator):
        concurrency, timeout = 1, SHORT

        async def check(self, payment):
            return released.wait() if payment.amount == 2 else PASS

    monkeypatch.setattr(calling, "_GRACE_SECONDS", 0)
    released = threading.Event()
    outcomes = Harness([Blocking()], schema=PAYMENT).check_all(payment(n, n) for n in (1, 2, 3))
    released.set()
    assert [each.reasons for each in outcomes] == [{}, {"blocking": "TimeoutError"}, {}]


def test_a_record_that_has_failed_is_not_called_for():
    scored = Scored()
    Harness([Positive(), scored], schema=PAYMENT).check_all([payment(1, -1), payment(2)])
    assert scored.calls == ["2"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"concurrency": 0}, "concurrency"), ({"timeout": 2}, "timedelta"), ({"fallback": "PASS"}, "must be a verdict")],
)
def test_a_wrong_policy_is_refused(settings, message):
    with pytest.raises(EmberlogError, match=message):
        Harness([having(Scored(), **settings)], schema=PAYMENT)


class Hanging(TwiceAtMost):
    timeout = SHORT

    def check(self, payment, count):
        count.seen += 1
        while payment.amount == 2:
            try:
                time.sleep(60)
            except Exception:
                continue
        return sys.exit(3) if payment.amount == 3 else PASS


class HangingFrame(FrameValidator):
    timeout = 4 * SHORT

    def check(self, payments):
        while (payments.amount == 4).any():
            pass
        return [None] * len(payments)


def test_an_ordinary_check_has_a_time_limit():
    handler = signal.getsignal(signal.SIGALRM)
    harness = Harness([Hanging(), HangingFrame()], schema=PAYMENT)
    outcomes = harness.check_all(payment(n, n) for n in (1, 2, 3, 4))
    errors = [{}, {"hanging": "TimeoutError"}, {"hanging": "RuntimeError"}, {"hanging_frame": "TimeoutError"}]
    assert [each.reasons for each in outcomes] == errors
    assert harness.state("hanging", "a") == Count(2)
    assert signal.getsignal(signal.SIGALRM) == handler


def test_a_check_that_always_hangs_is_not_given_its_limit_for_each_record():
    outcomes = Harness([having(Hanging(), timeout=SHORT / 10)], schema=PAYMENT).check_all([payment(1, 2)] * 30)
    assert ["not called" in each.details["hanging"] for each in outcomes] == [False] * 20 + [True] * 10


SCORED = record("Scored", id="string", amount="int", score="double", tags={"type": "array", "items": "string"})


def enriching(enrich, *validators, schema=SCORED, source=PAYMENT):
    topics = {"into": "status", "passed": "good"}
    app = App("test").validate(
        "in", id="id", schema=source, validators=validators, **topics, enrich=enrich, passed_schema=schema
    )
    return Harness(app)


def test_a_record_is_enriched_with_its_checks_values_even_after_a_wait():
    harness = enriching(lambda payment, values: {**values["scored"], "tags": [payment.account]}, Scored(), Large())
    first, _ = harness.check_all([payment(1, 2), payment(2, 9)])
    assert first.values == {"scored": {"score": 0.2}}
    assert first.enriched == {"id": "1", "amount": 2, "score": 0.2, "tags": ["a"]}
    assert harness.decide(2, PASS).enriched["score"] == 0.9


@pytest.mark.parametrize(
    "wrong",
    [None, {"amount": 2.6}, {"amount": 2**40}, {"scroe": 1}, {"score": None}, {"score": "high"}, {"tags": "ab"}],
)
def test_a_record_that_can_not_be_enriched_is_an_error_alone_and_takes_nothing(wrong):
    def enrich(payment, values):
        return {"score": 1, "tags": []} if payment.id != "2" else wrong and {"score": 1, "tags": [], **wrong}

    harness = enriching(enrich, Credit())
    harness.send("top-ups", {"id": "t", "account": "a", "amount": 2})
    outcomes = harness.check_all(map(payment, (1, 2, 3)))
    assert [(each.status, *each.reasons) for each in outcomes] == [("VALIDATED",), ("ERROR", "enrich"), ("VALIDATED",)]


def test_a_personal_field_can_not_lose_its_mark():
    source = record("Payment", id="string")
    source["fields"].append({"name": "email", "type": ["null", "string"], "personal": "id"})
    with pytest.raises(EmberlogError, match="email is personal"):
        enriching(dict, Nothing(), source=source, schema=record("Out", id="string", email="string"))


class Nothing(Validator):
    def check(self, payment):
        return passing(score=payment.id)


def test_values_are_published_as_the_detail_of_a_passing_verdict():
    engine = Engine(PAYMENT, [Nothing()]).send(payment(1)).run()
    assert engine.written["verdicts"] == [
        {"id": "1", "check": "nothing", "result": "PASS", "reason": "values", "detail": '{"score": "1"}'}
    ]
    assert engine.written["status"][0]["warnings"] == []
