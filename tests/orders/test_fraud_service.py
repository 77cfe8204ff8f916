"""Fraud as a process of its own must give the verdicts of the built-in rule."""

import random
import runpy
import sys
from dataclasses import asdict
from datetime import UTC, datetime, timedelta

import pytest

from emberlog import App
from emberlog.testing import Harness
from emberlog_orders import model, schemas
from emberlog_orders.application import NAME, validate_orders
from emberlog_orders.fraud import AskedFraud, Fraud
from emberlog_orders.generator import Shop, generate
from emberlog_orders.publishing import follow, publish_orders, publish_stock
from emberlog_orders.settings import Settings
from tests.manual.pages import find
from tests.manual.reader import lines_of
from tests.support.confluent import consume
from tests.support.processes import ROOT, Family, run
from tests.support.shop import Bench, an_order
from tests.support.waiting import wait_for

SERVICE = ROOT / "jobs/fraud_service.py"
NOW = datetime(2024, 1, 1, tzinfo=UTC)


def test_the_service_keeps_the_sessions_of_the_built_in_rule():
    assert "emberlog" not in SERVICE.read_text()
    answer, sessions, rng, shop = runpy.run_path(str(SERVICE))["answer"], {}, random.Random(1), Shop(1, customers=3)
    # Some are late, some are from the future, and some are exactly a gap apart.
    minutes = [4 * number + rng.choice([0] * 8 + [-60, -200, 60, 2000]) for number in range(300)]
    orders = [asdict(shop.order(NOW + timedelta(minutes=each // 10 * 10))) for each in minutes]
    own, asking = (
        Harness([kind(Settings())], schema=schemas.ORDER, id="order_id", now=NOW) for kind in (Fraud, AskedFraud)
    )
    assert {each.status for each in asking.check_all(orders)} == {"PENDING"}
    for order, expected in zip(orders, outcomes := own.check_all(orders), strict=True):
        asking.send("fraud-answers", answer(order, NOW, sessions))
        found = asking.outcome(order["order_id"])
        assert (found, found.details) == (expected, expected.details)
    assert {each.status for each in outcomes} == {"VALIDATED", "FAILED"}


@pytest.mark.slow
def test_an_order_is_pending_in_the_shop_until_the_service_answers(spark, tmp_path):
    create, _, start = lines_of(find("orders", "emberlog topic create").text)
    with Bench(tmp_path / "log") as bench, bench.api(tmp_path / "api") as api:
        servers = {"bootstrap_servers": bench.address, "registry_url": bench.app.registry_url}
        service = [
            sys.executable,
            ROOT / start[1],
            *(f"--{name.replace('_', '-')}={at}" for name, at in servers.items()),
        ]
        assert "with one partition" in run(service, tmp_path, code=1)
        bench.cli.run(*create[1:])

        def judge():
            app = App(NAME, spark=spark, checkpoint=tmp_path / "job", buckets=1, **servers)
            validate_orders(app, Settings(), fraud_service=True).run(once=True, quiet=True)

        orders, stock = generate(400, seed=1)
        publish_stock(bench.app, stock)
        publish_orders(bench.app, orders)
        path = api.post("/v1/orders", json=an_order("SKU-001", order_id="mine")).headers["location"]
        judge()
        assert ("mine", "fraud") in [(each["id"], each["check"]) for each in bench.cli.json("waiting", NAME)]
        waited = api.get(f"{path}/validated", params={"timeout": 0.1})
        assert (waited.status_code, waited.json()["status"]) == (202, "PENDING")
        assert api.post(f"{path}/ship").status_code == 409

        for count in (401, 802):  # a service that starts again answers again
            with Family(service, tmp_path):
                wait_for(lambda count=count: len(consume(bench.address, "fraud-answers")[0]) == count)
        judge()
        assert api.get(path).json()["status"] == "VALIDATED"

        own = Harness([Fraud(Settings())], schema=schemas.ORDER, id="order_id").check_all(map(asdict, orders))
        statuses = list(follow(bench.app, model.STATUS))
        failed = {each["id"]: {one["check"]: one["detail"] for one in each["failed_checks"]} for each in statuses}
        assert len(statuses) == len(failed) == 401
        assert [failed[each.id].get("fraud") for each in own] == [each.details.get("fraud") for each in own]
        assert {check for checks in failed.values() for check in checks} == {"details", "fraud", "inventory"}
