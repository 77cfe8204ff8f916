"""How fast framed Avro orders reach Spark: the typed source, against spark-avro's `from_avro` and a fastavro UDF."""

import io
import json
import time
from collections.abc import Callable, Iterator
from functools import partial

import fastavro
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from benchmarks import shop
from benchmarks.peers import spark_kafka
from benchmarks.results import Comparison, in_turns
from benchmarks.rig import Rig
from benchmarks.servers import Servers
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.formats import Format
from emberlog_connectors.source.rows import spark_type
from emberlog_orders.schemas import ORDER
from emberlog_registry.server import RegistryThread

_TOPIC = "orders"
_DISTINCT_ORDERS = 50_000
_UDF_SHARE = 10  # the UDF is slow, so it reads a tenth
_TOTALS = [
    "count(order_id)",
    "sum(length(customer_id) + length(warehouse) + length(country))",
    "count(email)",
    "max(placed_at)",
    "sum(size(lines))",
    "sum(lines[0].quantity * lines[0].unit_price)",
    "max(lines[0].sku)",
]


def avro_scan(rig: Rig) -> Iterator[Comparison]:
    spark, count, schema = rig.spark(), rig.size(2_000_000, quick=100_000), fastavro.parse_schema(ORDER)
    udf = F.udf(
        lambda data: fastavro.schemaless_reader(io.BytesIO(data[5:]), schema), spark_type(ORDER), useArrow=False
    )

    def read(format: str, servers: Servers, options: dict[str, str], orders: int) -> DataFrame:
        ending = json.dumps({_TOPIC: dict.fromkeys(range(shop.PARTITIONS), orders // shop.PARTITIONS)})
        where = {"kafka.bootstrap.servers": servers.bootstrap, "subscribe": _TOPIC, "endingOffsets": ending}
        return spark.read.format(format).load(**where, **options)

    with rig.emberlog() as ours, rig.kafka() as theirs, RegistryThread(Connection(ours.bootstrap)) as registry:
        schema_id = Format("avro", ORDER).register(_TOPIC, registry.connection).schema_id
        records = shop.order_records(shop.orders(_DISTINCT_ORDERS), schema_id)
        for servers in (ours, theirs):
            servers.create(_TOPIC, shop.PARTITIONS)
            shop.publish(servers, _TOPIC, records * (count // _DISTINCT_ORDERS + 1))  # keys don't split evenly

        typed = partial(read, "emberlog", ours, {"schema.registry.url": registry.url})
        framed = partial(read, "kafka", theirs, spark_kafka.READS)
        readers = (
            typed,
            lambda orders: framed(orders).select(spark_kafka.decoded(ORDER)),
            lambda orders: framed(orders).select(udf("value").alias("value")),
        )
        totals = {_totals(reader(count // _UDF_SHARE)) for reader in readers}
        assert len(totals) == 1, totals
        ways = [partial(_scan, *way) for way in zip(readers, (count, count, count // _UDF_SHARE), strict=True)]
        rates, from_avro, with_udf = in_turns(ways, rig.repeats, 2 * rig.warm_ups)
    yield Comparison("Avro scan", "M orders/s", rates, from_avro, "spark-avro on Kafka", "higher", 1)
    yield Comparison("Avro scan, against a UDF", "M orders/s", rates, with_udf, "fastavro on Kafka", "higher", 10)


def _totals(orders: DataFrame) -> tuple[object, ...]:
    return tuple(orders.select("value.*").selectExpr(*_TOTALS).collect()[0])


def _scan(read: Callable[[int], DataFrame], count: int) -> float:
    started = time.perf_counter()
    assert _totals(read(count))[0] == count
    return count / (time.perf_counter() - started) / 1e6
