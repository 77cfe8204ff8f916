"""Spark settings that `emberlog.session()` applies unless the user has set them. conf/spark.conf explains each."""

import os

from emberlog_connectors.spark_internals.tuning import SESSION_SETTINGS

# Spark hides the options that match this from plans, logs and descriptions. By itself it knows only of "password".
REDACTION = "spark.sql.redaction.options.regex"
SECRET_OPTIONS = "(?i)jaas|user.info|keystore.key|key.pem"

EVERYWHERE = {
    **SESSION_SETTINGS,
    "spark.python.unix.domain.socket.enabled": "true",
    "spark.sql.execution.pythonUDF.pandas.preferIntExtensionDtype": "true",
    REDACTION: f"(?i)url|{SECRET_OPTIONS}",
}

ON_ONE_MACHINE = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
}

# A machine with fewer cores than this is small. Its JVM and its buckets are set up for having none to spare.
MANY_CORES = 4


def job_java_options() -> list[str]:
    """Returns the flags for a job's JVM on this machine. docs/validators.md explains them."""
    options = []
    if (os.cpu_count() or 1) < MANY_CORES:
        options += ["-XX:TieredStopAtLevel=1", "-XX:ReservedCodeCacheSize=240m", "-XX:+NeverActAsServerClassMachine"]
    if not {"SPARK_HOME", "SPARK_CONF_DIR"} & os.environ.keys():  # else a file of the user's may set the level
        options.append("-Dspark.log.level=WARN")
    return options


def is_local(master: str) -> bool:
    return master == "local" or master.startswith("local[")
