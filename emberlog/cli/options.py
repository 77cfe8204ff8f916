"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from emberlog_common import defaults
from emberlog_common.kafka.connection import client_file, using_client_file

# None leaves an address to `Connection.find`.
Broker = Annotated[
    str | None,
    typer.Option(
        "--bootstrap-servers",
        "-b",
        envvar=defaults.BROKER_VARIABLE,
        help=f"The broker, as HOST:PORT. [default: {defaults.BROKER}]",
    ),
]
Registry = Annotated[
    str | None,
    typer.Option(
        "--registry-url", envvar=defaults.REGISTRY_VARIABLE, help=f"The schema registry. [default: {defaults.REGISTRY}]"
    ),
]


def _use_client_config(context: typer.Context, path: Path | None) -> Path | None:
    if path is not None:
        context.with_resource(using_client_file(path))
        client_file()  # a wrong file is refused before any command runs
    return path


ClientConfig = Annotated[
    Path | None,
    typer.Option(
        "--client-config",
        envvar="EMBERLOG_CLIENT_CONFIG",
        metavar="FILE",
        callback=_use_client_config,
        help="Properties that reach a secured cluster and registry: TLS, SASL, credentials.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
