"""The flags that every command which serves has."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from emberlog_common import logs
from emberlog_common.http.serving import Serving

FormatFlag = Annotated[
    logs.LogFormat, typer.Option(envvar=logs.FORMAT_VARIABLE, help="The form of the log, on stderr.")
]
LevelFlag = Annotated[
    logs.LogLevel, typer.Option(envvar=logs.LEVEL_VARIABLE, case_sensitive=False, help="The least that is logged.")
]


def _file(variable: str, help: str) -> Any:
    return typer.Option(metavar="FILE", envvar=variable, help=help)


def _read_flags(
    *,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    tls_cert: Annotated[Path | None, _file("EMBERLOG_TLS_CERT", "Serve TLS with this PEM certificate chain.")] = None,
    tls_key: Annotated[Path | None, _file("EMBERLOG_TLS_KEY", "Its key, if that is in a file of its own.")] = None,
    credentials: Annotated[
        Path | None, _file("EMBERLOG_CREDENTIALS", "Let in only the users of this file, from `emberlog passwd`.")
    ] = None,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Another name by which clients reach it. Repeatable.")
    ] = None,
    log_format: FormatFlag = logs.LogFormat.text,
    log_level: LevelFlag = logs.LogLevel.warning,
) -> Serving:
    logs.configure(log_format, log_level)
    hosts = tuple(allow_host or ())
    return Serving(host=host, tls_cert=tls_cert, tls_key=tls_key, credentials=credentials, allowed_hosts=hosts)


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    shared = inspect.signature(_read_flags).parameters
    own = [each for each in inspect.signature(command, eval_str=True).parameters.values() if each.name != "serving"]

    @functools.wraps(command)
    def run(**given: Any) -> None:
        serving = _read_flags(**{name: given.pop(name) for name in shared if name in given})
        command(serving=serving, **given)

    parameters = [*own, *shared.values()]
    run.__dict__["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run
