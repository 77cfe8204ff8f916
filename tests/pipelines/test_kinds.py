"""Warnings, frames, look-ups, set-up, retries and rounds, through the stages in memory."""

import pandas as pd
import pytest

from emberlog import PASS, EmberlogError, FrameValidator, Lookup, Validator, Verdict, fail, origin, warn
from emberlog_pipelines.api.validators import Check
from emberlog_pipelines.stages.messages import Round
from tests.support.avro import frame, record
from tests.support.engine import Engine
from tests.support.payments import PAYMENT, Credit, Positive, TwiceAtMost, payment, top_up

LIMIT = record("Limit", most="long")


def test_a_warning_does_not_fail_a_record_nor_undo_its_reservation():
    class Soft(Positive):
        severity = "warning"

    class Round(Validator):
        def check(self, payment):
            return warn("round") if payment.amount == -10 else PASS

    engine = Engine(PAYMENT, [Soft(), Round(), Credit()]).send(payment(1, -10), payment(2, 10), payment(3)).run()
    assert engine.statuses == {"1": "VALIDATED", "2": "VALIDATED", "3": "FAILED"}
    assert [warning["reason"] for warning in engine.written["status"][0]["warnings"]] == ["negative", "round"]


def test_records_go_on_as_their_own_bytes():
    engine = Engine(PAYMENT, [Positive()], passed="good", failed="bad").send(payment(1), payment(2, -1), payment(3, 0))
    written = engine.run().written
    assert (written["good"], written["bad"]) == ([frame(PAYMENT, payment(1), 0)], [frame(PAYMENT, payment(2, -1), 0)])


@pytest.mark.parametrize(
    "answer",
    [
        lambda rows: ["large" if amount > 2**53 else None for amount in rows["amount"]],
        lambda rows: [fail("large") if amount > 2**53 else PASS for amount in rows["amount"]],
        lambda rows: pd.Series("large", rows.index).where(rows["amount"] > 2**53).iloc[::-1],
        lambda rows: pd.Series("large", rows[rows["amount"] > 2**53].index),
    ],
)
def test_a_frame_validator_answers_for_each_row(answer):
    class Large(FrameValidator):
        def check(self, rows):
            assert 13 not in set(rows["amount"])
            return answer(rows)

    amounts = [2**53, 13, 2**53 + 1, 1, 1]
    engine = Engine(PAYMENT, [Large()], buckets=1).send(*(payment(*each) for each in enumerate(amounts))).run()
    assert list(engine.reasons.values()) == [[], ["AssertionError"], ["large"], [], []]


def test_a_frame_validator_that_answers_too_few_or_with_booleans_passes_nothing():
    for answer in ([], [True]):
        careless = type("Careless", (FrameValidator,), {"check": lambda _, rows, answer=answer: answer})
        assert Engine(PAYMENT, [careless()]).send(payment(1)).run().statuses == {"1": "ERROR"}


def test_a_series_with_an_index_of_its_own_passes_nothing():
    class ById(FrameValidator):
        def check(self, rows):
            return pd.Series("bad", rows["id"])

    assert Engine(PAYMENT, [ById()]).send(payment(1)).run().reasons == {"1": ["ValueError"]}


def test_many_records_that_make_a_frame_validator_raise_spoil_no_other():
    class Picky(FrameValidator):
        def check(self, rows):
            assert 13 not in set(rows["amount"])
            return [None] * len(rows)

    engine = Engine(PAYMENT, [Picky()], buckets=1).send(*(payment(id, 10 + id % 4) for id in range(320))).run()
    assert [int(id) for id, status in engine.statuses.items() if status == "ERROR"] == list(range(3, 320, 4))


@pytest.mark.parametrize("verdict", [Verdict("OK"), Verdict("FAIL", 404)])
def test_a_badly_made_verdict_is_an_error_of_its_record(verdict):
    careless = type("Careless", (Validator,), {"check": lambda *_: verdict})
    assert Engine(PAYMENT, [careless()]).send(payment(1)).run().reasons == {"1": ["TypeError"]}


def test_setup_runs_once_and_its_failure_names_the_class():
    class Model(Positive):
        loads = 0

        def setup(self):
            self.loads += 1
            assert self.loads == 1, "no such model"

    model = Model()
    engine = Engine(PAYMENT, [model]).send(payment(1)).run().send(payment(2)).run()
    assert model.loads == 1
    with pytest.raises(EmberlogError, match=r"Model\.setup raised AssertionError: no such model"):
        engine.use([model])


