from functools import partial

import httpx
import pytest

from emberlog import App, Console
from emberlog_common.kafka.connection import Connection
from emberlog_registry.server import RegistryThread
from tests.support.console import Api, LocalJob, StagedJob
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


@pytest.fixture(scope="module")
def browser():
    from tests.support.browser import chromium

    with chromium() as running:
        yield running


@pytest.fixture
def page(browser, api):
    """It is 1280 px wide. No script may fail, though a request may be refused."""
    from tests.support.browser import Visit

    visit = Visit(browser, base_url=str(api.http.base_url), viewport={"width": 1280, "height": 800})
    yield visit.page
    visit.page.close()
    assert [error for error in visit.errors if "Failed to load resource" not in error] == []


@pytest.fixture
def local_job(broker, registry, topic):
    return partial(LocalJob, broker.address, registry.url, topic)


@pytest.fixture
def job_with(local_job, monkeypatch):
    """Makes a local job with other options for `App.validate`."""

    def make(*validators, **options):
        validate = App.validate
        monkeypatch.setattr(App, "validate", lambda app, topic, **given: validate(app, topic, **given | options))
        return local_job(*validators)

    return make


@pytest.fixture
def job(broker, registry, api, topic):
    return StagedJob(broker.address, registry.url, topic).has_run(api)
