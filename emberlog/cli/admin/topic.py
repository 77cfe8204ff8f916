"""`emberlog topic ...`. The Kafka client is imported on use, which keeps `--help` quick."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from emberlog.cli import positions
from emberlog.cli.options import AsJson, Broker
from emberlog.cli.output import Row, print_json, print_rows, print_summary, print_table, printable, require_text
from emberlog_common.kafka.connection import Connection

if TYPE_CHECKING:
    from emberlog.admin.client import Admin

app = typer.Typer(no_args_is_help=True, help="Create, list, describe, change and delete topics.")

Topic = Annotated[str, typer.Argument(metavar="TOPIC", callback=require_text)]
Topics = Annotated[list[str], typer.Argument(metavar="TOPIC...", callback=require_text)]

_MAX_PARTITIONS = 100_000  # the client's limit
_CONFIG_COLUMNS = ("name", "value", "source")
_SOURCES = {1: "topic", 2: "broker", 3: "broker", 4: "broker"}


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
    from confluent_kafka import KafkaError
    from confluent_kafka.admin import NewTopic

    from emberlog.admin.client import Admin, failing_as

    config, admin = _pairs(settings), Admin(Connection.find(servers)).client
    for topic in topics:
        with failing_as(f"create topic {topic!r}"):
            (created,) = admin.create_topics(
                [NewTopic(topic, partitions or -1, replicas or -1, config=config)]
            ).values()
            error = created.exception()
            if if_not_exists and error and error.args[0].code() == KafkaError.TOPIC_ALREADY_EXISTS:
                print(f"Topic {topic} already exists")
            else:
                created.result()
                print(f"Created topic {topic}")


@app.command("list")
def list_topics(
    internal: Annotated[bool, typer.Option("--internal", "-i", help="Also those that start with __.")] = False,
    servers: Broker = None,
    as_json: AsJson = False,
) -> None:
    """List the topics."""
    from emberlog.admin.client import REQUEST_TIMEOUT, Admin, failing_as

    with failing_as("list the topics"):
        topics = Admin(Connection.find(servers)).client.list_topics(timeout=REQUEST_TIMEOUT).topics
    rows = [
        (name, len(topic.partitions), max((len(one.replicas) for one in topic.partitions.values()), default=0))
        for name, topic in sorted(topics.items())
        if internal or not name.startswith("__")
    ]
    print_rows(("name", "partitions", "replicas"), rows, as_json)


@app.command()
def describe(topic: Topic, servers: Broker = None, as_json: AsJson = False) -> None:
    """Show a topic's partitions, their offsets, and the settings that the topic overrides."""
    from emberlog.admin.client import Admin, Partition

    admin = Admin(Connection.find(servers))
    found = admin.describe_topic(topic)
    online = [Partition(topic, one.id) for one in found.partitions if one.leader]
    starts, ends = admin.start_offsets(online), admin.end_offsets(online)
    partitions = [
        {
            "partition": one.id,
            "leader": one.leader.id if one.leader else None,
            "replicas": [node.id for node in one.replicas],
            "in_sync": [node.id for node in one.isr],
            "log_start_offset": starts.get(Partition(topic, one.id)),
            "high_watermark": ends.get(Partition(topic, one.id)),
        }
        for one in sorted(found.partitions, key=lambda one: one.id)
    ]
    overrides = [row for row in _settings(admin, topic) if row["source"] == "topic"]
    topic_id = str(found.topic_id).replace("+", "-").replace("/", "_")  # the alphabet that Kafka's tools print
    summary = {"name": topic, "id": topic_id, "partitions": partitions}
    if as_json:
        print_json(summary | {"config": {row["name"]: row["value"] for row in overrides}})
        return
    print_summary(summary, "name", "id")
    print()
    print_table(list(partitions[0]), partitions)
    if overrides:
        print()
        print_table(("name", "value"), overrides)


