"""The source changes, or is not what it was."""

import shutil
from contextlib import ExitStack

import pytest

from emberlog.mirror.following import Mirror
from emberlog.mirror.monitoring import metrics_server
from emberlog.mirror.partitions import survey
from emberlog.mirror.route import MirrorError
from emberlog_common.http.serving import Serving
from tests.support.cluster import lasting_port
from tests.support.mirroring import SETTINGS, Pair
from tests.support.requests import start_broker
from tests.support.scraping import Scrape, get
from tests.support.waiting import wait_for


def copied_ends(pair):
    return [row["copied_end"] for row in pair.new.json(*pair.command, "--status")]


def test_a_running_mirror_follows_records_partitions_settings_and_positions(pair):
    pair.old.create()
    pair.old.write("a", "b")
    (row,) = pair.new.json(*pair.command, "--status")
    assert (row["state"], row["source_end"], row["lag"]) == ("not copied", 2, 2)
    with pair.following() as mirror, metrics_server(mirror, Serving(), 0) as server:
        wait_for(lambda: copied_ends(pair) == [2])
        pair.old.run("topic", "config", pair.topic, "--set", "retention.bytes=12345678")
        pair.old.run("topic", "grow", pair.topic, "-p", 2)
        pair.old.write("c", partition=1)
        pair.old.commit(pair.topic, 1)
        wait_for(lambda: pair.new.attempt(*pair.command, "--compare").code == 0)
        assert (pair.new.values(1), pair.new.position(pair.topic)) == ({0: "c"}, 1)
        wait_for(lambda: Scrape(server.url)("mirror_lag_offsets", topic=pair.topic, partition="1") == 0)
        assert get(f"{server.url}/ready").status_code == 200
        Scrape(server.url).assert_documented("mirror")

        pair.old.run("topic", "delete", pair.topic)
        wait_for(lambda: "it has been deleted on the source" in get(f"{server.url}/ready").text)
        assert Scrape(server.url)("mirror_problems") == 1
    assert pair.new.values() == {0: "a", 1: "b"}


def test_a_recreated_topic_is_refused_until_its_copy_is_deleted(pair):
    pair.old.create()
    pair.old.write("first")
    pair.mirror("--once")
    pair.old.run("topic", "delete", pair.topic)
    pair.old.create()
    pair.old.write("second", "third")
    for step in ("--once", "--cut-over"):
        assert "deleted and created again" in pair.failure(step)
    assert pair.new.values() == {0: "first"}
    pair.new.run("topic", "delete", pair.topic)
    pair.mirror("--once")
    pair.assert_equal()


@pytest.mark.parametrize(
    ("others", "problem"),
    [("", "ends at 1 on the source, and at 2 here"), ("x", "another record at offset 1"), ("xy", "another record")],
)
def test_a_source_that_lost_records_is_refused_even_after_it_has_grown_again(brokers, topic, tmp_path, others, problem):
    settings = SETTINGS | {"listeners": f"PLAINTEXT://127.0.0.1:{lasting_port()}"}
    with ExitStack() as running:
        with start_broker(tmp_path / "whole", settings) as old:
            pair = Pair(old.address, brokers[1].address, topic)
            pair.old.create()
            pair.old.write("a")
            shutil.copytree(tmp_path / "whole", tmp_path / "crashed")
            pair.old.write("b")
            (mirror := running.enter_context(Mirror(pair.route()))).catch_up()
        running.enter_context(start_broker(tmp_path / "crashed", settings))
        for other in others:
            pair.old.write(other)
        if others != "x":  # a mirror that was running looks again only when there is more to copy
            with pytest.raises(MirrorError, match=problem):
                mirror.catch_up()
        for step in ("--once", "--cut-over"):
            assert problem in pair.failure(step)
        assert ("T-0: the records at offset 1 differ" in pair.differences()) == bool(others)
    assert pair.new.values() == {0: "a", 1: "b"}


