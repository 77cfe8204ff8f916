"""The order job's rules in plain PySpark: spark-sql-kafka, spark-avro, and `transformWithState` with state per key.

It writes the same verdicts and statuses. It does less besides: its output is at least once, its state never expires,
it has no dead letters, and it knows only the stock events that the benchmark sends.

spark-submit plain_orders.py BROKER SCHEMA_FOLDER NAME
"""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

from pyspark.sql import Column, DataFrame, Row, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.avro.functions import to_avro
from pyspark.sql.streaming import DataStreamWriter, StatefulProcessor, StatefulProcessorHandle

from benchmarks.peers import spark_kafka

CHECKS = ("details", "fraud", "inventory")
_LIMIT = Decimal(2000)
_GAP, _FUTURE = 3600 * 10**6, 24 * 3600 * 10**6  # times reach Python fastest as microseconds
_FRAME = bytes(5)
_BATCH_SIZE = 100_000
# The settings that the release gives its own stateful query.
_STREAMING = {
    "stateStore.providerClass": "org.apache.spark.sql.execution.streaming.state.RocksDBStateStoreProvider",
    "stateStore.rocksdb.changelogCheckpointing.enabled": "true",
    "stateStore.rocksdb.trackTotalNumberOfRows": "false",
    "checkpointFileManagerClass": (
        "org.apache.spark.sql.execution.streaming.checkpointing.FileSystemBasedCheckpointFileManager"
    ),
    "checkpoint.fileChecksum.enabled": "false",
}

_SCREENED = {
    "order_id": "string",
    "warehouse": "string",
    "timestamp": "long",
    "offset": "long",
    "skus": "array<string>",
    "counts": "array<long>",
    "details": "string",
    "fraud_detail": "string",
}
_JUDGED = dict.fromkeys(["order_id", "details", "fraud_detail", "inventory", "inventory_detail"], "string")
Screened, Judged = Row(*_SCREENED), Row(*_JUDGED)


class Fraud(StatefulProcessor):
    def init(self, handle: StatefulProcessorHandle) -> None:
        self._session = handle.getValueState("session", "opened long, latest long, total decimal(38, 4)")

    def handleInputRows(self, key: Any, rows: Iterator[Any], timerValues: Any) -> Iterator[Row]:
        is_guest = key[0] is None
        session = None if is_guest else self._session.get()
        for order in sorted(rows, key=lambda row: row.offset):
            placed, total = order.placed_at, order.value
            is_late = session and session[0] - placed > _GAP
            if not (is_guest or is_late or placed - order.timestamp > _FUTURE):
                if session and placed - session[1] <= _GAP:
                    total += session[2]
                    session = (session[0], max(session[1], placed), total)
                else:
                    session = (placed, placed, total)
            detail = f"the session's total is {total:.2f}, and the limit {_LIMIT}" if total >= _LIMIT else None
            carried = order.order_id, order.warehouse, order.timestamp, order.offset, order.skus, order.counts
            yield Screened(*carried, order.details, detail)
        if session:
            self._session.update(session)


class Inventory(StatefulProcessor):
    def init(self, handle: StatefulProcessorHandle) -> None:
        self._stock = handle.getMapState("stock", "sku string", "on_hand long, held long")
        self._holds = handle.getMapState("holds", "order_id string", "skus array<string>, counts array<long>")

    def handleInputRows(self, key: Any, rows: Iterator[Any], timerValues: Any) -> Iterator[Row]:
        self._touched: dict[str, list[int] | None] = {}  # so that a batch reads and writes each SKU once
        for row in sorted(rows, key=lambda row: (row.order_id is not None, row.timestamp, row.offset)):
            if row.order_id is None:
                self._touched[row.skus[0]] = [row.counts[0], (self._find(row.skus[0]) or (0, 0))[1]]
                continue
            demand: Counter[str] = Counter()
            for sku, quantity in zip(row.skus, row.counts, strict=True):
                if quantity > 0:
                    demand[sku.strip()] += quantity
            reason, detail = self._shortage(row.warehouse, demand)
            if not (reason or row.details or row.fraud_detail):
                for sku, quantity in demand.items():
                    self._touched[sku][1] += quantity
                self._holds.updateValue((row.order_id,), (list(demand), list(demand.values())))
            yield Judged(row.order_id, row.details, row.fraud_detail, reason, detail)
        for sku, stock in self._touched.items():
            if stock:
                self._stock.updateValue((sku,), tuple(stock))

    def _shortage(self, warehouse: str, demand: Counter[str]) -> tuple[str | None, str | None]:
        for sku, quantity in demand.items():
            if (stock := self._find(sku)) is None:
                return "unknown_sku", f"{warehouse} does not stock {sku!r}"
            if stock[0] - stock[1] < quantity:
                return "out_of_stock", f"{quantity} of {sku} wanted, {stock[0] - stock[1]} available"
        return None, None

    def _find(self, sku: str) -> list[int] | None:
        if sku not in self._touched:
            stored = self._stock.getValue((sku,))
            self._touched[sku] = stored and list(stored)
        return self._touched[sku]


