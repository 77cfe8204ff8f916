"""An App on Spark, against a broker and a registry."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pyspark.sql import functions as F

from emberlog import ColumnValidator, EmberlogError
from emberlog_common.kafka.connection import Connection
from emberlog_pipelines import schemas
from emberlog_pipelines.backtest import ExplainedStatus, backtest
from emberlog_pipelines.runtime.ownership import Ownership
from emberlog_pipelines.runtime.spark.buckets import labels
from tests.support.avro import unframe
from tests.support.commands import Commands
from tests.support.confluent import create_topic, produce
from tests.support.site import PAYMENT, kinds
from tests.support.waiting import wait_for


def ended(running):
    """Raises what the job ended with."""
    return running.done() and running.result()


def test_a_job_goes_on_from_its_checkpoint_with_more_validators(site, monkeypatch, capsys):
    Limit, Even, Credit = kinds(site.name)
    site.partitions = 2
    create_topic(site.address, site.name, partitions=2)
    first = site.app(Limit(), buckets=2)
    site.send(("-", "c", 99), to="-limits")
    site.send(("1", "a", 7), ("2", "b", 11), ("1", "a", 7), ("5", "c", 13))
    produce(site.address, site.name, [(b"k", b"not avro"), (b"k", None)])
    first.run(once=True)
    assert "warning" not in capsys.readouterr().err, "the state's key is the topic's"

    # The last batch was published, and Spark has forgotten: it is replayed without the validators that are new.
    for commit in (site.checkpoint / "validation/commits").iterdir():
        commit.unlink()
    monkeypatch.setenv("EMBERLOG_VALIDATOR_LIMIT_UNLUCKY", "-1")
    second = site.app(Even(), Limit(), Credit(), buckets=None, max_offsets_per_trigger=3)
    site.send(("t1", "a", 2), ("t2", "a", 2), ("t3", "a", 1), ("t4", "a", 0), to="-credit")
    site.send(("3", "a", 2), ("1", "a", 7), ("4", "a", 5))
    commands = Commands(site.address)
    assert commands.json("retry", site.name) == [{"check": "limit", "error": "ZeroDivisionError", "records": 1}]
    assert commands.json("retry", site.name) == []
    commands.run("group", "delete", f"_emberlog.{site.name}.retries")  # as when its offset expires
    assert commands.json("retry", site.name) == []
    second.run(once=True)

    decided = [("1",), ("2", "limit"), ("3",), ("4", "odd", "limit", "no_credit"), ("5",), ("5", "ZeroDivisionError")]
    assert site.statuses() == decided
    assert sorted(unframe(PAYMENT, each.value())["id"] for each in site.messages("good")) == ["1", "3", "5"]
    reasons = sorted(
        json.loads(dict(each.headers())["emberlog.failed_checks"])[0]["reason"] for each in site.messages("bad")
    )
    assert reasons == ["limit", "odd"]
    assert [unframe(schemas.DEAD_LETTER, each.value())["value"] for each in site.messages("dead-letters")] == [
        b"not avro"
    ]
    assert {row["lag"] for row in commands.json("group", "describe", site.name)["partitions"]} == {0}
    assert "RocksDB" not in second.spark.conf.get("spark.sql.streaming.stateStore.providerClass")

    Limit.key = "id"
    with pytest.raises(EmberlogError, match="its key was account and is now id"):
        site.app(Limit(), buckets=None).run(once=True)
    assert "limit keeps its state by id, which is not known to be the key" in capsys.readouterr().err


@pytest.mark.slow
def test_a_lost_checkpoint_is_refused_and_then_rebuilt(site, monkeypatch, tmp_path):
    _, Even, Credit = kinds(site.name)

    class Fragile(ColumnValidator):
        unlucky: int = 1

        def check(self, payment):
            return F.when(1 / (payment["amount"] - self.unlucky) > 9, "never")

    app = site.app(Credit(), Fragile())
    site.send(("1", "a", 5))
    app.run(once=True)
    site.send(("t", "a", 7), to="-credit")
    site.send(("2", "a", 1))
    app.run(once=True)
    monkeypatch.setenv("EMBERLOG_VALIDATOR_FRAGILE_UNLUCKY", "0")
    Commands(site.address).run("retry", site.name)
    site.app(Credit(), Fragile()).run(once=True)

    compared = backtest(site.app(Credit(), Even()), lambda *_: None)
    assert [(id, after) for id, before, after in compared if before != after] == [
        ("1", ExplainedStatus("FAILED", ("credit: no_credit", "even: odd"))),
        ("2", ExplainedStatus("FAILED", ("even: odd",))),
    ]

    old = shutil.move(site.checkpoint, tmp_path / "old")
    with pytest.raises(EmberlogError, match=r"has run before, and its checkpoint is not at .*EMBERLOG_REBUILD"):
        site.app(Credit()).run(once=True)
    monkeypatch.setenv("EMBERLOG_REBUILD", "true")
    site.send(("3", "a", 6), ("4", "a", 2), ("2", "a", 1))
    site.app(Credit(), Fragile(), Even(), buckets=2).run(once=True)
    # Read as one batch, with `even` from the start, or without its error, the history would not have left 6.
    assert site.statuses() == [("1", "no_credit"), ("2",), ("2", "SparkException"), ("3",), ("4", "no_credit")]
    with pytest.raises(EmberlogError, match="has been rebuilt into another checkpoint"):
        site.app(Credit(), checkpoint=old).run(once=True)


def test_a_stream_is_restarted_after_a_failure_and_fenced_by_a_second_driver(site, tmp_path, capsys):
    broken = tmp_path / "broken"
    broken.touch()
    site.send(("1", "a", 5))
    produce(site.address, site.name, [(b"k", b"not avro")])
    create_topic(site.address, f"{site.name}-doubled")

    @F.udf("long")
    def double(amount):
        assert not Path(broken).exists(), "broken"
        return 2 * amount

    app = site.bare()
    app.write(
        app.read(site.name).select("account", double("amount").alias("n")),
        f"{site.name}-doubled",
        key="account",
        format="json",
    )
    with ThreadPoolExecutor(1) as background:
        running = background.submit(app.run)
        try:
            wait_for(
                lambda: ended(running) or "starts again in 1 s: AssertionError: broken" in capsys.readouterr().err, 200
            )
            broken.unlink()
            (message,) = wait_for(lambda: ended(running) or site.messages("doubled"), 200)
            wait_for(lambda: site.messages("dead-letters"))
        finally:
            other = Ownership(site.name, Connection(site.address))
            other.claim(other.owner(), None)
        with pytest.raises(EmberlogError, match=r"another driver .* has started, so this one is fenced"):
            running.result()
    assert (message.key(), json.loads(message.value())) == (b"a", {"account": "a", "n": 10})
    assert not app.spark.streams.active


@pytest.mark.parametrize(
    ("expression", "message"),
    [(lambda row: row["amuont"], "Wrong.check is not valid.*amuont"), (lambda row: row["amount"] > 0, "a text column")],
)
def test_a_wrong_column_validator_is_named(site, expression, message):
    class Wrong(ColumnValidator):
        check = staticmethod(expression)

    with pytest.raises(EmberlogError, match=message):
        site.app(Wrong()).run(once=True)


def test_each_bucket_has_a_spark_partition_of_its_own(spark):
    placed = spark.range(1).select(F.transform(F.lit(list(labels(37))), lambda label: F.pmod(F.hash(label), 37)))
    assert placed.first()[0] == list(range(37))
    assert labels(4) == (12, 6, 2, 0), "labels are keys in checkpoints"
