"""Options that several commands share, and what turns them into a connection or a place in a partition."""

import re
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from emberlog_common import defaults

if TYPE_CHECKING:
    from emberlog.admin.client import Admin, SeekTarget
    from emberlog_common.kafka.connection import Connection

POSITION_HELP = "start, end, an offset, +N or -N, or a time: @2031-05-06T07:08, @EPOCH_MS, @-90m."
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}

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
        from emberlog_common.kafka.connection import client_file, using_client_file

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
Partitions = Annotated[
    list[int] | None,
    typer.Option("--partition", "-p", metavar="N", min=0, help="Only this partition; may be repeated."),
]


def require_text(given: Any) -> Any:
    """Is an option's callback, because an argument that is not UTF-8 would crash the Kafka client."""
    for text in given if isinstance(given, list | tuple) else [given or ""]:
        if any("\ud800" <= character <= "\udfff" for character in text):
            raise typer.BadParameter(f"{text!r} is not valid UTF-8")
    return given


def text_option(*flags: str, metavar: str, help: str) -> Any:
    return typer.Option(*flags, metavar=metavar, callback=require_text, help=help)


def find_connection(servers: str | None, url: str | None = None) -> "Connection":
    from emberlog_common.kafka.connection import Connection

    return Connection.find(servers, url)


def connect_admin(servers: str | None, url: str | None = None) -> "Admin":
    """Fails at once, and says what to do, if there is no broker or it refuses the login."""
    from emberlog.admin.client import Admin, BadAddressError

    try:
        return Admin(find_connection(servers, url))
    except BadAddressError as mistake:
        raise typer.BadParameter(str(mistake)) from None


def parse_position(text: str) -> "SeekTarget":
    from emberlog.admin.client import SeekTarget

    if text in ("start", "end"):
        return SeekTarget("start" if text == "start" else "end")
    if re.fullmatch(r"[+-]?[0-9]{1,18}", text):
        return SeekTarget("shift" if text[0] in "+-" else "offset", int(text))
    if re.fullmatch(r"@[0-9]{1,18}", text):
        return SeekTarget("time", int(text[1:]))
    if ago := re.fullmatch(r"@-([0-9]{1,9})([smhd])", text):
        seconds = time.time() - int(ago[1]) * _SECONDS[ago[2]]
    else:
        try:
            moment = datetime.fromisoformat(text[1:] if text.startswith("@") else "")
        except ValueError:
            raise typer.BadParameter(f"{text!r} is not a position: give {POSITION_HELP}") from None
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return SeekTarget("time", max(round(seconds * 1000), 0))  # the protocol gives negative times other meanings
