"""`emberlog up`."""

import logging
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from emberlog_common.defaults import DATA_DIRECTORY
from emberlog_common.errors import EmberlogError
from emberlog_common.http.serving import Serving
from emberlog_common.signals import stop_requests

if TYPE_CHECKING:
    from emberlog.stack.cluster import LocalCluster
    from emberlog.stack.served import ServedStack


def _port(help: str) -> Any:
    return typer.Option(min=0, max=65535, help=help)


@Serving.flags
def up(
    serving: Serving,
    data_dir: Annotated[
        Path, typer.Option(metavar="DIR", help="Where the logs and schemas are kept.")
    ] = DATA_DIRECTORY,
    port: Annotated[int, _port("The first broker's port; 0 picks a free one.")] = 9092,
    registry_port: Annotated[int, _port("The schema registry's port.")] = 8081,
    console_port: Annotated[int | None, _port("The console's port. [default: 8080, or a free one]")] = None,
    metrics_port: Annotated[
        int | None, _port("The first broker's port for metrics. [default: 9404, or a free one]")
    ] = None,
    brokers: Annotated[
        int | None,
        typer.Option(
            min=1, help="More than 1 starts ZooKeeper, and brokers on consecutive ports. [default: as before]"
        ),
    ] = None,
    admin: Annotated[
        list[str] | None,
        typer.Option(metavar="USER", help="Turn ACLs on, and let this user do everything. Repeatable."),
    ] = None,
) -> None:
    """Run a broker, or a cluster, with a schema registry and the console until Ctrl-C or SIGTERM."""
    with stop_requests() as stop:
        from emberlog.stack.served import Ports, ServedStack

        ports = Ports(port, registry_port, console_port, metrics_port)
        with ServedStack(data_dir, ports, brokers, serving, admin or ()) as stack:
            _announce(stack)
            if stack.cluster:
                _watch(stack.cluster, stop)
            stop.wait()


def _announce(stack: "ServedStack") -> None:
    lines = {
        "Broker": stack.bootstrap_servers,
        "Registry": stack.registry_url,
        "Console": stack.console_url,
        "Metrics": ",".join(stack.metrics_urls),
        "Data": str(stack.data_dir),
    }
    if stack.protocol != "PLAINTEXT":
        lines["Clients"] = f"need security.protocol={stack.protocol}, in the file that EMBERLOG_CLIENT_CONFIG names"
    if cluster := stack.cluster:
        processes = [*cluster.brokers, cluster.zookeeper.child]
        lines["Processes"] = ", ".join(f"{child.name}: {child.process.pid}" for child in processes)
    for name, value in lines.items():
        print(f"{name:<9} {value}")
    print("Ready. Press Ctrl-C to stop.", flush=True)


def _watch(cluster: "LocalCluster", stop: threading.Event) -> None:
    """The others go on when a broker ends: that is what a cluster is for."""
    running = list(cluster.brokers)
    while not stop.wait(0.2):
        if not cluster.zookeeper.child.running:
            raise EmberlogError(f"ZooKeeper has stopped; see {cluster.zookeeper.child.log}")
        for broker in [broker for broker in running if not broker.running]:
            running.remove(broker)
            logging.warning("%s has stopped; see %s", broker.name, broker.log)
        if not running:
            raise EmberlogError("every broker has stopped")
