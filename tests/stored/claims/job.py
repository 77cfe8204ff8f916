"""A job whose records wait, on a tiered topic. Archives depend on it, so change nothing in it.

`python -m tests.stored.claims.job` runs it once, and adds its data directory and its store as this version's archive.
"""

from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

import emberlog
from emberlog import PASS, App, AwaitingValidator, Feed, KeyedValidator, Validator, Window, fail, hold
from tests.stored.bookings.job import START, send
from tests.stored.contents import serving
from tests.stored.packing import new_archive
from tests.support.confluent import create_topic
from tests.support.tiering import TIERED, local_start, tiering
from tests.support.waiting import wait_for
from tests.support.wire import Wire

FOLDER = Path(__file__).parent
CENTURY = timedelta(days=36_500)  # so that nothing has expired in whatever year the archive is opened


class Receipt(AwaitingValidator):
    feed = Feed("receipts", id="id", key="claim", format="json", schema="id string, claim string, amount long")
    deadline = CENTURY

    def check(self, claim, receipt):
        return PASS if receipt.amount == claim.amount else fail("differs", f"the receipt says {receipt.amount}")


class Large(Validator):
    def check(self, claim):
        return hold("large", deadline=CENTURY) if claim.amount > 500 else PASS


class Hourly(KeyedValidator):
    key, state, ttl = "person", Window.over(timedelta(hours=1)), CENTURY

    def check(self, claim, recent):
        total = recent.add(START + timedelta(minutes=claim.minute), claim.amount).sum
        return fail("too_much", f"{total} in an hour") if total > 1000 else PASS


class Employed(Validator):
    def __init__(self, staff):
        self._staff = staff

    async def check(self, claim):
        return PASS if claim.person in self._staff else fail("stranger", claim.person)


def application(root, servers, registry_url, spark, staff):
    where = {"bootstrap_servers": servers, "registry_url": registry_url, "checkpoint": root / "data/checkpoints/claims"}
    return App("claims", spark=spark, buckets=1, **where).validate(
        "claims",
        format="json",
        schema="id string, person string, minute long, amount long",
        id="id",
        validators=[Receipt(), Large(), Hourly(), Employed(staff)],
        into="claim-status",
    )


def servers_of(root):
    return serving(root / "data", tiering((root / "store").as_uri()))


def claim(servers, id, person, minute, amount):
    send(servers, "claims", minute, (person, {"id": id, "person": person, "minute": minute, "amount": amount}))


def receipt(servers, id, minute, amount):
    send(servers, "receipts", minute, (id, {"id": id, "claim": id, "amount": amount}))


def write_input(servers):
    kept = {"retention.ms": "-1", "message.timestamp.type": "CreateTime"}
    create_topic(servers, "claims", kept | TIERED | {"segment.bytes": "200"})
    create_topic(servers, "receipts", kept)
    claim(servers, "unproven", "ann", 0, 400)
    claim(servers, "held", "bob", 1, 600)
    receipt(servers, "held", 2, 600)
    receipt(servers, "foretold", 3, 71)
    with Wire(servers) as wire:
        wait_for(lambda: local_start(wire, "claims") > 0)


if __name__ == "__main__":
    with new_archive(FOLDER, "data", "store") as root:
        (root / "store").mkdir()
        with servers_of(root) as (address, registry_url):
            write_input(address)
            spark = emberlog.session("stored", log=root / "spark.log")
            with patch("socket.gethostname", return_value="localhost"):  # a job logs where it runs
                application(root, address, registry_url, spark, staff={"ann", "bob"}).run(once=True, quiet=True)
