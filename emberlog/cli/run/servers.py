"""`emberlog up`, `broker`, `registry` and `console`."""

import resource
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from emberlog.cli.options import Broker, Registry, connect_admin, find_connection
from emberlog_common import logs
from emberlog_common.defaults import DATA_DIRECTORY
from emberlog_common.http.flags import FormatFlag, LevelFlag
from emberlog_common.http.serving import Serving
from emberlog_common.signals import stop_requests

if TYPE_CHECKING:
    from emberlog.stack.local import ServedStack

_ENOUGH_DESCRIPTORS = 65_536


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
    remote_storage: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Where tiered topics keep old segments: s3://BUCKET[/PREFIX] or file:///DIR."),
    ] = None,
) -> None:
    """Run a broker, or a cluster, with a schema registry and the console until Ctrl-C or SIGTERM."""
    with stop_requests() as stop:
        from emberlog.stack.local import Ports, ServedStack

        ports = Ports(port, registry_port, console_port, metrics_port)
        with ServedStack(data_dir, ports, brokers, serving, admin or (), remote_storage) as stack:
            _announce(stack)
            if stack.cluster:
                stack.cluster.watch(stop)
            stop.wait()


@Serving.flags
def registry(
    serving: Serving,
    bootstrap_servers: Broker = None,
    port: Annotated[int, _port("0 picks a free port.")] = 8081,
) -> None:
    """Serve the schema registry, which keeps its schemas in the broker."""
    from emberlog_registry.server import RegistryThread

    connection = find_connection(bootstrap_servers)
    with RegistryThread(connection, port, serving) as running:
        running.server.wait(f"Schema registry at {running.url}, storing in {connection.bootstrap_servers}")


@Serving.flags
def console(
    serving: Serving,
    servers: Broker = None,
    url: Registry = None,
    port: Annotated[int, _port("0 picks a free port.")] = 8080,
) -> None:
    """Serve the web console: applications, records, topics, groups, schemas, dead letters and brokers."""
    from emberlog.console.server import web_server
    from emberlog_registry.client import RegistryClient

    # A wrong address or password is refused here, and not on each page.
    connection = connect_admin(servers, url).connection
    RegistryClient(connection).close()
    with web_server(connection, serving, port) as server:
        server.wait(f"Console at {server.url}")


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
