"""`emberlog registry`."""

from typing import Annotated

import typer

from emberlog.cli.options import Broker
from emberlog_common.http.serving import Serving
from emberlog_common.kafka.connection import Connection


@Serving.flags
def registry(
    serving: Serving,
    bootstrap_servers: Broker = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free port.")] = 8081,
) -> None:
    """Serve the schema registry, which keeps its schemas in the broker."""
    from emberlog_registry.server import RegistryThread

    connection = Connection.find(bootstrap_servers)
    with RegistryThread(connection, port, serving) as running:
        running.server.wait(f"Schema registry at {running.url}, storing in {connection.bootstrap_servers}")
