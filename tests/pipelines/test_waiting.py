"""Records that wait for an event or a person, and checks that require others or run in the shadow."""

from datetime import timedelta

import pytest

from emberlog import PASS, EmberlogError, FrameValidator, Validator, fail, hold, warn
from emberlog.testing import Harness, Outcome
from emberlog_pipelines.stages.messages import Round
from emberlog_pipelines.stages.unfinished import UnfinishedRecord
from tests.support.avro import unframe
from tests.support.engine import Engine
from tests.support.payments import PAYMENT, Count, Credit, PerShop, Positive, TwiceAtMost, payment
from tests.support.screening import Granted, Large, Scored, grant, having

MINUTE = timedelta(minutes=1)
VALIDATED, LATE = Outcome("VALIDATED"), Outcome("FAILED", {"granted": "deadline"})


def screen(*validators, credit=None):
    harness = Harness(validators, schema=PAYMENT, id="id")
    if credit is not None:
        harness.send("top-ups", {"id": "t", "account": "a", "amount": credit})
    return harness


def verdicts(engine):
    return sorted((each["id"], each["check"], each["result"]) for each in engine.written["verdicts"])


def test_the_first_event_counts_and_a_deadline_passes_without_one():
    harness = screen(Granted())
    assert harness.check_all([payment(n, 5) for n in (1, 2, 3)]) == [Outcome("PENDING", {"granted": "event"})] * 3
    harness.advance(9 * MINUTE)
    for event in (grant(1, 5), grant(1, 0), grant(2, 4), grant(2, 5), grant("nobody")):
        harness.send("grants", event)
    assert harness.outcome(3).status == "PENDING"
    harness.advance(MINUTE)
    harness.send("grants", grant(3))
    assert [harness.outcome(n) for n in (1, 2, 3)] == [VALIDATED, Outcome("FAILED", {"granted": "short"}), LATE]


def test_an_early_event_is_kept_for_the_length_of_the_deadline():
    harness = screen(Granted())
    harness.send("grants", grant(1))
    harness.send("grants", grant(2))
    harness.advance(10 * MINUTE)
    assert harness.check(payment(1)) == VALIDATED
    harness.advance(timedelta(milliseconds=1))
    assert harness.check(payment(2)).status == "PENDING"


def test_a_validator_chooses_what_a_deadline_means():
    class Reviewed(Granted):
        def expired(self, payment):
            return hold("unanswered", deadline=MINUTE, expired=warn("unseen"))

    harness = screen(Reviewed())
    harness.check_all([payment(1), payment(2)])
    harness.advance(10 * MINUTE)
    assert harness.outcome(1) == Outcome("PENDING", {"reviewed": "unanswered"})
    assert harness.decide(1, fail("no")) == Outcome("FAILED", {"reviewed": "no"})
    harness.advance(MINUTE)
    assert harness.outcome(2) == Outcome("VALIDATED", {"reviewed": "unseen"})


def test_a_decision_counts_once_and_needs_a_record_that_is_held():
    harness = screen(Large(), Granted())
    harness.check_all([payment(1, 9), payment(2)])
    assert harness.decide(1, PASS) == Outcome("PENDING", {"granted": "event"})
    for id, verdict, message in [
        (1, PASS, "1 is not held for a person. It waits for granted"),
        (3, PASS, "no record with the id 3"),
        (2, hold("again"), "a decision is PASS"),
    ]:
        with pytest.raises(EmberlogError, match=message):
            harness.decide(id, verdict)
    assert harness.decide(2, PASS, check="granted") == VALIDATED
    with pytest.raises(EmberlogError, match="2 is not waiting"):
        harness.decide(2, PASS)


def test_a_failure_ends_every_wait_and_starts_none():
    engine = Engine(PAYMENT, [Positive(), Large(), having(Granted(), ask="asks")])
    engine.send(payment(1, -1), payment(2, 9)).run()
    assert [unframe(PAYMENT, each)["id"] for each in engine.written["asks"]] == ["2"]
    assert [(each.check, each.kind, each.reason) for each in engine.listed["2"].waits] == [
        ("granted", "event", None),
        ("large", "decision", "large"),
    ]
    engine.send(grant(2, 1), topic="grants").run()
    assert (engine.reasons, engine.listed) == ({"1": ["negative"], "2": ["short"]}, {})
    assert verdicts(engine) == [
        ("1", "large", "PASS"),
        ("1", "positive", "FAIL"),
        ("2", "granted", "FAIL"),
        ("2", "positive", "PASS"),
    ]


def test_a_waiting_record_holds_nothing():
    harness = screen(Large(), Credit(), credit=9)
    assert [each.status for each in harness.check_all([payment(1, 9), payment(2, 4)])] == ["PENDING", "VALIDATED"]
    assert harness.decide(1, PASS) == Outcome("FAILED", {"credit": "no_credit"})
    assert harness.state("credit", "a").balance == 5


