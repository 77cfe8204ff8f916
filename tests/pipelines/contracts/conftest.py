import pytest

from tests.support.contracts import Subject


@pytest.fixture
def subject(broker, registry, topic):
    return Subject(broker.address, registry.url, topic)
