"""Each side has credentials of its own, and the mirror needs only the rights that its page lists."""

import pytest

from tests.support.clients import properties, write_properties
from tests.support.mirroring import Pair, Side
from tests.support.secured import SecuredBroker


@pytest.fixture
def pair(secured, topic, tmp_path):
    with SecuredBroker(tmp_path / "new") as new:
        pair = Pair(secured.address, new.address, topic)
        for side, broker in ((pair.old, secured), (pair.new, new)):
            broker.add_user(topic)
            side.broker = broker
            side.admin, side.user = (
                write_properties(tmp_path / f"{user}-{id(side)}.properties", properties(broker, user))
                for user in ("admin", topic)
            )
        pair.command = ("--client-config", pair.new.user, *pair.command)
        yield pair


def as_admin(side: Side, *arguments, stdin=None):
    return side.run("--client-config", side.admin, *arguments, stdin=stdin)


def test_a_secured_source_is_copied_to_a_secured_target(pair, topic):
    as_admin(pair.old, "topic", "create", topic, "-c", "retention.bytes=5000000")
    as_admin(pair.old, "produce", topic, stdin="a\nb\n")
    as_admin(pair.old, "group", "reset", topic, "-t", topic, "--to", 1)
    assert "in the file that --from-config names" in pair.failure("--once")

    pair.command += ("--from-config", pair.old.user)
    assert f"no ACL allows Describe on the topic {topic}" in pair.failure("--once")
    pair.old.broker.allow(topic, "Read DescribeConfigs", topic=topic)
    pair.old.broker.allow(topic, "Describe", group=topic)
    pair.new.broker.allow(topic, "Create Read Write Delete Alter AlterConfigs", topic=topic)
    pair.new.broker.allow(topic, "Read", group=topic)
    pair.mirror("--once")
    as_admin(pair.old, "topic", "grow", topic, "-p", 2)
    pair.mirror("--cut-over")
    assert pair.mirror("--compare") == "Both sides are equal\n"
    assert as_admin(pair.new, "consume", topic, "--group", topic, "--exit") == "b\n"
