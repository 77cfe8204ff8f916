"""Options that several commands share."""

import os
from pathlib import Path
from typing import Annotated

import typer

from emberlog_common import defaults

DEFAULT_BROKER = defaults.BROKER
DEFAULT_REGISTRY = defaults.REGISTRY

Broker = Annotated[
    str,
    typer.Option("--bootstrap-servers", "-b", envvar=defaults.BROKER_VARIABLE, help="The broker, as HOST:PORT."),
]
Registry = Annotated[
    str, typer.Option("--registry-url", envvar=defaults.REGISTRY_VARIABLE, help="The schema registry.")
]


def _use_client_config(path: Path | None) -> None:
    """Through the environment, which commands' defaults, jobs and Spark all read."""
    if path is None:
        return
    from emberlog_common.kafka.client.config import VARIABLE, client_file

    os.environ[VARIABLE] = str(path.absolute())
    file = client_file()
    addresses = {defaults.BROKER_VARIABLE: file.bootstrap_servers, defaults.REGISTRY_VARIABLE: file.registry_url}
    os.environ.update({name: value for name, value in addresses.items() if value and not os.environ.get(name)})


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
