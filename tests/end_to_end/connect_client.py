"""A Spark Connect client. It has a process of its own, since PySpark then turns to Connect for good."""

import sys
from pathlib import Path

import pytest
from pyspark.sql import SparkSession

import emberlog
from emberlog.testing import Harness
from tests.support.commands import Commands
from tests.support.site import PAYMENT, kinds

remote, address, topic = sys.argv[1:]
broker = {"bootstrap.servers": address}
spark = emberlog.register(SparkSession.builder.remote(remote).getOrCreate())
assert emberlog.session(conf={"spark.sql.shuffle.partitions": "1"}) is spark


def copy():
    options = {"subscribe": topic, "startingOffsets": "earliest", "kafka.group.id": topic}
    rows = spark.readStream.format("emberlog").load(**broker, **options).select("key", "value")
    writer = rows.writeStream.format("emberlog").trigger(availableNow=True)
    writer.start(**broker, topic=f"{topic}-copy", checkpointLocation=str(Path.cwd() / "copy")).awaitTermination()


for first in (0, 3):
    rows = spark.range(first, first + 3, numPartitions=1).selectExpr("string(id % 2) AS key", "string(id) AS value")
    rows.write.format("emberlog").mode("append").save(**broker, topic=topic)
    copy()
copied = {**broker, "subscribe": f"{topic}-copy"}
assert sorted(int(row.value) for row in emberlog.read(spark, copied, "offset > 0").collect()) == [1, 2, 3, 4, 5]
assert sorted(int(row.value) for row in emberlog.table(spark, copied).collect()) == [4, 5]
group = Commands(address).json("group", "describe", topic)
assert [row["lag"] for row in group["partitions"]] == [0], group

app = emberlog.App(topic, spark=spark, bootstrap_servers=address)
app.validate(topic, id="id", validators=[kinds(topic)[1]()], into=f"{topic}-status", schema=PAYMENT)
for use in (app.run, app.start, lambda: app.read(topic)):
    with pytest.raises(emberlog.EmberlogError, match="an App can't run under Spark Connect, because"):
        use()
with pytest.raises(emberlog.EmberlogError, match="a ColumnValidator can't run under Spark Connect, because"):
    Harness(app, spark=spark).check_all([{"id": "1", "account": "a", "amount": 1}])
for command in (("state", topic, "limit", "a"), ("sql", "SELECT 1")):
    assert "can't run under Spark Connect" in Commands(address).failure(*command)
assert f"{topic}-status" not in Commands(address).run("topic", "list")
print("all was as expected")