@pytest.mark.parametrize(("verdict", "status", "balance"), [(PASS, "VALIDATED", -3), (fail("no"), "FAILED", 4)])
def test_a_reserving_validator_may_hold_and_takes_only_once_a_person_agrees(verdict, status, balance):
    class Overdraft(Credit):
        def check(self, payment, account):
            return PASS if super().check(payment, account) is PASS else hold("overdraft")

    harness = screen(Overdraft(), credit=5)
    assert [each.status for each in harness.check_all([payment(1, 7), payment(2, 1)])] == ["PENDING", "VALIDATED"]
    assert harness.decide(1, verdict).status == status
    assert harness.state("overdraft", "a").balance == balance


def test_a_decision_answers_only_the_holds_that_there_were():
    class Busy(Credit):
        def check(self, payment, account):
            account.balance += 1
            return hold("busy") if account.balance > 1 else PASS

    class Big(Credit):
        feed = None

        def check(self, payment, account):
            account.balance += 1
            return hold("big") if account.balance == 1 and payment.amount > 5 else PASS

    harness = screen(Busy(), Big())
    harness.check_all([payment(1, 9), payment(2)])
    assert harness.decide(1, warn("seen")) == Outcome("PENDING", {"busy": "busy"})
    assert harness.decide(1, PASS) == Outcome("VALIDATED", {"big": "seen"})


@pytest.mark.parametrize("ahead", [11 * MINUTE, timedelta(days=4000)])
def test_later_records_do_not_cut_a_wait_short(ahead):
    engine = Engine(PAYMENT, [Granted()], buckets=1).send(payment(1)).run()
    engine.now += ahead
    engine.send(payment(2)).run()
    engine.now += 9 * MINUTE - ahead
    assert engine.send(grant(1), topic="grants").run().statuses == {"1": "VALIDATED"}


def test_an_event_may_be_early_for_an_id_that_comes_again():
    engine = (
        Engine(PAYMENT, [Granted()], repeat_window=30 * MINUTE).send(payment(1)).send(grant(1), topic="grants").run()
    )
    engine.now += 40 * MINUTE
    engine.send(grant(1), topic="grants").run().send(payment(1, 2)).run()
    assert [each["status"] for each in engine.written["status"]] == ["VALIDATED"] * 2


def test_the_first_event_is_the_first_in_its_partition_whatever_its_timestamp():
    engine = Engine(PAYMENT, [Granted()]).send(payment(1))
    for minutes, amount in ((5, 1), (-1, 0)):
        engine.now += minutes * MINUTE
        engine.send(grant(1, amount), topic="grants")
    assert engine.run().statuses == {"1": "VALIDATED"}


def test_an_event_logged_in_time_counts_however_late_the_record_is_read():
    engine = Engine(PAYMENT, [Granted()])
    logged = engine.now
    for minutes, id in ((10, 1), (11, 2), (5000, "other")):
        engine.now = logged + minutes * MINUTE
        engine.send(grant(id), topic="grants").tick().run(behind=(("in", 0),))
    engine.now = logged
    engine.send(payment(1)).run(behind=(("in", 0),)).send(payment(2)).run()
    assert engine.reasons == {"1": [], "2": ["deadline"]}


class Odd(FrameValidator):
    def check(self, payments):
        return ["even" if amount % 2 == 0 else None for amount in payments.amount]


@pytest.mark.parametrize("kind", [Positive, Odd, TwiceAtMost, Credit, Scored, Granted])
@pytest.mark.parametrize("first", [Large, Scored, Granted, PerShop])
def test_a_check_runs_only_after_what_it_requires_has_passed(first, kind):
    required = having(first(), name="first")
    second = having(kind(), name="second", requires=("first",))
    if kind is Granted:
        second.feed = type(Granted.feed)("more-grants", id="id", key="account", schema=Granted.feed.schema)
    harness = screen(required, second, credit=99 if kind is Credit else None)
    if first is PerShop:
        harness.check_all([payment(n, account=None, shop=3) for n in ("x", "y")])
    harness.check_all([payment("good", 7), payment("bad", 8, shop=3)])
    for id, verdict, amount in (("good", PASS, 7), ("bad", fail("no"), 0)):
        if first is Large:
            harness.decide(id, verdict)
        if kind is Granted:
            harness.send("more-grants", grant(id, amount))
        if first is Granted:
            harness.send("grants", grant(id, amount))
    assert harness.outcome("good") == VALIDATED
    assert list(harness.outcome("bad").reasons) == ["first"]
    if kind is TwiceAtMost:
        assert harness.state("second", "a") == Count(1)
    if kind is Scored:
        assert second.calls[-1:] == ["good"]
        assert "bad" not in second.calls


def test_a_retry_runs_what_an_error_held_back_with_the_events_that_came_meanwhile():
    class Mended(Positive):
        name = "positive"

        def check(self, payment):
            return PASS

    engine = Engine(PAYMENT, [Positive(), having(Granted(), requires=("positive",))])
    engine.send(payment(1, 0), payment(2)).run().send(grant(1), grant(2, 13), topic="grants").run()
    assert engine.reasons == {"1": ["ZeroDivisionError"], "2": ["AssertionError"]}
    engine.now += timedelta(days=2)
    lucky = having(Granted(), requires=("positive",), check=lambda payment, grant: PASS)
    assert engine.use([Mended(), lucky], buckets=2).retry().statuses == {"1": "VALIDATED", "2": "VALIDATED"}


