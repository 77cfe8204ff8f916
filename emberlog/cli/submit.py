"""`emberlog submit`."""

import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import typer

from emberlog_common.defaults import DATA_DIRECTORY
from emberlog_common.errors import EmberlogError
from emberlog_common.files import DIRECTORY_MODE, open_private
from emberlog_common.kafka.connection import VARIABLE, client_file_path
from emberlog_common.signals import stop_requests

CONTEXT = {"ignore_unknown_options": True, "allow_interspersed_args": False}


def submit(
    arguments: Annotated[
        list[str],
        typer.Argument(metavar="[SPARK OPTIONS] JOB.py [ARGUMENTS]", help="As for spark-submit.", show_default=False),
    ],
    log: Annotated[Path, typer.Option(metavar="FILE", help="Where Spark's own output goes.")] = DATA_DIRECTORY
    / "spark.log",
) -> None:
    """Run a job with spark-submit, on this installation's Python and Spark."""
    from emberlog_connectors.spark.launching import require_java, spark_environment
    from emberlog_connectors.spark.settings import is_local

    if not arguments[0].startswith("-") and "://" not in arguments[0] and not Path(arguments[0]).is_file():
        raise EmberlogError(f"{arguments[0]}: there is no such file")
    require_java()
    environment = os.environ | spark_environment(local=is_local(_master(arguments)))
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
    raise typer.Exit(status)


def _master(arguments: list[str]) -> str:
    words = [word for argument in arguments for word in argument.split("=")]
    return next((value for name, value in pairwise(words) if name in ("--master", "spark.master")), "local")


def _wait(spark: subprocess.Popen[bytes]) -> int:
    """Stopping a job on request is a success."""
    with stop_requests(spark.terminate) as stop:
        status = spark.wait()
    return 0 if stop.is_set() else status if status in (0, 2) else 1
