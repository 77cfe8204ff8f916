"""Journeys through the real stages, with each kind of id and source."""

import json
import subprocess
from datetime import timedelta

import msgspec
import pytest

from emberlog_pipelines.runtime.history import BatchNote
from tests.support.confluent import create_topic, produce
from tests.support.payments import Positive, TwiceAtMost, payment
from tests.support.source import write_transactions
from tests.support.waiting import wait_for

AS_JSON = {"format": "json", "schema": "id string, account string, shop long, amount long"}


def fates(api, job, id):
    return [copy["fate"] for copy in api.get("journey", application=job.name, id=id)["copies"]]


def test_an_id_by_position_finds_a_record_a_letter_and_a_tombstone(api, job_with):
    job = job_with(Positive(), id=None).pay(payment("p"))
    job.send(job.name, [("a", "junk"), ("a", None)])
    job.step()
    assert [fates(api, job, f"0/{offset}") for offset in range(4)] == [["judged"], ["rejected"], ["tombstone"], []]
    assert api.get("journey", application=job.name, id="0/0")["status"]["status"] == "VALIDATED"


def test_an_id_of_two_json_fields_is_followed_past_markers_and_across_partitions(api, broker, topic, job_with):
    create_topic(broker.address, topic, partitions=2)
    job = job_with(TwiceAtMost(), id=("shop", "id"), **AS_JSON)
    first, other = (json.dumps(payment("a|b", amount)) for amount in (1, 2))
    write_transactions(job.address, topic, ([other], False), ([first], True))
    wait_for(lambda: api.get("topic", name=topic)["offsets"] == 4)
    job.step()
    produce(job.address, topic, [(None, other), (None, first)], partition=1)
    assert fates(api, job, r"1|a\|b") == ["judged", "unread", "unread"]
    job.step()
    note = BatchNote({"version": 1, "offsets": {topic: {"0": 4, "1": 2}}}, [])
    job.send(job.plan.topics.batches, [(None, msgspec.json.encode(note))])
    assert fates(api, job, r"1|a\|b") == ["judged", "rejected", "repeat"]
    assert api.get("journey", application=topic, id=r"1|a\|b")["keys"] == {"twice_at_most": "a"}


def test_a_copy_that_was_judged_again_is_not_said_to_be_dropped(api, job_with):
    job = job_with(Positive(), repeat_window=timedelta(milliseconds=1)).pay(payment("p")).pay(payment("p"))
    assert len(api.get("statuses", application=job.name)["statuses"]) == 2
    assert fates(api, job, "p") == ["judged", "resent"]


def test_a_journey_says_when_it_leaves_copies_out(api, job):
    job.arrive("once", *["often"] * 201)
    once, often = (api.get("journey", application=job.name, id=id) for id in ("once", "often"))
    assert (once["clipped"], often["clipped"], len(often["copies"])) == (False, True, 200)


@pytest.mark.parametrize(
    ("said", "message"), [(b"error: no state\nWARN from Java\n", "no state"), (b"", "ended with 1")]
)
def test_a_state_that_cannot_be_read_has_its_cause(api, job, monkeypatch, said, message):
    job.description.checkpoint = "/checkpoint"
    with job.running():
        pass
    monkeypatch.setattr(subprocess, "run", lambda command, **_: subprocess.CompletedProcess(command, 1, b"", said))
    answer = api.http.post("/api/state", params={"application": job.name, "check": "twice_at_most", "key": "a"})
    assert message in answer.json()["message"]
