import datetime as dt
import json
import os
import signal
import subprocess
import sys
from decimal import Decimal

import pytest
from confluent_kafka import Producer

from emberlog_registry.client import RegistryClient
from tests.support import avro
from tests.support.commands import Commands
from tests.support.requests import start_broker


def consuming(address, topic, **streams):
    command = [sys.executable, "-m", "emberlog", "consume", topic, "-b", address]
    return subprocess.Popen(command, **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams)


@pytest.mark.parametrize("codec", ["none", "zstd"])
def test_lines_come_back_byte_for_byte(cli, topic, codec):
    cli.run("topic", "create", topic)
    lines = b"plain\n\n\xff\x1b[2J\r\n" + b"".join(b"%d\n" % number for number in range(3000))
    assert cli.run("produce", topic, "-z", codec, stdin=lines) == f"Produced 3,003 records to {topic}\n"
    assert cli.attempt("consume", topic, "-e") == (0, lines, "")


def test_keys_go_by_murmur2_with_headers_and_tombstones(cli, topic):
    key = "fd7af248-ce5c-46a5-93d7-1c0c9005b99d"
    cli.run("topic", "create", topic, "-p", 32)
    cli.run("produce", topic, "-K", ":", "-H", "from=a=b", "-Z", stdin=f"{key}:\xff:\n{key}:".encode("latin-1"))
    first, second = cli.json_lines("consume", topic, "-n", 2, "-p", 26)
    assert first | {"timestamp": 0} == {
        "topic": topic,
        "partition": 26,
        "offset": 0,
        "timestamp": 0,
        "key": key,
        "value": {"base64": "/zo="},
        "headers": [{"key": "from", "value": "a=b"}],
    }
    assert second["value"] is None


@pytest.mark.parametrize(
    ("position", "expected"),
    [("2", "cde"), ("-2", "de"), ("-9", "abcde"), ("+1", "bcde"), ("end", ""), ("99", ""), ("@-1d", "abcde")]
    + [(time, "de") for time in ("@2208988803001", "@2040-01-01T01:00:04+01:00")]
    + [("@2041-01-01", "")],
)
def test_consume_from_a_position(cli, letters, position, expected):
    assert cli.run("consume", letters, "-o", position, "-e").split() == list(expected)


def test_a_failure_names_its_line_and_what_was_stored(cli, topic):
    assert "can't produce line 1" in cli.failure("produce", topic, stdin="a\n")
    cli.run("topic", "create", topic, "-c", "max.message.bytes=1000")
    problem = cli.failure("produce", topic, "-K", ":", stdin="a:1\nb\nc:3\n")
    assert problem == "line 2 has no ':' after its key (records stored: 1)"
    assert "too large" in cli.failure("produce", topic, stdin="x" * 2000)
    assert "can't produce line 1" in cli.failure("produce", topic, "-p", 1, stdin="a\n")
    assert cli.run("consume", topic, "-e") == "1\n"


def test_aborted_and_open_transactions_are_hidden_and_do_not_hold_up_the_exit(cli, topic):
    cli.run("topic", "create", topic)
    producer = Producer({"bootstrap.servers": cli.address, "transactional.id": topic})
    producer.init_transactions(60)
    for value, end in [("kept", producer.commit_transaction), ("aborted", producer.abort_transaction), ("open", None)]:
        producer.begin_transaction()
        producer.produce(topic, value)
        producer.flush(60)
        if end:
            end(60)
    assert cli.run("consume", topic, "-e") == "kept\n"
    assert cli.run("consume", topic, "-e", "--uncommitted") == "kept\naborted\nopen\n"


def test_decode_prints_avro_as_json_and_the_rest_as_it_is(cli, topic, registry):
    schema = avro.record(
        total=avro.decimal(9, 2),
        at=avro.logical("timestamp-millis"),
        tags={"type": "map", "values": avro.array("bytes")},
    )
    row = {"total": Decimal("3.10"), "at": dt.datetime(2011, 3, 4, tzinfo=dt.UTC), "tags": {"k": [b"\xff"]}}
    with RegistryClient(registry.connection) as client:
        schema_id = client.register(f"{topic}-value", json.dumps(schema))
    cli.run("topic", "create", topic)
    producer = Producer({"bootstrap.servers": cli.address})
    for value in (avro.frame(schema, row, schema_id), b"text", None):
        producer.produce(topic, value)
    producer.flush(60)
    outcome = cli.attempt("consume", topic, "-e", "--decode", "--registry-url", registry.url)
    expected = {"total": "3.10", "at": "2011-03-04T00:00:00+00:00", "tags": {"k": [{"base64": "/w=="}]}}
    assert list(map(json.loads, outcome.data.splitlines())) == [expected, "text", None]
    assert outcome.error.startswith(f"warning: {topic}-0 offset 1 is not decoded")


def test_follows_on_a_terminal_with_escapes_shown_until_interrupted(cli, topic):
    cli.run("topic", "create", topic)
    screen, terminal = os.openpty()
    with os.fdopen(screen, "rb") as shown, consuming(cli.address, topic, stdout=terminal) as process:
        try:
            os.close(terminal)
            cli.run("produce", topic, stdin="\x1b[2Jé\n")
            assert shown.readline() == "\\x1b[2Jé\r\n".encode()
            process.send_signal(signal.SIGINT)
            assert (process.wait(60), process.stderr.read()) == (0, b"")
        finally:
            process.kill()


def test_losing_the_broker_ends_a_follower_with_one_line(tmp_path):
    with start_broker(tmp_path) as broker:
        address = broker.address
        Commands(address).run("produce", "made-on-first-use", stdin="a\n")
        process = consuming(address, "made-on-first-use")
        first = process.stdout.readline()
    with process:
        try:
            assert (first, process.wait(60)) == (b"a\n", 1)
            assert process.stderr.read().decode().startswith(f"error: no broker at {address}")
        finally:
            process.kill()
