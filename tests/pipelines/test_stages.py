from dataclasses import dataclass, field
from datetime import timedelta

import pytest

from emberlog import PASS, Validator, fail, origin
from emberlog_common.errors import StateError
from tests.support.avro import frame, logical, record
from tests.support.engine import START, Engine
from tests.support.payments import PAYMENT, Credit, PerShop, Positive, TwiceAtMost, payment, top_up


def test_every_check_gives_a_verdict_and_the_status_lists_every_failure():
    engine = Engine(PAYMENT, [Positive(), TwiceAtMost(), PerShop()])
    engine.send(payment(1), payment(2), payment(3, -1)).run()
    assert engine.reasons == {"1": [], "2": [], "3": ["negative", "third", "third"]}
    verdicts = [
        (each["check"], each["result"], each["detail"]) for each in engine.written["verdicts"] if each["id"] == "3"
    ]
    assert verdicts == [("positive", "FAIL", "-1"), ("twice_at_most", "FAIL", None), ("per_shop", "FAIL", None)]
    assert len(engine.written["verdicts"]) == 9


def test_an_exception_is_an_error_and_leaves_the_state_as_it_was():
    engine = Engine(PAYMENT, [TwiceAtMost()]).send(payment(1), payment(2, 13), payment(3), payment(4)).run()
    assert engine.statuses == {"1": "VALIDATED", "2": "ERROR", "3": "VALIDATED", "4": "FAILED"}
    (error,) = (error for status in engine.written["status"] for error in status["errors"])
    assert (error["reason"], error["detail"].splitlines()[0]) == ("AssertionError", "unlucky")


def test_a_failure_outranks_an_error():
    engine = Engine(PAYMENT, [Positive(), TwiceAtMost()]).send(payment(1), payment(2), payment(3, 0)).run()
    assert (engine.statuses["3"], engine.reasons["3"]) == ("FAILED", ["third", "ZeroDivisionError"])


@pytest.mark.parametrize("answer", [None, True, "PASS"])
def test_an_answer_that_is_no_verdict_never_passes(answer):
    class Careless(Validator):
        def check(self, payment):
            return answer

    assert Engine(PAYMENT, [Careless()]).send(payment(1)).run().reasons == {"1": ["TypeError"]}


def test_a_huge_or_broken_text_in_a_verdict_is_cut_and_escaped():
    class Wordy(Validator):
        def check(self, payment):
            return fail("\ud800", "x" * 10**7)

    (verdict,) = Engine(PAYMENT, [Wordy()]).send(payment(1)).run().written["verdicts"]
    assert (verdict["reason"], len(verdict["detail"])) == ("\\ud800", 2000)


def test_state_of_the_wrong_type_fails_the_record_that_put_it_there():
    class Sloppy(TwiceAtMost):
        def check(self, payment, count):
            count.seen += 0.5 if payment.amount == 5 else 1
            return PASS

    engine = Engine(PAYMENT, [Sloppy()]).send(payment(1, 5), payment(2)).run()
    assert engine.statuses == {"1": "ERROR", "2": "VALIDATED"}


def test_a_null_key_is_judged_alone():
    engine = Engine(PAYMENT, [TwiceAtMost()]).send(*(payment(id, account=None) for id in range(5))).run()
    assert set(engine.statuses.values()) == {"VALIDATED"}


@pytest.mark.parametrize(("wait", "status"), [(3600, "FAILED"), (3601, "VALIDATED")])
def test_state_expires_by_the_logs_time(wait, status):
    engine = Engine(PAYMENT, [TwiceAtMost()]).send(payment(1), payment(2)).run()
    engine.now += timedelta(seconds=wait)
    assert engine.send(payment(3)).run().statuses["3"] == status


def test_a_partition_that_is_read_ahead_does_not_expire_the_state_of_another():
    engine = Engine(PAYMENT, [TwiceAtMost()], buckets=1).send(payment(1), payment(2)).run()
    engine.now = START + timedelta(days=9)
    engine.send(payment(3, account="b"), partition=1).run()
    engine.now = START
    assert engine.send(payment(4)).run().statuses["4"] == "FAILED"


def test_a_repeat_counts_once_and_another_body_is_a_dead_letter():
    engine = Engine(PAYMENT, [TwiceAtMost()]).send(payment(1), payment(1)).run()
    engine.send(payment(1), payment(1, 7), payment(2)).run()
    assert [status["id"] for status in engine.written["status"]] == ["1", "2"]
    assert engine.statuses["2"] == "VALIDATED"
    (letter,) = engine.written["dead"]
    assert (letter["reason"], letter["offset"], letter["value"]) == (
        "conflicting_id",
        3,
        frame(PAYMENT, payment(1, 7), 0),
    )


