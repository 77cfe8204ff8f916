"""`emberlog group ...`. The Kafka client is imported on use, which keeps `--help` quick."""

from typing import Annotated

import typer

from emberlog.cli import positions
from emberlog.cli.options import AsJson, Broker
from emberlog.cli.output import print_json, print_rows, print_summary, print_table, printable, require_text
from emberlog_common.kafka.connection import Connection

app = typer.Typer(no_args_is_help=True, help="List consumer groups, see their lag, and reset or delete them.")

Group = Annotated[str, typer.Argument(metavar="GROUP", callback=require_text)]


@app.command("list")
def list_groups(servers: Broker = None, as_json: AsJson = False) -> None:
    """List the consumer groups."""
    from emberlog.admin import groups
    from emberlog.admin.client import Admin

    print_rows(("name", "state"), groups.states(Admin(Connection.find(servers))), as_json)


@app.command()
def describe(group: Group, servers: Broker = None, as_json: AsJson = False) -> None:
    """Show a group's members, and how far behind it is in each partition."""
    from emberlog.admin import groups
    from emberlog.admin.client import Admin

    summary = groups.report(Admin(Connection.find(servers)), group)
    rows = summary.pop("partitions")
    if as_json:
        print_json(summary | {"partitions": rows})
    else:
        print_summary(summary, *summary)
        print()
        print_table(groups.LAG_COLUMNS, rows)


@app.command()
def reset(
    group: Group,
    to: Annotated[str, typer.Option(metavar="POSITION", help=positions.HELP)],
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
    only: positions.Partitions = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the new offsets, and change nothing.")] = False,
    servers: Broker = None,
    as_json: AsJson = False,
) -> None:
    """Move the offsets of a group that has no members. +N and -N count from its present offsets."""
    from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException, TopicPartition

    from emberlog.admin import groups
    from emberlog.admin.client import Admin, CommandError, failing_as, results

    position, admin = positions.parse_position(to), Admin(Connection.find(servers))
    if groups.describe(admin, group).members:
        raise CommandError(f"group {group!r} has members: stop its consumers first")
    committed = admin.committed_offsets(group)
    if not topics and not committed:
        raise CommandError(f"group {group!r} has no offsets: name a topic with --topic")
    names = sorted(set(topics or (one.topic for one in committed)))
    partitions = [one for topic in names for one in admin.partitions(topic, only)]
    offsets = admin.locate(partitions, position, current=committed)
    if not dry_run:
        request = ConsumerGroupTopicPartitions(group, [TopicPartition(*one, offsets[one]) for one in partitions])
        with failing_as(f"reset group {group!r}"):
            for altered in results(admin.client.alter_consumer_group_offsets([request]))[0].topic_partitions:
                if altered.error:
                    raise KafkaException(altered.error)
    rows = [(*one, committed.get(one), offsets[one]) for one in partitions]
    print_rows(("topic", "partition", "old_offset", "new_offset"), rows, as_json)


@app.command()
def delete(
    groups: Annotated[list[str], typer.Argument(metavar="GROUP...", callback=require_text)],
    servers: Broker = None,
) -> None:
    """Delete groups that have no members, and their offsets."""
    from emberlog.admin.client import Admin, failing_as, results

    admin = Admin(Connection.find(servers)).client
    for group in groups:
        with failing_as(f"delete group {group!r}"):
            results(admin.delete_consumer_groups([group]))
        print(f"Deleted group {printable(group)}")
