import pytest

from tests.support.wire import Wire


@pytest.fixture
def wire(broker):
    with Wire(broker.address) as connection:
        yield connection


@pytest.fixture
def other_wire(broker):
    with Wire(broker.address) as connection:
        yield connection