@app.command()
def delete(topics: Topics, servers: Broker = None) -> None:
    """Delete topics and all their records."""
    from emberlog.admin.client import Admin, failing_as, results

    admin = Admin(Connection.find(servers)).client
    for topic in topics:
        with failing_as(f"delete topic {topic!r}"):
            results(admin.delete_topics([topic]))
        print(f"Deleted topic {topic}")


@app.command()
def grow(
    topic: Topic,
    partitions: Annotated[int, typer.Option("--partitions", "-p", min=1, max=_MAX_PARTITIONS, help="The new total.")],
    servers: Broker = None,
) -> None:
    """Add partitions. Old records stay where they are, so a key's new records may go to another partition."""
    from confluent_kafka.admin import NewPartitions

    from emberlog.admin.client import Admin, failing_as, results

    admin = Admin(Connection.find(servers)).client
    with failing_as(f"grow topic {topic!r}"):
        results(admin.create_partitions([NewPartitions(topic, partitions)]))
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
    from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

    from emberlog.admin.client import Admin, failing_as, results

    values: dict[str, Any] = _pairs(changes)
    if both := values.keys() & set(removals or ()):
        raise typer.BadParameter(f"{min(both)!r} is both set and deleted")
    values |= dict.fromkeys(removals or ())
    admin = Admin(Connection.find(servers))
    if not values:
        print_rows(_CONFIG_COLUMNS, [list(row.values()) for row in _settings(admin, topic)], as_json)
        return
    with failing_as(f"configure topic {topic!r}"):
        resource = ConfigResource("topic", topic)
        for key, value in values.items():
            operation = AlterConfigOpType.DELETE if value is None else AlterConfigOpType.SET
            resource.add_incremental_config(ConfigEntry(key, value, incremental_operation=operation))
        results(admin.client.incremental_alter_configs([resource]))
    if as_json:
        print_json([{"name": key, "value": value} for key, value in values.items()])
        return
    for key, value in values.items():
        print(printable(f"Deleted {key} from {topic}" if value is None else f"Set {key}={value} on {topic}"))


@app.command()
def trim(
    topic: Topic,
    before: Annotated[str, typer.Option(metavar="POSITION", help=positions.HELP)],
    only: positions.Partitions = None,
    servers: Broker = None,
    as_json: AsJson = False,
) -> None:
    """Delete the records before a position, for good."""
    from confluent_kafka import TopicPartition

    from emberlog.admin.client import Admin, CommandError, failing_as, results

    position, admin = positions.parse_position(before), Admin(Connection.find(servers))
    partitions = admin.partitions(topic, only)
    cuts, ends = admin.locate(partitions, position, past_end=True), admin.end_offsets(partitions)
    for one in partitions:
        if cuts[one] > ends[one]:
            raise CommandError(f"nothing trimmed: partition {one.number} ends at {ends[one]}, before {cuts[one]}")
    with failing_as(f"trim topic {topic!r}"):
        results(admin.client.delete_records([TopicPartition(*one, cuts[one]) for one in partitions]))
    print_rows(("partition", "log_start_offset"), [(one.number, cuts[one]) for one in partitions], as_json)


def _settings(admin: "Admin", topic: str) -> list[Row]:
    from confluent_kafka.admin import ConfigResource

    from emberlog.admin.client import failing_as, results

    with failing_as(f"read the settings of topic {topic!r}"):
        (entries,) = results(admin.client.describe_configs([ConfigResource("topic", topic)]))
    return [
        {"name": name, "value": entry.value, "source": _SOURCES.get(entry.source, "default")}
        for name, entry in sorted(entries.items())
    ]


def _pairs(settings: list[str] | None) -> dict[str, str]:
    if malformed := [setting for setting in settings or () if "=" not in setting[1:]]:
        raise typer.BadParameter(f"a setting looks like KEY=VALUE, not {malformed[0]!r}")
    return dict(setting.split("=", 1) for setting in settings or ())
