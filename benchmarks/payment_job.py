"""Card payments against account limits. It runs unchanged on this checkout and on the release."""

from dataclasses import dataclass, field

from emberlog import PASS, App, Feed, KeyedValidator, ReservingValidator, fail


@dataclass
class Card:
    recent: list[int] = field(default_factory=list)  # the times of its payments in the last ten minutes
    country: str = ""


class Velocity(KeyedValidator):
    key, state = "card", Card

    def check(self, payment, card):
        card.recent = [*(second for second in card.recent if payment.second - second < 600), payment.second]
        last_country, card.country = card.country, payment.country
        if len(card.recent) > 3:
            return fail("too_often", f"{len(card.recent)} payments in ten minutes")
        if len(card.recent) > 1 and last_country != payment.country:
            return fail("two_countries", f"{last_country}, then {payment.country}")
        return PASS


@dataclass
class Account:
    limit: int = 0
    spent: int = 0


class Credit(ReservingValidator):
    key, state = "account", Account
    feed = Feed("limits", id="id", key="account", format="json", schema="id string, account string, cents long")

    def apply(self, limit, account):
        account.limit = limit.cents

    def check(self, payment, account):
        if account.spent + payment.cents > account.limit:
            return fail("over_limit", f"{account.limit - account.spent} cents are left")
        account.spent += payment.cents
        return PASS


if __name__ == "__main__":
    App("payments").validate(
        "payments",
        id="id",
        format="json",
        schema="id string, card string, account string, cents long, merchant string, country string, second long",
        validators=[Velocity(), Credit()],
        into="payment-status",
        verdicts="payment-verdicts",
    ).run()
