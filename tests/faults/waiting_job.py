"""Payments that wait for an event, a call and at times a person, for the kill test.

A FAIL ends a record's other waits. So at most one check fails a payment, and its status follows from the inputs alone.
"""

import asyncio
from dataclasses import dataclass
from datetime import timedelta

from emberlog import PASS, App, AwaitingValidator, Feed, KeyedValidator, Validator, fail, hold, warn

NAME, DEADLINE_MS = "screen", 2000


@dataclass
class Card:
    payments: int = 0


class Counted(KeyedValidator):
    """With it, a payment waits in the bucket of its card, which its event does not name."""

    key, state = "card", Card

    def check(self, payment, card):
        card.payments += 1
        return warn(f"number-{card.payments}")


class Authorised(AwaitingValidator):
    feed = Feed("grants", id="id", key="payment", format="json", schema="id string, payment string")
    deadline = timedelta(milliseconds=DEADLINE_MS)

    def check(self, payment, grant):
        return warn(grant.id)

    def expired(self, payment):
        return warn("deadline") if payment.large else fail("deadline")


class Scored(Validator):
    concurrency = 50

    async def check(self, payment):
        await asyncio.sleep(1)  # so that most kills of the driver cut calls short
        return warn(f"score-{payment.id}")


class Large(Validator):
    def check(self, payment):
        return hold("large") if payment.large else PASS


def screen(app):
    validators = [Counted(), Authorised(), Scored(), Large()]
    shape = {"format": "json", "schema": "id string, card string, large boolean"}
    return app.validate("payments", id="id", validators=validators, into="status", **shape)


if __name__ == "__main__":
    screen(App(NAME, max_restarts=100)).run()
