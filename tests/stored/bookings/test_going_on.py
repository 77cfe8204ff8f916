"""Goes on from the checkpoint that each version left of the job in `job.py`, and writes what it wrote."""

import json
from collections import Counter
from importlib.metadata import version

import pytest

from emberlog_common.kafka.connection import Connection
from emberlog_registry.client import RegistryClient
from tests.stored.bookings import job
from tests.stored.bookings.job import REGULARS, booking, send
from tests.stored.contents import serving
from tests.stored.packing import archives_in, unpack
from tests.support.commands import Commands
from tests.support.confluent import consume

ARCHIVES = archives_in(job.FOLDER)
VALIDATED = ["VALIDATED"]


def test_this_version_has_an_archive():
    assert version("emberlog") in ARCHIVES, "add it with: python -m tests.stored.bookings.job"


@pytest.mark.parametrize("buckets", [None, *(pytest.param(count, marks=pytest.mark.slow) for count in (1, 3))])
@pytest.mark.parametrize("writer", ARCHIVES)
def test_every_kind_of_state_is_carried_over(writer, buckets, tmp_path, spark):
    unpack(ARCHIVES[writer], tmp_path)
    assert json.loads((tmp_path / "data/checkpoints/bookings/emberlog.json").read_text())["buckets"] == 2
    with serving(tmp_path / "data") as (address, registry_url):
        cli = Commands(address)

        def values(topic):
            records = cli.json_lines("consume", topic, "--exit", "--decode", "--registry-url", registry_url)
            return [each["value"] for each in records]

        def outcomes():
            """Returns each booking's latest status, followed by the details of its failed checks."""
            statuses = values("booking-status")
            return {
                each["id"]: [each["status"], *(one["detail"] for one in each["failed_checks"])] for each in statuses
            }

        stored = dict.fromkeys(["early", "held", *(f"{guest}-first" for guest in REGULARS)], VALIDATED)
        assert outcomes() == stored | {"erred": ["ERROR"]}
        # With the old input gone, only the checkpoint knows of it.
        cli.run("topic", "trim", "bookings", "--before", len(stored) + 1)
        cli.run("topic", "trim", "seats", "--before", 2)

        assert [(each["check"], each["records"]) for each in cli.json("retry", "bookings")] == [("voucher", 1)]
        # Dee's last booking is now further back than the ttl, and the regulars' are not.
        send(address, "bookings", 70, booking("rested", "dee"), *(booking(guest, guest) for guest in REGULARS))
        send(address, "bookings", 70, booking("too-many", "fay", "opera", 2), booking("last-seat", "gus", "opera"))
        send(address, "bookings", 70, booking("held", "ann", "opera", 2), booking("eve", "eve"), booking("mal", "mal"))
        app = job.application(tmp_path / "data", address, registry_url, spark, {"SPRING": True}, buckets)
        app.run(once=True, quiet=True)

        expected = {
            **stored,
            **{guest: ["FAILED", "booking 2"] for guest in REGULARS},
            **{guest: ["FAILED", f"{guest} heckled"] for guest in ("eve", "mal")},
            "rested": VALIDATED,
            "too-many": ["FAILED", "1 free"],
            "last-seat": VALIDATED,
            "erred": VALIDATED,
        }
        assert outcomes() == expected
        # The repeat of "held" was dropped, and the retry ran only the check that had erred.
        judged = Counter(each["id"] for each in values("bookings-verdicts") if each["check"] == "hourly")
        assert judged == dict.fromkeys(expected, 1)
        assert values("bookings-dead-letters") == []


def published(address, registry_url):
    """Returns each subject's schemas, and each output's records. Their order across buckets is not promised."""
    with RegistryClient(Connection(registry_url=registry_url)) as registry:
        latest = {subject: registry.latest(subject) for subject in registry.subjects()}
    outputs = ("booking-status", "bookings-verdicts", "bookings-dead-letters", "seats-reports")
    records = {
        topic: sorted((each.key(), each.value(), each.headers()) for each in consume(address, topic)[0])
        for topic in outputs
    }
    return latest, records


@pytest.mark.slow
def test_the_same_input_gives_the_same_bytes_and_schemas(tmp_path, spark):
    with serving(tmp_path / "now") as (address, registry_url):
        job.write_input(address)
        job.application(tmp_path / "now", address, registry_url, spark, vouchers={}).run(once=True, quiet=True)
        schemas, records = published(address, registry_url)
    assert len(schemas) >= 3
    assert len(records["booking-status"]) == len(REGULARS) + 3
    for writer, archive in ARCHIVES.items():
        unpack(archive, tmp_path / writer)
        with serving(tmp_path / writer / "data") as stored:
            assert published(*stored) == (schemas, records), writer
