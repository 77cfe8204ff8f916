"""A smoke set on each Python, and at the lowest bounds. `make soak` runs it, since each environment is built anew."""

import sys

import pytest

from tests.support.processes import QUICK_JVM, ROOT, run
from tests.versions.environments import PYTHONS, install, other_pyspark

SMOKE = [
    "tests/versions/smoke.py",
    "tests/broker/test_clients.py",
    "tests/cli/data/test_encoding.py",
    "tests/common/test_serving.py",
    "tests/connectors/avro/test_against_fastavro.py::test_decodes_what_fastavro_writes",
    "tests/connectors/avro/test_decoder.py",
    "tests/connectors/connect/test_folder.py",
    "tests/connectors/formats/test_json_schema.py",
    "tests/connectors/protobuf/test_rules.py",
    "tests/console/test_site.py",
    "tests/pipelines/contracts/test_conditions.py",
    "tests/pipelines/test_harness.py",
    "tests/registry/test_rest.py",
    # On Spark
    "tests/connectors/test_spark_internals.py",
    "tests/pipelines/test_app.py::test_a_job_goes_on_from_its_checkpoint_with_more_validators",
    "tests/pipelines/test_moving.py::test_state_moves_to_more_buckets_with_no_history_and_can_be_read",
]

# It confirms what docs/reference/compatibility.md says is missing, and that each way in names the version.
OLD_SPARK = """
import importlib.util
import pytest
from pyspark.sql import SparkSession, datasource
import emberlog

assert importlib.util.find_spec("pyspark.sql.streaming.datasource") is None
assert hasattr(datasource, "DataSourceStreamArrowWriter") == {writes_arrow}
spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate()
for use in (emberlog.session, lambda: emberlog.register(spark), emberlog.App("shop").run):
    with pytest.raises(emberlog.EmberlogError, match="or later, and this is {version}"):
        use()
with pytest.raises(Exception, match="or later, and this is {version}"):
    spark.read.format("emberlog").load(".", subscribe="orders")
"""


def run_smoke_set(python, folder):
    options = ["-q", "-p", "no:cacheprovider", "-m", "slow or not slow", "--basetemp", folder / "temporary"]
    tests = [f"{ROOT}/{each}" for each in SMOKE]
    run([python, "-m", "pytest", *options, *tests], folder, PYTHONPATH=str(ROOT), PYTHONDONTWRITEBYTECODE="")


@pytest.mark.parametrize("python", PYTHONS)
def test_the_newest_libraries(python, tmp_path):
    run_smoke_set(install(tmp_path, python, at_lowest=False), tmp_path)


def test_the_lowest_bounds(tmp_path):
    run_smoke_set(install(tmp_path, PYTHONS[0], at_lowest=True), tmp_path)


@pytest.mark.parametrize(("version", "writes_arrow"), [("4.0.5", False), ("4.1.4", True)])
def test_an_older_spark_is_refused_by_name(version, writes_arrow, tmp_path):
    variables = {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1", "SPARK_SUBMIT_OPTS": QUICK_JVM}
    program = OLD_SPARK.format(version=version, writes_arrow=writes_arrow)
    run([sys.executable, "-c", program], tmp_path, PYTHONPATH=str(other_pyspark(tmp_path, version)), **variables)
