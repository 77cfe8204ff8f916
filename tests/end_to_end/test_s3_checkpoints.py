"""Checkpoints on a real S3 server, from a JVM whose temporary folder is as long as a YARN container's."""

import sys
from pathlib import Path

import pyspark
import pytest

from tests.support.processes import QUICK_JVM, ROOT, run
from tests.support.servers import seaweedfs

pytestmark = [pytest.mark.slow, pytest.mark.soak, pytest.mark.timeout(600)]

HADOOP = "3.5.0"
ARTIFACTS = [  # hadoop-aws, and the two libraries that it needs
    f"org.apache.hadoop:hadoop-aws:{HADOOP}",
    "software.amazon.awssdk:bundle:2.35.4",
    "software.amazon.s3.analyticsaccelerator:analyticsaccelerator-s3:1.3.1",
]


def s3_jars():
    assert (Path(pyspark.__file__).parent / f"jars/hadoop-client-api-{HADOOP}.jar").exists(), "update ARTIFACTS"
    folder = ROOT / "benchmarks/peers/target/hadoop-aws"
    folder.mkdir(parents=True, exist_ok=True)
    for artifact in ARTIFACTS:
        if not (jar := folder / "{1}-{2}.jar".format(*artifact.split(":"))).exists():
            copy = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy"
            run(["mvn", "-q", "-B", copy, f"-Dartifact={artifact}", f"-DoutputDirectory={folder}"], folder)
        yield str(jar)


def test_an_app_and_a_connector_keep_their_checkpoints_on_s3(broker, registry, topic, tmp_path):
    temporary = tmp_path / "usercache/someone/appcache/application_1700000000000_0001/container_01_000001/tmp"
    temporary.mkdir(parents=True)
    with seaweedfs() as s3:
        variables = s3.variables()
        settings = {
            "master": "local[2]",
            "jars": ",".join(s3_jars()),
            "driver.defaultJavaOptions": f"{QUICK_JVM} -Djava.io.tmpdir={temporary}",
            "hadoop.fs.s3a.endpoint": variables["AWS_ENDPOINT_URL"],
            "hadoop.fs.s3a.endpoint.region": variables["AWS_REGION"],
            "hadoop.fs.s3a.path.style.access": "true",
            "hadoop.fs.s3a.access.key": s3.key,
            "hadoop.fs.s3a.secret.key": s3.secret,
            "hadoop.fs.s3a.aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
        }
        (tmp_path / "spark-defaults.conf").write_text("".join(f"spark.{k} {v}\n" for k, v in settings.items()))
        jobs = [sys.executable, "-m", "tests.end_to_end.s3_jobs", broker.address, registry.url, topic, s3.bucket]
        output = run(jobs, tmp_path, PYTHONPATH=str(ROOT), SPARK_CONF_DIR=str(tmp_path), **variables)
    assert "all was as expected" in output
    assert "error" not in output.partition("all was as expected")[2].lower()
    assert s3.secret not in output + (tmp_path / "spark.log").read_text()
