"""`emberlog cluster ...`."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from emberlog.cli.options import AsJson, Broker
from emberlog.cli.output import print_json, print_rows, print_summary, print_table, printable, require_text
from emberlog.cli.progress import progress_bar
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.connection import Connection

if TYPE_CHECKING:
    from emberlog.admin.cluster import ClusterState
    from emberlog.admin.placement import Placement
    from emberlog_common.kafka.client.cluster import Cluster

app = typer.Typer(no_args_is_help=True, help="See a cluster's health, even out its load, and empty a broker.")

DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the moves, and make none.")]


@app.command()
def status(
    wait: Annotated[
        int | None, typer.Option(min=0, metavar="SECONDS", help="Wait this long for health, and fail without it.")
    ] = None,
    servers: Broker = None,
    as_json: AsJson = False,
) -> None:
    """Show the brokers, and each partition that is offline, under-replicated or moving."""
    from emberlog.admin.cluster import BROKER_COLUMNS, POLL_SECONDS, TROUBLE_COLUMNS, health_report, read_state

    deadline = time.monotonic() + (wait or 0)
    with Cluster(Connection.find(servers)) as cluster:
        while not (state := read_state(cluster)).healthy and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
    report = health_report(state)
    if as_json:
        print_json(report)
    else:
        print_summary(
            report | {"healthy": "yes" if state.healthy else "no"}, "cluster_id", "controller", "partitions", "healthy"
        )
        for problem in state.problems:
            print(f"PROBLEM     {printable(problem)}")
        for columns, rows in ((BROKER_COLUMNS, report["brokers"]), (TROUBLE_COLUMNS, report["troubled_partitions"])):
            if rows:
                print()
                print_table(columns, rows)
    if wait is not None and not state.healthy:
        raise EmberlogError(f"the cluster is not healthy after {wait} s")


@app.command()
def rebalance(
    topic: Annotated[
        list[str] | None, typer.Option(metavar="NAME", callback=require_text, help="Only this topic. Repeatable.")
    ] = None,
    replicas: Annotated[int | None, typer.Option(min=1, help="Also change the replication factor to this.")] = None,
    dry_run: DryRun = False,
    servers: Broker = None,
    as_json: AsJson = False,
) -> None:
    """Spread replicas and leaders evenly over the running brokers, while traffic flows."""
    from emberlog.admin.cluster import elect_preferred, read_state
    from emberlog.admin.placement import balanced

    with Cluster(Connection.find(servers)) as cluster:
        state = _at_rest(read_state(cluster))
        if state.down:
            raise EmberlogError(f"broker {state.down[0]} is down: start it, or drain it if it is gone for good")
        known = {name.topic for name in state.partitions}
        if unknown := set(topic or ()) - known:
            raise EmberlogError(f"topic {min(unknown)!r} does not exist")
        topics = set(topic or known)
        changes = balanced(state.placement, state.racks, topics, dict.fromkeys(topics, replicas) if replicas else {})
        _carry_out(cluster, state, changes, dry_run, as_json)
        if not dry_run:
            partitions = read_state(cluster).partitions.items()
            astray = [name for name, one in partitions if one.leader_id != one.replica_nodes[0]]
            elect_preferred(cluster, [name for name in astray if name.topic in topics])


@app.command()
def drain(
    broker: Annotated[int, typer.Argument(metavar="BROKER-ID", min=0)],
    dry_run: DryRun = False,
    servers: Broker = None,
    as_json: AsJson = False,
) -> None:
    """Move every replica off a broker, running or dead, so that it can be retired."""
    from emberlog.admin.cluster import read_state
    from emberlog.admin.placement import drained

    with Cluster(Connection.find(servers)) as cluster:
        state = _at_rest(read_state(cluster))
        if broker not in (*state.brokers, *state.down):
            raise EmberlogError(f"there is no broker {broker}: none runs with that id, and no replica names it")
        changes = drained(state.placement, state.racks, broker)
        if offline := [name for name in changes if state.trouble(name) == "offline"]:
            raise EmberlogError(f"{offline[0]} has no leader to copy from: start one of its replicas first")
        _carry_out(cluster, state, changes, dry_run, as_json)


def _at_rest(state: "ClusterState") -> "ClusterState":
    if state.problems:
        raise EmberlogError(printable(state.problems[0]))
    if state.moving:
        raise EmberlogError(
            f"{min(state.moving)} is still moving: `emberlog cluster status --wait SECONDS` waits for it"
        )
    return state


def _carry_out(cluster: "Cluster", state: "ClusterState", changes: "Placement", dry_run: bool, as_json: bool) -> None:
    from emberlog.admin.cluster import move

    if changes and not dry_run:
        with progress_bar("Moving partitions") as show:
            move(cluster, changes, lambda done: show(done, len(changes)))
    if changes or as_json:
        before = state.placement
        print_rows(
            ("topic", "partition", "from", "to"), [(*one, before[one], changes[one]) for one in changes], as_json
        )
    else:
        print("No replica needs to move.")
