"""Validators that wait, for the payments domain."""

from datetime import timedelta

from emberlog import PASS, AwaitingValidator, Feed, Validator, fail, hold, passing
from tests.support.payments import TOP_UP


def having(validator, **attributes):
    vars(validator).update(attributes)
    return validator


def grant(id, amount=100):
    return {"id": "g", "account": str(id), "amount": amount}


class Granted(AwaitingValidator):
    feed, deadline = Feed("grants", id="id", key="account", schema=TOP_UP), timedelta(minutes=10)

    def check(self, payment, grant):
        assert grant.amount != 13, "unlucky"
        return PASS if grant.amount >= payment.amount else fail("short")


class Large(Validator):
    deadline = None

    def check(self, payment):
        return hold("large", str(payment.amount), deadline=self.deadline) if payment.amount > 5 else PASS


class Scored(Validator):
    def __init__(self):
        self.calls = []

    async def check(self, payment):
        self.calls.append(payment.id)
        return fail("risky") if payment.shop == 3 else passing(score=payment.amount / 10)
