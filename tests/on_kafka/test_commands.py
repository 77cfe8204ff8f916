"""The commands and the console on Kafka."""

import httpx
import pyarrow as pa
import pytest

from emberlog import Console, EmberlogError, TopicSink, decrypt_personal, encrypt_personal
from emberlog_common.kafka.connection import Connection
from emberlog_pipelines.sql import Runner
from tests.support.avro import record
from tests.support.confluent import consume
from tests.support.console import Api, StagedJob
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


def test_the_console_shows_a_job_and_redrives_its_letters(broker, registry, topic):
    with Console(broker.address, registry.url) as console, httpx.Client(base_url=console.url, timeout=120) as http:
        job = StagedJob(broker.address, registry.url, topic).has_run(api := Api(http))
        job.arrive(*"abc")
        job.decide({"a": None, "b": "negative"}, read=2)
        job.reject(b"junk")
        assert api.get("application", name=topic)["lag"][-1] == 1
        assert api.get("topic", name=topic)["offsets"] == 3
        assert len(api.get("records", topic=job.status)["records"]) == 2
        assert api.get("cluster")["healthy"]
        assert "negative" in str(api.get("journey", application=topic, id="b"))
        for page in ("applications", "topics", "groups", "subjects", "quality", "dead-letter-topics"):
            assert api.get(page)
    for _ in range(2):
        broker.commands.run("dlq", "redrive", job.letters, "--registry-url", registry.url)
    assert [each.value() for each in consume(broker.address, topic)[0][3:]] == [b"junk"]


def test_a_user_is_made_and_deleted(broker, topic):
    def mechanisms():
        return [each["mechanisms"] for each in broker.commands.json("user", "list") if each["name"] == topic]

    broker.add_user(topic)
    wait_for(lambda: mechanisms() == [["SCRAM-SHA-256", "SCRAM-SHA-512"]])
    broker.commands.run("user", "delete", topic)
    wait_for(lambda: mechanisms() == [])


def test_a_person_is_forgotten(broker):
    schema = record("Person", id="string", email=["null", "string"])
    schema["fields"][1]["personal"] = "id"
    sealed = encrypt_personal([{"id": id, "email": f"{id}@example.org"} for id in "ab"], schema, broker.address)
    assert broker.commands.run("forget", "a") == "Forgot a\n"
    assert [each["email"] for each in decrypt_personal(sealed, schema, broker.address)] == [None, "b@example.org"]


def test_what_needs_emberlogs_broker_says_so(broker, topic, tmp_path):
    assert "needs Emberlog's own broker" in broker.commands.failure("backup", tmp_path / "backup")
    assert not (tmp_path / "backup").exists()
    with pytest.raises(EmberlogError, match=r"needs Emberlog's own broker.*add --follow"):
        Runner(None, Connection(broker.address), []).once_into("SELECT 1", "out", None)
    sink = TopicSink(topic, format="string", bootstrap_servers=broker.address)
    with pytest.raises(EmberlogError, match="needs Emberlog's own broker"), sink.open(pa.schema({"text": pa.string()})):
        pass
    assert topic not in broker.commands.run("topic", "list")
