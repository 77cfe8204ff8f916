"""The registry on a real broker, through real clients."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from confluent_kafka.admin import AdminClient, NewTopic
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from emberlog import Serving
from emberlog_broker.server.running import BrokerThread
from emberlog_common.errors import EmberlogError
from emberlog_common.http.credentials import PasswordFile
from emberlog_common.kafka.connection import Connection
from emberlog_registry.client import NotFoundError, RegistryClient, RegistryError, RegistryUnavailableError
from emberlog_registry.server import RegistryThread
from tests.support.commands import Commands
from tests.support.confluent import consume
from tests.support.disks import flip_a_bit
from tests.support.schemas import field, record, record_text
from tests.support.waiting import free_port, wait_for


def own_broker(directory, port=0, settings=None):
    listen = {"log.dirs": str(directory), "listeners": f"PLAINTEXT://127.0.0.1:{port}"}
    return BrokerThread(listen | {"offsets.topic.num.partitions": "1"} | (settings or {}))


@pytest.fixture
def confluent(registry):
    with SchemaRegistryClient({"url": registry.url}) as client:
        yield client


def test_confluents_avro_serializer_and_deserializer(registry, confluent, topic):
    context = SerializationContext(topic, MessageField.VALUE)
    framed = AvroSerializer(confluent, record_text(field("id")))({"id": "o-1"}, context)

    with RegistryClient(registry.connection) as ours:
        latest = ours.latest(f"{topic}-value")
        assert framed == b"\0" + latest.id.to_bytes(4) + b"\x06o-1"
        assert latest.schema == ours.resolve(latest.id).schema == record(field("id"))
    with SchemaRegistryClient({"url": registry.url}) as uncached:
        reader = record_text(field("id"), field("note", default="none"))
        assert AvroDeserializer(uncached, reader)(framed, context) == {"id": "o-1", "note": "none"}
    with pytest.raises(SchemaRegistryError, match="field 'total'") as refusal:
        AvroSerializer(confluent, record_text(field("id"), field("total")))({"id": "", "total": ""}, context)
    assert refusal.value.http_status_code == 409


def test_confluents_client_with_references_config_and_deletes(registry, confluent, topic):
    money, subject = f"{topic}/money.avsc", f"{topic}-value"
    confluent.register_schema(money, Schema(record_text(field("cents", "long"), name="Money")))
    priced = Schema(record_text(field("price", "Money")), references=[SchemaReference("Money", money, 1)])
    context = SerializationContext(topic, MessageField.VALUE)

    framed = AvroSerializer(confluent, priced)({"price": {"cents": 5}}, context)

    schema_id = int.from_bytes(framed[1:5])
    with SchemaRegistryClient({"url": registry.url}) as uncached, RegistryClient(registry.connection) as ours:
        assert AvroDeserializer(uncached)(framed, context) == {"price": {"cents": 5}}
        assert uncached.lookup_schema(subject, priced).version == 1
        assert ours.resolve(schema_id).schema["fields"][0]["type"]["fields"] == [field("cents", "long")]
    assert confluent.get_referenced_by(money, 1) == [schema_id]
    assert not confluent.test_compatibility(subject, Schema('"int"'))
    confluent.set_compatibility(subject, "NONE")
    assert confluent.get_compatibility(subject) == "NONE"
    assert confluent.test_compatibility_all_versions(subject, Schema('"int"'))
    assert confluent.delete_subject(subject) == confluent.delete_subject(subject, permanent=True) == [1]
    assert subject not in confluent.get_subjects(deleted=True)


def test_confluents_json_serializer_and_deserializer(registry, confluent, topic):
    confluent.register_schema(f"{topic}-cents", Schema('{"type": "integer"}', "JSON"))
    context = SerializationContext(topic, MessageField.VALUE)

    def serializer(**properties):
        text = json.dumps({"title": "Order", "type": "object", "properties": properties, "additionalProperties": False})
        return JSONSerializer(Schema(text, "JSON", [SchemaReference("cents.json", f"{topic}-cents", 1)]), confluent)

    framed = serializer(total={"$ref": "cents.json"})({"total": 5}, context)

    with SchemaRegistryClient({"url": registry.url}) as uncached:
        assert JSONDeserializer(None, schema_registry_client=uncached)(framed, context) == {"total": 5}
    assert serializer(total={"type": "number"}, note={"type": "string"})({"total": 0.5}, context)[:5] != framed[:5]
    with pytest.raises(SchemaRegistryError, match="field 'total'"):
        serializer(note={"type": "string"})({}, context)


def test_two_registries_on_one_log_never_give_an_id_twice(broker, registry, topic):
    texts = [record_text(field(f"f{n}", default=""), doc=topic) for n in range(24)]
    with (
        RegistryThread(Connection(broker.address)) as second,
        RegistryClient(registry.connection) as a,
        RegistryClient(second.connection) as b,
    ):
        with ThreadPoolExecutor(4) as pool:
            ids = list(pool.map(lambda n: (a, b)[n % 2].register(topic, texts[n]), range(len(texts))))

        assert len(set(ids)) == len(texts)
        for client in (a, b):
            assert client.versions(topic) == list(range(1, len(texts) + 1))
            assert [client.resolve(schema_id).schema for schema_id in ids] == [json.loads(text) for text in texts]


def test_it_rides_through_a_broker_restart_and_its_own(tmp_path):
    port = free_port()
    server = RegistryThread(Connection(f"127.0.0.1:{port}"))
    with own_broker(tmp_path, port):
        client = RegistryClient(server.__enter__().connection, patience=0)
        assert client.register("s", '"int"') == 1
    try:
        assert client.resolve(1).schema == "int"
        with pytest.raises(RegistryUnavailableError):
            client.resolve(2)
        with own_broker(tmp_path, port) as broker:
            assert RegistryClient(server.connection).register("s", '"long"') == 2
            with RegistryThread(Connection(broker.address)) as fresh, RegistryClient(fresh.connection) as client:
                assert (client.latest("s").version, client.register("t", '"bytes"')) == (2, 3)
    finally:
        server.__exit__()


def test_an_erased_schema_leaves_the_log_and_its_id_stays_used(tmp_path):
    eager = {"log.cleaner.backoff.ms": "10", "log.cleaner.max.compaction.lag.ms": "1"}
    with own_broker(tmp_path, settings=eager) as broker:
        with RegistryThread(Connection(broker.address)) as first, RegistryClient(first.connection) as client:
            assert [client.register("kept", '"int"'), client.register("s", record_text(doc="secret"))] == [1, 2]
            client.delete("s")
            client.delete("s", permanent=True)
        wait_for(lambda: not any(b"secret" in (one.value() or b"") for one in consume(broker.address, "_schemas")[0]))
        with RegistryThread(Connection(broker.address)) as second, RegistryClient(second.connection) as client:
            assert (client.subjects(), client.register("s", '"long"')) == (["kept"], 3)


def test_a_damaged_schema_is_never_served(tmp_path):
    with own_broker(tmp_path) as broker:
        with RegistryThread(Connection(broker.address)) as first, RegistryClient(first.connection) as client:
            client.register("s", record_text(doc="amount"))
        flip_a_bit(tmp_path / "_schemas-0", b"amount")
        with pytest.raises(RegistryUnavailableError, match=r"can't read _schemas .* fails its checksum"):
            RegistryThread(Connection(broker.address)).__enter__()


@pytest.mark.parametrize(
    ("partitions", "policy", "reason"), [(2, "compact", "has 2 partitions"), (1, "delete", "set it to compact")]
)
def test_it_refuses_a_topic_that_would_lose_schemas(tmp_path, partitions, policy, reason):
    with own_broker(tmp_path) as broker:
        admin = AdminClient({"bootstrap.servers": broker.address})
        admin.create_topics([NewTopic("_schemas", partitions, 1, config={"cleanup.policy": policy})])[
            "_schemas"
        ].result()
        with pytest.raises(RegistryError, match=reason), RegistryThread(Connection(broker.address)):
            pass


def test_a_busy_port_is_one_line(broker, registry):
    port = int(registry.url.rpartition(":")[2])
    with pytest.raises(EmberlogError, match=f"listen on 127.0.0.1:{port}: Address already in use$"):
        RegistryThread(Connection(broker.address), port=port).__enter__()


def test_the_client_tells_not_found_from_unavailable(registry):
    with pickle.loads(pickle.dumps(RegistryClient(registry.connection))) as client:
        for call in (lambda: client.resolve(2**31 - 1), lambda: client.latest("..")):
            with pytest.raises(NotFoundError):
                call()
    for url in (f"http://user:hunter2@127.0.0.1:{free_port()}", f"{registry.url}/wrong/prefix"):
        with (
            RegistryClient(Connection(registry_url=url), patience=0.1) as client,
            pytest.raises(RegistryUnavailableError) as outage,
        ):
            client.resolve(1)
        assert "hunter2" not in str(outage.value)
    with pytest.raises(RegistryError, match="must look like http://HOST:PORT"):
        RegistryClient(Connection(registry_url="127.0.0.1:8081"))


def test_a_read_only_user_may_look_a_schema_up_and_change_nothing(broker, tmp_path, topic):
    for arguments in (["ann"], ["bob", "--read-only"], ["bob"]):  # a new password leaves the rights as they were
        Commands("").run("passwd", tmp_path / "users", *arguments, stdin="secret")
    assert PasswordFile(tmp_path / "users").scram("bob", "SCRAM-SHA-512") is None
    subject = f"/subjects/{topic}%2Fa"
    with RegistryThread(Connection(broker.address), 0, Serving(credentials=tmp_path / "users")) as running:

        def status(user, method, path):
            options = {"auth": (user, "secret"), "json": {"schema": '"long"'}, "timeout": 60}
            return httpx.request(method, running.url + path, **options).status_code

        assert [status(user, "POST", f"{subject}/versions") for user in ("bob", "ann")] == [403, 200]
        reads = [("GET", f"{subject}/versions"), ("POST", subject), ("POST", f"/compatibility{subject}/versions")]
        assert [status("bob", *each) for each in reads] == [200] * 3
        assert [status("bob", *each) for each in (("DELETE", subject), ("PUT", "/config"))] == [403] * 2
        Commands("").run("passwd", tmp_path / "users", "bob", "--read-write", stdin="secret")
        assert status("bob", "DELETE", subject) == 200
    assert json.loads((tmp_path / "users").read_text())["version"] == 1
