"""The manual's Spark snippets and queries. A stream ends once it has caught up, in place of at Ctrl-C."""

import pytest
from pyspark.sql.streaming import DataStreamWriter

from emberlog import App
from tests.support.avro import record

VIEW = record("View", page="string", at={"type": "long", "logicalType": "timestamp-micros"})
VIEWS = [{"page": "/", "at": f"2024-06-01T12:{time}Z"} for time in ("00:05", "00:55", "30:00")]


@pytest.fixture(autouse=True)
def catching_up(spark, monkeypatch):
    start, run = DataStreamWriter.start, App.run
    monkeypatch.setattr(
        DataStreamWriter, "start", lambda self, **given: start(self.trigger(availableNow=True), **given)
    )
    monkeypatch.setattr(App, "run", lambda self: run(self, once=True))


def test_copying_and_skipping(blocks, reader, folder):
    reader.run("produce", "orders", "--key", "a", stdin="old\nnew\n")
    # A relative checkpoint would count from the folder that the shared JVM started in.
    made = reader.python("".join(blocks).replace('"checkpoints/', f'"{folder}/checkpoints/'))
    assert reader.run("consume", "orders-copy", "--exit") == "old\nnew\n"
    assert (made["recent"].count(), [row.value for row in made["latest"].collect()]) == (2, [b"new"])


def test_typed_columns(blocks, reader, spark):
    reader.register("orders", record("Order", order_id="string", lines={"type": "array", "items": "long"}))
    reader.run("produce", "stock", "--key", "main", stdin="MUG,3\n")
    made = reader.python("".join(blocks), spark=spark)
    assert made["lines"].dtypes == [("order_id", "string"), ("lines", "array<bigint>")]
    assert [(row.key, *row.value) for row in made["stock"].collect()] == [("main", "MUG", 3)]


def test_a_query(blocks, reader):
    reader.fill("order-status", record("Status", status="string"), [{"status": "FAILED"}] * 2)
    assert reader.shell(*blocks)[0].split()[-2:] == ["FAILED", "2"]


def test_a_watermark(blocks, reader):
    reader.fill("page-views", VIEW, VIEWS)
    reader.shell(*blocks)
    assert [(each["minute"][:16], each["views"]) for each in reader.values("view-counts")] == [("2024-06-01T12:00", 2)]


def test_a_stream_job(blocks, reader):
    reader.fill("page-views", VIEW, VIEWS)
    reader.python(*blocks)
    assert [(each["page"], each["count"]) for each in reader.values("views-per-minute")] == [("/", 2)]


def test_an_app_in_the_background(blocks, reader):
    reader.register("orders", record("Order", id="string", paid="boolean"))
    assert reader.python(*blocks)["job"].status == "stopped"
