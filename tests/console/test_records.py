import json
from datetime import UTC, datetime
from decimal import Decimal

import httpx
import pytest
from confluent_kafka import Producer

from emberlog import Console
from emberlog.console import topics
from emberlog.console.topic_reader import ReadBudget
from emberlog_registry.client import RegistryClient
from tests.support import avro
from tests.support.confluent import create_topic, produce
from tests.support.console import Api
from tests.support.contracts import Subject, rule
from tests.support.disks import flip_a_bit
from tests.support.protobuf import class_of, payment_class
from tests.support.serializers import produce_with_serializers
from tests.support.waiting import free_port

COUNT = 90


@pytest.fixture(scope="module")
def numbers(broker):
    """Record n is stamped n seconds in. Of its four partitions one is empty, and one holds most."""
    create_topic(broker.address, "numbers", {"retention.ms": "-1"}, partitions=4)
    producer = Producer({"bootstrap.servers": broker.address, "batch.num.messages": 7, "compression.type": "zstd"})
    for number in range(COUNT):
        producer.produce("numbers", f"n{number}", partition=min(number % 5, 2), timestamp=1000 * number + 1)
    assert producer.flush(60) == 0
    return "numbers"


def values(page):
    return [int(record["value"]["text"][1:]) for record in page["records"]]


def pages(api, topic, start, **query):
    link, direction = ("older", "before") if start == "newest" else ("newer", "after")
    found = [api.get("records", topic=topic, start=start, **query)]
    while cursor := found[-1][link]:
        found.append(api.get("records", topic=topic, start=direction, at=cursor, **query))
    return found


@pytest.mark.parametrize(("start", "order"), [("oldest", 1), ("newest", -1)])
def test_pages_hold_each_record_once_in_order_of_time(api, numbers, start, order):
    found = pages(api, numbers, start, limit=16)
    assert [number for page in found for number in values(page)] == list(range(COUNT))[::order]
    assert [len(page["records"]) for page in found] == [16] * 5 + [10]
    assert not any(page["limited"] for page in found)


def test_turning_back_gives_the_page_before(api, numbers):
    first = api.get("records", topic=numbers, limit=10)
    second = api.get("records", topic=numbers, limit=10, start="before", at=first["older"])
    assert first["newer"] is None
    assert values(api.get("records", topic=numbers, limit=10, start="after", at=second["newer"])) == values(first)[::-1]


def test_seeks_by_time_offset_and_text(api, numbers):
    assert values(api.get("records", topic=numbers, start="time", at=40_500, limit=3)) == [41, 42, 43]
    assert values(api.get("records", topic=numbers, start="offset", at=2, partition=1, limit=2)) == [11, 16]
    assert values(api.get("records", topic=numbers, start="offset", at=10**12)) == []
    assert values(api.get("records", topic=numbers, text="n7")) == [*range(79, 69, -1), 7]


@pytest.mark.parametrize("start", ["oldest", "newest"])
def test_a_spent_budget_is_shown_and_the_next_page_goes_on(api, numbers, monkeypatch, start):
    monkeypatch.setattr(topics, "ReadBudget", lambda: ReadBudget(max_bytes=300))
    found = pages(api, numbers, start, text="1", limit=100)
    assert found[0]["limited"]
    assert sorted(number for page in found for number in values(page)) == [n for n in range(COUNT) if "1" in str(n)]


def test_aborted_and_open_transactions_are_not_shown(api, broker, topic):
    create_topic(broker.address, topic)
    producer = Producer({"bootstrap.servers": broker.address, "transactional.id": topic})
    producer.init_transactions(60)
    for number, end in enumerate([producer.commit_transaction, producer.abort_transaction] * 2 + [producer.flush]):
        producer.begin_transaction()
        producer.produce(topic, f"n{number}")
        producer.flush(60)
        end(60)
    assert values(api.get("records", topic=topic)) == [2, 0]
    assert values(api.get("records", topic=topic, start="oldest")) == [0, 2]
    producer.abort_transaction(60)


