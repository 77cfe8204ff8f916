import base64
import logging
import re

import pytest

from emberlog_common.http.credentials import new_hashes, write_users
from emberlog_common.kafka.client.errors import AccessError
from emberlog_common.kafka.protocol.codec import INT32
from emberlog_common.kafka.protocol.errors import ErrorCode
from emberlog_common.kafka.scram import HASHES, Credential
from tests.support.requests import batch, create, produce
from tests.support.secured import SecuredBroker, log_in
from tests.support.wire import Wire

MECHANISMS = ("PLAIN", *HASHES)


def connect(secured, mechanism=None):
    wire = Wire(secured.addresses["SASL_PLAINTEXT"])
    if mechanism:
        assert wire.call("sasl_handshake", 1, {"mechanism": mechanism}).error_code == 0
    return wire


def say(wire, message):
    return wire.call("sasl_authenticate", 2, {"auth_bytes": message})


def is_served(wire):
    try:
        return bool(wire.call("metadata", 12, {"topics": []}).brokers)
    except ConnectionError:
        return False


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_a_password_is_taken_as_it_is_typed(secured, mechanism):
    secured.add_user(name := "zoë, a=bª")
    with secured.wire(name, "SASL_PLAINTEXT", mechanism) as wire:
        assert is_served(wire)
    with pytest.raises(AccessError, match="refused the login"):
        log_in(connect(secured), name, secured.password(name).replace("ª", "a"), mechanism)


def test_an_unknown_user_cannot_be_told_from_a_wrong_password(secured, caplog):
    def attempt(user):
        with connect(secured, "SCRAM-SHA-256") as wire:
            challenge = bytes(say(wire, b"n,,n=%s,r=abc" % user).auth_bytes)
            nonce, salt, iterations = re.fullmatch(rb"r=(.+),s=(.+),i=(\d+)", challenge).groups()
            scram = say(wire, b"c=biws,r=%s,p=%s" % (nonce, base64.b64encode(bytes(32))))
            assert wire.is_closed()
        with connect(secured, "PLAIN") as wire:
            plain = say(wire, b"\0%s\0guess" % user)
            assert wire.is_closed()
        assert scram.error_code == plain.error_code == ErrorCode.sasl_authentication_failed
        salt = base64.b64decode(salt)
        return salt, (len(salt), salt.isalnum(), iterations, scram.error_message, plain.error_message)

    known, unknown, again, other = map(attempt, (b"admin", b"nobody", b"nobody", b"somebody"))
    assert known[1] == unknown[1]
    assert unknown[0] == again[0] != other[0]
    assert "wrong password for 'admin'" in caplog.text
    assert not re.search("guess|nobody", caplog.text)


@pytest.mark.parametrize(
    ("mechanism", "message"),
    [
        ("PLAIN", b""),
        ("PLAIN", b"\0admin\0"),
        ("PLAIN", b"other\0admin\0secret-of-admin"),
        ("PLAIN", b"\0\xff\0x"),
        ("SCRAM-SHA-512", b"\0admin\0secret-of-admin"),
        ("SCRAM-SHA-512", b"n,a=other,n=admin,r=abc"),
        ("SCRAM-SHA-512", b"p=tls-unique,,n=admin,r=abc"),
    ],
)
def test_a_malformed_login_is_refused_and_ends_the_connection(secured, mechanism, message):
    with connect(secured, mechanism) as wire:
        assert say(wire, message).error_code == ErrorCode.sasl_authentication_failed
        assert wire.is_closed()


def test_a_proof_is_good_for_one_conversation_only(secured):
    said, wire = [], connect(secured)
    call, wire.call = wire.call, lambda *request: said.append(request) or call(*request)
    with log_in(wire, "admin", secured.password("admin")), connect(secured) as second:
        assert [second.call(*request).error_code for request in said] == [0, 0, ErrorCode.sasl_authentication_failed]


