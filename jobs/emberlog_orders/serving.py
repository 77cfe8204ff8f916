"""`emberlog orders serve`."""

import resource
import sys
import threading
from contextlib import ExitStack, closing, suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

import emberlog
from emberlog import Serving

if TYPE_CHECKING:
    from emberlog_orders.settings import Settings


class Part(StrEnum):
    api = "api"
    mail = "mail"
    validation = "validation"


@Serving.flags
def serve(
    context: typer.Context,
    serving: Serving,
    data_dir: Annotated[
        Path, typer.Option(metavar="DIR", help="For the views, the checkpoint and an embedded log.")
    ] = Path("emberlog-data"),
    port: Annotated[int, typer.Option(min=0, max=65535, help="The Orders service's port; 0 picks a free one.")] = 8000,
    settings: Annotated[Path | None, typer.Option(metavar="FILE", help="Limits, mail and search, as TOML.")] = None,
    only: Annotated[Part | None, typer.Option(help="Run one service, against a log that is running.")] = None,
    bootstrap_servers: Annotated[
        str | None,
        typer.Option(
            "--bootstrap-servers", "-b", envvar="EMBERLOG_BOOTSTRAP_SERVERS", help="A cluster. [default: embedded]"
        ),
    ] = None,
    registry_url: Annotated[str | None, typer.Option(help="That cluster's schema registry.")] = None,
    broker_port: Annotated[int, typer.Option(min=0, max=65535, help="The embedded broker's port.")] = 9092,
    registry_port: Annotated[int, typer.Option(min=0, max=65535, help="The embedded registry's port.")] = 8081,
) -> None:
    """Run the shop: the Orders REST service with search, email, and the validation job."""
    from emberlog_orders.settings import read_settings

    chosen = read_settings(settings)
    is_embedded = not (only or bootstrap_servers or context.find_root().params.get("client_config"))
    if is_embedded and registry_url:
        raise typer.BadParameter("it needs --bootstrap-servers", param_hint="--registry-url")
    if only is Part.validation:
        return _validate(chosen, data_dir, bootstrap_servers, registry_url)
    if only:
        return _run(only, chosen, data_dir, bootstrap_servers, registry_url, serving, port)

    with emberlog.toolkit.stop_requests() as stop, ExitStack() as running:
        arguments = sys.argv[1:]
        if is_embedded:
            stack = running.enter_context(emberlog.LocalStack(data_dir, port=broker_port, registry_port=registry_port))
            print(f"Broker     {stack.bootstrap_servers}\nRegistry   {stack.registry_url}", flush=True)
            arguments += ["--bootstrap-servers", stack.bootstrap_servers, "--registry-url", stack.registry_url]
        print(f"Data       {data_dir.absolute()}", flush=True)
        _supervise(arguments, port, stop)
    return None


def _supervise(arguments: list[str], port: int, stop: threading.Event) -> None:
    """Runs each service as `emberlog orders serve --only NAME`. A service prints one line, when it is up."""
    serve = [sys.executable, "-P", "-m", "emberlog", *arguments]
    commands = {part.value: [*serve, "--only", part, "--port", str(port)] for part in Part}
    starting = set(commands)

    def show(name: str, pid: int, line: str) -> None:
        if line.startswith("Orders "):  # a restart must keep the free port that was picked
            commands[name][-1] = str(urlsplit(line.split()[1]).port or port)
        print(f"{line} (process {pid})", flush=True)
        if starting == {name}:
            print("Ready. Press Ctrl-C to stop.", flush=True)
        starting.discard(name)

    emberlog.toolkit.supervise(commands, stop, show)


def _run(
    part: Part, settings: "Settings", data_dir: Path, servers: str | None, url: str | None, serving: Serving, port: int
) -> None:
    from emberlog_orders.view.log import LogClient

    app = emberlog.App("shop", bootstrap_servers=servers, registry_url=url)  # which knows the defaults
    with ExitStack() as signals, ExitStack() as running:  # a second signal must not cut the clean-up short
        log = running.enter_context(closing(LogClient(app.bootstrap_servers, app.registry_url)))
        if part is Part.api:
            from emberlog_orders.service.running import orders_service

            with suppress(ValueError, OSError):  # each waiter is a connection
                resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
            line = f"Orders     {running.enter_context(orders_service(log, settings, data_dir, serving, port)).url}"
        else:
            from emberlog_orders.mail.mailer import email_service

            line = f"Mail       {running.enter_context(email_service(log, settings, data_dir)).carrier.place}"
        stop = signals.enter_context(emberlog.toolkit.stop_requests())
        print(line, flush=True)
        stop.wait()


def _validate(settings: "Settings", data_dir: Path, servers: str | None, url: str | None) -> None:
    from emberlog_orders.application import NAME, validate_orders

    checkpoint = data_dir / "checkpoints" / NAME
    app = validate_orders(
        emberlog.App(NAME, bootstrap_servers=servers, registry_url=url, checkpoint=checkpoint), settings
    )
    app.prepare()
    emberlog.session(NAME, log=data_dir / "spark.log")
    print(f"Validation {app.checkpoint}", flush=True)
    app.run(quiet=True)
