"""In Chromium, the pages about topics, groups, schemas and brokers say what is so, or that they don't know."""

import json
import os
import re
import signal
from contextlib import closing

import pytest
from confluent_kafka import Consumer, Producer
from playwright.sync_api import expect

from emberlog import Console
from emberlog.console import topics
from emberlog.console.topic_reader import ReadBudget, TopicReader
from emberlog_registry.client import RegistryClient
from tests.support import avro
from tests.support.browser import Visit
from tests.support.commands import Commands
from tests.support.confluent import create_topic, produce
from tests.support.processes import EMBERLOG, Family
from tests.support.source import write_transactions
from tests.support.waiting import free_port, wait_for

pytestmark = pytest.mark.slow

STATE = {"type": "enum", "name": "State", "symbols": ["NEW", "SHIPPED"]}
PARCEL = avro.record("Parcel", state=STATE, number="long", price="float", to=["string", avro.record("Box", at="int")])


def values(page):
    return page.locator("tr.opens td:last-child")


def test_records_are_shown_and_found_as_people_read_them(page, broker, registry, topic):
    key_schema = avro.record("Key", shelf="string")
    with RegistryClient(registry.connection) as client:
        ids = [client.register(f"{topic}-{name}", json.dumps(one)) for name, one in (("v", PARCEL), ("k", key_schema))]
        json_id = client.register(f"{topic}-j", '{"type":"object","properties":{"n":{"type":"integer"}}}', "JSON")
    parcels = [
        {"state": "SHIPPED", "number": 1, "price": 19.99, "to": {"at": 7}},
        {"state": "NEW", "number": 4711, "price": 1, "to": "home"},
    ]
    stored = [(avro.frame(key_schema, {"shelf": "top"}, ids[1]), avro.frame(PARCEL, one, ids[0])) for one in parcels]
    stored += [(bytes(8), json.dumps({"city": "Zürich"})), (None, b"\0" + json_id.to_bytes(4) + b'{"n":"many"}')]
    produce(broker.address, topic, stored)
    page.goto(f"/#/topics/{topic}?start=oldest")
    shown = ['"price": 19.99, "to": { "Box": { "at": 7 }', '"to": { "string": "home" }', "Zürich", '"n": "many"']
    expect(values(page)).to_contain_text(shown)
    expect(page.locator("td.key")).to_contain_text(['"shelf": "top"', '"shelf": "top"', "binary 00 00", "null"])
    for text, found in zip(("SHIPPED", "4711", "Zürich"), shown, strict=False):
        page.get_by_label("Contains").fill(text)
        page.keyboard.press("Enter")
        expect(values(page)).to_have_text([re.compile(re.escape(found))])


def test_a_search_past_the_limit_keeps_the_newest_first(page, broker, topic, monkeypatch):
    create_topic(broker.address, topic, {"retention.ms": "-1"}, partitions=3)
    producer = Producer({"bootstrap.servers": broker.address, "batch.num.messages": 5})
    for number in range(300):
        value = f"match {number}" if number in (210, 242) else "other"
        producer.produce(topic, value, partition=number % 3, timestamp=number + 1)
    assert producer.flush(60) == 0
    monkeypatch.setattr(topics, "ReadBudget", lambda: ReadBudget(max_bytes=4000))
    page.goto(f"/#/topics/{topic}?text=match")
    found = []
    while len(found) < 2:
        expect(page.locator(".notice")).to_contain_text("read its limit")
        found += values(page).all_inner_texts()
        older = page.get_by_role("link", name="Older")
        address = older.get_attribute("href")
        older.click()
        expect(page.locator(f'a[href="{address}"]')).to_have_count(0)
    assert found == ["match 242", "match 210"]


def test_an_open_transaction_is_named_as_what_holds_readers_back(page, broker, topic):
    create_topic(broker.address, topic)
    writer = write_transactions(broker.address, topic, (["open"], None))
    produce(broker.address, topic, [(None, "behind")] * 10)
    page.goto(f"/#/topics/{topic}")
    expect(page.locator(".notice")).to_contain_text(f"The open transaction of {topic}-writer holds back 11 offsets")
    expect(page.locator(".empty h2")).to_have_text("No record can be shown here yet")
    writer.abort_transaction(60)


