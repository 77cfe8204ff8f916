"""The demo from a new environment outside the checkout."""

import re
import shutil
import sys

import pytest

from tests.support.processes import ROOT, run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

UV = shutil.which("uv") or ROOT / ".tools/bin/uv"
QUICK_BUILD = {"CFLAGS": "-O0"}
PLAIN_SESSION = """
from pyspark.sql import SparkSession
print(SparkSession.builder.getOrCreate().read.format("emberlog").load(".", subscribe="t").columns)
"""


def install(requirement, folder):
    run([UV, "venv", "--python", sys.executable, "env"], folder)
    run([UV, "pip", "install", "--compile-bytecode", "--python", "env/bin/python", requirement], folder, **QUICK_BUILD)
    assert re.search(r"5,000 orders: [\d,]+ validated, [\d,]+ failed", run(["env/bin/emberlog", "demo"], folder))


def test_from_a_wheel_that_is_built_from_the_source_archive(tmp_path):
    run(["git", "clone", ROOT, "clone"], tmp_path)
    run([UV, "build", "--python", sys.executable, "--out-dir", "dist", "clone"], tmp_path, **QUICK_BUILD)
    install(next((tmp_path / "dist").glob("*.whl")), tmp_path)
    run(["env/bin/emberlog", "init", "project"], tmp_path)
    assert (tmp_path / "project/job.py").is_file()
    python = str(tmp_path / "env/bin/python")
    assert "'timestampType']" in run(
        [python, "-c", PLAIN_SESSION], tmp_path, PYSPARK_PYTHON=python, SPARK_LOCAL_IP="127.0.0.1"
    )


@pytest.mark.soak
def test_from_a_git_url(tmp_path):
    install(f"git+file://{ROOT}", tmp_path)


def test_make_names_a_missing_prerequisite(tmp_path):
    output = run(["make", "--silent", "-C", ROOT, "demo"], tmp_path, code=2, JAVA_HOME=str(tmp_path))
    assert output.startswith("Emberlog needs Java 17 or later. Install it with `apt install")
