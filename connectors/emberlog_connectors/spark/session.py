"""`emberlog.session` and `emberlog.register`."""

import os
import signal
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from weakref import WeakSet

from pyspark import SparkConf, SparkContext
from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession, is_remote

from emberlog_common.kafka.connection import VARIABLE, client_file_path
from emberlog_connectors.datasource import EmberlogSource
from emberlog_connectors.lag import LISTENER_VARIABLE, LagListener
from emberlog_connectors.source.tasks import CORES_VARIABLE
from emberlog_connectors.spark import settings
from emberlog_connectors.spark.launching import ensure_jvm
from emberlog_connectors.spark.support import asks_for_connect, is_connect, require_spark
from emberlog_connectors.spark_internals import jvm
from emberlog_connectors.spark_internals.environment import share_shipped_code, worker_variables

_registered: WeakSet[SparkSession] = WeakSet()


def session(
    name: str | None = None, *, conf: Mapping[str, str] | None = None, log: str | os.PathLike[str] | None = None
) -> SparkSession:
    """Returns the running Spark session, or a new one with Emberlog's defaults, ready for `format("emberlog")`.

    Args:
        name: The Spark application's name.
        conf: Spark settings. Like spark-submit's options and spark-defaults.conf, they override Emberlog's defaults.
        log: A file for the JVM's output, if this call starts the JVM.
    """
    return open_session(name, conf or {}, log)


def open_session(
    name: str | None, conf: Mapping[str, str], log: str | os.PathLike[str] | None, java_options: Sequence[str] = ()
) -> SparkSession:
    """`java_options` count only if this call starts a JVM with a local master."""
    require_spark()
    given = dict(conf)
    if asks_for_connect(given):
        running = SparkSession.getActiveSession() if is_remote() and "spark.remote" not in given else None
        if running:  # the builder would ask for its address again
            for key, value in given.items():
                running.conf.set(key, value)
            return register(running)
    elif jvm.running_context() is None:
        with _interrupt_held():
            local = settings.is_local(given.get("spark.master", "local")) and "PYSPARK_SUBMIT_ARGS" not in os.environ
            ensure_jvm(given, java_options, local=local, log=Path(log) if log else None)
            given = {**_defaults(SparkConf().setAll(list(given.items()))), **given}
    # Spark installs a handler of its own with the context. A program that has set one keeps it.
    interrupt, builder = signal.getsignal(signal.SIGINT), SparkSession.builder.config(map=dict(given))
    spark = (builder.appName(name) if name else builder).getOrCreate()
    if interrupt not in (signal.default_int_handler, None) and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, interrupt)
    return register(spark)


def register(spark: SparkSession) -> SparkSession:
    """Makes `format("emberlog")` known to your own session `spark`, has its queries publish lag, and returns it.

    Under Spark Connect, the server needs Emberlog installed too.
    """
    if not is_connect(spark):
        # Spark looks a Python format up in the calling thread's active session, and a new thread has none.
        jvm.activate(spark)
    if spark in _registered:
        return spark
    require_spark(spark.version)
    if settings.SECRET_OPTIONS not in (hidden := spark.conf.get(settings.REDACTION) or ""):
        spark.conf.set(settings.REDACTION, "|".join(filter(None, [hidden, settings.SECRET_OPTIONS])))
    # A client can't reach the workers' environment, and a listener's thread would keep its program from ending.
    if not is_connect(spark):
        _prepare_workers(spark.sparkContext)
        jvm.quiet_accumulator_server(spark.sparkContext)
        spark.streams.addListener(LagListener())
    try:
        spark.dataSource.register(EmberlogSource)
    except AnalysisException as refusal:
        if refusal.getCondition() != "DATA_SOURCE_ALREADY_EXISTS":  # Spark found pyspark_emberlog by itself
            raise
    _registered.add(spark)
    return spark


def _prepare_workers(context: SparkContext) -> None:
    variables = worker_variables(context)
    variables[LISTENER_VARIABLE] = "1"
    if (path := client_file_path()) or os.environ.get(VARIABLE):  # a flag or a local stack may have set it aside
        variables.setdefault(VARIABLE, path)
    if settings.is_local(context.master or ""):
        variables[CORES_VARIABLE] = str(context.defaultParallelism)
    else:
        share_shipped_code(context)


@contextmanager
def _interrupt_held() -> Iterator[None]:
    """Ctrl-C waits until the JVM is in hand: one that is still starting could not be stopped, and would outlive us."""
    before, pressed = signal.getsignal(signal.SIGINT), list[object]()
    if before is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, lambda number, _: pressed.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
        if pressed:
            signal.raise_signal(signal.SIGINT)


def _defaults(conf: SparkConf) -> dict[str, str]:
    defaults = dict(settings.EVERYWHERE)
    if settings.is_local(conf.get("spark.master", "local") or "local"):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        # Workers then import the modules that lie beside the job, as the job itself does.
        paths = [str(Path(sys.path[0]).resolve()), os.environ.get("PYTHONPATH")]
        defaults |= {**settings.ON_ONE_MACHINE, "spark.executorEnv.PYTHONPATH": os.pathsep.join(filter(None, paths))}
        sockets = conf.get(settings.SOCKET_FOLDER) or jvm.temporary_folder()
        if len(os.fsencode(sockets)) > settings.LONGEST_SOCKET_FOLDER:
            del defaults[settings.UNIX_SOCKETS]
    return {name: value for name, value in defaults.items() if not conf.contains(name)}
