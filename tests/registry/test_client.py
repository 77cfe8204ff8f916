"""Our client: references, contexts and failover."""

import json

import pyarrow as pa
import pytest

from emberlog_common.kafka.connection import Connection
from emberlog_connectors.formats import Format
from emberlog_connectors.registry import stored_schema
from emberlog_registry.client import RegistryClient, RegistryError, RegistryUnavailableError
from emberlog_registry.endpoint import Endpoint
from emberlog_registry.model import Reference
from tests.support.schemas import field, record, record_text
from tests.support.waiting import free_port


def test_references_are_followed_when_soft_deleted(registry, topic):
    with RegistryClient(registry.connection) as client:
        client.register(f"{topic}-c", '{"type":"integer"}', "JSON")
        client.register(f"{topic}-b", '{"$ref":"c.json"}', "JSON", [Reference("c.json", f"{topic}-c", 1)])
        schema_id = client.register(f"{topic}-a", '{"$ref":"b.json"}', "JSON", [Reference("b.json", f"{topic}-b", 1)])
        guid = client.latest(f"{topic}-a").guid
        for name in "abc":
            client.delete(f"{topic}-{name}")
    for key in (schema_id, guid):
        references = stored_schema(registry.connection, key).references
        assert references == {"b.json": {"$ref": "c.json"}, "c.json": {"type": "integer"}}
    decoder = Format().of_id(schema_id, registry.connection).decoder(registry.connection)
    values, errors = decoder.decode(pa.array([schema_id.to_bytes(5) + text for text in (b"7", b"true")]))
    assert (values.to_pylist(), errors.is_valid().to_pylist()) == ([7, None], [False, True])


def test_a_plain_registry_is_enough(monkeypatch):
    """It ignores `format`, and its references name no context."""
    cents, money = record(field("n", "long"), name="Cents"), record_text(field("cents", "Cents"), name="Money")

    def referring(text, name):
        return {"schema": text, "references": [{"name": name, "subject": name, "version": 1}]}

    order = referring(record_text(field("price", "Money")), "Money") | {"metadata": {"properties": {"a": "b"}, "x": 1}}
    answers = {
        "/schemas/ids/1?subject=%3A.eu%3Apay": order,
        "/schemas/guids/g": order,
        "/schemas/guids/g/ids": [{"context": ".eu", "id": 1}],
        "/subjects/%3A%2Eeu%3AMoney/versions/1?deleted=true": referring(money, "Cents"),
        "/subjects/%3A%2Eeu%3ACents/versions/1?deleted=true": {"schema": json.dumps(cents)},
    }
    monkeypatch.setattr(Endpoint, "call", lambda _, method, path, body: answers[path])
    with RegistryClient(Connection(registry_url="http://127.0.0.1:1")) as client:
        for found in (client.resolve(1, ":.eu:pay"), client.resolve("g")):
            assert found.schema["fields"][0]["type"]["fields"][0]["type"]["fields"] == cents["fields"]
            assert (list(found.referenced), found.source.properties) == (["Money", "Cents"], {"a": "b"})


@pytest.mark.parametrize("answer", [{}, [], None])
def test_an_answer_with_no_schema_is_an_outage(monkeypatch, answer):
    monkeypatch.setattr(Endpoint, "call", lambda *_: answer)
    with (
        RegistryClient(Connection(registry_url="http://127.0.0.1:1")) as client,
        pytest.raises(RegistryUnavailableError, match="holds no schema"),
    ):
        client.resolve(1, serialized=True)


def test_a_url_may_name_a_context_and_protobuf_comes_serialized(registry, topic):
    connection = Connection(registry_url=f"{registry.url}/contexts/.{topic}")
    with RegistryClient(connection) as client:
        client.register("money", 'syntax = "proto3"; message Money {}', "PROTOBUF")
        text = 'syntax = "proto3"; import "money.proto"; message Pay { Money price = 1; }'
        schema_id = client.register("pay", text, "PROTOBUF", [Reference("money.proto", "money", 1)])
        assert "message Money" in client.latest("pay").referenced["money.proto"]
    found = stored_schema(connection, schema_id).resolved
    assert " " not in found.text + found.referenced["money.proto"]
    with RegistryClient(registry.connection) as outside:
        assert outside.resolve(schema_id, f":.{topic}:pay", serialized=True) == found
        with pytest.raises(RegistryError, match="not found"):
            outside.resolve(schema_id)


def test_it_fails_over(registry, topic):
    dead = [f"http://ann:hun,ter2@127.0.0.1:{free_port()}" for _ in range(2)]
    with RegistryClient(Connection(registry_url=f"{dead[0]}, {registry.url},{dead[1]}"), patience=0) as client:
        assert client.resolve(client.register(topic, '"int"')).schema == "int"
    with (
        RegistryClient(Connection(registry_url=",".join(dead)), patience=0) as client,
        pytest.raises(RegistryUnavailableError) as outage,
    ):
        client.subjects()
    assert all(url.rpartition("@")[2] in str(outage.value) for url in dead)
    assert "ter2" not in str(outage.value)