@pytest.mark.parametrize(("days", "statuses"), [(30, 1), (31, 2)])
def test_an_id_is_remembered_for_the_repeat_window(days, statuses):
    engine = Engine(PAYMENT, [Positive()]).send(payment(1)).run()
    engine.now += timedelta(days=days)
    assert len(engine.send(payment(1)).run().written["status"]) == statuses


def test_bad_records_are_dead_letters_and_the_rest_go_on():
    truncated = frame(PAYMENT, payment(9), 0)[:-2]
    engine = Engine(PAYMENT, [Positive()])
    engine.send(payment(1), truncated, b"", payment(1) | {"id": None}, payment("x" * 1001), payment(2)).run()
    assert engine.statuses == {"1": "VALIDATED", "2": "VALIDATED"}
    letters = sorted((letter["offset"], letter["reason"]) for letter in engine.written["dead"])
    assert letters == [(1, "undecodable"), (2, "undecodable"), (3, "bad_id"), (4, "bad_id")]
    assert truncated in [letter["value"] for letter in engine.written["dead"]]


def test_a_time_that_python_cannot_hold_is_that_records_error():
    class Anything(Validator):
        def check(self, event):
            return PASS

    engine = Engine(record(id="string", at=logical("timestamp-micros")), [Anything()], buckets=1)
    engine.send({"id": "1", "at": 0}, {"id": "2", "at": 2**62}, {"id": "3", "at": 0}).run()
    assert engine.statuses == {"1": "VALIDATED", "2": "ERROR", "3": "VALIDATED"}


def test_origin_tells_where_a_record_stands():
    class Where(Validator):
        def check(self, payment):
            return fail("here", repr(tuple(origin(payment))))

    engine = Engine(PAYMENT, [Where()]).send(payment(1), payment(2), partition=4).run()
    details = {verdict["id"]: verdict["detail"] for verdict in engine.written["verdicts"]}
    assert details["2"] == repr(("in", 4, 1, START))


def test_a_reservation_is_kept_only_if_every_check_passed():
    engine = top_up(Engine(PAYMENT, [Credit(), PerShop()]), "t", 20)
    engine.send(payment(1, 1), payment(2, 13), payment(3, 2), payment(4, 3), payment(5, 18, shop=2)).run()
    engine.send(payment(6, 17, shop=2), payment(7, 1)).run()
    assert engine.reasons == {
        **{"1": [], "2": ["AssertionError"], "3": [], "4": ["third"]},
        **{"5": ["no_credit"], "6": [], "7": ["no_credit", "third"]},
    }
    assert engine.written["status"][-1]["failed_checks"][0]["detail"] == "[1, 2, 1]"


def test_events_count_once_are_reported_and_are_dead_letters_when_they_raise():
    engine = Engine(PAYMENT, [Credit()])
    for id, amount, account in [("a", 5, "a"), ("a", 5, "a"), ("b", 13, "a"), ("c", -1, "z"), ("d", 1, None)]:
        top_up(engine, id, amount, account)
    engine.send(payment(1, 6), payment(2, 5)).run()
    assert engine.statuses == {"1": "FAILED", "2": "VALIDATED"}
    assert [(each["id"], each["reason"]) for each in engine.written["top-ups-reports"]] == [("c", "overdrawn")]
    assert sorted(letter["reason"] for letter in engine.written["dead"]) == ["no_pool", "not_applied"]


def test_validators_and_state_fields_can_be_added_later():
    @dataclass
    class Richer:
        seen: int = 0
        notes: list[str] = field(default_factory=list)

    class Renamed(TwiceAtMost):
        name, state = "twice_at_most", Richer

    engine = Engine(PAYMENT, [TwiceAtMost()]).send(payment(1), payment(2)).run()
    engine.use([PerShop(), Renamed(), Credit()])
    assert engine.send(payment(3)).run().reasons["3"] == ["third", "no_credit"]


def test_state_that_no_longer_fits_its_class_stops_the_job():
    @dataclass
    class Other:
        seen: str = ""

    class Changed(TwiceAtMost):
        name, state = "twice_at_most", Other

    engine = Engine(PAYMENT, [TwiceAtMost()]).send(payment(1)).run()
    engine.use([Changed()])
    with pytest.raises(StateError, match="twice_at_most no longer fits"):
        engine.send(payment(2)).run()
