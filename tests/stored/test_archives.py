"""Opens what each version wrote, and goes on from it. `write.py` adds an archive."""

import json
from contextlib import closing
from importlib.metadata import version

import httpx
import pytest
from confluent_kafka import Producer

import emberlog
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.protocol.errors import ErrorCode
from emberlog_orders import model
from emberlog_orders.publishing import follow, publish_orders, publish_stock
from emberlog_orders.service.running import orders_service
from emberlog_orders.view.log import LogClient
from emberlog_registry.client import RegistryClient
from tests.stored import contents
from tests.stored.contents import order, serving
from tests.stored.packing import archives_in, unpack
from tests.support.commands import Commands
from tests.support.confluent import consume, produce
from tests.support.requests import describe
from tests.support.secured import SecuredBroker
from tests.support.shop import an_order
from tests.support.waiting import wait_for

ARCHIVES = archives_in(contents.FOLDER)


@pytest.fixture(params=ARCHIVES)
def stored(request, tmp_path):
    unpack(ARCHIVES[request.param], tmp_path)
    return tmp_path / "data"


def restored(stored):
    Commands("127.0.0.1:0").run("restore", stored.with_name("backup"), "--data-dir", stored.with_name("restored"))
    return stored.with_name("restored")


def records(address, topic):
    return [(each.offset(), each.key(), each.value()) for each in consume(address, topic)[0]]


def check_log(address):
    cli = Commands(address)
    written = [(offset, codec.encode(), contents.compressible(codec)) for offset, codec in enumerate(contents.CODECS)]
    produce(address, "codecs", [("one", "more")])
    assert records(address, "codecs") == [*written, (5, b"one", b"more")]
    assert [each["offset"] for each in cli.json_lines("consume", "codecs", "--group", "readers", "--exit")] == [3, 4, 5]
    assert "54321" in cli.run("topic", "describe", "codecs")
    assert records(address, "compacted") == [(1, b"b", b"only"), (2, b"a", b"new"), (3, b"c", b"last")]

    producer = Producer({"bootstrap.servers": address, "transactional.id": "writer"})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce("transactions", "later")
    producer.commit_transaction()
    wait_for(lambda: [value for *_, value in records(address, "transactions")] == [b"committed", b"later"])


def check_schemas(address, registry_url):
    with RegistryClient(Connection(registry_url=registry_url)) as registry:
        for kind, schema in (("AVRO", contents.AVRO_SCHEMA), ("JSON", contents.JSON_SCHEMA)):
            assert (
                registry.register(f"{kind}-value", json.dumps(schema), kind) == registry.version(f"{kind}-value", 1).id
            )
            (record,) = Commands(address).json_lines("consume", kind, "-e", "--decode", "--registry-url", registry_url)
            assert record["value"] == {"level": 7}
        assert registry.compatibility("AVRO-value") == "FULL"
        highest = max(registry.latest(subject).id for subject in registry.subjects())
        assert registry.register("later-value", '"double"') > highest


def check_shop(data, address, registry_url):
    """The address is encrypted in the log, so a view that is built anew needs the stored key."""
    with (
        closing(LogClient(address, registry_url)) as log,
        orders_service(log, contents.JOB_SETTINGS, data, emberlog.Serving(), 0) as service,
        httpx.Client(base_url=f"{service.url}/v1", timeout=120) as api,
    ):
        api.post("/orders", json=an_order(customer_id="ann")).raise_for_status()
        wait_for(lambda: api.get("/orders?customer_id=ann").json()["total"] == 2)
        (found,) = api.get("/orders", params={"q": contents.EMAIL}).json()["orders"]
        assert (found["order_id"], found["email"], found["status"]) == ("1", contents.EMAIL, "VALIDATED")


def test_this_version_has_an_archive():
    assert version("emberlog") in ARCHIVES, "add it with: python -m tests.stored.write"


@pytest.mark.parametrize("source", ["data", "backup"])
def test_the_log_the_registry_and_the_shop_go_on(stored, source):
    data = stored if source == "data" else restored(stored)
    with serving(data) as (address, registry_url):
        check_log(address)
        check_schemas(address, registry_url)
        check_shop(data, address, registry_url)


def test_a_user_logs_in_and_has_the_same_rights(stored, tmp_path):
    with SecuredBroker(tmp_path, {"log.dirs": stored, **contents.BROKER_SETTINGS}) as broker, broker.wire("ann") as ann:
        assert describe(ann, "codecs").error_code == ErrorCode.none
        assert describe(ann, "compacted").error_code == ErrorCode.topic_authorization_failed


def test_the_order_job_goes_on_from_its_checkpoint(stored, spark):
    """The folder that it was written in is gone, as after a restore on another machine."""
    with serving(stored) as (address, registry_url):
        app = contents.order_job(stored, address, registry_url, spark)
        publish_stock(app, [model.StockEvent("cancel", model.MAIN_WAREHOUSE, "CANCELLED", order_id="2")])
        seen, over_the_limit = order("1", "ann", 0, "B"), order("3", "ann", 5, "A", 500)
        the_last, one_too_many, released = order("4", "cy", 6, "A"), order("5", "cy", 7, "A"), order("6", "cy", 8, "B")
        publish_orders(app, [seen, over_the_limit, the_last, one_too_many, released])
        app.run(once=True, quiet=True)
        failed = [(each["id"], [one["check"] for one in each["failed_checks"]]) for each in follow(app, model.STATUS)]
        assert sorted(failed) == [("1", []), ("2", []), ("3", ["fraud"]), ("4", []), ("5", ["inventory"]), ("6", [])]
        assert {each["status"] for each in follow(app, model.STATUS)} == {"VALIDATED", "FAILED"}
        (letter,) = follow(app, model.DEAD_LETTERS)
        assert "order_id 1 came before with a different body" in letter["detail"]