def test_a_running_mirror_waits_out_an_outage(brokers, topic, tmp_path):
    settings = SETTINGS | {"listeners": f"PLAINTEXT://127.0.0.1:{lasting_port()}"}
    with ExitStack() as running:
        with start_broker(tmp_path, settings) as old:
            pair = Pair(old.address, brokers[1].address, topic)
            pair.old.create()
            mirror = running.enter_context(pair.following(patience=0.2))
            wait_for(lambda: mirror.standings)
        wait_for(lambda: "no broker is serving" in mirror.problems.get("waiting", ""))
        running.enter_context(start_broker(tmp_path, settings))
        pair.old.write("a")
        wait_for(lambda: pair.new.values() == {0: "a"} and not mirror.problems)


def test_a_topic_that_is_here_already_is_left_alone(pair):
    for side, value in ((pair.old, "theirs"), (pair.new, "ours")):
        side.create()
        side.write(value)
    assert "a topic of that name is here already" in pair.failure("--once")
    assert pair.new.values() == {0: "ours"}


def test_the_comparison_names_each_difference(pair):
    pair.old.create()
    assert pair.differences() == ["topic T: it has not been copied"]
    pair.mirror("--once")
    pair.old.write("a")
    pair.old.commit(pair.topic, 1)
    pair.old.run("topic", "config", pair.topic, "--set", "retention.ms=-1")
    pair.new.run("topic", "grow", pair.topic, "-p", 2)
    assert pair.differences("--group", pair.topic, "--group", "mistyped") == [
        "topic T: retention.ms is -1 only on the source",
        "topic T: it has more partitions here",
        "T-0 ends at 1 on the source, and at 0 here",
        "group T has committed 1 in T-0 on the source, and nothing here",
        "group mistyped has no positions on the source",
    ]


def test_a_source_that_shows_no_topic_is_not_called_equal(brokers, tmp_path):
    with start_broker(tmp_path, SETTINGS) as empty:
        outcome = Pair(empty.address, brokers[1].address, "").new.attempt(
            "mirror", "--from", empty.address, "--compare"
        )
    assert (outcome.code, outcome.data) == (1, b"the source shows no topic to compare\n")


def test_a_single_pass_gives_up_on_a_leaderless_partition_while_another_is_busy(pair, monkeypatch):
    def with_a_write_and_no_leader(*arguments):
        pair.old.write("more")
        busy, stuck = survey(*arguments)
        return [busy, stuck._replace(source=None)]

    pair.old.create(partitions=2)
    monkeypatch.setattr("emberlog.mirror.following.survey", with_a_write_and_no_leader)
    with Mirror(pair.route(patience=0.2)) as mirror, pytest.raises(MirrorError, match="-1 is missing or has no leader"):
        mirror.catch_up()


def test_a_deletion_that_the_mirror_missed_is_a_difference(pair):
    pair.old.create(
        "cleanup.policy=compact", "segment.bytes=100", "min.cleanable.dirty.ratio=0", "delete.retention.ms=0"
    )
    pair.old.write("stale", key="gone")
    pair.mirror("--once")
    pair.old.write(None, key="gone")
    wait_for(lambda: pair.old.write("filler", key="other") or all(one.key != b"gone" for one in pair.old.records()))
    pair.mirror("--once")
    assert pair.differences() == ["T-0: the record at offset 0 is only here"]


def test_wrong_calls_create_nothing(pair):
    assert pair.failure("--once") == f"the source has no topic {pair.topic}"
    assert "is the cluster that it would be copied to" in pair.old.failure(*pair.command, "--once")
    pair.old.create()
    for flags in (["--once", "--compare"], ["--json"], ["--once", "--metrics-port", 0]):
        assert pair.new.attempt(*pair.command, *flags).code == 2
    assert pair.topic not in pair.new.run("topic", "list")
    assert pair.failure("--once", "--group", "mistyped") == "group mistyped: it has no positions on the source"
