"""The format inside a real Spark session."""

import json
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from chispa import assert_df_equality
from pyspark import TaskContext
from pyspark.errors import PySparkException
from pyspark.sql import functions as F

import emberlog
from emberlog_connectors.source.pruning import PRUNING_OPTION
from emberlog_connectors.spark import settings
from emberlog_connectors.spark_internals.filters import pruning_for
from emberlog_registry.client import RegistryClient
from tests.support.avro import frame, record
from tests.support.commands import Commands
from tests.support.confluent import consume, produce
from tests.support.source import read
from tests.support.waiting import wait_for


def options(log, **more):
    return {"bootstrap.servers": log.address, "subscribe": log.topic, **more}


def test_rows_come_back_with_kafkas_columns(spark, log):
    columns = "key binary, value binary, headers array<struct<key:string,value:binary>>"
    written = spark.createDataFrame([(None, b"a", [("h", b"1")]), (None, None, None)], columns).coalesce(1)
    written.write.format("emberlog").mode("append").option("kafka.bootstrap.servers", log.address).save(topic=log.topic)
    back = spark.read.format("emberlog").load(**options(log, includeHeaders="true"))
    assert_df_equality(back.select(written.columns), written)
    assert back.columns == ["key", "value", "topic", "partition", "offset", "timestamp", "timestampType", "headers"]


def test_structs_are_written_and_read_as_avro(spark, log, registry):
    kind = "value struct<id:long, at:timestamp, lines:array<struct<price:decimal(9,2)>>, tags:map<string,string>>"
    order = (2**53 + 1, datetime(2024, 1, 1, tzinfo=UTC), [(Decimal("3.14"),)], {"a": None})
    written = spark.createDataFrame([(order,), ((None,) * 4,), (None,)], kind).coalesce(1)
    typed = {"bootstrap.servers": log.address, "schema.registry.url": registry.url}
    written.write.format("emberlog").mode("append").save(**typed, topic=log.topic)
    assert_df_equality(spark.read.format("emberlog").load(**typed, subscribe=log.topic).select("value"), written)


def test_versions_mix_and_an_unframed_value_is_an_error(log, registry):
    old, new = record(id="int"), record(id="long", note=("string", {"default": "none"}))
    for schema, value in ((old, {"id": 1}), (new, {"id": 2, "note": "x"})):
        id = RegistryClient(registry.connection).register(f"{log.topic}-value", json.dumps(schema))
        produce(log.address, log.topic, [(None, frame(schema, value, id))])
    typed = {**log.options, "schema_registry_url": registry.url}
    assert [row["value"] for row in read(**typed)] == [{"id": 1, "note": "none"}, {"id": 2, "note": "x"}]
    produce(log.address, log.topic, [(None, b"{}")])
    with pytest.raises(emberlog.EmberlogError, match=f"the value at offset 2 of {log.topic}-0 can't be read"):
        read(**typed)


def test_a_stream_is_copied_exactly_once(spark, log, tmp_path):
    def fail_halfway_once(batches):
        yield from batches
        if TaskContext.get().attemptNumber() == 0:
            raise RuntimeError("halfway")

    def copy(checkpoint, change=lambda rows: rows):
        reading = options(log, startingOffsets="earliest", maxOffsetsPerTrigger="10", **{"kafka.group.id": log.topic})
        rows = change(spark.readStream.format("emberlog").load(**reading).select("value"))
        writing = {
            "bootstrap.servers": log.address,
            "topic": f"{log.topic}-copy",
            "checkpointLocation": str(checkpoint),
        }
        query = rows.writeStream.format("emberlog").trigger(availableNow=True).start(**writing)
        query.awaitTermination()
        copied = [int(message.value()) for message in consume(log.address, writing["topic"])[0]]
        return [progress.numInputRows for progress in query.recentProgress], copied

    log.create().fill(25)
    assert copy(tmp_path / "first") == ([10, 10, 5], list(range(25)))
    wait_for(lambda: Commands(log.address).json("group", "describe", log.topic)["partitions"][0]["lag"] == 0)
    for name in ("2", ".2.crc"):
        (tmp_path / "first/commits" / name).unlink()
    assert copy(tmp_path / "first") == ([5], list(range(25)))
    log.trim(22)
    _, copied = copy(tmp_path / "new", lambda rows: rows.mapInArrow(fail_halfway_once, rows.schema))
    assert copied == [*range(25), 22, 23, 24]


