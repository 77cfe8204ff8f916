"""Under spark-submit the process that is told to stop is the JVM, and Spark passes no signal on to the Python job."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pyspark import SparkContext
from pyspark.java_gateway import ensure_callback_server_started

from emberlog_connectors.spark_internals.jvm import JvmError


@contextmanager
def on_jvm_sigterm(on_request: Callable[[], object]) -> Iterator[None]:
    """Has spark-submit's JVM call `on_request` at its first SIGTERM, and live on. A second one ends it as usual.

    Like `stop_requests`, it does nothing outside the main thread.
    """
    gateway: Any = SparkContext._gateway
    is_submitted = gateway is not None and "PYSPARK_GATEWAY_PORT" in os.environ
    if not is_submitted or threading.current_thread() is not threading.main_thread():
        yield
        return
    ensure_callback_server_started(gateway)  # type: ignore[no-untyped-call]
    signals = gateway.jvm.sun.misc.Signal
    term = signals("TERM")

    class Handler:
        def handle(self, _: object) -> None:
            on_request()
            signals.handle(term, before)

        class Java:
            implements = ("sun.misc.SignalHandler",)

    before = signals.handle(term, Handler())
    try:
        yield
    finally:
        with suppress(JvmError, OSError):  # the JVM may have gone first
            signals.handle(term, before)
