"""`emberlog user` and `emberlog acl`."""

import pytest

from emberlog_broker.server.running import BrokerThread
from emberlog_common.errors import EmberlogError
from emberlog_common.http.credentials import new_hashes, write_users
from emberlog_common.kafka.client.errors import AccessError
from emberlog_common.kafka.protocol.errors import ErrorCode
from tests.support.commands import Commands
from tests.support.requests import describe
from tests.support.secured import SecuredBroker, log_in
from tests.support.waiting import wait_for
from tests.support.wire import Wire


def client_file(secured, user, folder):
    file = folder / f"{user}.properties"
    file.write_text("".join(f"{name}={value}\n" for name, value in secured.client(user, "SSL").items()))
    return file


@pytest.fixture
def acting_as(secured, tmp_path, monkeypatch):
    def commands(user):
        monkeypatch.setenv("EMBERLOG_CLIENT_CONFIG", str(client_file(secured, user, tmp_path)))
        return Commands(secured.addresses["SSL"])

    return commands


def logs_in(address, user, password, mechanism="SCRAM-SHA-512"):
    try:
        with log_in(Wire(address), user, password, mechanism):
            return True
    except AccessError:
        return False


def test_the_life_of_a_user(secured, acting_as, topic):
    cli, address = acting_as("admin"), secured.addresses["SASL_PLAINTEXT"]
    assert "1 to 1024 printable" in cli.failure("user", "create", topic, stdin="\n")
    assert "meaning of its own" in cli.failure("user", "create", "*", stdin="x\n")
    cli.run("user", "create", topic, stdin="pass word é\n")
    assert "already exists" in cli.failure("user", "create", topic, stdin="other\n")
    assert {"name": topic, "mechanisms": ["SCRAM-SHA-256", "SCRAM-SHA-512"]} in cli.json("user", "list")
    assert logs_in(address, topic, "pass word é", "SCRAM-SHA-256")
    cli.run("user", "set-password", topic, stdin="second")
    assert [logs_in(address, topic, password) for password in ("pass word é", "second")] == [False, True]
    cli.run("user", "delete", topic)
    assert not logs_in(address, topic, "second")
    assert "does not exist" in cli.failure("user", "delete", topic)
    assert "User:nobody has no right to Describe on the cluster" in acting_as("nobody").failure("user", "list")


def test_allowing_denying_listing_and_deleting(secured, acting_as, topic):
    cli = acting_as("admin")

    def listed(*arguments):
        return [" ".join(row.values()).replace(topic, "X") for row in cli.json("acl", "list", *arguments)]

    with secured.wire(topic, "SSL") as wire:
        cli.run("acl", "allow", topic, "-o", "read,write", "--topic", topic, "--group", topic, "--prefixed")
        assert describe(wire, f"{topic}-a").error_code == ErrorCode.unknown_topic_or_partition
        cli.run("acl", "deny", f"User:{topic}", "-o", "all", "--topic", f"{topic}-a", "--host", "127.0.0.1")
        assert describe(wire, f"{topic}-a").error_code == ErrorCode.topic_authorization_failed
    assert listed(topic) == [
        "User:X allow read group X prefixed *",
        "User:X allow read topic X prefixed *",
        "User:X allow write topic X prefixed *",
        "User:X deny all topic X-a literal 127.0.0.1",
    ]
    assert len(listed(topic, "--topic", f"{topic}-b")) == 2
    assert "no allow matches" in cli.failure("acl", "delete", topic, "--topic", topic)
    assert "write" in cli.run("acl", "delete", topic, "-o", "write")
    cli.run("acl", "delete", topic)
    assert listed(topic) == ["User:X deny all topic X-a literal 127.0.0.1"]
    assert "a host is an IP address" in cli.failure("acl", "deny", topic, "-o", "all", "--cluster", "--host", "db")
    assert "no right to Alter" in acting_as(topic).failure("acl", "delete", topic, "--deny")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("allow ann --topic t", "give --operation"),
        ("allow ann -o peek --topic t", "not 'peek'"),
        ("allow ann -o read,cluster-action --topic t", "has the operation cluster-action"),
        ("allow ann -o write --topic t --group g", "a group has none"),
        ("deny ann -o read --topic orders*", "use --prefixed"),
        ("delete", "give a user"),
    ],
)
def test_a_wrong_call_is_explained(acting_as, arguments, message):
    outcome = acting_as("admin").attempt("acl", *arguments.split())
    assert (outcome.code, message in outcome.error) == (2, True), outcome


def test_the_first_user_is_made_offline_and_a_newer_format_is_refused(tmp_path):
    settings = {"log.dirs": tmp_path / "data", "listeners": "SASL_PLAINTEXT://127.0.0.1:0", "node.id": 4}
    file, cli = tmp_path / "broker.properties", Commands("127.0.0.1:0")
    file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    assert str(tmp_path / "data") in cli.run("user", "create", "first", "--offline", file, stdin="lost\n")
    cli.run("user", "set-password", "first", "--offline", file, stdin="found\n")
    with BrokerThread(settings) as broker:
        assert logs_in(broker.address, "first", "found")
        assert "is locked" in cli.failure("user", "create", "second", "--offline", file, stdin="x\n")
    stored = tmp_path / "data/metadata/access.json"
    stored.write_text(stored.read_text().replace('"version":1', '"version":2'))
    with pytest.raises(EmberlogError, match="format version 2"), BrokerThread(settings):
        pass


def test_a_user_of_the_credentials_file_is_not_taken_over_and_is_shut_out_once_removed(tmp_path, monkeypatch):
    users = tmp_path / "users"
    write_users(users, {"ann": new_hashes("hers")})
    with SecuredBroker(tmp_path, {"sasl.credentials.file": users}) as secured:
        address, cli = secured.addresses["SASL_PLAINTEXT"], Commands(secured.addresses["SSL"])
        monkeypatch.setenv("EMBERLOG_CLIENT_CONFIG", str(client_file(secured, "admin", tmp_path)))
        assert "use `emberlog passwd`" in cli.failure("user", "create", "ann", stdin="his\n")
        earlier = secured.add_user("ann")  # as if made before the file was
        assert [logs_in(address, "ann", password) for password in (earlier, "hers")] == [False, True]
        with log_in(Wire(address), "ann", "hers") as ann, secured.wire("admin") as bystander:
            cli.run("user", "delete", "ann")
            assert ann.call("metadata", 9, {"topics": []}).brokers
            cli.run("passwd", users, "ann", "--delete")
            wait_for(lambda: any(session.ended for session in list(secured.broker.gate.sessions)))
            ann.send("metadata", 9, {"topics": []})
            assert ann.is_closed()
            assert bystander.call("metadata", 9, {"topics": []}).brokers
