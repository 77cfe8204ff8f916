"""Here the broker is always Apache Kafka."""

import pytest

from emberlog_common.kafka.connection import Connection
from emberlog_registry.server import RegistryThread
from tests.support.kafka import chosen_kafka


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    with chosen_kafka(tmp_path_factory.mktemp("kafka")) as running:
        yield running


@pytest.fixture(scope="session")
def registry(broker):
    with RegistryThread(Connection(broker.address)) as running:
        yield running
