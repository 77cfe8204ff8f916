"""The Python processes that Spark starts: workers that run tasks, and workers that plan a data source on the driver.

Spark has no hook for their start or for the end of a task. PySpark is imported late here, since the daemon first
chooses where it comes from.
"""

import gc
import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterable

from emberlog_common.errors import EmberlogError

_TASK_MODULE = "pyspark.worker"
_frozen_modules = 0


def worker_module() -> str | None:
    """Returns the PySpark module that this process serves, if it is a worker. Only its command line tells."""
    command = sys.orig_argv  # python -m [DAEMON] MODULE
    return command[-1] if command[1:2] == ["-m"] and command[-1].startswith("pyspark.") else None


def freeze_imports() -> None:
    """A planning worker collects garbage after each call, and would walk all that it has imported each time.

    It comes from Spark's own daemon, whatever the session's is, so the data source has to call this.
    """
    global _frozen_modules
    if len(sys.modules) != _frozen_modules and (worker_module() or "").startswith("pyspark.sql.worker."):
        _frozen_modules = len(sys.modules)
        gc.freeze()


def prepare_daemon(task_modules: Iterable[str]) -> Callable[[], None]:
    """Imports what the workers will need, and returns the main loop of Spark's daemon, which forks them.

    Spark collects garbage after every task. The loop is patched to freeze what a task has imported, out of its way.
    """
    _prefer_installed_pyspark()
    served = worker_module() or _TASK_MODULE
    for module in (served, *task_modules) if served == _TASK_MODULE else (served,):
        importlib.import_module(module)
    from pyspark import daemon

    run_task = daemon.worker

    def run_task_then_freeze(*arguments: object) -> int:
        modules = len(sys.modules)
        exit_code = run_task(*arguments)  # type: ignore[arg-type]
        if len(sys.modules) != modules:
            gc.collect()
            gc.freeze()
        return exit_code

    daemon.worker = run_task_then_freeze  # type: ignore[assignment]
    gc.freeze()
    return daemon.manager


def _prefer_installed_pyspark() -> None:
    """Spark puts its zip files first on the path; they hold no bytecode, so every import from them compiles."""
    original = list(sys.path)
    sys.path[:] = [entry for entry in original if not entry.endswith(("pyspark.zip", ".jar"))]
    if importlib.util.find_spec("pyspark") is None:
        sys.path[:] = original


def current_micro_batch() -> tuple[str, str, int]:
    """Returns the ids of this task's query, run and batch. A data source's writer is told none of them."""
    from pyspark import TaskContext

    task = TaskContext.get()
    names = ("sql.streaming.queryId", "spark.jobGroup.id", "streaming.sql.batchId")
    query_id, run_id, batch_id = (task.getLocalProperty(name) if task else None for name in names)
    if not (query_id and run_id and batch_id):
        raise EmberlogError(f"Spark did not tell this task its query, run and batch ({', '.join(names)})")
    return query_id, run_id, int(batch_id)
