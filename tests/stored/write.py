"""`python -m tests.stored.write` adds this version's archive: a data directory, `data`, and its `backup`."""

import json
from contextlib import closing
from unittest.mock import patch

import httpx
from confluent_kafka import Producer

import emberlog
from emberlog_common.kafka.connection import Connection
from emberlog_orders.model import MAIN_WAREHOUSE, StockEvent
from emberlog_orders.publishing import publish_orders, publish_stock
from emberlog_orders.service.running import orders_service
from emberlog_orders.view.log import LogClient
from emberlog_registry.client import RegistryClient
from emberlog_registry.server import RegistryThread
from tests.stored import contents
from tests.stored.contents import order
from tests.stored.packing import new_archive
from tests.support.commands import Commands
from tests.support.confluent import consume, create_topic, produce
from tests.support.secured import SecuredBroker
from tests.support.waiting import wait_for


def run_order_job(data, scratch):
    """Leaves one A in stock, the only B held, and 1500 in Ann's session."""
    spark = emberlog.session("stored", log=scratch / "spark.log")
    with emberlog.LocalStack(data) as stack:
        app = contents.order_job(data, stack.bootstrap_servers, stack.registry_url, spark)
        app.prepare()
        publish_stock(app, [StockEvent(sku, MAIN_WAREHOUSE, "COUNT", sku, n) for sku, n in {"A": 2, "B": 1}.items()])
        publish_orders(app, [order("1", "ann", 0, "A", 1500, contents.EMAIL), order("2", "bob", 1, "B")])
        with patch("socket.gethostname", return_value="localhost"):  # a job logs where it runs
            app.run(once=True, quiet=True)


def write_records(address):
    create_topic(address, "codecs", {"max.message.bytes": "54321"})
    for codec in contents.CODECS:
        produce(address, "codecs", [(codec, contents.compressible(codec))], {"compression.type": codec})
    Commands(address).run("group", "reset", "readers", "--topic", "codecs", "--to", 3)

    eager = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    create_topic(address, "compacted", eager)
    for second, pair in enumerate([("a", "old"), ("b", "only"), ("a", "new"), ("c", "last")], 1):
        produce(address, "compacted", [pair], timestamp=1000 * second)
    wait_for(lambda: len(consume(address, "compacted")[0]) == 3)

    create_topic(address, "transactions")
    producer = Producer({"bootstrap.servers": address, "transactional.id": "writer"})
    producer.init_transactions()
    for value, end in (("aborted", producer.abort_transaction), ("committed", producer.commit_transaction)):
        producer.begin_transaction()
        producer.produce("transactions", value)
        producer.flush()
        end()


def write_typed_records(address, registry_url):
    with RegistryClient(Connection(registry_url=registry_url)) as registry:
        for kind, schema in (("AVRO", contents.AVRO_SCHEMA), ("JSON", contents.JSON_SCHEMA)):
            registry.register(f"{kind}-value", json.dumps(schema), kind)
            create_topic(address, kind)
            Commands(address).run("produce", kind, "--encode", "--registry-url", registry_url, stdin='{"level": 7}\n')
        registry.set_compatibility("FULL", "AVRO-value")


def fill_shop(data, address, registry_url):
    with (
        closing(LogClient(address, registry_url)) as log,
        orders_service(log, contents.JOB_SETTINGS, data, emberlog.Serving(), 0) as service,
    ):
        wait_for(lambda: httpx.get(f"{service.url}/v1/orders?status=VALIDATED").json().get("total") == 2)


def write_the_rest(root, scratch):
    data = root / "data"
    unlocked = {"listeners": "PLAINTEXT://127.0.0.1:0,SSL://127.0.0.1:0", "super.users": "User:ANONYMOUS"}
    secured = SecuredBroker(scratch, {"log.dirs": data, "log.cleaner.backoff.ms": 50, **unlocked})
    with secured, RegistryThread(Connection(secured.address)) as registry:
        secured.add_user("ann")
        secured.allow("ann", "Read", topic="codecs")
        write_records(secured.address)
        write_typed_records(secured.address, registry.url)
        fill_shop(data, secured.address, registry.url)
        Commands(secured.address).run("backup", root / "backup", "--checkpoints", data / "checkpoints")


if __name__ == "__main__":
    with new_archive(contents.FOLDER, "data", "backup") as root:
        run_order_job(root / "data", root)
        write_the_rest(root, root)
