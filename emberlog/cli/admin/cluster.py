"""`emberlog cluster ...`."""

from typing import TYPE_CHECKING, Annotated

import typer

from emberlog.cli.options import AsJson, Broker, find_connection, text_option
from emberlog.cli.output import print_json, print_rows, print_summary, print_table, progress_bar
from emberlog_common.errors import EmberlogError
from emberlog_common.text import printable

if TYPE_CHECKING:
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
    from emberlog.admin.cluster import BROKER_COLUMNS, TROUBLE_COLUMNS, health_report, wait_for_health

    with _cluster(servers) as cluster:
        state = wait_for_health(cluster, wait or 0)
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
    topic: Annotated[list[str] | None, text_option(metavar="NAME", help="Only this topic. Repeatable.")] = None,
    replicas: Annotated[int | None, typer.Option(min=1, help="Also change the replication factor to this.")] = None,
    dry_run: DryRun = False,
    servers: Broker = None,
    as_json: AsJson = False,
) -> None:
    """Spread replicas and leaders evenly over the running brokers, while traffic flows."""
    from emberlog.admin.cluster import elect_preferred, plan_rebalance, read_state

    with _cluster(servers) as cluster:
        state = read_state(cluster)
        topics = set(topic or state.topics)
        _carry_out(cluster, state.placement, plan_rebalance(state, topics, replicas), dry_run, as_json)
        if not dry_run:
            elect_preferred(cluster, topics)


@app.command()
def drain(
    broker: Annotated[int, typer.Argument(metavar="BROKER-ID", min=0)],
    dry_run: DryRun = False,
    servers: Broker = None,
    as_json: AsJson = False,
) -> None:
    """Move every replica off a broker, running or dead, so that it can be retired."""
    from emberlog.admin.cluster import plan_drain, read_state

    with _cluster(servers) as cluster:
        state = read_state(cluster)
        _carry_out(cluster, state.placement, plan_drain(state, broker), dry_run, as_json)


def _cluster(servers: str | None) -> "Cluster":
    from emberlog_common.kafka.client.cluster import Cluster

    return Cluster(find_connection(servers))


def _carry_out(cluster: "Cluster", before: "Placement", changes: "Placement", dry_run: bool, as_json: bool) -> None:
    from emberlog.admin.cluster import move

    if changes and not dry_run:
        with progress_bar("Moving partitions") as show:
            move(cluster, changes, lambda done: show(done, len(changes)))
    if changes or as_json:
        rows = [(*one, before[one], changes[one]) for one in changes]
        print_rows(("topic", "partition", "from", "to"), rows, as_json)
    else:
        print("No replica needs to move.")
