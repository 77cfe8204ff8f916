"""Spark settings that `emberlog.session()` applies unless the user has set them. conf/spark.conf explains each."""

import os

from emberlog_connectors.spark_internals.tuning import SESSION_SETTINGS

# Spark hides the options that match this from plans, logs and descriptions. By itself it knows only of "password".
REDACTION = "spark.sql.redaction.options.regex"
SECRET_OPTIONS = "(?i)jaas|user.info|keystore.key|key.pem"

EVERYWHERE = {
    **SESSION_SETTINGS,
    "spark.sql.execution.pythonUDF.pandas.preferIntExtensionDtype": "true",
    REDACTION: f"(?i)url|{SECRET_OPTIONS}",
}

# A cluster's executors may have any temporary folder, and that of a YARN container is too long for a socket.
UNIX_SOCKETS = "spark.python.unix.domain.socket.enabled"
SOCKET_FOLDER = "spark.python.unix.domain.socket.dir"
LONGEST_SOCKET_FOLDER = 60  # a socket's path may have 103 bytes on macOS, and Spark's name for it takes 43

ON_ONE_MACHINE = {
    UNIX_SOCKETS: "true",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
}

# A machine with fewer cores than this is small. Its JVM and its buckets are set up for having none to spare.
MANY_CORES = 4


def job_java_options() -> list[str]:
    """Returns the flags for a job's JVM on this machine. docs/guide/validators.md explains them."""
    options = []
    if (os.cpu_count() or 1) < MANY_CORES:
        options += ["-XX:TieredStopAtLevel=1", "-XX:ReservedCodeCacheSize=240m", "-XX:+NeverActAsServerClassMachine"]
    if not {"SPARK_HOME", "SPARK_CONF_DIR"} & os.environ.keys():  # else a file of the user's may set the level
        options.append("-Dspark.log.level=WARN")
    return options


def is_local(master: str) -> bool:
    return master == "local" or master.startswith("local[")
