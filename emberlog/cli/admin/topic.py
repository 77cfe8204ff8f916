"""`emberlog topic ...`."""

from typing import Annotated, Any

import typer

from emberlog.cli.options import POSITION_HELP, AsJson, Broker, Partitions, connect_admin, parse_position, require_text
from emberlog.cli.output import print_json, print_rows, print_summary, print_table
from emberlog_common.text import printable

app = typer.Typer(no_args_is_help=True, help="Create, list, describe, change and delete topics.")

Topic = Annotated[str, typer.Argument(metavar="TOPIC", callback=require_text)]
Topics = Annotated[list[str], typer.Argument(metavar="TOPIC...", callback=require_text)]

_MAX_PARTITIONS = 100_000  # the client's limit


@app.command()
def create(
    topics: Topics,
    partitions: Annotated[
        int | None, typer.Option("--partitions", "-p", min=1, max=_MAX_PARTITIONS, help="Default: the broker's.")
    ] = None,
    replicas: Annotated[
        int | None, typer.Option("--replicas", "-r", min=1, max=32767, help="Default: the broker's.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--config", "-c", metavar="KEY=VALUE", callback=require_text, help="A setting; may be repeated."),
    ] = None,
    if_not_exists: Annotated[bool, typer.Option("--if-not-exists", help="Leave an existing topic alone.")] = False,
    servers: Broker = None,
) -> None:
    """Create topics."""
    from emberlog.admin.topics import create

    config, admin = _pairs(settings), connect_admin(servers)
    for name in topics:
        is_new = create(admin, name, partitions or -1, replicas or -1, config, if_not_exists)
        print(f"Created topic {name}" if is_new else f"Topic {name} already exists")


@app.command("list")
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


@app.command()
def describe(topic: Topic, servers: Broker = None, as_json: AsJson = False) -> None:
    """Show a topic's partitions, their offsets, and the settings that the topic overrides."""
    from emberlog.admin import topics

    found = topics.describe(connect_admin(servers), topic)
    if as_json:
        print_json(found)
        return
    print_summary(found, "name", "id")
    print()
    print_table(list(found["partitions"][0]), found["partitions"])
    if found["config"]:
        print()
        print_rows(("name", "value"), list(found["config"].items()), as_json=False)


@app.command()
def delete(topics: Topics, servers: Broker = None) -> None:
    """Delete topics and all their records."""
    from emberlog.admin.topics import delete

    admin = connect_admin(servers)
    for name in topics:
        delete(admin, name)
        print(f"Deleted topic {name}")


@app.command()
def grow(
    topic: Topic,
    partitions: Annotated[int, typer.Option("--partitions", "-p", min=1, max=_MAX_PARTITIONS, help="The new total.")],
    servers: Broker = None,
) -> None:
    """Add partitions. Old records stay where they are, so a key's new records may go to another partition."""
    from emberlog.admin import topics

    topics.grow(connect_admin(servers), topic, partitions)
    print(f"Topic {topic} has {partitions} partitions")


@app.command()
def config(
    topic: Topic,
    changes: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", callback=require_text, help="May be repeated.")
    ] = None,
    removals: Annotated[
        list[str] | None,
        typer.Option("--delete", metavar="KEY", callback=require_text, help="Go back to the broker's value."),
    ] = None,
    servers: Broker = None,
    as_json: AsJson = False,
) -> None:
    """List a topic's settings, or change some of them."""
    from emberlog.admin import topics

    values: dict[str, Any] = _pairs(changes)
    if both := values.keys() & set(removals or ()):
        raise typer.BadParameter(f"{min(both)!r} is both set and deleted")
    values |= dict.fromkeys(removals or ())
    if not values:
        print_rows(("name", "value", "source"), topics.settings(connect_admin(servers), topic), as_json)
        return
    topics.configure(connect_admin(servers), topic, values)
    if as_json:
        print_json([{"name": key, "value": value} for key, value in values.items()])
        return
    for key, value in values.items():
        print(printable(f"Deleted {key} from {topic}" if value is None else f"Set {key}={value} on {topic}"))


@app.command()
def trim(
    topic: Topic,
    before: Annotated[str, typer.Option(metavar="POSITION", help=POSITION_HELP)],
    only: Partitions = None,
    servers: Broker = None,
    as_json: AsJson = False,
) -> None:
    """Delete the records before a position, for good."""
    from emberlog.admin import topics

    target = parse_position(before)
    starts = topics.trim(connect_admin(servers), topic, target, only)
    print_rows(("partition", "log_start_offset"), [(one.partition, at) for one, at in starts.items()], as_json)


def _pairs(settings: list[str] | None) -> dict[str, str]:
    if malformed := [setting for setting in settings or () if "=" not in setting[1:]]:
        raise typer.BadParameter(f"a setting looks like KEY=VALUE, not {malformed[0]!r}")
    return dict(setting.split("=", 1) for setting in settings or ())
