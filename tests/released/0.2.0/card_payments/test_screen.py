"""Run in this folder: python -m pytest"""

from datetime import timedelta
from threading import Thread

import pytest
from scorer import Scorer
from screen import screen

from emberlog import PASS, App, fail
from emberlog.testing import Harness, Outcome


@pytest.fixture
def scorer(monkeypatch):
    with Scorer(port=0) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("EMBERLOG_VALIDATOR_RISK_URL", server.url)
        yield server
        server.shutdown()


@pytest.fixture
def harness(scorer):
    return Harness(screen(App("screen")))


def pay(harness, id, amount=20, merchant="cafe"):
    payment = {"id": id, "card": "c1", "merchant": merchant, "amount": amount, "email": "ann@example.com"}
    return harness.check({**payment, "at": harness.now})


def authorise(harness, id, amount=10_000):
    harness.send("authorisations", {"id": f"for-{id}", "payment": id, "amount": amount})
    return harness.outcome(id)


def test_a_payment_waits_ten_minutes_for_its_authorisation(harness):
    assert pay(harness, "p1") == pay(harness, "p2") == Outcome("PENDING", {"authorised": "event"})
    harness.advance(timedelta(minutes=9))
    assert authorise(harness, "p1").status == "VALIDATED"
    harness.advance(timedelta(minutes=1))
    assert harness.outcome("p2") == Outcome("FAILED", {"authorised": "deadline"})


def test_an_authorisation_must_cover_the_amount(harness):
    pay(harness, "p1", 20)
    assert authorise(harness, "p1", 19).reasons == {"authorised": "short"}


def test_a_large_payment_waits_four_hours_for_a_person(harness):
    for id in ("p1", "p2", "p3"):
        pay(harness, id, 6000)
        assert authorise(harness, id) == Outcome("PENDING", {"large": "large"})
    assert harness.decide("p1", PASS).status == "VALIDATED"
    assert harness.decide("p2", fail("stolen")).reasons == {"large": "stolen"}
    harness.advance(timedelta(hours=4))
    assert harness.outcome("p3") == Outcome("FAILED", {"large": "deadline"})


def test_a_limit_changes_at_its_offset(harness):
    harness.send("card-limits", {"steps": [{"offset": 1, "amount": 50}, {"offset": 2, "amount": 500}]}, key="c1")
    assert [pay(harness, id, 100).status for id in ("p0", "p1", "p2")] == ["PENDING", "FAILED", "PENDING"]


def test_a_fourth_payment_in_ten_minutes_fails_and_costs_no_call(harness, scorer):
    *_, fourth = [pay(harness, id) for id in ("p1", "p2", "p3", "p4")]
    assert (fourth.reasons, scorer.calls) == ({"velocity": "too_many"}, 3)
    harness.advance(timedelta(minutes=10))
    assert pay(harness, "p5").status == "PENDING"


def test_a_split_payment_is_noticed_and_passes(harness):
    pay(harness, "p1", 3000)
    pay(harness, "p2", 3000)
    second = authorise(harness, "p2")
    assert (second.status, second.shadows) == ("VALIDATED", {"splitting": "split"})


def test_a_risky_payment_fails_without_waiting_for_its_authorisation(harness):
    assert pay(harness, "p1", merchant="casino") == Outcome("FAILED", {"risk": "risky"})


def test_a_cleared_payment_carries_its_score(harness):
    pay(harness, "p1")
    cleared = authorise(harness, "p1").enriched
    assert (cleared["merchant"], cleared["score"], cleared["email"]) == ("CAFE", 0.1, "ann@example.com")


def test_a_person_decides_while_the_scorer_is_down(harness, scorer):
    scorer.is_down = True
    pay(harness, "p1")
    assert (authorise(harness, "p1").reasons, scorer.calls) == ({"risk": "unscored"}, 3)
    assert harness.decide("p1", PASS).enriched["score"] is None