def test_the_records_of_an_offline_partition_do_not_look_lost(page, broker, topic, monkeypatch):
    produce(broker.address, topic, [(None, "x")])
    monkeypatch.setattr(TopicReader, "_answers", lambda *_: False)
    page.goto(f"/#/topics/{topic}")
    expect(page.locator(".stats dd")).to_contain_text(["Offline", "0+"])
    expect(page.locator(".notice")).to_have_text("Offline, and left out: partition 0.")
    page.goto(f"/#/topics?filter={topic}")
    expect(page.locator("tbody td")).to_contain_text(["Offline", "0+"])


def test_a_stopped_broker_is_named_with_no_advice_to_start_another(page, registry):
    with Console(f"127.0.0.1:{free_port()}", registry.url) as console:
        for path in ("groups", "groups/any"):
            page.goto(f"{console.url}/#/{path}")
            expect(page.get_by_role("alert")).to_contain_text("No broker is serving")


def test_a_lag_is_unknown_without_a_commit_and_deleted_records_are_lost(page, broker, topic):
    commands, settings = Commands(broker.address), {"enable.auto.commit": False, "auto.offset.reset": "earliest"}
    produce(broker.address, topic, [(None, "x")] * 5)
    with closing(Consumer({"bootstrap.servers": broker.address, "group.id": topic, **settings})) as consumer:
        consumer.subscribe([topic])
        first = consumer.poll(60)
        page.goto(f"/#/groups/{topic}")
        expect(page.locator(".stats dd").last).to_have_text("Unknown")
        assert commands.json("group", "describe", topic)["total_lag"] is None
        consumer.commit(first, asynchronous=False)
    commands.run("topic", "trim", topic, "--before", "end")
    expect(page.locator(".notice.bad")).to_contain_text("Records were lost: 4 offsets")
    assert re.search(r"LOST +4", commands.run("group", "describe", topic))


def test_a_diff_shows_two_edits_among_400_fields_and_a_moved_reference(page, registry, topic):
    fields = [{"name": f"f{n}", "type": ["null", "long"], "default": None, "doc": "a"} for n in range(400)]
    with RegistryClient(registry.connection) as client:
        for doc in "ab":
            fields[0]["doc"] = fields[-1]["doc"] = doc
            client.register(f"{topic}-wide", json.dumps({"type": "record", "name": "Wide", "fields": fields}))
            client.register(f"{topic}-part", json.dumps({"type": "object", "title": doc}), "JSON")
        for version in (1, 2):
            references = [{"name": "part", "subject": f"{topic}-part", "version": version}]
            body = {"schema": '{"$ref": "part"}', "schemaType": "JSON", "references": references}
            assert page.request.post(f"{registry.url}/subjects/{topic}-whole/versions", data=body).ok
    page.goto(f"/#/schemas/{topic}-wide?against=1")
    expect(page.locator(".card-head .badge")).to_have_text(["2 added", "2 removed"])
    page.goto(f"/#/schemas/{topic}-whole?against=1")
    expect(page.locator(".added")).to_contain_text([f"{topic}-part version 2", '"title": "b"'])


def test_a_secured_cluster_shows_its_published_ports_and_starts_a_killed_broker(browser, tmp_path):
    Commands("").run("passwd", tmp_path / "users", "ann", stdin="secret")
    ports = [f"--{name}port=0" for name in ("", "registry-", "console-", "metrics-")]
    with Family([*EMBERLOG, "up", "--brokers", "3", "--credentials", "users", *ports], tmp_path) as up:
        wait_for(lambda: "Ready" in up.output or up.process.poll() is not None)
        said = dict(re.findall(r"^(Console|Broker) +(\S+)", up.output, re.MULTILINE))
        page = Visit(browser, base_url=said["Console"], http_credentials={"username": "ann", "password": "secret"}).page
        page.goto("/#/brokers")
        expect(page.locator("tbody code")).to_have_text(said["Broker"].split(","))
        os.kill(int(re.search(r"broker 2: (\d+)", up.output)[1]), signal.SIGKILL)
        page.get_by_role("button", name="Start again").click()
        expect(page.locator(".notice.good")).to_have_text("Broker 2 has started again.")
        expect(page.locator(".stats .badge")).to_have_text("Healthy")
        page.close()
        up.press_ctrl_c()
        up.finish()