@pytest.mark.slow
def test_a_checkpoint_of_the_kafka_connector_gives_the_offsets_to_go_on_from(spark, log, tmp_path):
    def run():
        rows = spark.readStream.format("emberlog").load(**options(log, startingOffsets="earliest"))
        query = rows.writeStream.format("noop").trigger(availableNow=True).start(checkpointLocation=str(tmp_path))
        query.awaitTermination()

    log.create()
    for _ in range(2):
        log.fill(3)
        run()
    for batch in range(2):
        planned = tmp_path / f"offsets/{batch}"
        position = json.dumps({log.topic: {"0": 3 * batch + 3}})
        planned.write_text("\n".join([*planned.read_text().splitlines()[:-1], position]))
    for checksum in tmp_path.rglob("*.crc"):
        checksum.unlink()
    for finished in (6, 3):
        with pytest.raises(PySparkException, match=f'set startingOffsets to {{"{log.topic}":{{"0":{finished}}}}}'):
            run()
        (tmp_path / "commits/1").unlink(missing_ok=True)


def test_a_failed_batch_write_leaves_nothing(spark, log):
    rows = spark.range(0, 2, 1, 2).select(F.when(F.col("id") == 0, "a").otherwise(F.raise_error("no")).alias("value"))
    with pytest.raises(PySparkException):
        rows.write.format("emberlog").mode("append").save(
            **{"bootstrap.servers": log.create().address}, topic=log.topic
        )
    log.fill(1)
    assert [row["value"] for row in wait_for(lambda: read(**log.options))] == [b"0"]


def test_filters_never_change_a_result(spark, log):
    log.create().fill(10)
    everything = spark.read.format("emberlog").load(**options(log))
    assert [everything.count(), everything.where("offset > 6").count(), everything.count()] == [10, 3, 10]
    log.fill(1)
    assert everything.count() == 11, "a loaded DataFrame sees later records"
    some = emberlog.read(spark, options(log), where="offset > 4")
    assert some.where("offset > 7").union(some).count() == 3 + 6


def test_conditions_go_to_the_indexes(spark, log):
    log.create(2).fill(6, timestamps=[1000, 2000, 5000, 3000, 4000, 6000]).fill(2, partition=1, timestamps=[1, 2])
    everything = spark.read.format("emberlog").load(**options(log))
    cases = {
        "offset between 2 and 3": "02 03",
        "3 < offset and partition = 0": "04 05",
        "offset in (1, 4, null) or (partition > 0 and value is not null)": "01 04 10 11",
        f"offset in ({', '.join(map(str, range(5, 30)))})": "05",
        "timestamp >= timestamp_millis(4000)": "02 03 04 05",
        "timestamp > timestamp_millis(7000)": "",
        "topic = 'other' or offset <= -1": "",
        f"topic in ('other', '{log.topic}') and offset < 1": "00 10",
        "offset = 1 or value is null": "00 01 02 03 04 05 10 11",
        "not (offset >= 1) and offset % 2 = 0 and timestamp < timestamp_millis(0)": "00 10",
    }

    def scanned(condition):
        regions = {PRUNING_OPTION: pruning_for(everything.where(condition)).to_json()}
        return " ".join(f"{row['partition']}{row['offset']}" for row in read(**log.options, **regions))

    assert {condition: scanned(condition) for condition in cases} == cases


def test_a_table_has_each_keys_latest_value(spark, log):
    produce(log.address, log.topic, [("a", "1"), ("b", "2"), ("a", "3"), ("b", None), (None, "4"), ("c", "")])
    table = emberlog.table(spark, options(log)).selectExpr("string(key)", "string(value)", "offset")
    assert_df_equality(table, spark.createDataFrame([("a", "3", 2), ("c", "", 5)], table.schema), ignore_row_order=True)


def test_the_commented_settings_are_the_defaults():
    lines = (Path(__file__).parents[2] / "conf/spark.conf").read_text().splitlines()
    assert dict(line.split() for line in lines if line.startswith("spark.")) == settings.EVERYWHERE
    assert dict(line.split()[1:] for line in lines if line.startswith("# spark.")) == settings.ON_ONE_MACHINE
