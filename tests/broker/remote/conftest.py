import pytest

from tests.support.tiering import TieredStack


@pytest.fixture
def stack(tmp_path):
    with TieredStack(tmp_path) as stack:
        yield stack


@pytest.fixture
def filled(stack):
    """Offsets 0 to 19 are in four uploads, and offset 20 is on the disk."""
    stack.fill(21)
    stack.wait_until_remote(20)
    return stack
