"""Spark's Python daemon, made to start tasks sooner: workers are forked from it with their imports done.

Users name this module in `spark.python.daemon.module`, so it must keep its name.
"""

from emberlog_common.allocator import reuse_buffers
from emberlog_connectors.spark_internals.workers import prepare_daemon

_FOR_TASKS = ("pandas", "pyarrow.compute", "emberlog_connectors.source.stream", "emberlog_connectors.sink.writers")

if __name__ == "__main__":
    serve = prepare_daemon(_FOR_TASKS)
    reuse_buffers(16 << 20)
    serve()
