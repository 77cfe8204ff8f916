"""Calls into Spark's JVM for which PySpark has no public function."""

import subprocess
import sys
from collections.abc import Iterator, Mapping
from typing import IO, Any

from py4j.protocol import Py4JError
from pyspark import SparkConf, SparkContext
from pyspark.java_gateway import launch_gateway
from pyspark.sql import Column, SparkSession

from emberlog_connectors.spark.support import require_driver

# PySpark lets py4j's error through when the JVM is gone, or has thrown something that PySpark has no class for.
JvmError: type[Exception] = Py4JError

STATE_SERVER = "org.apache.spark.sql.execution.python.streaming.TransformWithStateInPySparkStateServer"


def is_connected() -> bool:
    """The public API can't tell whether this process has a JVM without starting one."""
    return SparkContext._gateway is not None


def connect() -> None:
    """Connects to spark-submit's JVM with no context yet. Only then does a `SparkConf` show what the user has set."""
    SparkContext._ensure_initialized()


def launch(conf: SparkConf, streams: Mapping[str, IO[bytes]]) -> subprocess.Popen[Any]:
    """Starts the JVM. The public way can neither redirect its `stdout` and `stderr` nor give its process."""
    gateway = launch_gateway(conf, dict(streams))  # type: ignore[no-untyped-call]
    SparkContext._ensure_initialized(gateway=gateway)
    process: subprocess.Popen[Any] = gateway.proc
    return process


def running_context() -> SparkContext | None:
    """The public `getOrCreate` would start a context where there is none."""
    return SparkContext._active_spark_context


def temporary_folder() -> str:
    """Returns the JVM's `java.io.tmpdir`, which no setting of Spark's shows."""
    jvm: Any = SparkContext._jvm
    return str(jvm.java.lang.System.getProperty("java.io.tmpdir"))


def activate(spark: SparkSession) -> None:
    """Makes this the calling thread's active session. Only Scala has `setActiveSession`."""
    spark._jsparkSession.setActiveSession(spark._jsparkSession)


def parse_query(spark: SparkSession, text: str) -> None:
    """Raises `ParseException` unless `text` is a query. `spark.sql` would carry out any other statement at once."""
    spark._jsparkSession.sessionState().sqlParser().parseQuery(text)


def null_if_it_raises(spark: SparkSession, column: Column) -> Column:
    """Wraps any expression as Spark wraps those of its `try_` functions. The wrapper has no name in SQL or Python."""
    require_driver(spark, "a ColumnValidator", "only the driver's JVM can turn its errors into verdicts")
    sql = java(spark).org.apache.spark.sql
    guarded = sql.catalyst.expressions.TryEval(spark._jsparkSession.expression(column._jc))
    return Column(sql.classic.ExpressionUtils.column(guarded))


def quiet_state_server(spark: SparkSession) -> None:
    """The state server warns of each key that is not there yet, and `setLogLevel` would silence all of Spark."""
    log4j = java(spark).org.apache.logging.log4j
    log4j.core.config.Configurator.setLevel(STATE_SERVER, log4j.Level.ERROR)


def quiet_accumulator_server(context: SparkContext) -> None:
    """PySpark prints a traceback if a JVM that is stopping closes its connection before this server has shut down."""
    server: Any = context._accumulatorServer
    report = server.handle_error
    server.handle_error = lambda *request: isinstance(sys.exception(), EOFError) or report(*request)


def with_causes(failure: BaseException | None) -> Iterator[BaseException]:
    """Yields a failure and then the JVM's causes of it, which PySpark keeps out of `__cause__`."""
    while failure is not None:
        yield failure
        failure = getattr(failure, "_cause", None)


def java(spark: SparkSession) -> Any:
    """Returns the root of the JVM's packages, for this package's own use."""
    return spark._jvm
