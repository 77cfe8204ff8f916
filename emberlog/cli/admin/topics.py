"""`emberlog topic ...`, and `emberlog group ...` for the groups that read topics."""

from typing import Annotated, Any

import typer

from emberlog import admin
from emberlog.cli.options import (
    POSITION_HELP,
    AsJson,
    Broker,
    Partitions,
    connect_admin,
    parse_position,
    require_text,
    text_option,
)
from emberlog.cli.output import print_json, print_rows, print_summary, print_table
from emberlog_common.text import printable

topic_app = typer.Typer(no_args_is_help=True, help="Create, list, describe, change and delete topics.")

Topic = Annotated[str, typer.Argument(metavar="TOPIC", callback=require_text)]
Topics = Annotated[list[str], typer.Argument(metavar="TOPIC...", callback=require_text)]

_MAX_PARTITIONS = 100_000  # the client's limit

group_app = typer.Typer(no_args_is_help=True, help="List consumer groups, see their lag, and reset or delete them.")

Group = Annotated[str, typer.Argument(metavar="GROUP", callback=require_text)]


@topic_app.command()
def create(
    topics: Topics,
    partitions: Annotated[
        int | None, typer.Option("--partitions", "-p", min=1, max=_MAX_PARTITIONS, help="Default: the broker's.")
    ] = None,
    replicas: Annotated[
        int | None, typer.Option("--replicas", "-r", min=1, max=32767, help="Default: the broker's.")
    ] = None,
    settings: Annotated[
        list[str] | None, text_option("--config", "-c", metavar="KEY=VALUE", help="A setting; may be repeated.")
    ] = None,
    if_not_exists: Annotated[bool, typer.Option("--if-not-exists", help="Leave an existing topic alone.")] = False,
    servers: Broker = None,
) -> None:
    """Create topics."""
    config, client = _pairs(settings), connect_admin(servers)
    for name in topics:
        is_new = admin.topics.create(client, name, partitions or -1, replicas or -1, config, if_not_exists)
        print(f"Created topic {name}" if is_new else f"Topic {name} already exists")


@topic_app.command("list")
def list_topics(
    internal: Annotated[bool, typer.Option("--internal", "-i", help="Also those that start with __.")] = False,
    servers: Broker = None,
    as_json: AsJson = False,
) -> None:
    """List the topics."""
    rows = [
        (name, len(topic.partitions), max((len(one.replicas) for one in topic.partitions.values()), default=0))
        for name, topic in connect_admin(servers).topics().items()
        if internal or not name.startswith("__")
    ]
    print_rows(("name", "partitions", "replicas"), rows, as_json)


@topic_app.command("describe")
def describe_topic(topic: Topic, servers: Broker = None, as_json: AsJson = False) -> None:
    """Show a topic's partitions, their offsets, and the settings that the topic overrides."""
    found = admin.topics.describe(connect_admin(servers), topic)
    if as_json:
        print_json(found)
        return
    print_summary(found, "name", "id")
    print()
    print_table(list(found["partitions"][0]), found["partitions"])
    if found["config"]:
        print()
        print_rows(("name", "value"), list(found["config"].items()), as_json=False)


@topic_app.command("delete")
def delete_topics(topics: Topics, servers: Broker = None) -> None:
    """Delete topics and all their records."""
    client = connect_admin(servers)
    for name in topics:
        admin.topics.delete(client, name)
        print(f"Deleted topic {name}")


@topic_app.command()
def grow(
    topic: Topic,
    partitions: Annotated[int, typer.Option("--partitions", "-p", min=1, max=_MAX_PARTITIONS, help="The new total.")],
    servers: Broker = None,
) -> None:
    """Add partitions. Old records stay where they are, so a key's new records may go to another partition."""
    admin.topics.grow(connect_admin(servers), topic, partitions)
    print(f"Topic {topic} has {partitions} partitions")


@topic_app.command()
def config(
    topic: Topic,
    changes: Annotated[list[str] | None, text_option("--set", metavar="KEY=VALUE", help="May be repeated.")] = None,
    removals: Annotated[
        list[str] | None, text_option("--delete", metavar="KEY", help="Go back to the broker's value.")
    ] = None,
    servers: Broker = None,
    as_json: AsJson = False,
) -> None:
    """List a topic's settings, or change some of them."""
    values: dict[str, Any] = _pairs(changes)
    if both := values.keys() & set(removals or ()):
        raise typer.BadParameter(f"{min(both)!r} is both set and deleted")
    values |= dict.fromkeys(removals or ())
    if not values:
        print_rows(("name", "value", "source"), admin.topics.settings(connect_admin(servers), topic), as_json)
        return
    admin.topics.configure(connect_admin(servers), topic, values)
    if as_json:
        print_json([{"name": key, "value": value} for key, value in values.items()])
        return
    for key, value in values.items():
        print(printable(f"Deleted {key} from {topic}" if value is None else f"Set {key}={value} on {topic}"))


@topic_app.command()
def trim(
    topic: Topic,
    before: Annotated[str, typer.Option(metavar="POSITION", help=POSITION_HELP)],
    only: Partitions = None,
    servers: Broker = None,
    as_json: AsJson = False,
) -> None:
    """Delete the records before a position, for good."""
    target = parse_position(before)
    starts = admin.topics.trim(connect_admin(servers), topic, target, only)
    print_rows(("partition", "log_start_offset"), [(one.partition, at) for one, at in starts.items()], as_json)


def _pairs(settings: list[str] | None) -> dict[str, str]:
    if malformed := [setting for setting in settings or () if "=" not in setting[1:]]:
        raise typer.BadParameter(f"a setting looks like KEY=VALUE, not {malformed[0]!r}")
    return dict(setting.split("=", 1) for setting in settings or ())


@group_app.command("list")
def list_groups(servers: Broker = None, as_json: AsJson = False) -> None:
    """List the consumer groups."""
    print_rows(("name", "state"), admin.groups.states(connect_admin(servers)), as_json)


@group_app.command("describe")
def describe_group(group: Group, servers: Broker = None, as_json: AsJson = False) -> None:
    """Show a group's members, and how far behind it is in each partition."""
    summary = admin.groups.report(connect_admin(servers), group)
    if as_json:
        print_json(summary)
    else:
        rows = summary.pop("partitions")
        print_summary(summary, *summary)
        print()
        print_table(admin.groups.LAG_COLUMNS, rows)


@group_app.command()
def reset(
    group: Group,
    to: Annotated[str, typer.Option(metavar="POSITION", help=POSITION_HELP)],
    topics: Annotated[
        list[str] | None,
        text_option("--topic", "-t", metavar="TOPIC", help="May be repeated. Default: all that the group has read."),
    ] = None,
    only: Partitions = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the new offsets, and change nothing.")] = False,
    servers: Broker = None,
    as_json: AsJson = False,
) -> None:
    """Move the offsets of a group that has no members. +N and -N count from its present offsets."""
    target = parse_position(to)
    rows = admin.groups.reset(connect_admin(servers), group, target, topics, only, dry_run)
    print_rows(("topic", "partition", "old_offset", "new_offset"), rows, as_json)


@group_app.command("delete")
def delete_groups(
    groups: Annotated[list[str], typer.Argument(metavar="GROUP...", callback=require_text)],
    servers: Broker = None,
) -> None:
    """Delete groups that have no members, and their offsets."""
    client = connect_admin(servers)
    for group in groups:
        admin.groups.delete(client, group)
        print(f"Deleted group {printable(group)}")
