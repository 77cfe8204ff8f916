"""`emberlog registry`."""

from typing import Annotated

import typer

from emberlog.cli.options import DEFAULT_BROKER, Broker
from emberlog_common.http.serving import Serving


@Serving.flags
def registry(
    serving: Serving,
    bootstrap_servers: Broker = DEFAULT_BROKER,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free port.")] = 8081,
) -> None:
    """Serve the schema registry, which keeps its schemas in the broker."""
    from emberlog_registry.server import RegistryThread

    with RegistryThread(bootstrap_servers, port, serving) as running:
        running.server.wait(f"Schema registry at {running.url}, storing in {bootstrap_servers}")