def test_half_a_login_and_a_second_try_get_nothing(secured):
    with connect(secured, "SCRAM-SHA-512") as wire:
        assert say(wire, b"n,,n=admin,r=abc").error_code == 0
        assert not is_served(wire)
    with connect(secured, "PLAIN") as wire:
        for password in (b"wrong", b"secret-of-admin"):
            wire.send("sasl_authenticate", 2, {"auth_bytes": b"\0admin\0" + password})
        assert wire.receive().error_code == ErrorCode.sasl_authentication_failed
        assert wire.is_closed()


def test_steps_out_of_turn_get_kafkas_answers(secured, broker):
    with connect(secured) as wire:
        answer = wire.call("sasl_handshake", 1, {"mechanism": "GSSAPI"})
        assert (answer.error_code, tuple(answer.mechanisms)) == (ErrorCode.unsupported_sasl_mechanism, MECHANISMS)
        assert wire.is_closed()
    with connect(secured) as wire:
        assert say(wire, b"\0admin\0secret-of-admin").error_code == ErrorCode.illegal_sasl_state
        assert wire.is_closed()
    secured.add_user("ann")
    for wire in (Wire(broker.address), secured.wire("ann", mechanism="PLAIN")):
        with wire:
            assert wire.call("sasl_handshake", 1, {"mechanism": "PLAIN"}).error_code == ErrorCode.illegal_sasl_state
            assert say(wire, b"\0admin\0secret-of-admin").error_code == ErrorCode.illegal_sasl_state
            assert is_served(wire)


def test_requests_are_small_until_the_login(secured, topic):
    with connect(secured) as wire:
        wire.socket.sendall(INT32.pack(16_385))
        assert wire.is_closed()
    with secured.wire("admin", "SASL_PLAINTEXT") as wire:
        create(wire, topic)
        assert produce(wire, topic, batch(bytes(100_000))).error_code == 0


def test_a_client_that_never_authenticates_is_closed_on_every_listener(tmp_path, caplog):
    with SecuredBroker(tmp_path, {"connection.authentication.timeout.ms": 20}) as secured:
        for address in secured.addresses.values():
            with Wire(address) as wire:
                assert wire.is_closed()
    assert caplog.text.count("did not authenticate within") == 3


def test_deleting_a_user_ends_its_connections_even_if_the_name_comes_back(secured, topic):
    secured.add_user(topic)
    with secured.wire(topic) as wire, secured.wire("admin") as bystander:
        secured.alter(lambda access: access.with_users({topic: (Credential.from_password("SCRAM-SHA-512", b"new"),)}))
        assert is_served(wire)
        secured.alter(lambda access: access.with_users({topic: ()}))
        secured.add_user(topic)
        assert not is_served(wire)
        assert is_served(bystander)


def test_users_may_also_come_from_files_and_no_secret_is_shown_or_stored(tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "emberlog_broker")
    write_users(tmp_path / "users", {"filed": new_hashes("secret-1")})
    jaas = 'PlainLoginModule required user_listed="secret-2";'
    more = {"sasl.credentials.file": tmp_path / "users", "sasl.jaas.config": jaas, "ssl.key.password": "secret-3"}
    with SecuredBroker(tmp_path, more) as secured:
        for login in [("listed", "secret-2", "PLAIN"), *(("filed", "secret-1", name) for name in MECHANISMS)]:
            with log_in(connect(secured), *login) as wire:
                assert is_served(wire)
        with pytest.raises(AccessError):
            log_in(connect(secured), "listed", "secret-1", "PLAIN")
        with secured.wire("admin") as wire:
            request = {"resources": [{"resource_type": 4, "resource_name": "1"}], "include_synonyms": True}
            configs = wire.call("describe_configs", 4, request).results[0].configs
    hidden = {config.name for config in configs if config.is_sensitive and config.value is None}
    assert hidden == {config.name for config in configs if config.name.endswith(("password", "jaas.config"))}
    stored = tmp_path / "data/metadata/access.json"
    assert "secret-" not in repr(configs) + caplog.text + stored.read_text()
    assert stored.stat().st_mode & 0o077 == 0
