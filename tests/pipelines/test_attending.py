"""What happens beside the query, against a real broker: ticks, calls, decisions, and the checks of look-ups."""

import json
import shlex
import threading

import pytest
from confluent_kafka import Producer

from emberlog import App, EmberlogError, Feed, Lookup
from emberlog_common.clock import wall_clock_ms
from emberlog_pipelines.runtime.attending import Attendant
from emberlog_pipelines.runtime.preparing import warn_of_empty_lookups
from emberlog_pipelines.stages.case import Case
from emberlog_pipelines.stages.lookup_keys import KeyDecoder
from emberlog_pipelines.stages.unfinished import UnfinishedRecord
from emberlog_pipelines.stages.waiting.formats import AgendaEntry, ListedWait, Listing, LoggedAnswer
from emberlog_pipelines.state.clock import RecordPosition
from emberlog_registry.client import RegistryClient
from tests.manual.pages import find
from tests.support.avro import frame, record
from tests.support.commands import Commands
from tests.support.confluent import consume, create_topic, produce
from tests.support.payments import PAYMENT, TOP_UP, Positive, payment
from tests.support.screening import Granted, Scored, having
from tests.support.waiting import wait_for


class Job:
    """An App's topics, in which a test plays the query's part."""

    def __init__(self, broker, registry, name):
        self.name, self.address, self.registry = name, broker.address, registry

    def prepare(self, *validators):
        app = App(self.name, bootstrap_servers=self.address, registry_url=self.registry.url)
        app.validate(self.name, id="id", schema=PAYMENT, validators=validators, into=f"{self.name}-status")
        self.plan, self.connection = app._prepare().planned.plan, app._settings.connection
        return Attendant(self.plan, validators, self.connection)

    def framed(self, schema, value, subject="value"):
        id = RegistryClient(self.registry.connection).register(f"{self.name}-{subject}", json.dumps(schema))
        return frame(schema, value, id)

    def request(self, *ids):
        origins = [RecordPosition(self.name, 0, id, 0) for id in ids]
        values = [self.framed(PAYMENT, payment(id)) for id in ids]
        requests = [
            UnfinishedRecord("id", at, at, None, value, [], Case(0, [], []))
            for at, value in zip(origins, values, strict=True)
        ]
        produce(self.address, self.plan.topics.calls("scored"), [(None, each.encode()) for each in requests])

    def list(self, id, *waits):
        listing = Listing(id=id, origin=RecordPosition(self.name, 0, len(id), 0), route=7, waits=[*waits])
        produce(self.address, self.plan.topics.waiting, [(id, listing.encode() if waits else None)])

    def answers(self):
        return [LoggedAnswer.decode(each.value()) for each in consume(self.address, self.plan.topics.answers)[0]]


@pytest.fixture
def job(broker, registry, topic):
    return Job(broker, registry, topic)


def test_calls_go_on_where_they_were_and_those_of_a_removed_check_are_withdrawn(job):
    scored = Scored()
    for validators, ids in (([scored], (1, 2)), ([scored], (3,)), ([Positive()], (4,))):
        attendant = job.prepare(*validators)
        job.request(*ids)
        with attendant.attending():
            assert attendant.finish(threading.Event())
    assert scored.calls == ["1", "2", "3"]
    answered = {each.origin.offset: each.findings["scored"] for each in job.answers()}
    assert {id: found and found.result for id, found in answered.items()} == {1: "PASS", 2: "PASS", 3: "PASS", 4: None}


def test_a_tick_is_written_when_an_alarm_is_due_and_no_event_is_in_an_open_transaction(job):
    feed = Feed(f"{job.name}-grants", id="id", key="account", schema=TOP_UP)
    with job.prepare(having(Granted(), feed=feed)).attending() as attendant:
        service = Producer({"bootstrap.servers": job.address, "transactional.id": job.name})
        service.init_transactions()
        service.begin_transaction()
        service.produce(feed.topic, b"an event")
        service.flush()
        alarm = AgendaEntry(bucket=0, deadline=wall_clock_ms() + 100)
        produce(job.address, job.plan.topics.agenda, [(alarm.key, alarm.encode())])
        wait_for(lambda: attendant._step(wall_clock_ms()))
        assert job.answers() == []
        service.commit_transaction()
        attendant.finish(threading.Event())
    assert [(each.kind, each.time > alarm.deadline) for each in job.answers()] == [("tick", True)]


def test_the_manuals_commands_list_and_decide(job):
    job.prepare(Positive())
    cli, text = Commands(job.address), find("validators", "emberlog waiting").text.replace("payments", job.name)
    listing, deciding = (shlex.split(line)[1:] for line in text.splitlines())
    assert cli.run(*listing) == "No record is held.\n"
    job.list(
        "p-17", ListedWait("large", "decision", 0, None, "large", "\x1b[2J"), ListedWait("granted", "event", 0, 2**62)
    )
    assert [row["check"] for row in cli.json("waiting", job.name)] == ["large", "granted"]
    assert cli.run(*listing).splitlines()[1].split()[:5] == [
        "p-17",
        "large",
        "decision",
        "large",
        "1970-01-01T00:00:00+00:00",
    ]
    assert "\x1b" not in cli.run(*listing)
    assert cli.run(*deciding, "--by", "ann") == "ann has decided that p-17 passes large.\n"
    assert "ann has decided p-17 already" in cli.failure("decide", job.name, "p-17", "fail", "--why", "no")
    (answer,) = job.answers()
    assert (answer.by, answer.why, answer.route) == ("ann", "the customer confirmed it by phone", 7)
    assert answer.findings["large"].detail == "ann: the customer confirmed it by phone"


def test_a_decision_that_could_not_count_is_refused(job):
    job.prepare(Positive())
    job.list("late", ListedWait("large", "decision", 0, 1))
    job.list("not held", ListedWait("granted", "event", 0, None))
    job.list("done", ListedWait("large", "decision", 0, None))
    job.list("done")
    cli = Commands(job.address)
    for id, message in {"late": "too late", "not held": "It waits for granted", "done": "done is not waiting"}.items():
        assert message in cli.failure("decide", job.name, id, "pass", "--why", "fine")
    assert "no App named nobody" in cli.failure("decide", "nobody", "1", "pass", "--why", "fine")
    assert job.answers() == []


def test_a_misspelt_look_up_is_named_with_the_nearest_topic(job, capsys):
    right, wrong = f"{job.name}-blocklist", f"{job.name}-blocklst"
    create_topic(job.address, right)
    with pytest.raises(EmberlogError, match=f"{wrong} does not exist; the nearest topic is {right}"):
        job.prepare(having(Positive(), blocked=Lookup(wrong, format="string", must_exist=True)))
    job.prepare(having(Positive(), blocked=Lookup(wrong, format="string")))
    warn_of_empty_lookups(job.plan, job.connection)
    assert f"{wrong} is empty, so no key is found in it; the nearest topic is {right}" in capsys.readouterr().err


def test_a_look_ups_keys_are_decoded_by_their_schemas(job):
    keys = [
        job.framed("string", "4111", "text"),
        job.framed("long", 7, "number"),
        job.framed(record("Key", card="string", shop="int"), {"card": "a|b", "shop": 2}, "pair"),
        b"plain",
        None,
    ]
    *texts, unknown, cut = KeyDecoder(job.registry.connection).texts([*keys, b"\0\x7f\0\0\0\0", keys[0][:-1]])
    assert texts == ["4111", "7", "a\\|b|2", "plain", None]
    assert [type(each) for each in (unknown, cut)] == [ValueError] * 2