def job(spark: SparkSession, servers: str, schemas: dict[str, Any]) -> DataStreamWriter:
    broker = {"kafka.bootstrap.servers": servers}

    def read(topic: str, schema: Any, **options: int) -> DataFrame:
        reader = spark.readStream.format("kafka").options(**broker, **spark_kafka.READS, **options)
        records = reader.load(
            subscribe=topic, startingOffsets="earliest", **{"kafka.isolation.level": "read_committed"}
        )
        return records.select(F.unix_micros("timestamp").alias("timestamp"), "offset", spark_kafka.decoded(schema))

    sales = "filter(value.lines, line -> line.quantity > 0 and line.unit_price > 0)"
    money = "decimal(38, 4)"
    value = f"aggregate({sales}, 0::{money}, (sum, line) -> (sum + line.quantity::int * line.unit_price)::{money})"
    orders = read("orders", schemas["order"], maxOffsetsPerTrigger=_BATCH_SIZE).select(
        *("value.order_id", "value.warehouse", "timestamp", "offset"),
        F.col("value.lines.sku").alias("skus"),
        F.col("value.lines.quantity").alias("counts"),
        _details(F.col("value.lines")).alias("details"),
        "value.customer_id",
        F.unix_micros("value.placed_at").alias("placed_at"),
        F.expr(value).alias("value"),
    )
    stock = read("warehouse-inventory", schemas["stock_event"]).selectExpr(
        "value.warehouse", "timestamp", "offset", "array(value.sku) skus", "array(value.quantity) counts"
    )
    judged = (
        orders.dropDuplicates(["order_id"])
        .groupBy("customer_id")
        .transformWithState(Fraud(), _ddl(_SCREENED), "append", "none")
        .unionByName(stock, allowMissingColumns=True)
        .groupBy("warehouse")
        .transformWithState(Inventory(), _ddl(_JUDGED), "append", "none")
    )
    records = judged.select(F.col("order_id").alias("key"), F.inline(_records(schemas)))
    return records.writeStream.format("kafka").options(**broker, **spark_kafka.WRITES)


def _ddl(types: dict[str, str]) -> str:
    return ", ".join(map(" ".join, types.items()))


def _details(lines: Column) -> Column:
    return (
        F.when(F.size(lines) == 0, "no_lines")
        .when(F.exists(lines, lambda line: line["sku"].rlike(r"(?U)^\s*$")), "empty_sku")
        .when(F.exists(lines, lambda line: line["quantity"] < 1), "quantity_below_one")
        .when(F.exists(lines, lambda line: line["unit_price"] < 0), "negative_price")
    )


def _records(schemas: dict[str, Any]) -> Column:
    """An order's three verdicts and its status."""
    fraud = F.when(F.col("fraud_detail").isNotNull(), "session_limit")
    answers = (
        (F.col("details"), F.lit(None).cast("string")),
        (fraud, "fraud_detail"),
        ("inventory", "inventory_detail"),
    )
    findings = [
        F.named_struct(F.lit("check"), F.lit(check), F.lit("reason"), reason, F.lit("detail"), detail)
        for check, (reason, detail) in zip(CHECKS, answers, strict=True)
    ]
    failed = F.filter(F.array(*findings), lambda found: found["reason"].isNotNull())
    none = F.array().cast("array<struct<check: string, reason: string, detail: string>>")
    status = F.when(F.size(failed) > 0, "FAILED").otherwise("VALIDATED")
    verdicts = [
        _record(
            "order-validations",
            schemas["verdict"],
            check=found["check"],
            result=F.when(found["reason"].isNull(), "PASS").otherwise("FAIL"),
            reason=found["reason"],
            detail=found["detail"],
        )
        for found in findings
    ]
    decision = {"status": status, "failed_checks": failed, "errors": none, "warnings": none}
    return F.array(*verdicts, _record("order-status", schemas["status"], **decision))


def _record(topic: str, schema: Any, **fields: Column) -> Column:
    value = F.struct(F.col("order_id").alias("id"), *(column.alias(name) for name, column in fields.items()))
    return F.struct(
        F.lit(topic).alias("topic"), F.concat(F.lit(_FRAME), to_avro(value, json.dumps(schema))).alias("value")
    )


if __name__ == "__main__":
    servers, folder, name = sys.argv[1:]
    spark = SparkSession.builder.config(
        map={f"spark.sql.streaming.{k}": v for k, v in _STREAMING.items()}
    ).getOrCreate()
    spark.conf.set("spark.sql.shuffle.partitions", spark.sparkContext.defaultParallelism)
    schemas = {file.stem: json.loads(file.read_text()) for file in Path(folder).iterdir()}
    job(spark, servers, schemas).start(checkpointLocation=name).awaitTermination()