def test_each_kind_of_value_is_shown_exactly(api, broker, registry, topic):
    money = {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 10}
    schema = avro.record("Exact", big="long", money=money)
    with RegistryClient(registry.connection) as client:
        avro_id = client.register(f"{topic}-value", json.dumps(schema))
        json_id = client.register(f"{topic}-json", '{"type": "object"}', "JSON")
    digits = b'{"n":0.10000000000000000000001,"big":123456789012345678901234567890}'
    stored = [
        avro.frame(schema, {"big": 2**63 - 1, "money": Decimal("1234567890123456789.0123456780")}, avro_id),
        b"\0" + json_id.to_bytes(4) + digits,
        digits,
        b"<b>{text}</b>",
        b"\xff\x00\x10",
        None,
        b"\0\0\0\x7f\x7f",
        b"x" * 100_000,
        rb'["\ud800"]',
    ]
    produce(broker.address, topic, [(b"\xfe", value) for value in stored], headers=[("a", b"1"), ("b", None)])
    records = api.get("records", topic=topic, start="oldest")["records"]
    typed, framed, bare, text, binary, tombstone, unknown, large, half = (each["value"] for each in records)
    assert typed["text"] == '{\n  "big": 9223372036854775807,\n  "money": "1234567890123456789.0123456780"\n}'
    assert (typed["schema_id"], framed["schema_id"]) == (avro_id, json_id)
    assert "".join(framed["text"].split()) == "".join(bare["text"].split()) == digits.decode()
    assert (text["kind"], text["text"]) == ("text", "<b>{text}</b>")
    assert (binary["kind"], binary["text"], tombstone["kind"]) == ("binary", "ff0010", "null")
    assert "32639" in unknown["problem"]
    assert (large["clipped"], large["size"], len(large["text"])) == (True, 100_000, 32_768)
    assert r"\ud800" in half["text"]
    assert records[0]["key"]["text"] == "fe"
    assert [(each["name"], each["value"]["kind"]) for each in records[0]["headers"]] == [("a", "text"), ("b", "null")]


def offsets_with(api, topic, text):
    return [record["offset"] for record in api.get("records", topic=topic, text=text)["records"]]


