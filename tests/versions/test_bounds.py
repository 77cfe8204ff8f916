"""What can be said of the declared versions without installing them."""

from emberlog_connectors.spark.support import OLDEST_SPARK
from tests.versions.environments import NEEDED, PROJECT, PYTHONS, lowest


def test_every_dependency_has_a_bound_and_the_oldest_spark_and_python_are_the_declared_ones():
    assert "pyspark=={}.{}".format(*OLDEST_SPARK) in lowest(NEEDED)
    assert PROJECT["requires-python"] == f">={PYTHONS[0]}"
