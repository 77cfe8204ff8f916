"""Ends the waits that each version left of the job in `job.py`."""

import json
from importlib.metadata import version

import pytest

from tests.stored.claims import job
from tests.stored.packing import archives_in, unpack
from tests.support.commands import Commands
from tests.support.confluent import consume

ARCHIVES = archives_in(job.FOLDER)


def test_this_version_has_an_archive():
    assert version("emberlog") in ARCHIVES, "add it with: python -m tests.stored.claims.job"


@pytest.mark.slow
@pytest.mark.parametrize("writer", ARCHIVES)
def test_waits_calls_windows_and_remote_segments_are_carried_over(writer, tmp_path, spark):
    unpack(ARCHIVES[writer], tmp_path)
    with job.servers_of(tmp_path) as (address, registry_url):
        cli = Commands(address)
        assert [json.loads(each.value())["id"] for each in consume(address, "claims")[0]] == ["unproven", "held"]
        assert {each["id"] for each in cli.json("waiting", "claims")} == {"unproven", "held"}

        job.receipt(address, "unproven", 10, 400)
        cli.run("decide", "claims", "held", "pass", "--why", "agreed")
        job.claim(address, "foretold", "cy", 11, 70)
        job.claim(address, "one-more", "bob", 12, 450)
        # Ann and Bob have left, so only the logged answers can pass their first claims.
        job.application(tmp_path, address, registry_url, spark, staff={"cy"}).run(once=True, quiet=True)

        records = cli.json_lines("consume", "claim-status", "--exit", "--decode", "--registry-url", registry_url)
        statuses = [each["value"] for each in records]
        assert sorted((s["id"], s["status"], *(one["detail"] for one in s["failed_checks"])) for s in statuses) == [
            ("foretold", "FAILED", "the receipt says 71"),
            ("held", "VALIDATED"),
            ("one-more", "FAILED", "1050 in an hour"),
            ("unproven", "VALIDATED"),
        ]
