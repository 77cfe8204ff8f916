import json
import subprocess
import sys

import pytest

from emberlog import EmberlogError
from emberlog.admin.client import Admin
from emberlog_common.kafka.client.cluster import Cluster
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.formats import Format
from emberlog_pipelines.dead_letters.letters import DeadLetterTopic, LetterFilter
from emberlog_pipelines.dead_letters.redriving import Redrive
from emberlog_pipelines.schemas import DEAD_LETTER
from emberlog_pipelines.stages.oversize import POINTER_NOTE
from tests.support import avro
from tests.support.confluent import consume, produce
from tests.support.disks import flip_a_bit

CRASH_IN_THE_SECOND_TRANSACTION = """
import os, sys
from confluent_kafka import Producer
from emberlog.cli import main
from emberlog_common.kafka import confluent
from emberlog_pipelines.dead_letters import redriving

class Crashing(Producer):
    commits = 0
    def commit_transaction(self, timeout):
        Crashing.commits += 1
        if Crashing.commits == 2:
            super().commit_transaction(timeout) if sys.argv[1] == "after" else self.flush()
            os._exit(9)
        super().commit_transaction(timeout)

confluent.Producer, redriving._LETTERS_PER_TRANSACTION = Crashing, 1
main.build()(sys.argv[2:])
"""


class Letters:
    def __init__(self, cli, source, url):
        self.cli, self.source, self.topic, self.url = cli, source, f"{source}-dead-letters", url
        self._id = Format("avro", DEAD_LETTER).register(self.topic, Connection(registry_url=url)).schema_id
        cli.run("topic", "create", source, self.topic, "-p", 2)

    def add(self, *changes):
        usual = {"topic": self.source, "partition": 1, "offset": 5, "timestamp_ms": 1000, "key": b"k"}
        usual |= {"reason": "undecodable", "detail": "truncated"}
        frames = [(None, avro.frame(DEAD_LETTER, usual | change, self._id)) for change in changes]
        produce(self.cli.address, self.topic, frames, partition=0)

    def command(self, name, *more):
        return "dlq", name, self.topic, *more, "--registry-url", self.url

    def returned(self):
        return [message.value() for message in consume(self.cli.address, self.source, 2)[1]]


@pytest.fixture
def dead(cli, topic, registry):
    letters = Letters(cli, topic, registry.url)
    letters.add(
        {"value": b"\xffa", "detail": "\x1b[2J"},
        {"value": b"b", "reason": "bad_id", "timestamp_ms": 2000},
        {"value": b"c", "timestamp_ms": 3000},
    )
    return letters


def test_list_filters_and_show(cli, dead):
    def ids(*filters):
        return [row["id"] for row in cli.json(*dead.command("list", *filters))]

    assert ids("--reason", "undecodable", "--source", dead.source) == ["0:0", "0:2"]
    assert ids("--since", "@2000", "--until", "1970-01-01T00:00:03") == ["0:1"]
    assert ids("--match", "trunc", "-n", 1) == ["0:1"]
    assert "\\x1b[2J" in cli.run(*dead.command("list"))
    shown = cli.json(*dead.command("show", "0:0"))
    assert (shown["partition"], shown["offset"], shown["key"], shown["value"]) == (1, 5, "k", {"base64": "/2E="})
    assert cli.attempt(*dead.command("show", "0:0", "--raw")).data == b"\xffa"
    assert "has no letter 0:9" in cli.failure(*dead.command("redrive", "0:0", "0:9"))
    assert "not a dead-letter topic" in cli.failure("dlq", "list", dead.source, "--registry-url", dead.url)
    assert dead.returned() == []


def test_each_letter_goes_back_once(cli, dead):
    assert cli.run(*dead.command("redrive", "--dry-run")) == "Would send 3 letters back\n"
    assert cli.run(*dead.command("redrive", "-r", "bad_id")) == "Sent 1 letter back\n"
    totals = [row for row in cli.json("dlq", "list", "--registry-url", dead.url) if row["topic"] == dead.topic]
    assert [(row["reason"], row["waiting"], row["redriven"]) for row in totals] == [
        ("bad_id", 0, 1),
        ("undecodable", 2, 0),
    ]
    assert cli.run(*dead.command("redrive")) == "Sent 2 letters back\n"
    assert cli.run(*dead.command("redrive", "0:1")) == "Sent 0 letters back\n"
    assert [(one.key(), one.value(), one.headers()) for one in consume(cli.address, dead.source, 2)[1]] == [
        (b"k", b"b", [("emberlog.redrive", b"bad_id")]),
        (b"k", b"\xffa", [("emberlog.redrive", b"undecodable")]),
        (b"k", b"c", [("emberlog.redrive", b"undecodable")]),
    ]
    cli.run("topic", "delete", dead.topic)
    cli.run("topic", "create", dead.topic)
    dead.add({"value": b"d"})
    assert cli.run(*dead.command("redrive")) == "Sent 1 letter back\n", "a new topic's offsets start again"


