"""Spark settings that `emberlog.session()` applies unless the user has set them. conf/spark.conf explains each."""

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


def is_local(master: str) -> bool:
    return master == "local" or master.startswith("local[")
