import json
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pyarrow as pa
import pytest

from emberlog import EmberlogError, encrypt_personal
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.formats import Format
from emberlog_connectors.personal import keys
from emberlog_connectors.personal.forgetting import await_erasure, delete_keys
from emberlog_connectors.personal.keys import TOPIC
from tests.support import avro
from tests.support.commands import Commands
from tests.support.confluent import consume, create_topic, produce
from tests.support.formats import decode, encode
from tests.support.requests import start_broker
from tests.support.source import read


def personal(kind, owners="id"):
    return kind, {"personal": owners}


TEXT = ["null", "string"]
CONTACT = avro.record("Contact", phone=personal(TEXT))
SCHEMA = avro.record(
    id=TEXT,
    email=personal(TEXT, ["id", "email"]),
    contacts=avro.array(CONTACT),
    files={"type": "map", "values": avro.record("File", id="long", scan=personal("bytes"))},
)
PLAIN = Format("json", avro.record(id="string", email=personal(TEXT)))


def person(id, email="ann@example.com", **more):
    return {"id": id, "email": email, "contacts": [], "files": {}, **more}


def column(format, rows):
    return pa.array(rows, format.arrow_type())


@pytest.fixture
def format(registry, topic):
    return Format("avro", SCHEMA).register(topic, registry.connection)


def test_forgetting_one_person_nulls_their_fields_and_nothing_else(format, registry, broker, topic):
    guest, number = f"{topic}@example.com", time.time_ns()
    more = {"contacts": [{"phone": "555-0100"}, {"phone": None}], "files": {"a": {"id": number, "scan": b"\xffscan"}}}
    rows = [person(topic, **more), None, person(f"{topic}-other"), person(None, guest), person(None, None)]
    records = encode(format, column(format, [person("cut off"), *rows])[1:], broker.address)
    assert not any(
        text in record for record in filter(None, records) for text in (b"@example", b"555-0100", b"\xffscan")
    )
    decoder = format.decoder(registry.connection)

    def read_back():
        values, errors = decoder.decode(pa.array(records))
        assert errors.null_count == len(rows)
        return values.to_pylist(maps_as_pydicts="strict")

    assert read_back() == rows
    delete_keys(Connection(broker.address), [topic, guest])
    rows[0] |= {"email": None, "contacts": [{"phone": None}] * 2}
    rows[3]["email"] = None
    assert read_back() == rows, "a decoder that has used the key stops using it"
    delete_keys(Connection(broker.address), [str(number)])
    assert read_back()[0]["files"] == {"a": {"id": number, "scan": None}}
    again = encode(format, column(format, [person(topic)]), broker.address)
    assert decode(format, [records[0], *again], registry.url, broker.address)[0][1] == person(topic)
    assert read_back()[0]["email"] is None, "a person who comes back has a new key"


def test_one_record_has_the_same_bytes_from_columns_and_from_python(format, broker, topic):
    row = person(topic, contacts=[{"phone": "1"}], files={"a": {"id": 7, "scan": b""}})
    given = json.dumps(row, default=repr)
    (sealed,) = encrypt_personal([row], SCHEMA, broker.address)
    assert (
        encode(format, column(format, [row, row]), broker.address) == [avro.frame(SCHEMA, sealed, format.schema_id)] * 2
    )
    assert json.dumps(row, default=repr) == given
    others = encrypt_personal([person(f"{topic}-other"), person(topic, "bob@example.com")], SCHEMA, broker.address)
    assert len({one["email"][27:43] for one in (sealed, *others)}) == 3, "the nonces differ"


def test_writers_that_make_a_key_at_once_agree_on_one(broker, topic, monkeypatch):
    both_missed_it, append = Barrier(2, timeout=60), keys.append
    monkeypatch.setattr(keys, "append", lambda *arguments: (both_missed_it.wait(), append(*arguments)))
    rings = [keys.Keyring(Connection(broker.address)) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda ring: ring.keys_for([topic]), rings)
    assert first == second
    assert len(delete_keys(Connection(broker.address), [topic])[topic]) == 2
    assert rings[0].secrets([first[topic][0]]) == {}


def test_plain_text_passes_and_damaged_cipher_text_is_a_bad_record(broker, topic):
    rows = [{"id": topic, "email": "emberlog:1:only looks encrypted"}]
    (good,) = encode(PLAIN, column(PLAIN, rows), broker.address)
    flipped = good[:-10] + (b"B" if good[-10:-9] == b"A" else b"A") + good[-9:]
    records = [good, flipped, json.dumps(rows[0]).encode(), b'{"id": "x", "email": "plain"}', b"{"]
    values, errors = decode(PLAIN, records, keys=broker.address)
    assert values == [rows[0], None, None, {"id": "x", "email": "plain"}, None]
    assert errors[1:3] == ["field email: its encrypted value is damaged"] * 2
    assert "not JSON" in errors[4]


def test_cipher_text_of_a_newer_format_is_a_bad_record(broker, topic):
    (good,) = encode(PLAIN, column(PLAIN, [{"id": topic, "email": "a"}]), broker.address)
    records = [good.replace(b"emberlog:1:", b"emberlog:2:"), b'{"id": "x", "email": "emberlog: plain"}']
    values, errors = decode(PLAIN, records, keys=broker.address)
    assert values == [None, {"id": "x", "email": "emberlog: plain"}]
    assert errors[0] == "field email: it was encrypted by a newer version of Emberlog"


