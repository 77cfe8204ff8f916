import httpx
import pytest

from emberlog import Console
from emberlog_common.kafka.connection import Connection
from emberlog_registry.server import RegistryThread
from tests.support.console import Api, StagedJob
from tests.support.requests import start_broker


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    """Its own, because the console lists whatever other tests have left."""
    settings = {
        "offsets.topic.num.partitions": "1",
        "transaction.state.log.num.partitions": "1",
    }
    with start_broker(tmp_path_factory.mktemp("console"), settings) as running:
        yield running


@pytest.fixture(scope="module")
def registry(broker):
    with RegistryThread(Connection(broker.address)) as running:
        yield running


@pytest.fixture(scope="module")
def api(broker, registry):
    with Console(broker.address, registry.url) as console, httpx.Client(base_url=console.url, timeout=120) as http:
        yield Api(http)


@pytest.fixture
def job(broker, registry, api, topic):
    return StagedJob(broker.address, registry.url, topic).has_run(api)
