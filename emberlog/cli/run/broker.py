"""`emberlog broker`: one broker in the foreground."""

import resource
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from emberlog_common import logs
from emberlog_common.http.flags import FormatFlag, LevelFlag

_ENOUGH_DESCRIPTORS = 65_536


def broker(
    file: Annotated[
        Path | None, typer.Argument(metavar="FILE.properties", help="Settings, with Kafka's names.")
    ] = None,
    override: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="A setting that wins over the file. Repeatable.")
    ] = None,
    log_format: FormatFlag = logs.LogFormat.text,
    log_level: LevelFlag = logs.LogLevel.warning,
) -> None:
    """Run one broker until Ctrl-C or SIGTERM."""
    overrides = dict(_setting(text) for text in override or ())

    from emberlog_broker.server.running import Running, serve_until_signalled
    from emberlog_common.properties import read_properties

    def announce(running: Running) -> None:
        node_id, path = running.broker.node_id, running.broker.directory.path
        said = [f"Broker {node_id} is listening on {running.address}, with its data in {path}"]
        said += [f"Its listener {name} is on {address}" for name, address in list(running.addresses.items())[1:]]
        said += [f"Its metrics are at {running.broker.meter.url}/metrics"] if running.broker.meter else []
        print(". ".join(said), flush=True)

    settings = (read_properties(file) if file else {}) | overrides
    logs.configure(log_format, log_level)
    _raise_descriptor_limit()
    serve_until_signalled(settings, announce)


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (equals and key.strip()):
        raise typer.BadParameter(f"expected KEY=VALUE, got {text!r}", param_hint="--override")
    from emberlog_broker.settings.security_table import is_secret

    if is_secret(key):
        raise typer.BadParameter(f"{key.strip()} is a secret: put it in the settings file", param_hint="--override")
    return key.strip(), value


def _raise_descriptor_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _ENOUGH_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _ENOUGH_DESCRIPTORS)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
