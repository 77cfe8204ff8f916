"""Commands and an App's preparation, with the rights that docs/guide/security.md lists and with one missing."""

import sys
from dataclasses import asdict

import pytest

import emberlog
from emberlog.admin.client import CommandError
from emberlog.records.sender import Sender
from emberlog_common.kafka.connection import VARIABLE, Connection
from emberlog_orders import schemas
from emberlog_orders.generator import generate
from emberlog_orders.publishing import publish_stock
from tests.support.clients import properties, write_properties
from tests.support.commands import Commands
from tests.support.payments import PAYMENT, Positive
from tests.support.secured import SecuredBroker


@pytest.fixture
def cli(secured, log_in, topic):
    log_in("admin")
    commands = Commands(secured.address)
    commands.run("topic", "create", topic)
    return commands


def test_the_flag_names_the_file(secured, cli, topic, tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, "")
    assert "speaks TLS" in cli.failure("topic", "list")
    assert "No such file" in cli.failure("--client-config", tmp_path / "missing", "topic", "list")
    wrong = write_properties(tmp_path / "wrong", properties(secured, "admin") | {"sasl.password": "wrong"})
    assert "the password is wrong" in cli.failure("--client-config", wrong, "topic", "list")
    assert topic in cli.run("--client-config", tmp_path / "admin", "topic", "list")


def test_producing_and_consuming_take_one_right_each(secured, cli, log_in, user, topic):
    log_in(user)
    secured.allow(user, "Describe", topic=topic)
    assert "no ACL allows Write on the topic" in cli.failure("produce", topic, stdin="a\n")
    secured.allow(user, "Write", topic=topic)
    cli.run("produce", topic, stdin="b\n")
    assert "not authorized: no ACL on the topic" in cli.failure("consume", topic, "--exit")
    secured.allow(user, "Read", topic=topic)
    assert cli.run("consume", topic, "--exit") == "b\n"
    assert "not authorized: no ACL on the group" in cli.failure("consume", topic, "--exit", "--group", "g")


def test_a_refused_producer_names_the_cause_and_not_the_purge_that_follows(secured, cli, log_in, user, topic):
    log_in(user)
    secured.allow(user, "Describe", topic=topic)

    def send():
        with Sender(Connection(secured.address), topic, "none") as sender:
            sender.send(1, value=b"a")
            sys._clear_type_cache()  # a miss in it wipes out an error that is pending during a callback

    for _ in range(3):
        with pytest.raises(CommandError, match=r"line 1 .* no ACL allows Write on the topic \(records stored: 0\)"):
            send()


def test_an_app_names_the_right_that_it_lacks_and_retry_needs_only_its_prefix(
    secured, https_registry, cli, log_in, user
):
    log_in(user, https_registry.settings)
    app = emberlog.App(user, bootstrap_servers=secured.address, registry_url=https_registry.url)
    app.validate(user, id="id", schema=PAYMENT, validators=[Positive()], into=f"{user}-status")
    secured.allow(user, "Read", topic=user, prefixed=True)
    with pytest.raises(emberlog.EmberlogError, match=f"no ACL allows Create on the topic {user}-"):
        app.prepare()
    secured.allow(user, "Create", topic=user, prefixed=True)
    own = f"_emberlog.{user}."
    secured.allow(user, "Create Read Write", topic=own, prefixed=True)
    app.prepare()
    assert f"no ACL allows Read on the group {own}retries" in cli.failure("retry", user)
    secured.allow(user, "Read", group=own, prefixed=True)
    assert "not authorized on a transactional id" in cli.failure("retry", user)
    secured.allow(user, "Write", transactional_id=own, prefixed=True)
    assert cli.json("retry", user) == []


def test_a_backup_never_leaves_out_a_hidden_topic(secured, cli, log_in, user, topic, tmp_path):
    cli.run("produce", topic, stdin="a\n")
    log_in(user)
    assert "not authorized" in cli.failure("backup", tmp_path / "backup")
    secured.allow(user, "Describe DescribeConfigs ClusterAction IdempotentWrite", cluster=True)
    assert "no ACL allows Describe on the topic" in cli.failure("backup", tmp_path / "backup")
    secured.allow(user, "Read DescribeConfigs", topic="*")
    cli.run("backup", tmp_path / "backup")
    assert any(topic in str(path) for path in (tmp_path / "backup").rglob("*"))


@pytest.mark.slow
def test_forgetting_works_with_the_documented_rights(tmp_path, monkeypatch):
    with SecuredBroker(tmp_path, {"log.cleaner.backoff.ms": 100}) as secured:
        order, cli = asdict(generate(1, seed=1)[0][0]) | {"email": "a@example.org"}, Commands(secured.address)
        monkeypatch.setenv(VARIABLE, str(write_properties(tmp_path / "admin", properties(secured, "admin"))))
        emberlog.encrypt_personal([order], schemas.ORDER, secured.address)
        secured.add_user("officer")
        monkeypatch.setenv(VARIABLE, str(write_properties(tmp_path / "officer", properties(secured, "officer"))))
        secured.allow("officer", "Read Write AlterConfigs", topic="_emberlog_keys")
        secured.allow("officer", "Create Write", topic="_emberlog_forgotten")
        assert "Describe on the cluster" in cli.failure("forget", order["customer_id"])
        secured.allow("officer", "Describe", cluster=True)
        assert cli.run("forget", order["customer_id"]).startswith("Forgot")


@pytest.mark.parametrize("count", [1, 20_000])  # the refusal comes after the last record, or among them
def test_a_loader_without_the_right_to_write_is_told(secured, https_registry, log_in, user, count):
    log_in(user, https_registry.settings)
    app = emberlog.App(user, bootstrap_servers=secured.address, registry_url=https_registry.url)
    with pytest.raises(emberlog.EmberlogError, match=r"no ACL allows Write on the topic warehouse-inventory$"):
        publish_stock(app, generate(1, seed=1)[1][:1] * count)
