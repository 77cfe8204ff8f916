"""What may happen to an App's topics while it runs."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import pytest

from emberlog import EmberlogError
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.topics import partition_counts
from emberlog_pipelines import schemas
from emberlog_pipelines.runtime.ownership import Ownership
from emberlog_registry.client import RegistryClient
from tests.support.avro import frame, record, unframe
from tests.support.commands import Commands
from tests.support.confluent import create_topic, produce
from tests.support.payments import Positive
from tests.support.scraping import get
from tests.support.site import PAYMENT
from tests.support.waiting import free_port, wait_for

ZSTD = {"compression.type": "zstd", "message.max.bytes": 2**27}


@contextmanager
def running(site, app):
    with ThreadPoolExecutor(1) as background:
        job = background.submit(app.run)
        try:
            yield job
        finally:
            with suppress(EmberlogError):  # a later claim stops the driver
                (other := Ownership(site.name, Connection(site.address))).claim(other.owner(), None)


def test_a_missing_topic_is_doubted_for_a_moment_and_a_new_one_is_not(broker, topic):
    ownership, status = Ownership(topic, Connection(broker.address)), f"{topic}-status"
    for name in (status, f"_emberlog.{topic}.drivers"):
        create_topic(broker.address, name)
    ownership.watch([status])
    Commands(broker.address).run("topic", "delete", status)
    ownership.check(), ownership.check()
    with pytest.raises(EmberlogError, match=f"{topic} stopped: the topic {status}, which it writes, was deleted. Its"):
        ownership.check()
    create_topic(broker.address, status)
    with pytest.raises(EmberlogError, match="deleted and created again"):
        ownership.check()


@pytest.mark.slow
def test_a_job_meets_a_huge_record_a_new_schema_and_deleted_topics(site, registry, monkeypatch, capsys):
    name, commands, client = site.name, Commands(site.address), RegistryClient(registry.connection)
    newer = record("Payment", id="string", account="string", amount="long", note=("string", {"default": ""}))
    app, huge = site.app(Positive()), bytes(70 * 2**20)
    assert produce(site.address, name, [(b"k", huge)], ZSTD) == [None]
    site.send(("1", "a", 1))
    with running(site, app) as job:
        wait_for(lambda: (job.done() and job.result()) or site.statuses(), 200)
        id = client.register(f"{name}-value", json.dumps(newer))
        produce(site.address, name, [(b"a", frame(newer, {"id": "2", "account": "a", "amount": 1, "note": "x"}, id))])
        wait_for(lambda: len(site.messages("good")) == 2)
        assert client.latest(f"{name}-good-value").id == id
        wait_for(lambda: "is read with drops the field note" in capsys.readouterr().err)

        commands.run("topic", "delete", f"{name}-status")
        third = frame(newer, {"id": "3", "account": "a", "amount": 1, "note": ""}, id)
        produce(site.address, name, [(b"a", third)])
        with pytest.raises(EmberlogError, match=f"the topic {name}-status, which it writes, was deleted"):
            job.result(60)
    assert not partition_counts(Connection(site.address), [f"{name}-status"])
    show = ("dlq", "show", f"{name}-dead-letters", "0:0", "--raw", "--registry-url", registry.url)
    assert commands.attempt(*show).data == huge

    app.run(once=True)
    assert f"warning: {name}-status was deleted after {name} last started" in capsys.readouterr().err
    assert site.statuses() == [("3",)]

    commands.run("topic", "delete", name)
    create_topic(site.address, name)
    site.send(("4", "a", 1))
    with pytest.raises(EmberlogError, match=rf'{{"{name}":{{"0":4}}}}.* EMBERLOG_SKIP_LOST_RECORDS=true'):
        app.run(once=True)
    monkeypatch.setenv("EMBERLOG_SKIP_LOST_RECORDS", "true")
    app.run(once=True)
    monkeypatch.delenv("EMBERLOG_SKIP_LOST_RECORDS")
    site.send(("5", "a", 1))
    app.run(once=True)
    assert site.statuses() == [("3",), ("4",), ("5",)]


@pytest.mark.slow
def test_a_streams_letter_points_to_a_huge_record(site):
    app = site.bare()
    app.write(app.read(site.name, schema=PAYMENT), f"{site.name}-copy")
    assert produce(site.address, site.name, [(b"k", bytes(70 * 2**20)), (b"k", b"small")], ZSTD) == [None, None]
    app.run(once=True)
    huge, small = (unframe(schemas.DEAD_LETTER, each.value()) for each in site.messages("dead-letters"))
    assert (huge["key"], huge["value"], small["key"], small["value"]) == (None, b"", b"k", b"small")
    assert huge["detail"].startswith("[not copied: 73400321 bytes] ")


@pytest.mark.slow
def test_an_idle_job_is_ready_until_its_history_is_deleted(site, monkeypatch):
    def is_ready():
        assert not job.done(), job.result()
        with suppress(httpx.TransportError):
            return get(f"http://{listener}/ready").status_code == 200

    listener, batches = f"127.0.0.1:{free_port()}", f"_emberlog.{site.name}.batches"
    monkeypatch.setenv("EMBERLOG_METRICS_LISTENER", listener)
    app = site.app(Positive())
    app.run(once=True)
    with running(site, app) as job:
        wait_for(is_ready, 200)
        Commands(site.address).run("topic", "delete", batches)
        with pytest.raises(EmberlogError, match=f"{batches}, which it writes, was deleted.*can't be rebuilt"):
            job.result(60)
    assert not partition_counts(Connection(site.address), [batches])
