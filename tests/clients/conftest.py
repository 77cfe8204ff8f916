import pytest

from emberlog_common.kafka.connection import VARIABLE
from tests.support.clients import grant_as_documented, properties, secured_registry, write_properties


@pytest.fixture(scope="session")
def https_registry(secured, tmp_path_factory):
    secured.add_user("registry")
    folder = tmp_path_factory.mktemp("registry")
    grant_as_documented(secured, "registry", folder)
    with secured_registry(secured, "registry", folder) as running:
        yield running


@pytest.fixture
def user(secured, topic):
    """One with no rights, named like the test's topic."""
    secured.add_user(topic)
    return topic


@pytest.fixture
def log_in(secured, tmp_path, monkeypatch):
    def log_in(user, more=None):
        monkeypatch.setenv(VARIABLE, str(write_properties(tmp_path / user, properties(secured, user) | (more or {}))))

    return log_in
