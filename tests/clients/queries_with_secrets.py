"""Run by test_on_spark.py: queries with secrets in their options, then the order job. Prints whatever Spark shows."""

import json
import re
import runpy
import sys
from pathlib import Path

import emberlog
from emberlog_connectors.spark.failures import root_cause

folder, job = Path(sys.argv[1]), sys.argv[2]
options = json.loads((folder / "options.json").read_text())
conf = {
    "spark.master": "local[2]",
    "spark.driver.defaultJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "spark.sql.warehouse.dir": str(folder / "shown/warehouse"),
    "spark.eventLog.enabled": "true",
    "spark.eventLog.compress": "false",
    "spark.eventLog.dir": str(folder / "shown"),
    # As on another machine: a worker that looked for the file would fail.
    "spark.executorEnv.EMBERLOG_CLIENT_CONFIG": str(folder / "not-on-this-machine"),
}
spark = emberlog.session(conf=conf, log=folder / "shown/spark.log")
spark.sparkContext.setLogLevel("INFO")


def named(failure):
    return re.findall(r"(\w+Error): ", str(failure))[-1], root_cause(failure).message


def explain(rows):
    for mode in ("simple", "extended", "codegen", "cost", "formatted"):
        rows.explain(mode=mode)


source = options | {"subscribe": "plain", "value.format": "string"}
stream = spark.readStream.format("emberlog").options(**source, startingOffsets="earliest", **{"kafka.group.id": "g"})
rows = stream.load().selectExpr("struct(value AS word) AS value")
explain(rows)
writer = rows.writeStream.format("emberlog").options(**options, topic="copy").trigger(availableNow=True)
query = writer.start(checkpointLocation=str(folder / "shown/checkpoint"))
query.awaitTermination()
query.explain(True)
print([progress.json for progress in query.recentProgress], query.status)

copied = spark.read.format("emberlog").options(**options, subscribe="copy").load()
copied.createOrReplaceTempView("seen")
explain(spark.table("seen"))
print(spark.sql("DESCRIBE EXTENDED seen").collect())
print("copied:", [row.word for row in spark.sql("SELECT value.word FROM seen").collect()])
try:
    copied.select("value").write.format("emberlog").options(**options, topic="forbidden").mode("append").save()
except Exception as failure:
    print(failure, "\nin one line:", *named(failure))

try:
    spark.catalog.createTable("kept", source="emberlog", subscribe="copy", clientConfig="")
except Exception as failure:
    print("a table:", *named(failure))

sys.argv = [job, "--checkpoint", str(folder / "shown/orders"), "--once"]
runpy.run_path(job, run_name="__main__")
