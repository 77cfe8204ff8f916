"""`emberlog mirror`."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from emberlog.cli.options import AsJson, Broker, Registry, find_connection, text_option
from emberlog.cli.output import print_json, print_rows
from emberlog_common.errors import EmberlogError
from emberlog_common.http.serving import Serving
from emberlog_common.logs import say
from emberlog_common.signals import stop_requests
from emberlog_common.text import printable

if TYPE_CHECKING:
    from emberlog.mirror.route import Route

_FOLLOWING_PATIENCE = 10.0  # seconds; a running mirror tries again anyway, and must not be slow to stop


@Serving.flags
def mirror(
    serving: Serving,
    source: Annotated[str, typer.Option("--from", metavar="HOST:PORT", help="The cluster to copy.")],
    topics: Annotated[
        list[str] | None, text_option("--topic", metavar="TOPIC", help="Only this topic; may be repeated.")
    ] = None,
    groups: Annotated[
        list[str] | None, text_option("--group", metavar="GROUP", help="Only this group; may be repeated.")
    ] = None,
    from_config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Client properties that reach a secured source.")
    ] = None,
    from_registry: Annotated[str, typer.Option(metavar="URL", help="Copy this registry's schemas too.")] = "",
    once: Annotated[bool, typer.Option("--once", help="Copy what is there now, and end.")] = False,
    status: Annotated[bool, typer.Option("--status", help="Only show how far behind each partition is.")] = False,
    compare: Annotated[bool, typer.Option("--compare", help="Only read both sides, and list what differs.")] = False,
    cut_over: Annotated[
        bool, typer.Option("--cut-over", help="Copy the rest of a source that has stopped, and let writers in.")
    ] = False,
    metrics_port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Serve /metrics, /health and /ready on this port.")
    ] = None,
    as_json: AsJson = False,
    servers: Broker = None,
    registry_url: Registry = None,
) -> None:
    """Copy topics with their offsets, group positions and schemas from another cluster, and keep following it."""
    from emberlog.mirror import comparing
    from emberlog.mirror.following import Mirror
    from emberlog.mirror.route import Route
    from emberlog_common.kafka.connection import Connection, Credentials, client_file

    if once + status + compare + cut_over > 1:
        raise typer.BadParameter("give only one of --once, --status, --compare and --cut-over")
    if as_json and not (status or compare):
        raise typer.BadParameter("--json goes with --status or --compare")
    if metrics_port is not None and (once or status or compare or cut_over):
        raise typer.BadParameter("--metrics-port is for a mirror that keeps running")
    # The source never gets the credentials that are meant for Emberlog.
    credentials = client_file(str(from_config)).credentials if from_config else Credentials()
    target = find_connection(servers, registry_url)
    route = Route(Connection(source, from_registry, credentials, "emberlog-mirror"), target, topics or (), groups or ())
    if status:
        print_rows(comparing.STATUS_COLUMNS, comparing.status(route), as_json)
    elif compare:
        _print_differences(list(comparing.differences(route)), as_json)
    elif once:
        with Mirror(route) as running:
            running.catch_up()
            print(running.summary())
    elif cut_over:
        with Mirror(route) as running:
            print(f"Cut over: {', '.join(running.cut_over()) or 'no topic was still mirrored'}")
    else:
        _follow(route, serving, metrics_port)


def _print_differences(found: list[str], as_json: bool) -> None:
    if as_json:
        print_json(found)
    else:
        print("\n".join(map(printable, found)) or "Both sides are equal")
    if found:
        raise EmberlogError("the two sides differ")


def _follow(route: "Route", serving: Serving, metrics_port: int | None) -> None:
    from emberlog.mirror.following import Mirror

    source, target = (replace(side, patience=_FOLLOWING_PATIENCE) for side in (route.source, route.target))
    with stop_requests() as stop, Mirror(replace(route, source=source, target=target)) as running, ExitStack() as stack:
        if metrics_port is not None:
            from emberlog.mirror.monitoring import metrics_server

            say(f"Metrics are at {stack.enter_context(metrics_server(running, serving, metrics_port)).url}/metrics")
        running.follow(stop)
