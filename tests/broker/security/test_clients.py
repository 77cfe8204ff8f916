"""confluent-kafka, with the rights that docs/guide/security.md lists and no more."""

import re

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicCollection
from confluent_kafka.admin import (
    AclOperation,
    AdminClient,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from emberlog_common.kafka.protocol.errors import ErrorCode
from tests.support import confluent
from tests.support.requests import batch, create, describe, fetch, produce, produce_request, try_create, values
from tests.support.waiting import wait_for

WAYS = [
    ("SASL_SSL", "SCRAM-SHA-512"),
    ("SASL_SSL", "SCRAM-SHA-256"),
    ("SASL_SSL", "PLAIN"),
    ("SASL_PLAINTEXT", "SCRAM-SHA-256"),
    ("SSL", None),
]


@pytest.fixture
def admin(secured, topic):
    """The topic exists, and so does a user of the same name with no rights."""
    secured.add_user(topic)
    with secured.wire("admin") as wire:
        create(wire, topic)
        yield wire


def consumer(settings, group):
    return Consumer(settings | {"group.id": group, "auto.offset.reset": "earliest", "fetch.wait.max.ms": 10})


@pytest.mark.parametrize(("protocol", "mechanism"), WAYS)
def test_producing_and_consuming_in_a_group(secured, admin, topic, protocol, mechanism):
    settings = secured.client(topic, protocol, mechanism)
    secured.allow(topic, "Write", topic=topic)
    assert confluent.produce("", topic, [(b"k", b"v")], settings | {"enable.idempotence": True}) == [None]
    secured.allow(topic, "Read", topic=topic, group=topic)
    with consumer(settings, topic) as reader:
        reader.subscribe([topic])
        assert wait_for(lambda: reader.consume(1, 0.02))[0].value() == b"v"
        assert reader.commit(asynchronous=False)[0].offset == 1


def test_a_transaction_with_ids_granted_by_prefix(secured, admin, topic):
    secured.allow(topic, "Write", transactional_id=f"{topic}.", prefixed=True)
    secured.allow(topic, "Write", topic=topic)
    producer = Producer(secured.client(topic) | {"transactional.id": f"{topic}.1", "retry.backoff.ms": 10})
    producer.list_topics(topic, 60)
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(topic, b"once")
    producer.commit_transaction(60)
    assert values(fetch(admin, topic, 0))[0] == b"once"
    outsider = Producer(secured.client(topic) | {"transactional.id": topic})
    outsider.list_topics(topic, 60)
    with pytest.raises(KafkaException, match="TRANSACTIONAL_ID_AUTHORIZATION_FAILED"):
        outsider.init_transactions(60)


def test_a_wrong_password_is_reported(secured):
    errors = []
    producer = Producer(secured.client("admin") | {"sasl.password": "wrong", "error_cb": errors.append, "log_level": 0})
    wait_for(lambda: producer.poll(0.02) and KafkaError._AUTHENTICATION in [error.code() for error in errors])


def test_the_admin_client_makes_a_user_and_sees_its_own_rights(secured, admin, topic):
    client, user = AdminClient(secured.client("admin")), f"{topic}-2"
    info = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
    client.alter_user_scram_credentials([UserScramCredentialUpsertion(user, info, secured.password(user).encode())])[
        user
    ].result()
    secured.allow(user, "Read AlterConfigs", topic=topic)
    client = AdminClient(secured.client(user))
    assert list(client.list_topics(timeout=60).topics) == [topic]
    described = client.describe_topics(TopicCollection([topic]), include_authorized_operations=True)[topic].result()
    assert set(described.authorized_operations) == {
        AclOperation[name] for name in ("READ", "DESCRIBE", "ALTER_CONFIGS", "DESCRIBE_CONFIGS")
    }


def test_a_refusal_does_not_tell_whether_the_topic_exists(secured, admin, topic):
    def answers(name):
        return repr(
            [
                describe(wire, name, auto_create=True),
                produce(wire, name, batch(b"x")),
                fetch(wire, name, 0),
                try_create(wire, name),
                wire.call("delete_topics", 5, {"topic_names": [name]}),
                wire.call("describe_topic_partitions", 0, {"topics": [{"name": name}]}),
                wire.call("describe_configs", 4, {"resources": [{"resource_type": 2, "resource_name": name}]}),
            ]
        ).replace(repr(name), "NAME")

    with secured.wire(topic) as wire:
        existing, missing = (re.sub(r"0x\w+", "", answers(name)) for name in (topic, f"{topic}-not"))
        assert existing == missing
        by_id = {"topics": [{"name": None, "topic_id": describe(admin, topic).topic_id}]}
        assert repr(topic) not in repr([wire.call("metadata", 12, by_id), wire.call("delete_topics", 6, by_id)])


def test_the_allowed_part_of_a_request_goes_ahead(secured, admin, topic):
    secured.allow(topic, "Write Create", topic=f"{topic}.", prefixed=True)
    names = [f"{topic}.own", f"{topic}-other"]
    with secured.wire(topic) as wire:
        wanted = [{"name": name, "num_partitions": 1, "replication_factor": 1} for name in names]
        created = {one.name: one for one in wire.call("create_topics", 7, {"topics": wanted}).topics}
        assert [created[name].error_code for name in names] == [0, ErrorCode.topic_authorization_failed]
        assert not created[names[0]].configs
        request = produce_request(topic, batch(b"x"))
        request["topic_data"] += produce_request(names[0], batch(b"y"))["topic_data"]
        codes = [one.partition_responses[0].error_code for one in wire.call("produce", 9, request).responses]
    assert codes == [ErrorCode.topic_authorization_failed, 0]
    assert [values(fetch(admin, name, 0)) for name in (topic, names[0])] == [[], [b"y"]]
