"""A client of a real Spark Connect server, which has none of Emberlog's settings."""

import sys

import pytest

from emberlog_connectors.spark.launching import spark_home
from tests.support.processes import QUICK_JVM, ROOT, Family, run
from tests.support.waiting import free_port, wait_for

pytestmark = pytest.mark.slow


def test_the_data_source_works_and_an_app_is_refused(broker, registry, topic, tmp_path):
    home, port = spark_home(local=True), free_port()
    command = [home / "bin/spark-submit", "--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
    command += ["--master", "local[2]", "--driver-java-options", QUICK_JVM, "--conf", "spark.ui.enabled=false"]
    for setting in ("address=127.0.0.1", f"port={port}"):
        command += ["--conf", f"spark.connect.grpc.binding.{setting}"]
    variables = {"SPARK_HOME": str(home), "PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    with Family(command, tmp_path, **variables) as server:
        wait_for(lambda: "Spark Connect server started" in server.output or server.process.poll() is not None, 120)
        assert server.process.poll() is None, server.output
        client = [sys.executable, "-m", "tests.end_to_end.connect_client", f"sc://127.0.0.1:{port}", broker.address]
        output = run([*client, topic], tmp_path, PYTHONPATH=str(ROOT), EMBERLOG_REGISTRY_URL=registry.url)
    assert "all was as expected" in output
