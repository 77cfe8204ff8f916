"""Our client and confluent-kafka get in with the same settings, and a refusal names its cause and is not retried."""

from dataclasses import replace

import pytest
from confluent_kafka.admin import AdminClient

from emberlog_common.kafka.client.cluster import Cluster
from emberlog_common.kafka.client.errors import AccessError
from emberlog_common.kafka.confluent import kafka_settings
from emberlog_common.kafka.scram import Credential
from tests.support.clients import properties, reaching
from tests.support.secured import Authority, SecuredBroker


def topics(connection, names=()):
    """With patience beyond the test's timeout, so a refusal that is retried fails the test."""
    with Cluster(replace(connection, patience=3600), known_to_exist=True) as cluster:
        return cluster.retrying(lambda: cluster.topics(names))


@pytest.mark.parametrize(
    ("protocol", "mechanism"),
    [("SASL_SSL", "SCRAM-SHA-512"), ("SASL_SSL", "PLAIN"), ("SASL_PLAINTEXT", "SCRAM-SHA-256"), ("SSL", None)],
)
def test_both_clients_are_known_as_their_user(secured, user, protocol, mechanism):
    settings = secured.client(user, protocol, mechanism)
    address = reaching(settings.pop("bootstrap.servers"), settings)
    with pytest.raises(AccessError, match=f"no ACL allows Describe on the topic {user}$"):
        topics(address, [user])
    secured.allow(user, "Describe", topic=user)
    assert topics(address, [user]) == {}
    found = AdminClient(kafka_settings(address) | {"allow.auto.create.topics": False}).list_topics(user, 60)
    assert found.topics[user].error.name() == "UNKNOWN_TOPIC_OR_PART"


def test_a_password_is_taken_as_typed(secured, user):
    password = "\ufb01ne\u00a0=,\u00e9"  # SASLprep would change it, and Kafka does not apply that
    secured.alter(
        lambda access: access.with_users({user: (Credential.from_password("SCRAM-SHA-512", password.encode()),)})
    )
    assert topics(reaching(secured.address, properties(secured, user) | {"sasl.password": password})) == {}


@pytest.mark.parametrize(
    ("listener", "change", "message"),
    [
        ("SASL_SSL", {"sasl.password": "wrong"}, "refused the login of 'admin' with SCRAM-SHA-512"),
        ("SASL_SSL", {"sasl.password": "wrong", "sasl.mechanism": "PLAIN"}, "the user or the password is wrong"),
        ("SASL_SSL", {"ssl.ca.location": ""}, "is not trusted: .* ssl.ca.location"),
        ("SASL_SSL", {"security.protocol": "PLAINTEXT"}, "speaks TLS: set security.protocol"),
        ("SASL_SSL", {"security.protocol": "SASL_PLAINTEXT"}, "speaks TLS"),
        ("SASL_SSL", {"security.protocol": "SSL"}, "wants a login with .*SCRAM-SHA-512: .* to SASL_SSL"),
        ("SASL_PLAINTEXT", {"security.protocol": "PLAINTEXT"}, "wants a login .* to SASL_PLAINTEXT"),
        ("SASL_PLAINTEXT", {}, "does not speak TLS"),
        ("SSL", {"security.protocol": "SSL"}, "certificate"),
        ("SSL", {"security.protocol": "PLAINTEXT"}, "speaks TLS"),
        ("PLAINTEXT", {"security.protocol": "SASL_PLAINTEXT"}, "takes no SASL login"),
        ("PLAINTEXT", {}, "does not speak TLS"),
    ],
)
def test_a_refusal_names_its_cause(secured, broker, listener, change, message):
    address = secured.addresses.get(listener, broker.address)
    with pytest.raises(AccessError, match=message) as refusal:
        topics(reaching(address, properties(secured, "admin") | change))
    assert address in str(refusal.value)
    assert secured.password("admin") not in str(refusal.value)


def test_a_strangers_certificate_is_refused(secured, tmp_path):
    stranger = {"security.protocol": "SSL", "ssl.keystore.location": Authority(tmp_path).keystore("admin")}
    with pytest.raises(AccessError, match="this client's certificate"):
        topics(reaching(secured.addresses["SSL"], properties(secured, "admin") | stranger))


def test_the_host_name_and_the_mechanism_are_checked(tmp_path):
    elsewhere = Authority(tmp_path / "other")
    settings = {
        "ssl.keystore.location": elsewhere.keystore("b", ["broker.example"]),
        "sasl.enabled.mechanisms": "PLAIN",
    }
    with SecuredBroker(tmp_path, settings) as secured:
        client = properties(secured, "admin") | {"ssl.ca.location": elsewhere.ca_file}
        with pytest.raises(AccessError, match=r"not valid for '127\.0\.0\.1'"):
            topics(reaching(secured.address, client))
        client["ssl.endpoint.identification.algorithm"] = ""
        with pytest.raises(AccessError, match=r"does not take SCRAM-SHA-512: set sasl\.mechanism to PLAIN$"):
            topics(reaching(secured.address, client))
        assert topics(reaching(secured.address, client | {"sasl.mechanism": "PLAIN"})) == {}
