"""The order job and its plain peer behind one face, each with its broker."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql.streaming import StreamingQuery

from benchmarks import shop
from benchmarks.peers import plain_orders
from benchmarks.rig import Rig
from benchmarks.servers import Servers, wait_for
from emberlog import App
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.formats import Format
from emberlog_orders import model, schemas
from emberlog_orders.application import validate_orders
from emberlog_orders.settings import Settings
from emberlog_pipelines.planning.settings import AppSettings
from emberlog_pipelines.runtime.spark.starting import query_settings
from emberlog_registry.server import RegistryThread

OUTPUTS = (model.STATUS, model.VALIDATIONS)
_names = (f"job-{number}" for number in count())


class Job:
    """Every run begins with no state, and reads all the orders."""

    def __init__(self, rig: Rig, servers: Servers, orders: pa.StructArray) -> None:
        self._rig, self.servers, self.order_count = rig, servers, len(orders)
        for topic in (model.ORDERS, model.INVENTORY, *OUTPUTS):
            servers.create(topic, shop.PARTITIONS)
        self.schema_id = self._register(model.ORDERS, schemas.ORDER)
        shop.publish(servers, model.INVENTORY, shop.stock_records(self._register(model.INVENTORY, schemas.STOCK_EVENT)))
        shop.publish(servers, model.ORDERS, shop.order_records(orders, self.schema_id))

    def _register(self, topic: str, schema: object) -> int:
        return 1

    def run(self, spark: SparkSession, *, once: bool) -> None:
        raise NotImplementedError

    def seconds(self, spark: SparkSession) -> float:
        """From the start of the query to its end."""
        started = time.perf_counter()
        self.run(spark, once=True)
        return time.perf_counter() - started

    def checksum(self, spark: SparkSession, count: int, first: int) -> int:
        """Of the verdicts and statuses of the `first` orders, once there are as many as `count` orders should have."""
        where = {"kafka.bootstrap.servers": self.servers.bootstrap, "subscribe": ",".join(OUTPUTS)}
        records = spark.read.format("emberlog").load(**where)
        crc = "crc32(concat(topic::binary, key, substring(value, 6)))"
        totals = "count(key)", f"sum({crc}) filter (where substring(key::string, 7)::long < {first})"
        written, checksum = records.selectExpr(*totals).collect()[0]
        assert written == count * (len(plain_orders.CHECKS) + 1), f"{written} records were written for {count} orders"
        return checksum

    def clear_output(self) -> None:
        self.servers.delete(*OUTPUTS)
        for topic in OUTPUTS:
            self.servers.create(topic, shop.PARTITIONS)


class EmberlogJob(Job):
    def __init__(self, rig: Rig, servers: Servers, registry_url: str, orders: pa.StructArray) -> None:
        self._registry_url = registry_url
        super().__init__(rig, servers, orders)

    def _register(self, topic: str, schema: object) -> int:
        return Format("avro", schema).register(topic, Connection(registry_url=self._registry_url)).schema_id

    def run(self, spark: SparkSession, *, once: bool) -> None:
        where = {"bootstrap_servers": self.servers.bootstrap, "registry_url": self._registry_url}
        app = App(next(_names), spark=spark, checkpoint=self._rig.new_folder(), **where)
        validate_orders(app, Settings()).run(once=once, quiet=True)


class PlainJob(Job):
    def run(self, spark: SparkSession, *, once: bool) -> None:
        writer = plain_orders.job(spark, self.servers.bootstrap, AppSettings().max_offsets_per_trigger)
        checkpoint = str(self._rig.new_folder())
        with query_settings(spark, checkpoint, spark.sparkContext.defaultParallelism):
            query = (writer.trigger(availableNow=True) if once else writer).start(checkpointLocation=checkpoint)
        query.awaitTermination()


@contextmanager
def emberlog_job(rig: Rig, orders: pa.StructArray) -> Iterator[Job]:
    with rig.emberlog() as servers, RegistryThread(Connection(servers.bootstrap)) as registry:
        yield EmberlogJob(rig, servers, registry.url, orders)


@contextmanager
def plain_job(rig: Rig, orders: pa.StructArray) -> Iterator[Job]:
    with rig.kafka() as servers:
        yield PlainJob(rig, servers, orders)


@contextmanager
def in_background(spark: SparkSession, run: Callable[[], None]) -> Iterator[Callable[[], None]]:
    """Starts one query, and stops it at the end. Gives a function that raises if it has ended before."""
    others = {query.id for query in spark.streams.active}

    def own_query() -> StreamingQuery | None:
        check()
        return next((query for query in spark.streams.active if query.id not in others), None)

    def check() -> None:
        if job.done():
            raise RuntimeError(f"the job has ended: {job.exception()}")

    with ThreadPoolExecutor(1) as background:
        job = background.submit(run)
        query = wait_for(own_query, "the query to start", pause=0.2)
        try:
            yield check
        finally:
            query.stop()
