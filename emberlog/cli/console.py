"""`emberlog console`."""

from typing import Annotated

import typer

from emberlog.cli.options import DEFAULT_BROKER, DEFAULT_REGISTRY, Broker, Registry
from emberlog_common.http.serving import Serving


@Serving.flags
def console(
    serving: Serving,
    servers: Broker = DEFAULT_BROKER,
    url: Registry = DEFAULT_REGISTRY,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free port.")] = 8080,
) -> None:
    """Serve the web console: applications, records, topics, groups, schemas, dead letters and brokers."""
    from emberlog.cli.connection import Connection
    from emberlog.console.server import web_server
    from emberlog_registry.client import RegistryClient

    Connection(servers)  # a wrong address or password is refused here, and not on each page
    RegistryClient(url).close()
    with web_server(servers, url, serving, port) as server:
        server.wait(f"Console at {server.url}")