def test_a_record_goes_back_with_its_headers(cli, dead):
    own = [("trace", b"\xff"), ("trace", b"2"), ("empty", None)]
    stale = [("emberlog.redrive", b"earlier"), ("__value_schema_id", b"\0\0\0\0\7")]
    assert produce(cli.address, dead.source, [(b"k", b"v")], partition=1, timestamp=4000, headers=stale + own) == [None]
    same = {"offset": 0, "timestamp_ms": 4000, "value": b"\0\0\0\0\7v", "reason": "new"}
    dead.add(same, same | {"timestamp_ms": 1})
    outcome = cli.attempt(*dead.command("redrive", "-r", "new"))
    assert "1 went without their records' headers" in outcome.error
    mark = ("emberlog.redrive", b"new")
    assert [one.headers() for one in consume(cli.address, dead.source, 2)[1][1:]] == [[*own, mark], [mark]]


def test_a_letter_that_points_to_its_record_is_served_from_the_log(cli, dead):
    value, settings = bytes(3 * 2**20), {"compression.type": "zstd", "message.max.bytes": 2**23}
    assert produce(cli.address, dead.source, [(b"big", value)], settings, partition=1, timestamp=4000) == [None]
    pointer = {"offset": 0, "key": None, "value": b"", "reason": "too_large", "detail": POINTER_NOTE % (len(value) + 3)}
    dead.add(pointer | {"offset": 7}, pointer, pointer | {"timestamp_ms": 4000})
    shown = cli.json(*dead.command("show", "0:5"))
    assert (shown["copied"], shown["value"]) == (False, None)
    assert cli.attempt(*dead.command("show", "0:5", "--raw")).data == value
    assert "no longer at offset 0" in cli.failure(*dead.command("show", "0:4", "--raw")), "it is another record"
    error = cli.failure(*dead.command("redrive", "-r", "too_large"))
    assert f"no longer at offset 7 of {dead.source}-1 (letters sent back: 1; left for that reason: 2)" in error
    assert [(one.key(), one.value()) for one in consume(cli.address, dead.source, 2)[1]] == [(b"big", value)] * 2


def test_the_ledger_spells_a_topics_id_as_librdkafka_does(cli, dead):
    topic_id = str(Admin(Connection(cli.address)).describe_topic(dead.topic).topic_id)
    ledger = f"_emberlog_redriven_{dead.topic}"
    cli.run("topic", "create", ledger)
    cli.run("produce", ledger, stdin=json.dumps({"version": 1, "topic_id": topic_id, "places": [[0, 0], [0, 2]]}))
    assert [row["id"] for row in cli.json(*dead.command("list"))] == ["0:1"]


def test_a_damaged_letter_is_neither_shown_nor_sent(cli, dead, quick_broker):
    flip_a_bit(quick_broker.broker.directory.path / f"{dead.topic}-0", b"bad_id")
    for command in (["list"], ["show", "0:1"], ["redrive"]):
        error = cli.failure(*dead.command(*command))
        assert error.startswith(f"{dead.topic}-0 can't be read")
        assert "fails its checksum" in error
    assert dead.returned() == []


def test_a_later_run_fences_one_that_is_still_going(cli, dead):
    with Cluster(Connection(cli.address, dead.url)) as cluster:
        topic = DeadLetterTopic(cluster, dead.topic)
        slow, waiting = Redrive(topic), list(topic.letters(LetterFilter()))
        cli.run(*dead.command("redrive"))
        with pytest.raises(EmberlogError, match="another redrive"):
            list(slow.send(waiting))
    assert dead.returned() == [b"\xffa", b"b", b"c"]


def test_a_refused_write_sends_nothing_and_holds_up_no_reader(cli, dead):
    cli.run("topic", "create", f"{dead.source}-compact", "-c", "cleanup.policy=compact")
    dead.add({"topic": f"{dead.source}-compact", "key": None, "value": b"d"})
    assert "letters sent back: 0" in cli.failure(*dead.command("redrive"))
    produce(cli.address, dead.source, [(None, b"later")], partition=1)
    assert dead.returned() == [b"later"]
    assert cli.run(*dead.command("redrive", "--source", dead.source)) == "Sent 3 letters back\n"


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_crash_around_a_commit_neither_loses_nor_repeats(cli, dead, moment):
    arguments = [moment, *dead.command("redrive", "-b", cli.address)]
    assert subprocess.run([sys.executable, "-c", CRASH_IN_THE_SECOND_TRANSACTION, *arguments]).returncode == 9
    cli.run(*dead.command("redrive"))
    assert dead.returned() == [b"\xffa", b"b", b"c"]