def test_contains_finds_each_field_as_it_is_shown(api, broker, registry, topic):
    schema = avro.record(
        "Node",
        price="double",
        rate={"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 10},
        at={"type": "long", "logicalType": "timestamp-millis"},
        counts={"type": "map", "values": "long"},
        next=["null", "Node"],
    )
    with RegistryClient(registry.connection) as client:
        id = client.register(f"{topic}-value", json.dumps(schema))
    at = datetime(2024, 5, 6, 7, 8, 9, tzinfo=UTC)
    other = {"price": 1.5, "rate": Decimal(1), "at": at.replace(year=2020), "counts": {"a": 1}, "next": None}
    wanted = {"price": 20.0, "rate": Decimal("7E-9"), "at": at, "counts": {"b": 4711}, "next": other | {"price": 8.25}}
    first, second = (avro.frame(schema, each, id) for each in (other, wanted))
    produce(broker.address, topic, [(None, value) for value in (first, first[:-2], second, None)])
    shown = api.get("records", topic=topic)["records"][1]["value"]["text"]
    for text in ("20.0", "0.0000000070", "2024-05-06T07:08:09+00:00", "4711", "8.25", '"b": 4711'):
        assert (text, text in shown, offsets_with(api, topic, text)) == (text, True, [2])


def test_contains_reaches_into_a_deep_protobuf_message(api, broker, registry, topic):
    text = 'syntax = "proto3"; message Link { int32 n = 1; Link next = 2; map<int32, int64> counts = 3; }'
    with RegistryClient(registry.connection) as client:
        frame = b"\0" + client.register(f"{topic}-value", text, "PROTOBUF").to_bytes(4) + b"\0"
    link = class_of(text)
    deep = link(n=4711)
    for _ in range(40):
        deep = link(next=deep)
    produce(broker.address, topic, [(None, frame + one.SerializeToString()) for one in (link(counts={1: 815}), deep)])
    assert [offsets_with(api, topic, text) for text in ("815", "4711")] == [[0], [1]]


@pytest.mark.parametrize("in_headers", [False, True])
def test_protobuf_records_and_schemas_are_shown(api, broker, registry, topic, in_headers):
    pair = payment_class("Account")(id="a"), payment_class()(amount={"cents": 2**64 - 1})
    produce_with_serializers(broker.address, registry.url, topic, [pair], in_headers)
    (record,) = api.get("records", topic=topic)["records"]
    assert json.loads(record["key"]["text"]) == {"id": "a"}
    assert json.loads(record["value"]["text"])["amount"] == {"cents": str(2**64 - 1)}
    assert "message Payment {" in api.get("subject", name=f"{topic}-value")["text"].splitlines()


def test_a_subject_in_a_context_shows_the_rule_that_a_version_added(api, broker, registry, topic):
    subject, name = Subject(broker.address, registry.url, topic), f":.{topic}:pay"
    subject.register(name=name)
    subject.register(rule(name="positive"), name=name)
    lines = api.get("subject", name=name, against=1)["diff"]["lines"]
    assert '"name": "positive",' in [text.strip() for mark, _, _, text in lines if mark == "+"]


def test_lists_and_describes_topics(api, numbers):
    (listed,) = (each for each in api.get("topics")["topics"] if each["name"] == numbers)
    assert (listed["partition_count"], listed["offsets"], listed["offline"]) == (4, COUNT, 0)
    assert listed["bytes"] > 0
    found = api.get("topic", name=numbers)
    assert [each["end"] for each in found["partitions"]] == [18, 18, 54, 0]
    assert [each["name"] for each in found["settings"] if each["overridden"]] == ["retention.ms"]


@pytest.mark.parametrize(
    ("query", "status", "message"),
    [
        ({"topic": "nowhere"}, 404, "there is no topic 'nowhere'"),
        ({"topic": "a b"}, 400, "topic is not a topic's name"),
        ({"topic": "_emberlog_keys"}, 400, "does not show its records"),
        ({"partition": 4}, 404, "has partitions 0 to 3, and no 4"),
        ({"start": "offset", "at": "-1"}, 400, "the offset must be a whole number"),
        ({"start": "before", "at": "0"}, 400, "a cursor looks like"),
        ({"limit": 101}, 400, "limit is wrong"),
    ],
)
def test_a_wrong_request_is_refused_with_its_cause(api, numbers, query, status, message):
    refusal = api.refusal("records", **{"topic": numbers} | query)
    assert refusal[0] == status
    assert message in refusal[1]
    assert "nowhere" not in [each["name"] for each in api.get("topics")["topics"]]


@pytest.mark.parametrize("start", ["oldest", "newest"])
def test_a_batch_that_fails_its_checksum_is_not_shown(api, broker, topic, start):
    produce(broker.address, topic, [(None, "value")])
    flip_a_bit(broker.broker.directory.path / f"{topic}-0", b"value")
    status, message = api.refusal("records", topic=topic, start=start)
    assert (status, message.startswith(f"{topic}-0 can't be read"), "checksum" in message) == (400, True, True)


def test_records_are_shown_undecoded_while_the_registry_is_down(broker, numbers, monkeypatch):
    monkeypatch.setattr("emberlog.records.codecs.INTERACTIVE_PATIENCE", 0)
    with Console(broker.address, f"http://127.0.0.1:{free_port()}") as console, httpx.Client(timeout=120) as http:
        http.base_url = console.url
        page = Api(http).get("records", topic=numbers, limit=1)
        assert values(page) == [COUNT - 1]
        assert "can't reach the schema registry" in page["problem"]
        assert http.get("/ready").status_code == 503
