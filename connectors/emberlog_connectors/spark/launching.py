"""Starts Spark's JVM from the installed PySpark, and waits for it to exit."""

import atexit
import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from emberlog_common.errors import EmberlogError
from emberlog_common.files import DIRECTORY_MODE, open_private

_JAVA_OPTIONS = "SPARK_SUBMIT_OPTS"
_OLDEST_JAVA = 17
_INSTALL_JAVA = "install it with `apt install openjdk-17-jre-headless` or `brew install openjdk@17`"


def require_java() -> None:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which(f"{home}/bin/java" if home else "java")
    if java is None:
        where = f"JAVA_HOME ({home}) has none" if home else "there is none on the PATH"
        raise EmberlogError(f"Spark needs Java {_OLDEST_JAVA} or later, and {where}: {_INSTALL_JAVA}")
    said = subprocess.run([java, "-version"], capture_output=True, text=True, check=False)
    version = re.search(r'version "(?:1\.)?(\d+)', said.stderr)
    if said.returncode or (version and int(version[1]) < _OLDEST_JAVA):
        raise EmberlogError(f"Spark needs Java {_OLDEST_JAVA} or later, which {java} is not: {_INSTALL_JAVA}")


def spark_home(*, local: bool) -> Path:
    """On one machine the home lacks pyspark.zip, which has no bytecode and so slows each Python process."""
    if chosen := os.environ.get("SPARK_HOME"):
        return Path(chosen)
    spec = find_spec("pyspark")
    assert spec
    assert spec.origin
    installed = Path(spec.origin).parent
    if not local:
        return installed
    try:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        home = cache / "emberlog" / f"spark-{hashlib.sha256(bytes(installed)).hexdigest()[:16]}"
        home.mkdir(parents=True, exist_ok=True)
        for part in ("bin", "jars"):
            with suppress(FileExistsError):
                (home / part).symlink_to(installed / part)
    except (OSError, RuntimeError):
        return installed
    return home


def spark_environment(*, local: bool, java_options: Sequence[str] = ()) -> dict[str, str]:
    """`java_options` count only on one machine. The user's own come after them, and so override them."""
    wanted = {"SPARK_HOME": str(spark_home(local=local))}
    if local:
        wanted |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    else:
        wanted |= {"PYSPARK_DRIVER_PYTHON": os.environ.get("PYSPARK_PYTHON", sys.executable)}
    variables = {name: os.environ.get(name, value) for name, value in wanted.items()}
    if local and java_options:
        variables[_JAVA_OPTIONS] = " ".join([*java_options, os.environ.get(_JAVA_OPTIONS, "")])
    return variables


def ensure_jvm(settings: Mapping[str, str], java_options: Sequence[str], *, local: bool, log: Path | None) -> None:
    from pyspark import SparkConf
    from pyspark.errors import PySparkRuntimeError

    from emberlog_connectors.spark_internals import jvm

    if jvm.is_connected() or "PYSPARK_GATEWAY_PORT" in os.environ:  # running already, or under spark-submit
        jvm.connect()
        return
    require_java()
    os.environ.update(spark_environment(local=local, java_options=java_options))
    # The JVM starts as a shell's, and would draw a progress bar for every micro-batch.
    conf = SparkConf(loadDefaults=False).setAll([("spark.ui.showConsoleProgress", "false"), *settings.items()])
    with ExitStack() as stack:
        streams = {}
        if log:
            log.parent.mkdir(DIRECTORY_MODE, parents=True, exist_ok=True)
            streams = dict.fromkeys(["stdout", "stderr"], stack.enter_context(open_private(log, "ab")))
        try:
            process = jvm.launch(conf, streams)
        except PySparkRuntimeError:
            raise EmberlogError(f"Spark's JVM did not start; see {log or 'its output above'}") from None
    atexit.register(_stop_and_wait, process)


def _stop_and_wait(process: subprocess.Popen[Any]) -> None:
    """The JVM ends when its input closes. Waiting for it means that no process outlives this one."""
    from emberlog_connectors.spark_internals.jvm import running_context

    if context := running_context():
        with suppress(Exception):
            context.stop()
    assert process.stdin
    process.stdin.close()
    try:
        process.wait(timeout=20)
    except (subprocess.TimeoutExpired, KeyboardInterrupt):
        process.kill()
        process.wait()
