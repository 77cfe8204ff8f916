"""Changes the environment of Spark's Python workers. The public `spark.executorEnv` is fixed once a context runs."""

import os
import shutil
from pathlib import Path

from pyspark import SparkContext, SparkFiles

from emberlog_common.errors import EmberlogError


def worker_variables(context: SparkContext) -> dict[str, str]:
    """A change to the result reaches the functions and data sources that are registered after it."""
    return context.environment


def share_shipped_code(context: SparkContext) -> None:
    """Lets the planning workers, which run on the driver's machine, find what was shipped to the executors.

    Spark starts them with the executors' Python and PYTHONPATH, but not in the folder where `--archives` and
    `--py-files` arrive.
    """
    if shutil.which(context.pythonExec) is None:
        raise EmberlogError(
            f"Spark runs the executors' Python on the driver too, and there is no {context.pythonExec} here: "
            "set spark.pyspark.python to one that every machine has, or unpack the environment in this folder"
        )
    entries = [entry for entry in context.environment.get("PYTHONPATH", "").split(os.pathsep) if entry]
    py_files = [Path(file).name for file in (context.getConf().get("spark.submit.pyFiles") or "").split(",") if file]
    arrived = Path(SparkFiles.getRootDirectory())
    # An executor passes over the paths that it doesn't have. A single .py file needs its folder.
    shipped = [arrived if name.endswith(".py") else arrived / name for name in (*entries, *py_files)]
    if paths := dict.fromkeys([*entries, *(str(path) for path in shipped if path.exists())]):
        context.environment["PYTHONPATH"] = os.pathsep.join(paths)