def test_nothing_is_written_in_plain_text_by_mistake(registry, broker, topic):
    with pytest.raises(EmberlogError, match="field email: it is personal, and there is no id"):
        encode(PLAIN, pa.array([{"id": "", "email": "a"}]), broker.address)
    with pytest.raises(EmberlogError, match=r"field contacts\.phone: it is personal, and there is no id"):
        encrypt_personal([person(None, contacts=[{"phone": "1"}])], SCHEMA, broker.address)
    with pytest.raises(EmberlogError, match="is recursive"):
        encrypt_personal([], avro.record(id="string", email=personal("string"), next=["null", "R"]), broker.address)
    either = Format("avro", avro.record(id="string", via=[CONTACT, "int"])).register(topic, registry.connection)
    with pytest.raises(EmberlogError, match="field via: the schema has personal fields there"):
        encode(either, pa.array([{"id": "a", "via": {"phone": "1"}}]), broker.address)


def marked(**more):
    return {
        "type": "object",
        "properties": {"id": {"type": "string"}, "email": {"type": "string", "personal": "id", **more}},
    }


@pytest.mark.parametrize(
    ("schema", "problem"),
    [
        (avro.record(id="string", age=personal("int")), "only a string or bytes"),
        (avro.record(id="string", email=personal(["string", "int"])), "only a string or bytes"),
        (avro.record(email=personal("string")), "'id', must be a string or integer field"),
        (avro.record(email=personal("string", True)), "must name the field"),
        (avro.record(id="string", email=({"type": "string", "personal": "id"})), "belongs on a field"),
        (marked(maxLength=5), "can't have maxLength"),
        ({"oneOf": [marked(), {"type": "integer"}]}, "among alternatives"),
        (marked() | {"additionalProperties": marked()}, "named in properties"),
        (marked() | {"then": marked()}, "named in properties"),
        (
            {"type": "object", "properties": {"all": {"type": "array", "items": marked()["properties"]["email"]}}},
            "named in properties",
        ),
    ],
)
def test_refuses_marks_that_it_could_not_honour(schema, problem):
    with pytest.raises(EmberlogError, match=problem):
        Format(schema=schema).resolve([], None)


def test_forget_takes_the_key_off_the_disk(tmp_path, monkeypatch):
    def on_disk(secret):
        return any(secret in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())

    rows = [{"id": id, "email": f"{id}@example.com"} for id in ("ann", "bob")]
    with start_broker(tmp_path, {"log.cleaner.backoff.ms": "100"}) as broker:
        cli, idle = Commands(broker.address), keys.Keyring(Connection(broker.address))
        assert cli.run("forget", "ann").startswith("No key for ann")
        produce(broker.address, "people", [(None, one) for one in encode(PLAIN, column(PLAIN, rows), broker.address)])
        (ann_id, ann), (_, bob) = idle.keys_for(["ann", "bob"]).values()
        assert on_disk(ann)
        assert cli.run("forget", "ann", "eve").splitlines()[0] == "Forgot ann"
        assert (on_disk(ann), on_disk(bob)) == (False, True)
        assert [message.value() is None for message in consume(broker.address, TOPIC)[0]] == [False, True]
        with monkeypatch.context() as patch:  # a day later, when the tombstone is gone too
            patch.setattr(keys, "TOMBSTONE_SECONDS", 0)
            idle._offset += 1
            assert idle.secrets([ann_id]) == {}
    options = {
        "path": tmp_path,
        "subscribe": "people",
        "value_format": "json",
        "value_schema": json.dumps(PLAIN.schema),
    }
    assert [row["value"]["email"] for row in read(**options)] == [None, "bob@example.com"]


def test_forget_says_when_the_key_is_still_there_and_a_second_run_still_waits(tmp_path):
    with start_broker(tmp_path, {"log.cleaner.enable": "false"}) as broker:
        settings = Connection(broker.address)
        encode(PLAIN, column(PLAIN, [{"id": "ann", "email": "a"}]), broker.address)
        found = delete_keys(settings, ["ann"])
        with pytest.raises(EmberlogError, match="has not taken the key off the disk"):
            await_erasure(settings, found["ann"], 0)
        assert delete_keys(settings, ["ann"]) == found


def test_a_missing_or_unsafe_key_topic_never_passes_for_forgetting(tmp_path, broker):
    rows = column(PLAIN, [{"id": "ann", "email": "a"}])
    records = encode(PLAIN, rows, broker.address)
    with start_broker(tmp_path) as other:
        assert "no topic of keys" in decode(PLAIN, records, keys=other.address)[1][0]
        create_topic(other.address, TOPIC)
        with pytest.raises(EmberlogError, match="would lose its keys"):
            encode(PLAIN, rows, other.address)
        gone = Connection(other.address, patience=0.1)
    with pytest.raises(EmberlogError, match="no broker"):
        PLAIN.decoder(gone).decode(pa.array(records))
