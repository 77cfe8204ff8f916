"""`emberlog group ...`."""

from typing import Annotated

import typer

from emberlog.cli.options import POSITION_HELP, AsJson, Broker, Partitions, connect_admin, parse_position, require_text
from emberlog.cli.output import print_json, print_rows, print_summary, print_table
from emberlog_common.text import printable

app = typer.Typer(no_args_is_help=True, help="List consumer groups, see their lag, and reset or delete them.")

Group = Annotated[str, typer.Argument(metavar="GROUP", callback=require_text)]


@app.command("list")
def list_groups(servers: Broker = None, as_json: AsJson = False) -> None:
    """List the consumer groups."""
    from emberlog.admin import groups

    print_rows(("name", "state"), groups.states(connect_admin(servers)), as_json)


@app.command()
def describe(group: Group, servers: Broker = None, as_json: AsJson = False) -> None:
    """Show a group's members, and how far behind it is in each partition."""
    from emberlog.admin import groups

    summary = groups.report(connect_admin(servers), group)
    if as_json:
        print_json(summary)
    else:
        rows = summary.pop("partitions")
        print_summary(summary, *summary)
        print()
        print_table(groups.LAG_COLUMNS, rows)


@app.command()
def reset(
    group: Group,
    to: Annotated[str, typer.Option(metavar="POSITION", help=POSITION_HELP)],
    topics: Annotated[
        list[str] | None,
        typer.Option(
            "--topic",
            "-t",
            metavar="TOPIC",
            callback=require_text,
            help="May be repeated. Default: all that the group has read.",
        ),
    ] = None,
    only: Partitions = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the new offsets, and change nothing.")] = False,
    servers: Broker = None,
    as_json: AsJson = False,
) -> None:
    """Move the offsets of a group that has no members. +N and -N count from its present offsets."""
    from emberlog.admin import groups

    target = parse_position(to)
    rows = groups.reset(connect_admin(servers), group, target, topics, only, dry_run)
    print_rows(("topic", "partition", "old_offset", "new_offset"), rows, as_json)


@app.command()
def delete(
    groups: Annotated[list[str], typer.Argument(metavar="GROUP...", callback=require_text)],
    servers: Broker = None,
) -> None:
    """Delete groups that have no members, and their offsets."""
    from emberlog.admin.groups import delete

    admin = connect_admin(servers)
    for group in groups:
        delete(admin, group)
        print(f"Deleted group {printable(group)}")
