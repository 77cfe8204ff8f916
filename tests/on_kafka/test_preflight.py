"""An App names all that Kafka would refuse it, and creates nothing until then."""

import os
from unittest import mock

import pytest

from emberlog import App, EmberlogError
from emberlog_common.kafka.connection import using_client_file
from tests.support.clients import write_properties
from tests.support.payments import PAYMENT, Positive
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def refusal(broker, registry, topic, tmp_path):
    """Gives what the App of the user `topic` is refused with, or "" once it would go on to start Spark."""
    client = write_properties(tmp_path / "client", broker.add_user(topic))

    def attempt():
        with using_client_file(client):
            app = App(topic, registry_url=registry.url)
            try:
                app.validate(topic, id="id", schema=PAYMENT, validators=[Positive()], into=f"{topic}-status")._prepare()
            except EmberlogError as error:
                return str(error)
        return ""

    wait_for(lambda: "login" not in attempt())
    return attempt


def allow(broker, user, *arguments):
    broker.commands.run("acl", "allow", user, *arguments, "--prefixed")


def test_every_missing_right_is_named_at_once(broker, registry, topic, refusal):
    allow(broker, topic, "-o", "create,read", "--topic", topic, "--topic", f"_emberlog.{topic}.")
    said = wait_for(lambda: "Create" not in (said := refusal()) and said)
    assert f"no ACL allows Write on the topics _emberlog.{topic}.agenda, " in said
    assert f"{topic}-status" in said
    assert f"no ACL allows Write on the transactional ids that start with _emberlog.{topic}. " in said
    assert [each for each in broker.commands.run("topic", "list").splitlines() if topic in each] == []
    assert topic not in broker.commands.run("schema", "list", "--registry-url", registry.url)

    allow(broker, topic, "-o", "write", "--topic", f"{topic}-", "--topic", f"_emberlog.{topic}.")
    assert "EMBERLOG_GUARANTEE=at_least_once" in wait_for(lambda: "on the topic" not in (said := refusal()) and said)
    with mock.patch.dict(os.environ, EMBERLOG_GUARANTEE="at_least_once"):
        assert refusal() == ""
    allow(broker, topic, "-o", "write", "--transactional-id", f"_emberlog.{topic}.")
    wait_for(lambda: refusal() == "")


def test_own_topics_that_someone_made_wrongly_are_named(broker, topic, refusal):
    allow(broker, topic, "-o", "all", "--topic", topic, "--topic", f"_emberlog.{topic}.")
    allow(broker, topic, "-o", "write", "--transactional-id", f"_emberlog.{topic}.")
    broker.commands.run("topic", "create", f"_emberlog.{topic}.batches", "--partitions", 3)
    broker.commands.run("topic", "create", f"_emberlog.{topic}.commits")
    said = wait_for(lambda: "ACL" not in (said := refusal()) and said)
    assert f"_emberlog.{topic}.batches must have one partition, and has 3" in said
    assert f"the cleanup.policy of the topic _emberlog.{topic}.commits must be compact, not delete" in said
