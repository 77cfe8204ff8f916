import socket
import subprocess
import sys

import pytest

from tests.support.commands import Commands
from tests.support.waiting import free_port


def test_create_list_grow_and_delete(cli, topic):
    assert cli.run("topic", "create", topic, "-p", 2) == f"Created topic {topic}\n"
    assert "already exists" in cli.failure("topic", "create", topic)
    assert "already exists" in cli.run("topic", "create", topic, "--if-not-exists")
    cli.run("topic", "grow", topic, "-p", 3)
    assert cli.failure("topic", "grow", topic, "-p", 2).startswith(f"can't grow topic '{topic}'")
    assert {"name": topic, "partitions": 3, "replicas": 1} in cli.json("topic", "list")
    assert [topic, "3", "1"] in [line.split() for line in cli.run("topic", "list").splitlines()]
    cli.run("topic", "delete", topic)
    assert topic not in cli.run("topic", "list")


def test_describe(cli, letters):
    described = cli.json("topic", "describe", letters)
    assert described["config"] == {"message.timestamp.after.max.ms": str(2**62)}
    assert described["partitions"][0] == {
        "partition": 0,
        "leader": 1,
        "replicas": [1],
        "in_sync": [1],
        "log_start_offset": 0,
        "high_watermark": 5,
    }
    assert cli.run("topic", "describe", letters).splitlines()[3:6] == [
        "PARTITION  LEADER  REPLICAS  IN-SYNC  LOG-START-OFFSET  HIGH-WATERMARK",
        "0          1       1         1        0                 5",
        "1          1       1         1        0                 0",
    ]


def test_config_changes_only_the_named_settings(cli, topic):
    cli.run("topic", "create", topic, "-c", "retention.ms=1000", "-c", "segment.ms=5000")
    cli.run("topic", "config", topic, "--set", "cleanup.policy=compact,delete", "--delete", "retention.ms")
    settings = {row["name"]: (row["value"], row["source"]) for row in cli.json("topic", "config", topic)}
    assert settings["cleanup.policy"] == ("compact,delete", "topic")
    assert settings["segment.ms"] == ("5000", "topic")
    assert settings["retention.ms"] == ("604800000", "default")
    assert "retention.ms" in cli.failure("topic", "config", topic, "--set", "retention.ms=soon")


def test_trim_by_offset_and_time_but_never_past_the_end(cli, letters):
    assert "nothing trimmed: partition 1 ends at 0" in cli.failure("topic", "trim", letters, "--before", 1)
    assert cli.json("topic", "trim", letters, "--before", 1, "-p", 0) == [{"partition": 0, "log_start_offset": 1}]
    cli.run("topic", "trim", letters, "--before", "@2040-01-01T00:00:04")
    assert cli.run("consume", letters, "-e") == "d\ne\n"


@pytest.mark.parametrize("command", ["topic describe", "topic delete", "topic config", "consume"])
def test_a_missing_topic_is_named_and_not_created(cli, topic, command):
    assert repr(topic) in cli.failure(*command.split(), topic)
    assert topic not in cli.run("topic", "list")


def test_a_name_with_escapes_stays_text(cli):
    assert r"\x1b[31m" in cli.failure("topic", "create", "\x1b[31m")


@pytest.mark.parametrize(
    "arguments",
    [
        "topic create t -c retention.ms",
        "topic create t -p 0",
        "topic trim t --before yesterday",
        "topic config t --set a=1 --delete a",
        "topic list -b 127.0.0.1:port",
        "produce t -k a -K :",
        "produce t -H name",
        "consume t -g g -p 0",
        "consume t -g \udcff",
        "consume \udcff",
        "group reset \udcff --to end",
        "topic config t --set a=\udcff",
    ],
)
def test_a_wrong_call_exits_with_2(cli, arguments):
    assert cli.attempt(*arguments.split()).code == 2


@pytest.mark.parametrize("command", ["topic list", "group list", "produce t", "consume t"])
def test_an_unreachable_broker_is_named(command):
    address = f"127.0.0.1:{free_port()}"
    assert Commands(address).failure(*command.split()).startswith(f"no broker at {address}")


def test_a_port_that_is_not_a_broker_is_one_line_and_exit_1():
    script = (
        "from emberlog.admin import client; from emberlog.cli import main; client.ANSWER_TIMEOUT = 0.2; main.main()"
    )
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        done = subprocess.run([sys.executable, "-c", script, "topic", "list", "-b", address], capture_output=True)
    expected = f"error: {address} accepts connections, but does not answer as a Kafka broker\n"
    assert (done.returncode, done.stdout, done.stderr.decode()) == (1, b"", expected)
