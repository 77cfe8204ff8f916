"""A job with every kind of state, written with public names only. Archives depend on it, so change nothing in it.

`python -m tests.stored.bookings.job` runs it once, and adds its data directory as this version's archive.
"""

import json
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import patch

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

import emberlog
from emberlog import PASS, App, Feed, KeyedValidator, Lookup, ReservingValidator, Validator, fail
from tests.stored.packing import new_archive

FOLDER = Path(__file__).parent
START = datetime(2024, 1, 1, tzinfo=UTC)
REGULARS = [f"regular-{number}" for number in range(8)]  # enough for each bucket to have some


class Welcome(Validator):
    barred = Lookup("barred", format="json", schema="why string")

    def check(self, booking):
        entry = self.barred.get(booking.guest)
        return fail("barred", entry.why) if entry else PASS


class Voucher(Validator):
    """Raises on a voucher that it was not told of."""

    def __init__(self, is_valid):
        self._is_valid = is_valid

    def check(self, booking):
        return PASS if booking.voucher is None or self._is_valid[booking.voucher] else fail("bad_voucher")


@dataclass
class Visits:
    bookings: int = 0


class Hourly(KeyedValidator):
    key, state, ttl = "guest", Visits, timedelta(hours=1)

    def check(self, booking, visits):
        visits.bookings += 1
        return fail("too_often", f"booking {visits.bookings}") if visits.bookings > 1 else PASS


@dataclass
class House:
    free: int = 0


class Seats(ReservingValidator):
    key, state = "show", House
    feed = Feed("seats", id="id", key="show", format="json", schema="id string, show string, seats long")

    def check(self, booking, house):
        if booking.seats > house.free:
            return fail("sold_out", f"{house.free} free")
        house.free -= booking.seats
        return PASS

    def apply(self, event, house):
        house.free += event.seats


def application(data, servers, registry_url, spark, vouchers, buckets=2):
    where = {"bootstrap_servers": servers, "registry_url": registry_url, "checkpoint": data / "checkpoints/bookings"}
    return App("bookings", spark=spark, buckets=buckets, **where).validate(
        "bookings",
        format="json",
        schema="id string, guest string, show string, seats long, voucher string",
        id="id",
        validators=[Welcome(), Voucher(vouchers), Hourly(), Seats()],
        into="booking-status",
    )


def booking(id, guest, show="ballet", seats=1, voucher=None):
    return guest, {"id": id, "guest": guest, "show": show, "seats": seats, "voucher": voucher}


def send(servers, topic, minute, *pairs):
    """The records bring their own time, so a ttl ends at the same record in whatever year the archive is opened."""
    producer = Producer({"bootstrap.servers": servers, "enable.idempotence": True})
    timestamp = int((START + timedelta(minutes=minute)).timestamp() * 1000)
    for key, value in pairs:
        producer.produce(topic, json.dumps(value), key, timestamp=timestamp)
    assert producer.flush(60) == 0


def write_input(servers):
    admin = AdminClient({"bootstrap.servers": servers})
    for topic, policy in {"bookings": "delete", "seats": "delete", "barred": "compact"}.items():
        config = {"cleanup.policy": policy, "retention.ms": "-1", "message.timestamp.type": "CreateTime"}
        admin.create_topics([NewTopic(topic, 1, 1, config=config)])[topic].result()
    houses = {"opera": 3, "ballet": 100}
    send(servers, "seats", 0, *((show, {"id": show, "show": show, "seats": seats}) for show, seats in houses.items()))
    send(servers, "barred", 0, *((guest, {"why": f"{guest} heckled"}) for guest in ("eve", "mal")))
    send(servers, "bookings", 0, booking("early", "dee"))
    send(servers, "bookings", 50, *(booking(f"{guest}-first", guest) for guest in REGULARS))
    send(servers, "bookings", 50, booking("held", "ann", "opera", 2), booking("erred", "bob", voucher="SPRING"))


if __name__ == "__main__":
    with new_archive(FOLDER, "data") as root, emberlog.LocalStack(root / "data") as stack:
        write_input(stack.bootstrap_servers)
        spark = emberlog.session("stored", log=root / "spark.log")
        app = application(root / "data", stack.bootstrap_servers, stack.registry_url, spark, vouchers={})
        with patch("socket.gethostname", return_value="localhost"):  # a job logs where it runs
            app.run(once=True, quiet=True)
