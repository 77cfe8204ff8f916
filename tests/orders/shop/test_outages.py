import sqlite3
from contextlib import closing
from unittest.mock import Mock

import pytest
from confluent_kafka import OFFSET_INVALID
from confluent_kafka.admin import AdminClient

from emberlog import EmberlogError
from emberlog_orders import model
from emberlog_orders.service import shop
from emberlog_orders.view import follower
from emberlog_orders.view.database import Database
from emberlog_orders.view.log import LogClient
from tests.support.shop import an_order
from tests.support.waiting import wait_for


def test_with_the_log_down_a_write_is_503_and_a_read_is_marked(bench, api, monkeypatch):
    before, during = an_order(), an_order(email="ann@example.com")
    assert api.post("/v1/orders", json=before).status_code == 201
    bench.stop_broker()
    with monkeypatch.context() as patch:
        patch.setattr(shop, "WRITE_SECONDS", 0.1)
        patch.setattr(shop, "READ_SECONDS", 0.1)
        refused = api.post("/v1/orders", json=during)
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert api.post(f"/v1/orders/{before['order_id']}/cancel").status_code == 503
        assert api.get(f"/v1/orders/{during['order_id']}").status_code == 503
        known = api.get(f"/v1/orders/{before['order_id']}")
        assert (known.status_code, known.headers["emberlog-stale"]) == (200, "true")
    bench.start_broker()
    wait_for(lambda: api.post("/v1/orders", json=during).status_code in (200, 201))
    assert len(bench.logged(model.ORDERS, during["order_id"])) >= 1


@pytest.mark.slow
def test_a_view_of_another_log_is_rebuilt(bench, tmp_path, monkeypatch):
    monkeypatch.setattr(follower, "_REVIEW_SECONDS", 0.1)
    with bench.api(tmp_path) as api:
        location = api.post("/v1/orders", json=an_order(country="Lemuria")).headers["location"]
        assert api.get("/v1/orders?q=lemuria").json()["total"] == 1
        admin = AdminClient({"bootstrap.servers": bench.address})
        admin.delete_topics([model.ORDERS])[model.ORDERS].result()
        bench.app.prepare()
        wait_for(lambda: api.get(location).status_code == 404)
        wait_for(lambda: api.get("/v1/orders?q=lemuria").json().get("total") == 0)


def test_a_view_that_is_in_use_newer_or_damaged_is_refused(tmp_path):
    with closing(Database(tmp_path)), pytest.raises(EmberlogError, match="is in use"):
        Database(tmp_path)
    with closing(sqlite3.connect(tmp_path / "view.sqlite")) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(EmberlogError, match="version 2"):
        Database(tmp_path)
    (tmp_path / "view.sqlite").write_text("not a database" * 100)
    with pytest.raises(EmberlogError, match="rebuilt from the log"):
        Database(tmp_path)


def test_an_invalid_offset_from_a_moving_leader_is_asked_for_again(broker, registry, monkeypatch):
    def answering(*rounds):
        def list_offsets(wanted, **_):
            offsets = remaining.pop(0) if remaining[1:] else remaining[0]
            return {each: Mock(**{"result.return_value.offset": offsets[each.partition]}) for each in wanted}

        remaining = list(rounds)
        monkeypatch.setattr(log, "_admin", Mock(list_offsets=list_offsets))

    with closing(LogClient(broker.address, registry.url)) as log:
        answering([3, OFFSET_INVALID], [9, -1], [9, 7])
        assert log.ends([("t", 0), ("t", 1)]) == {("t", 0): 3, ("t", 1): 7}
        answering([OFFSET_INVALID])
        monkeypatch.setattr("emberlog_orders.view.log._ASK_SECONDS", 0)
        with pytest.raises(EmberlogError, match="no leader says where t-0 ends"):
            log.ends([("t", 0)])
