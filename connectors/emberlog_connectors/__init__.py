"""The Spark source and sink, and the formats that they read and write. Internal."""

import lazy_loader

from emberlog_connectors.spark.failures import note_every_final_error
from emberlog_connectors.spark_internals.workers import worker_module

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# Spark has no hook for a worker's start, and every worker that runs Emberlog's code imports this package.
if worker_module():
    note_every_final_error()
