"""Spark's Python daemon (`spark.python.daemon.module`), made to start tasks sooner.

Workers are forked from this process, so what it imports they need not. Spark collects garbage after every task, and
freezing keeps those modules out of that.
"""

import gc
import importlib
import importlib.util
import sys

from emberlog_common.allocator import reuse_buffers

_FOR_TASKS = (
    "pandas",
    "pyarrow.compute",
    "pyspark.worker",
    "emberlog_connectors.source.stream",
    "emberlog_connectors.sink.writers",
)


def _prefer_installed_pyspark() -> None:
    """Spark puts its zip files first on the path; they hold no bytecode, so every import from them compiles."""
    original = list(sys.path)
    sys.path[:] = [entry for entry in original if not entry.endswith(("pyspark.zip", ".jar"))]
    if importlib.util.find_spec("pyspark") is None:
        sys.path[:] = original


def main() -> None:
    _prefer_installed_pyspark()
    # Spark starts a daemon for each kind of planning call too, and names that call's module.
    for module in sys.argv[1:2] if sys.argv[1:2] not in ([], ["pyspark.worker"]) else _FOR_TASKS:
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
    reuse_buffers(16 << 20)
    gc.freeze()
    daemon.manager()


if __name__ == "__main__":
    main()
