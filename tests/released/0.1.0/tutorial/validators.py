from dataclasses import dataclass
from datetime import timedelta

from emberlog import PASS, KeyedValidator, Validator, fail


class Amount(Validator):
    max_cents: int = 100_000  # a setting: EMBERLOG_VALIDATOR_AMOUNT_MAX_CENTS overrides it

    def check(self, payment):
        return PASS if 0 < payment.cents <= self.max_cents else fail("bad_amount")


@dataclass
class Usage:
    payments: int = 0


class Velocity(KeyedValidator):
    """A card may pay three times, and then again after an hour's rest."""

    key, state, ttl = "card", Usage, timedelta(hours=1)

    def check(self, payment, usage):
        usage.payments += 1
        return fail("too_many_payments") if usage.payments > 3 else PASS
