"""`emberlog console`."""

from typing import Annotated

import typer

from emberlog.cli.options import Broker, Registry
from emberlog_common.http.serving import Serving
from emberlog_common.kafka.connection import Connection


@Serving.flags
def console(
    serving: Serving,
    servers: Broker = None,
    url: Registry = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free port.")] = 8080,
) -> None:
    """Serve the web console: applications, records, topics, groups, schemas, dead letters and brokers."""
    from emberlog.admin.client import Admin
    from emberlog.console.server import web_server
    from emberlog_registry.client import RegistryClient

    connection = Connection.find(servers, url)
    Admin(connection)  # a wrong address or password is refused here, and not on each page
    RegistryClient(connection).close()
    with web_server(connection, serving, port) as server:
        server.wait(f"Console at {server.url}")