def test_the_parts_of_a_check_give_one_verdict():
    class Both(Check):
        def parts(self, columns, record):
            return [type("Part", (kind,), {"name": self.name})() for kind in (Positive, TwiceAtMost)]

    engine = Engine(PAYMENT, [Both()]).send(payment(1), payment(2), payment(3, -1)).run()
    last = next(each for each in engine.written["verdicts"] if each["id"] == "3")
    assert (len(engine.written["verdicts"]), last["reason"], last["detail"]) == (3, "negative", "negative: -1; third")


def test_a_lookup_has_each_keys_latest_value_in_every_stage():
    class Limited(Validator):
        limits = Lookup("limits", schema=LIMIT)

        def check(self, payment):
            limit = self.limits.get(payment.shop)
            return fail("over") if limit and payment.amount > limit.most else PASS

    class KnownShop(Credit):
        limits = Lookup("limits", schema=LIMIT)

        def check(self, payment, account):
            return PASS if payment.shop in self.limits else fail("unknown")

    engine = Engine(PAYMENT, [Limited(), KnownShop()]).send({"most": 1}, {"most": 5}, b"junk", topic="limits", key=b"1")
    engine.send(*(payment(amount, amount, f"account-{amount}") for amount in range(3, 9))).run()
    engine.send(None, topic="limits", key=b"1").send(payment(9, 9)).run()
    assert [engine.reasons[str(id)] for id in range(3, 10)] == [[], [], [], ["over"], ["over"], ["over"], ["unknown"]]
    assert [letter["reason"] for letter in engine.written["dead"]] == ["undecodable"]
    with pytest.raises(EmberlogError, match="only inside check"):
        Limited.limits.get(1)


def test_a_retry_runs_the_checks_that_erred_and_reserves_again():
    class Mended(Positive):
        name = "positive"

        def check(self, payment):
            return PASS if origin(payment)[:3] == ("in", 0, 0) else fail("lost its origin")

    class Broken(Mended):
        def check(self, payment):
            return PASS if payment.id != "1" else None

    engine = top_up(Engine(PAYMENT, [Broken(), TwiceAtMost(), Credit()]), "t", 1).send(payment(1)).run()
    assert engine.retry().statuses == {"1": "ERROR"}
    engine.use([Mended(), TwiceAtMost(), Credit()]).written["verdicts"].clear()
    assert engine.retry().statuses == {"1": "VALIDATED"}
    assert [verdict["check"] for verdict in engine.written["verdicts"]] == ["positive", "credit"]
    # The count saw the record once, and the credit is now taken.
    assert engine.use([TwiceAtMost(), Credit()]).send(payment(2)).run().reasons["2"] == ["no_credit"]


def test_too_many_errors_stop_the_job_and_leave_the_batch_undecided():
    engine = Engine(PAYMENT, [Positive()], buckets=1, max_error_rate=0.1)
    engine.send(*(payment(id, int(id >= 10)) for id in range(100))).run()
    with pytest.raises(EmberlogError, match=r"11 of the last 101 records .* positive raised ZeroDivisionError"):
        engine.send(payment("next", 0)).run()
    assert engine.use([TwiceAtMost()]).send(payment("next", 0)).run().statuses["next"] == "VALIDATED"


def test_an_event_that_was_not_applied_can_be_redriven():
    class Lucky(Credit):
        name = "credit"

        def apply(self, top_up, account):
            account.balance += top_up.amount

    engine = top_up(Engine(PAYMENT, [Credit()]), "t", 13).run().use([Lucky()])
    assert top_up(engine, "t", 13).send(payment(1, 13)).run().statuses["1"] == "FAILED"
    assert top_up(engine, "t", 13, redriven=True).send(payment(2, 13)).run().statuses["2"] == "VALIDATED"


def test_muted_rounds_rebuild_the_state_that_their_batches_left():
    engine, first, second = Engine(PAYMENT, [Credit(), Positive()]), Round(1, ("positive",), True), Round(2, (), True)
    engine.send(payment(1, 5), payment(2, -1), round=first)
    top_up(engine, "t", 5, round=second).run()
    assert not engine.written
    # The first payment came before the top-up, and the refund before `positive` did.
    assert engine.send(payment(1, 5), payment(3, 6), payment(4, 1)).run().reasons == {"3": [], "4": ["no_credit"]}
