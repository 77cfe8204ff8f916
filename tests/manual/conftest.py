from contextlib import ExitStack

import pytest

from emberlog_broker.server.running import BrokerThread
from emberlog_common.kafka.connection import Connection
from emberlog_registry.server import RegistryThread
from tests.manual.blocks import blocks_for
from tests.manual.reader import Reader

QUICK = {
    "group.initial.rebalance.delay.ms": "0",
    "log.cleaner.backoff.ms": "50",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.num.partitions": "1",
}


@pytest.fixture
def blocks(request):
    return blocks_for(request.node.name)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def reader(folder, monkeypatch):
    """The manual names its topics, so each test has a broker of its own."""
    with (
        BrokerThread({"log.dirs": str(folder / "log"), "listeners": "PLAINTEXT://127.0.0.1:0", **QUICK}) as broker,
        RegistryThread(Connection(broker.address)) as registry,
        ExitStack() as running,
    ):
        monkeypatch.setenv("EMBERLOG_BOOTSTRAP_SERVERS", broker.address)
        monkeypatch.setenv("EMBERLOG_REGISTRY_URL", registry.url)
        yield Reader(broker.address, registry.url, running)
