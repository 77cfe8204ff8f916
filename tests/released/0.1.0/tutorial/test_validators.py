from datetime import timedelta

from job import app

from emberlog.testing import Harness


def payment(number, cents=500):
    return {"payment_id": f"p{number}", "card": "4242", "cents": cents}


def test_an_amount_must_be_positive():
    assert Harness(app).check(payment(1, cents=0)).reasons == {"amount": "bad_amount"}


def test_a_card_needs_a_rest_after_three_payments():
    harness = Harness(app)
    statuses = [harness.check(payment(number)).status for number in range(4)]
    assert statuses == ["VALIDATED", "VALIDATED", "VALIDATED", "FAILED"]
    harness.advance(timedelta(hours=2))
    assert harness.check(payment(4)).status == "VALIDATED"
