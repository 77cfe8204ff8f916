"""How fast framed orders reach Spark: the typed source, against Spark's own decoding function and a Python UDF."""

import io
import json
import time
from collections.abc import Callable, Iterator
from datetime import UTC
from functools import partial
from itertools import chain

import fastavro
import pyarrow as pa
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message_factory import GetMessages
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.protobuf.functions import from_protobuf

from benchmarks import shop
from benchmarks.peers import spark_kafka
from benchmarks.results import Comparison, in_turns
from benchmarks.rig import Rig
from benchmarks.servers import Servers
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.formats import Format
from emberlog_connectors.formats.codecs import plain_encoder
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
_PROTO = """syntax = "proto3";
import "google/protobuf/timestamp.proto";
message Order {
  string order_id = 1;
  optional string customer_id = 2;
  google.protobuf.Timestamp placed_at = 3;
  string warehouse = 4;
  optional string country = 5;
  optional string email = 6;
  repeated Line lines = 7;
}
message Line {
  string sku = 1;
  int64 quantity = 2;
  int64 unit_price = 3;  // in cents
}"""


def avro_scan(rig: Rig) -> Iterator[Comparison]:
    spark, schema = rig.spark(), fastavro.parse_schema(ORDER)
    udf = F.udf(
        lambda data: fastavro.schemaless_reader(io.BytesIO(data[5:]), schema), spark_type(ORDER), useArrow=False
    )
    peers = [spark_kafka.decoded(ORDER), udf("value")]
    rates, from_avro, with_udf = _rates(rig, spark, Format("avro", ORDER), shop.orders(_DISTINCT_ORDERS), peers)
    yield Comparison("Avro scan", "M orders/s", rates, from_avro, "spark-avro on Kafka", "higher", 1)
    yield Comparison("Avro scan, against a UDF", "M orders/s", rates, with_udf, "fastavro on Kafka", "higher", 10)


def protobuf_scan(rig: Rig) -> Iterator[Comparison]:
    spark, format = rig.spark(), Format("protobuf", _PROTO)
    file = format.message().file
    files = FileDescriptorSet(
        file=[FileDescriptorProto.FromString(f.serialized_pb) for f in (*file.dependencies, file)]
    )
    serialized, classes = files.SerializeToString(), {}

    def parse(data: bytes) -> tuple[object, ...]:
        if not classes:  # a message's class can't be pickled, so each task makes its own
            classes.update(GetMessages(FileDescriptorSet.FromString(serialized).file))
        order = classes["Order"].FromString(data[6:])
        customer = order.customer_id if order.HasField("customer_id") else None
        country = order.country if order.HasField("country") else None
        email = order.email if order.HasField("email") else None
        lines = [(line.sku, line.quantity, line.unit_price) for line in order.lines]
        return order.order_id, customer, order.placed_at.ToDatetime(UTC), order.warehouse, country, email, lines

    peers = [
        from_protobuf(F.expr("substring(value, 7)"), "Order", None, {"emit.default.values": "true"}, serialized),
        F.udf(parse, spark_type(format), useArrow=False)("value"),
    ]
    rows = shop.orders(_DISTINCT_ORDERS).to_pylist()
    for line in chain.from_iterable(row["lines"] for row in rows):
        line["unit_price"] = int(line["unit_price"] * 100)
    rates, built_in, with_udf = _rates(rig, spark, format, pa.array(rows, format.arrow_type()), peers)
    yield Comparison("Protobuf scan", "M orders/s", rates, built_in, "spark-protobuf on Kafka", "higher", 1)
    yield Comparison("Protobuf scan, against a UDF", "M orders/s", rates, with_udf, "protobuf on Kafka", "higher", 10)


def _rates(rig: Rig, spark: SparkSession, format: Format, some: pa.Array, peers: list[Column]) -> list[list[float]]:
    """Those of the typed source, and of the two `peers` that decode Kafka's values: Spark's function, and a UDF."""
    count = rig.size(2_000_000, quick=100_000)

    def read(source: str, servers: Servers, options: dict[str, str], value: Column, orders: int) -> DataFrame:
        ending = json.dumps({_TOPIC: dict.fromkeys(range(shop.PARTITIONS), orders // shop.PARTITIONS)})
        where = {"kafka.bootstrap.servers": servers.bootstrap, "subscribe": _TOPIC, "endingOffsets": ending}
        return spark.read.format(source).load(**where, **options).select(value.alias("value"))

    with rig.emberlog() as ours, rig.kafka() as theirs, RegistryThread(Connection(ours.bootstrap)) as registry:
        records = shop.keyed(some, plain_encoder(format.register(_TOPIC, registry.connection)).encode(some))
        for servers in (ours, theirs):
            servers.create(_TOPIC, shop.PARTITIONS)
            shop.publish(servers, _TOPIC, records * (count // _DISTINCT_ORDERS + 1))  # keys don't split evenly

        readers = [partial(read, "emberlog", ours, {"schema.registry.url": registry.url}, F.col("value"))]
        readers += [partial(read, "kafka", theirs, spark_kafka.READS, peer) for peer in peers]
        totals = {_totals(reader(count // _UDF_SHARE)) for reader in readers}
        assert len(totals) == 1, totals
        ways = [partial(_scan, *way) for way in zip(readers, (count, count, count // _UDF_SHARE), strict=True)]
        return in_turns(ways, rig.repeats, 2 * rig.warm_ups)


def _totals(orders: DataFrame) -> tuple[object, ...]:
    return tuple(orders.select("value.*").selectExpr(*_TOTALS).collect()[0])


def _scan(read: Callable[[int], DataFrame], count: int) -> float:
    started = time.perf_counter()
    assert _totals(read(count))[0] == count
    return count / (time.perf_counter() - started) / 1e6
