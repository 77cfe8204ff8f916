"""The data source, called as Spark calls it."""

import json
import pickle
from types import SimpleNamespace

import pyarrow as pa
import pytest
from pyspark import TaskContext
from pyspark.sql.pandas.types import from_arrow_schema

from emberlog import EmberlogError
from emberlog_common.kafka.client import reading
from emberlog_common.kafka.client.errors import AccessError
from emberlog_connectors import lag
from tests.support.clients import properties, write_properties
from tests.support.commands import Commands
from tests.support.source import Stream, batch_reader, read, rows_of, source

ROWS = pa.record_batch({"value": [{"n": 1}, {"n": 2}]})


@pytest.fixture(autouse=True)
def in_a_task(monkeypatch):
    monkeypatch.setattr(TaskContext, "get", lambda: SimpleNamespace(partitionId=lambda: 0))


@pytest.fixture
def options(secured, https_registry, log_in, user, topic, tmp_path):
    """The user's, in the words of Spark's Kafka connector. The environment names a super user, who must go unused."""
    log_in("admin")
    Commands(secured.address).run("topic", "create", topic)
    (tmp_path / "trust.pem").write_bytes(secured.ca_file.read_bytes())
    return {
        "kafka.bootstrap.servers": secured.address,
        "kafka.security.protocol": "SASL_SSL",
        "kafka.sasl.mechanism": "SCRAM-SHA-256",
        "kafka.sasl.jaas.config": f'ScramLoginModule required username="{user}" password="{secured.password(user)}";',
        "kafka.ssl.truststore.type": "PEM",
        "kafka.ssl.truststore.location": tmp_path / "trust.pem",
        "schema.registry.url": https_registry.url,
        **https_registry.settings,
    }


def write(**options):
    writer = pickle.loads(pickle.dumps(source(**options).writer(from_arrow_schema(ROWS.schema), False)))
    writer.commit([writer.write(iter([ROWS]))])


def test_each_missing_right_is_named_and_a_task_needs_no_file(secured, options, user, topic, tmp_path, monkeypatch):
    writing = options | {"topic": topic, "transactionalIdPrefix": f"{user}."}
    secured.allow(user, "Describe", topic=topic)
    with pytest.raises(AccessError, match=rf"Write on the transactional id {user}\.write-"):
        write(**writing)
    secured.allow(user, "Write", transactional_id=f"{user}.", prefixed=True)
    with pytest.raises(AccessError, match=f"Write on the topic {topic}$"):
        write(**writing)
    secured.allow(user, "Write", topic=topic)
    write(**writing)
    with pytest.raises(AccessError, match=f"Read on the topic {topic}$"):
        read(**options, subscribe=topic)
    secured.allow(user, "Read", topic=topic)

    reader = batch_reader(**options, subscribe=topic)
    shipped, tasks = pickle.dumps(reader), reader.partitions()
    for file in ("trust.pem", "admin"):
        (tmp_path / file).unlink()
    monkeypatch.setattr(reading, "read_ranges", lambda _: pytest.fail("the broker's files were read"))
    assert rows_of(pickle.loads(shipped), tasks)[1]["value"] == {"n": 2}


@pytest.mark.parametrize("in_a_file", [False, True])
def test_lag_is_published_and_the_offsets_hold_no_secret(
    secured, https_registry, options, user, topic, tmp_path, in_a_file, monkeypatch
):
    monkeypatch.setenv(lag.LISTENER_VARIABLE, "1")
    secured.allow(user, "Read Write", topic=topic, group=user)
    write(**options, topic=topic, guarantee="at_least_once")
    if in_a_file:
        file = write_properties(tmp_path / "own", properties(secured, user))
        with pytest.raises(EmberlogError, match="not both"):
            read(**options, clientConfig=file, subscribe=topic)
        options = {"bootstrap.servers": secured.address, "clientConfig": file}
    stream = Stream(**options, subscribe=topic, startingOffsets="earliest", kafka_group_id=user)
    assert len(stream.next()) == 2
    assert secured.password(user) not in json.dumps(stream.position)
    lag.publish(stream.position)  # as the listener does
    assert stream.next() is None
    stream.planner.stop()
    assert Commands(secured.address).json("group", "describe", user)["partitions"][0]["committed_offset"] == 2
