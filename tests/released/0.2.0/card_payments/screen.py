"""Screens card payments: emberlog submit screen.py. docs/guide/screening.md builds it step by step."""

import json
from datetime import timedelta
from pathlib import Path

import httpx

from emberlog import (
    PASS,
    App,
    AwaitingValidator,
    Feed,
    KeyedValidator,
    Lookup,
    Validator,
    Window,
    fail,
    hold,
    origin,
    passing,
)

PAYMENT = json.loads(Path(__file__).with_name("payment.avsc").read_text())


class Limit(Validator):
    usual: int = 10_000
    limits = Lookup("card-limits", format="json", schema="steps array<struct<offset long, amount long>>")

    def check(self, payment):
        limit = self.usual
        if changes := self.limits.get(payment.card):
            for step in changes.steps:
                if step.offset <= origin(payment).offset:
                    limit = step.amount
        return PASS if payment.amount <= limit else fail("over_limit", f"the limit is {limit}")


class Velocity(KeyedValidator):
    key, state = "card", Window.over(timedelta(minutes=10), lateness=timedelta(minutes=5))
    ttl = timedelta(days=1)

    def check(self, payment, recent):
        return fail("too_many") if recent.add(payment.at).count > 3 else PASS


class Splitting(KeyedValidator):
    """Looks for a large payment that was split to avoid review."""

    severity = "shadow"
    key, state = ("card", "merchant"), Window.over(timedelta(hours=1), lateness=timedelta(minutes=5))
    ttl = timedelta(days=1)

    def check(self, payment, recent):
        hour = recent.add(payment.at, payment.amount)
        return fail("split") if hour.count > 1 and hour.sum > 5000 else PASS


class Authorised(AwaitingValidator):
    requires = ("limit", "velocity")
    ask = "authorisation-requests"
    feed = Feed(
        "authorisations", id="id", key="payment", format="json", schema="id string, payment string, amount long"
    )
    deadline = timedelta(minutes=10)

    def check(self, payment, authorisation):
        return PASS if authorisation.amount >= payment.amount else fail("short")


class Large(Validator):
    def check(self, payment):
        return hold("large", deadline=timedelta(hours=4)) if payment.amount > 5000 else PASS


class Risk(Validator):
    requires = ("limit", "velocity")
    concurrency, timeout = 50, timedelta(seconds=2)
    retries, backoff = 2, timedelta(milliseconds=100)
    fallback = hold("unscored")
    url: str = "http://127.0.0.1:8090"

    def setup(self):
        self.client = httpx.AsyncClient()

    async def check(self, payment):
        answer = await self.client.get(self.url, params={"merchant": payment.merchant})
        score = answer.raise_for_status().json()["score"]
        return passing(score=score) if score < 0.9 else fail("risky", f"the score is {score}")


SCORED = {**PAYMENT, "name": "ScoredPayment"}
SCORED["fields"] = [*PAYMENT["fields"], {"name": "score", "type": ["null", "double"], "default": None}]


def with_score(payment, values):
    """A payment that a person passed in the scorer's place has no score."""
    return {"score": values.get("risk", {}).get("score"), "merchant": payment.merchant.upper()}


def screen(app):
    return app.validate(
        "payments",
        id="id",
        schema=PAYMENT,
        validators=[Limit(), Velocity(), Splitting(), Authorised(), Large(), Risk()],
        into="payment-status",
        passed="payments-cleared",
        enrich=with_score,
        passed_schema=SCORED,
    )


if __name__ == "__main__":
    screen(App("screen")).run()