def test_a_check_that_is_added_or_removed_during_a_wait_gives_no_verdict():
    engine = Engine(PAYMENT, [Granted(), Large()]).send(payment(1)).run()
    engine.use([Positive(), Large()])
    engine.now += 11 * MINUTE
    assert engine.tick().run().statuses == {"1": "VALIDATED"}
    assert verdicts(engine) == [("1", "large", "PASS")]


def test_a_shadow_publishes_verdicts_and_changes_nothing_else():
    shadows = [having(each, severity="shadow") for each in (Positive(), Large(), Granted(), Credit())]
    engine = Engine(PAYMENT, shadows, passed="good", max_error_rate=0)
    engine.send(*(payment(n, 0) for n in range(200)), payment("big", 9)).run()
    assert {
        (each["status"], *each["failed_checks"], *each["errors"], *each["warnings"])
        for each in engine.written["status"]
    } == {("VALIDATED",)}
    assert (len(engine.written["good"]), engine.listed) == (201, {})
    engine.send(grant("big", 1), topic="grants").run()
    assert len(engine.written["status"]) == 201
    assert [each[1:] for each in verdicts(engine) if each[0] in ("big", "7")] == [
        ("credit", "PASS"),
        ("large", "PASS"),
        ("positive", "ERROR"),
        ("credit", "FAIL"),
        ("granted", "FAIL"),
        ("large", "WARN"),
        ("positive", "PASS"),
    ]


def test_errors_stop_the_job_in_the_batch_that_meets_them_though_their_records_wait():
    engine = Engine(PAYMENT, [Positive(), Granted()], buckets=1)
    with pytest.raises(EmberlogError, match="above max_error_rate"):
        engine.send(*(payment(n, 0) for n in range(100))).run()


def test_errors_after_a_wait_have_a_rate_of_their_own():
    engine = Engine(PAYMENT, [Granted()], buckets=1).send(*map(payment, range(200))).run()
    with pytest.raises(EmberlogError, match="100 of the last 100 records"):
        engine.send(*(grant(n, 13) for n in range(100)), topic="grants").run()


def test_a_replay_is_told_at_once_what_raised_for_a_record_that_waits():
    engine = Engine(PAYMENT, [Positive(), Granted()]).send(payment(1, 0)).run()
    (note,) = map(UnfinishedRecord.decode, engine.written[engine.plan.topics.errors])
    assert (note.is_note, note.position.offset, [each.check for each in note.findings]) == (True, 0, ["positive"])
    rebuilt = Engine(PAYMENT, [having(Positive(), check=lambda _: PASS), Granted()])
    rebuilt.send(payment(1, 0), round=Round(muted=True), raised=("positive",)).run()
    assert rebuilt.send(grant(1), topic="grants").run().retry().reasons == {"1": []}
    assert [each["status"] for each in rebuilt.written["status"]] == ["ERROR", "VALIDATED"]


def test_what_is_no_answer_is_a_dead_letter():
    engine = Engine(PAYMENT, [Granted()])
    engine.send(b"[]", b'{"kind": "call"}', topic=engine.plan.topics.answers)
    engine.send(b"junk", {"id": "g", "account": None, "amount": 1}, topic="grants").run()
    assert sorted(each["reason"] for each in engine.written["dead"]) == ["bad_id", *["undecodable"] * 3]


@pytest.mark.parametrize(
    ("requirements", "message"),
    [
        ({"positive": ("larg",)}, "requires larg, and no check has that name; the nearest is large"),
        ({"positive": ("large",), "large": ("positive",)}, "require each other"),
        ({"large": ("large",)}, "require each other: large -> large"),
        ({"large": "positive"}, "must be a tuple"),
        ({"large": ("credit",)}, "a reserving validator, which runs after all the others"),
        ({"large": ("odd",)}, "a shadow check, which must change nothing"),
    ],
)
def test_a_requirement_that_can_never_be_met_is_refused(requirements, message):
    validators = [Positive(), Large(), Credit(), having(Odd(), severity="shadow")]
    with pytest.raises(EmberlogError, match=message):
        screen(*(having(each, requires=requirements.get(each.name, ())) for each in validators))


def test_ids_and_keys_take_several_fields():
    class Everything(Validator):
        def check(self, payment):
            return hold("all")

    harness = Harness([having(TwiceAtMost(), key=("account", "id"))], schema=PAYMENT, id=("account", "id", "shop"))
    rows = [payment("b|c", account="a"), payment("c", account="a|b"), payment("c", account="a|b", shop=2)]
    assert [each.status for each in harness.check_all([*rows, rows[0]])] == [*["VALIDATED"] * 3, "REPEAT"]
    assert [harness.state("twice_at_most", key) for key in (("a", "b|c"), ("a|b", "c"))] == [Count(1), Count(2)]
    assert harness.outcome(("a|b", "c", 2)) == VALIDATED
    engine = Engine(PAYMENT, [Everything()], id=None).send(payment(1), payment(1), partition=4).run()
    assert sorted(engine.listed) == ["4/0", "4/1"]
