"""A user's project: writes one to start from, runs its job with spark-submit, and finds the job's App."""

import os
import runpy
import subprocess
import sys
from contextlib import redirect_stdout
from importlib.resources import files
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from emberlog_common.errors import EmberlogError
from emberlog_common.files import DIRECTORY_MODE, open_private
from emberlog_common.kafka.connection import VARIABLE, client_file_path
from emberlog_common.signals import stop_requests
from emberlog_connectors.spark.launching import require_java, spark_environment
from emberlog_connectors.spark.locations import is_url
from emberlog_connectors.spark.settings import is_local, job_java_options

if TYPE_CHECKING:
    from emberlog_pipelines.app import App


def write_template(directory: Path) -> list[str]:
    """Returns the names of the new files."""
    templates = {each.name.removesuffix(".template"): each for each in (files("emberlog") / "template").iterdir()}
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if taken := [name for name in templates if (directory / name).exists()]:
            raise EmberlogError(f"{directory / min(taken)} exists already, and nothing was written")
        for name, template in templates.items():
            (directory / name).write_bytes(template.read_bytes())
    except OSError as failure:
        raise EmberlogError(f"{directory}: {failure.strerror}") from None
    return sorted(templates)


def spark_submit(arguments: list[str], log: Path) -> int:
    """Returns the exit status. Spark's own output goes to `log`, and only its errors are shown."""
    if not arguments[0].startswith("-") and not is_url(arguments[0]) and not Path(arguments[0]).is_file():
        raise EmberlogError(f"{arguments[0]}: there is no such file")
    require_java()
    environment = os.environ | spark_environment(local=is_local(_master(arguments)), java_options=job_java_options())
    environment[VARIABLE] = client_file_path()
    try:
        log.parent.mkdir(DIRECTORY_MODE, parents=True, exist_ok=True)
        output = open_private(log, "ab")
    except OSError as failure:
        raise EmberlogError(f"{log}: {failure.strerror}") from None
    print(f"Spark's log is {log}", file=sys.stderr, flush=True)
    with output:
        start = output.tell()
        # spark-submit joins both of the job's streams to its standard output, and keeps standard error for Spark.
        command = [f"{environment['SPARK_HOME']}/bin/spark-submit", *arguments]
        status = _wait(subprocess.Popen(command, env=environment, stderr=output))
    if status:
        with log.open(errors="replace") as written:
            written.seek(start)
            sys.stderr.writelines(line for line in written if line.startswith(("Error", 'Exception in thread "main"')))
    return status


def _master(arguments: list[str]) -> str:
    words = [word for argument in arguments for word in argument.split("=")]
    return next((value for name, value in pairwise(words) if name in ("--master", "spark.master")), "local")


def _wait(spark: subprocess.Popen[bytes]) -> int:
    """Stopping a job on request is a success."""
    with stop_requests(spark.terminate) as stop:
        status = spark.wait()
    return 0 if stop.is_set() else status if status in (0, 2) else 1


class _Found(BaseException):
    """This is no Exception, so that the job's own handlers let it through."""


def load_app(job: Path, arguments: list[str]) -> "App":
    """Runs the job's file as far as its App's `run`."""
    from emberlog_pipelines.app import instead_of_running

    def stop_at(app: "App") -> None:
        raise _Found(app)

    if not job.is_file():
        raise EmberlogError(f"{job}: there is no such file")
    token, argv, sys.argv = instead_of_running.set(stop_at), sys.argv, [str(job), *arguments]
    sys.path.insert(0, str(job.resolve().parent))
    try:
        with redirect_stdout(sys.stderr):
            runpy.run_path(str(job), run_name="__main__")
    except _Found as found:
        app: App = found.args[0]
        return app
    finally:
        sys.argv = argv
        instead_of_running.reset(token)
    raise EmberlogError(f"{job} never calls an App's run()")
