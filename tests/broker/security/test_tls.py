import os
import random
import socket
import ssl

import pytest

from emberlog_broker.security.gate import Gate
from emberlog_broker.security.listener import peer_security
from emberlog_broker.settings.listeners import Endpoint, listeners
from emberlog_broker.settings.resolution import BrokerSettings
from emberlog_common.errors import SettingError
from emberlog_common.kafka.protocol.errors import ErrorCode
from emberlog_common.kafka.protocol.extensions import LOCATE
from tests.support.requests import (
    batch,
    create,
    describe,
    fetch,
    fetch_request,
    fetched,
    produce,
    produce_request,
    produced,
    values,
)
from tests.support.secured import Authority, SecuredBroker, tls_wire
from tests.support.wire import Wire


def gate(secured, **settings):
    given = {"listeners": "SSL://127.0.0.1:0", "ssl.keystore.location": str(secured.keystore("broker"))}
    parsed = BrokerSettings(given | {name.replace("_", "."): str(value) for name, value in settings.items()})
    return Gate(parsed, listeners(parsed)), parsed


def test_pipelined_requests_of_every_size_cross_tls_both_ways_to_a_slow_reader(secured, topic):
    rng = random.Random(9)
    sent = [rng.randbytes(size) for size in (1, 16_300, 16_384, 3, 130_000, 1_000_000, 5, 900_000, 40_000, 2)]
    with secured.wire("admin", "SSL") as wire:
        create(wire, topic)
        frames = []
        send_all, wire.socket.sendall = wire.socket.sendall, frames.append
        for value in sent:
            wire.send("produce", 9, produce_request(topic, batch(value)))
        for _ in range(8):
            wire.send("fetch", 12, fetch_request(topic, 0, partition_max_bytes=1 << 23))
        wire.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 17)
        send_all(b"".join(frames))  # so that requests begin and end inside TLS's records
        assert [produced(wire.receive()).base_offset for _ in sent] == list(range(len(sent)))
        assert all(values(fetched(wire.receive())) == sent for _ in range(8))


def test_only_listeners_without_tls_use_sendfile(secured, topic, monkeypatch):
    calls, sendfile = [], os.sendfile
    monkeypatch.setattr(os, "sendfile", lambda *arguments: calls.append(arguments) or sendfile(*arguments))
    with secured.wire("admin") as encrypted, secured.wire("admin", "SASL_PLAINTEXT") as plain:
        create(encrypted, topic)
        produce(encrypted, topic, batch(value := bytes(100_000)))
        assert (values(fetch(encrypted, topic, 0)), bool(calls)) == ([value], False)
        assert (values(fetch(plain, topic, 0)), bool(calls)) == ([value], True)


def test_a_broker_that_authenticates_shows_nobody_its_files(tmp_path):
    with SecuredBroker(tmp_path, {"authorizer.class.name": ""}) as secured, secured.wire("admin") as wire:
        create(wire, "t")
        produce(wire, "t", batch(b"x"))
        answer = wire.call(LOCATE, 0, {"topic": "t", "end_offset": 1, "max_bytes": 1000})
        assert (answer.error_code, answer.high_watermark, answer.machine, list(answer.ranges)) == (0, 1, "", [])
        creations = {"creations": [{"resource_type": 2}]}
        assert wire.call("create_acls", 3, creations).results[0].error_code == ErrorCode.security_disabled


def test_a_certificate_names_the_user_and_none_but_the_authoritys_will_do(secured, topic, tmp_path):
    secured.allow("carl", "Create", topic=topic)
    with secured.wire("carl", "SSL") as carl, secured.wire("dora", "SSL") as dora:
        create(carl, topic)
        assert describe(dora, topic).error_code == ErrorCode.topic_authorization_failed
    for keystore in (None, Authority(tmp_path).keystore("admin")):
        with (
            pytest.raises((ssl.SSLError, ConnectionError)),
            tls_wire(secured.addresses["SSL"], secured.ca_file, keystore) as wire,
        ):
            describe(wire, topic)
    with pytest.raises(ConnectionError), Wire(secured.address) as plain:
        describe(plain, topic)


def test_a_requested_certificate_may_be_missing_but_must_fit_a_rule(tmp_path):
    settings = {
        "listener.name.ssl.ssl.client.auth": "requested",
        "ssl.principal.mapping.rules": "RULE:CN=(a.*?),.*/$1/",
    }
    with SecuredBroker(tmp_path, settings) as secured:
        secured.allow("ANONYMOUS", "Describe", topic="open")
        with tls_wire(secured.addresses["SSL"], secured.ca_file) as wire:
            codes = [describe(wire, name).error_code for name in ("open", "closed")]
        assert codes == [ErrorCode.unknown_topic_or_partition, ErrorCode.topic_authorization_failed]
        with pytest.raises((ssl.SSLError, ConnectionError)), secured.wire("bob", "SSL") as wire:
            describe(wire, "open")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ssl_keystore_location": ""}, "listener SSL: TLS needs ssl.keystore.location"),
        ({"ssl_keystore_location": "missing.pem"}, "can't read missing.pem"),
        ({"ssl_client_auth": "required"}, "needs ssl.truststore.location"),
        ({"ssl_enabled_protocols": "TLSv1.1"}, "expected one of TLSv1.2, TLSv1.3"),
        ({"sasl_enabled_mechanisms": "GSSAPI"}, "expected one of PLAIN"),
        ({"authorizer_class_name": "com.example.Own"}, "expected one of StandardAuthorizer"),
        ({"ssl_client_auht": "required"}, "not supported .did you mean ssl.client.auth"),
        ({"autorizer_class_name": "StandardAuthorizer"}, "not supported .did you mean authorizer.class.name"),
        ({"metrics_credential": "users.json"}, "not supported .did you mean metrics.credentials"),
        ({"metrics_tls_certificate": "server.pem"}, "is not supported"),
        ({"listener_name_ssl_ssl_cipher_suites": "X"}, "is not supported"),
        ({"zookeeper_ssl_client_enable": "true"}, "is not supported"),
        ({"super_users": "admin"}, "expected User:NAME;User:OTHER"),
        ({"super_users": "User:a,User:b"}, "expected User:NAME;User:OTHER"),
        ({"ssl_key_password": "hunter2" * 2000}, "^invalid value for ssl.key.password"),
        ({"listeners": "SASL_SSL://:0"}, "sasl.jaas.config must give the username and password"),
        ({"listeners": "SASL_SSL://:0", "sasl_mechanism_inter_broker_protocol": "PLAIN"}, "which is not enabled"),
    ],
)
def test_a_setting_that_would_leave_a_gap_stops_the_start(secured, settings, message):
    with pytest.raises(SettingError, match=message):
        peer_security(gate(secured, **settings)[1], settings.get("listeners", "SSL").partition(":")[0])


@pytest.mark.parametrize(
    ("protocol", "host", "warning"),
    [
        ("PLAINTEXT", "127.0.0.1", None),
        ("PLAINTEXT", "::1", None),
        ("PLAINTEXT", "0.0.0.0", "with no authentication"),
        ("SSL", "192.0.2.1", "with no authentication"),
        ("SASL_PLAINTEXT", "::", "with no TLS"),
        ("SASL_SSL", "0.0.0.0", None),
    ],
)
def test_an_open_listener_beyond_loopback_gets_a_warning(secured, caplog, protocol, host, warning):
    gate(secured, listeners=f"{protocol}://:0")[0].warn_of_gaps({protocol: Endpoint(host, 9092)})
    assert [warning in record.message for record in caplog.records if "beyond" in record.message] == [True] * bool(
        warning
    )
