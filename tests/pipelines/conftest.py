import pytest

from tests.support.site import Site


@pytest.fixture
def site(spark, broker, registry, topic, tmp_path):
    return Site(spark, broker, registry, topic, tmp_path / "checkpoint")
