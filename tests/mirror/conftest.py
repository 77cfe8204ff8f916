"""Both sides are Emberlog's here. tests/peers/test_mirror.py has Apache Kafka as the source."""

import pytest

from tests.support.mirroring import SETTINGS, Pair
from tests.support.requests import start_broker


@pytest.fixture(scope="session")
def brokers(tmp_path_factory):
    old, new = (start_broker(tmp_path_factory.mktemp(name), SETTINGS) for name in ("old", "new"))
    with old, new:
        yield old, new


@pytest.fixture
def pair(brokers, topic):
    return Pair(brokers[0].address, brokers[1].address, topic)


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr("emberlog.mirror.following.REFRESH_SECONDS", 0.05)
    monkeypatch.setattr("emberlog.mirror.following.QUIET_SECONDS", 0)
