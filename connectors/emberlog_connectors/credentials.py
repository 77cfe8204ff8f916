"""A query's credentials: from its options, or else from a client configuration file.

They are read on the driver, and reach tasks inside the pickled reader or writer.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from emberlog_common.kafka.client.errors import ClientConfigError
from emberlog_common.kafka.client.security import BROKER_NAMES, REGISTRY_NAMES
from emberlog_common.kafka.connection import Connection, Credentials, client_file
from emberlog_connectors.errors import OptionError

if TYPE_CHECKING:
    from emberlog_connectors.options import Options

FILE_OPTION = "clientConfig"


def read_credentials(options: Options) -> Credentials:
    """Options and a file are never mixed, so one cluster's password can't be sent to another by an oversight."""
    names = (*(f"kafka.{name}" for name in BROKER_NAMES), *REGISTRY_NAMES)
    given = {name.removeprefix("kafka."): text for name in names if (text := options.text(name)) is not None}
    path = options.text(FILE_OPTION)
    if given and path:
        raise OptionError(f"set {FILE_OPTION} or {next(iter(given))}, not both")
    try:
        if given or path == "":
            return Credentials.from_properties(given)
        return client_file(path).credentials
    except ClientConfigError as mistake:
        raise OptionError(str(mistake)) from None


def connection_options(connection: Connection) -> dict[str, str]:
    """For a query of our own. It names the file, since Spark may have started before the variable was set."""
    return {
        "bootstrap.servers": connection.bootstrap_servers,
        "schema.registry.url": connection.registry_url,
        FILE_OPTION: connection.credentials.file or "",
    }
