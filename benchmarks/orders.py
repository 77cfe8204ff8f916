"""The order job against its release, and against the same rules in plain PySpark, Quix Streams and Kafka Streams."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path

from benchmarks import shop
from benchmarks.jobs import MARGIN, OPENING, PER_SECOND, Records, Setting, Workload, run, submitted
from benchmarks.peers.installs import RELEASE_FOLDER, ROOT, quix_python, release
from benchmarks.peers.kafka import HERE, jars, java
from benchmarks.results import FLAT, Comparison
from benchmarks.rig import Rig
from benchmarks.servers import Servers
from benchmarks.sides import Measure, compare
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.formats import Format
from emberlog_orders import model, schemas

_JOB = "jobs/order_validation.py"
_WAITS = {"release": 0.4, "pyspark": 0.45, "quix": None, "streams": None}


def orders(rig: Rig) -> Iterator[Comparison]:
    count = rig.records or rig.size(300_000, quick=2000)
    paced = PER_SECOND * (rig.size(30, quick=1) if rig.seconds is None else rig.seconds)
    work, ours = _workload(OPENING + count + 2 * paced + 2 * MARGIN), submitted(rig, ROOT / _JOB)
    rates = {"release": 2.5, "pyspark": 10, "quix": 4, "streams": None}
    measures = [
        Measure(f"Order job, {count:,} orders", "rate", "orders/s", rates),
        Measure("Order in to status out, p50", "p50", "s", _WAITS),
        Measure("Order in to status out, p99", "p99", "s", _WAITS),
        Measure("Submit to the first status", "first_status", "s", {"release": 0.6}),
        Measure("Order job, peak memory", "megabytes", "MB", {"release": 0.6}),
        Measure("Order job at 10x the orders, time", "seconds", "s", {"tenth": 11}),
        Measure("Order job at 10x the orders, memory", "megabytes", "MB", {"tenth": FLAT}),
    ]
    with ExitStack() as running:
        kafka = cache(lambda: running.enter_context(rig.kafka()))  # starts with the first peer, and stays warm
        sides = {
            "ours": ours,
            "release": submitted(rig, RELEASE_FOLDER / _JOB, released=True),
            **{peer: partial(_on_kafka, rig, kafka, peer) for peer in ("pyspark", "quix", "streams")},
        }
        ways = {name: partial(run, rig, work, side, count, paced) for name, side in sides.items()}
        ways["tenth"] = partial(run, rig, work, ours, count // 10)
        yield from compare(rig.chosen(ways), rig.repeats, measures)


def _workload(count: int) -> Workload:
    made_up = shop.orders(count)

    def encode(registry_url: str | None) -> tuple[Records, Records]:
        def schema_id(topic: str, schema: object) -> int:
            registry = Connection(registry_url=registry_url)
            return Format("avro", schema).register(topic, registry).schema_id if registry_url else 1

        stock = shop.stock_records(schema_id(model.INVENTORY, schemas.STOCK_EVENT))
        return stock, shop.order_records(made_up, schema_id(model.ORDERS, schemas.ORDER))

    ids = [id.encode() for id in made_up.field("order_id").to_pylist()]
    return Workload(model.ORDERS, model.INVENTORY, model.STATUS, model.VALIDATIONS, 3, ids, encode)


@contextmanager
def _on_kafka(rig: Rig, started_kafka: Callable[[], Servers], peer: str) -> Iterator[Setting]:
    """A peer is given the broker, a folder with the released schemas, and a name that no earlier run had."""
    folder, kafka = rig.new_folder(), started_kafka()
    folder.mkdir()
    for schema in release().glob("*/emberlog_*/schemas/*.avsc"):
        shutil.copy(schema, folder)
    kafka.delete(*(topic for topic in kafka.admin.list_topics().topics if not topic.startswith("__")))
    arguments = kafka.bootstrap, folder, f"run-{folder.name}"
    if peer == "pyspark":
        yield Setting(kafka, None, [[*_spark_submit(), HERE / "plain_orders.py", *arguments]])
    elif peer == "streams":
        yield Setting(kafka, None, [java(str(HERE / "StreamsOrders.java"), *arguments, jvm=())])
    else:
        command, cores = [quix_python(), HERE / "quix_orders.py", *arguments], range(os.cpu_count() or 1)
        yield Setting(
            kafka, None, *([[*command, core, commit_seconds] for core in cores] for commit_seconds in (1, 0.1))
        )


def _spark_submit() -> list[object]:
    class_path = ":".join(map(str, jars("spark-connector") + jars("spark-avro")))
    return [
        *(f"PYTHONPATH={ROOT}", f"PYSPARK_PYTHON={sys.executable}", "SPARK_LOCAL_IP=127.0.0.1"),
        *(Path(sys.executable).with_name("spark-submit"), "--properties-file", ROOT / "conf/spark.conf"),
        *("--driver-memory", "2g", "--conf", "spark.ui.enabled=false", "--driver-class-path", class_path),
    ]
