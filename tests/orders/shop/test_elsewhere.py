"""The services against a secured cluster, and against a search server."""

import shlex
import ssl

import httpx
import pytest

from emberlog import App
from emberlog_common.http.credentials import new_hashes, write_users
from emberlog_orders.application import NAME, validate_orders
from emberlog_orders.settings import SearchSettings, Settings
from tests.manual.pages import commands_in
from tests.support.clients import properties, secured_registry, write_properties
from tests.support.commands import Commands
from tests.support.processes import EMBERLOG, Family, run
from tests.support.secured import SecuredBroker
from tests.support.servers import opensearch
from tests.support.shop import Decider, an_order
from tests.support.waiting import free_port, wait_for


@pytest.mark.slow
def test_each_service_runs_alone_with_the_documented_rights(tmp_path, monkeypatch):
    with SecuredBroker(tmp_path / "broker") as secured, secured_registry(secured, "admin", tmp_path) as registry:
        secured.add_user("shop")
        where = {"bootstrap.servers": secured.address, "schema.registry.url": registry.url} | registry.settings
        for user in ("admin", "shop"):
            write_properties(tmp_path / user, properties(secured, user) | where)
        monkeypatch.setenv("EMBERLOG_CLIENT_CONFIG", str(tmp_path / "admin"))
        validate_orders(App(NAME), Settings()).prepare()
        serve = [*EMBERLOG, "--client-config", "shop", "orders", "serve", "--port", 0, "--only"]
        for line in commands_in("orders", "acl"):
            Commands(secured.address).run(*shlex.split(line))
        write_users(tmp_path / "callers", {"front": new_hashes("password")})
        locked = ["--tls-cert", secured.keystore("api"), "--credentials", "callers"]

        with Family([*serve, "api", *locked], tmp_path) as api, Family([*serve, "mail"], tmp_path) as mail:
            wait_for(lambda: api.output)
            url, trust = api.output.split()[1], ssl.create_default_context(cafile=secured.ca_file)
            order = an_order(email="ann@example.com")
            with httpx.Client(base_url=url, verify=trust, timeout=60) as client:
                assert client.post("/v1/orders", json=order).status_code == 401
                client.auth = ("front", "password")
                wait_for(lambda: client.post("/v1/orders", json=order).is_success)
                with Decider(secured.address, registry.url) as decider:
                    decider.decide(order["order_id"])
                assert client.get(f"/v1/orders/{order['order_id']}/validated").json()["status"] == "VALIDATED"
            wait_for(lambda: list(tmp_path.glob("emberlog-data/shop/Maildir/new/*")))
            assert "is in use" in run([*serve, "mail"], tmp_path, code=1)
            for service in (api, mail):
                service.press_ctrl_c()
                assert len(service.finish().splitlines()) == 1


@pytest.mark.slow
def test_two_instances_share_an_opensearch_index(bench, tmp_path):
    with opensearch() as server:
        settings = Settings(search=SearchSettings(f"{server.url}/orders"))
        with bench.api(tmp_path / "a", settings) as first, bench.api(tmp_path / "b", settings) as second:
            order = an_order(customer_id="kz4417", email="marguerite@example.org")
            first.post("/v1/orders", json=order)
            bench.decide(order["order_id"])
            (hit,) = second.get("/v1/orders?q=marguerite&status=VALIDATED&sku=MUG").json()["orders"]
            assert hit["order_id"] == order["order_id"]
            bench.cli.run("forget", "kz4417")
            assert first.get("/v1/orders?q=marguerite").json()["total"] == 0
            assert first.get("/v1/orders?sku=MUG").json()["total"] == 1


@pytest.mark.slow
def test_orders_go_on_while_the_search_server_is_down(bench, tmp_path):
    settings = Settings(search=SearchSettings(f"http://127.0.0.1:{free_port()}/orders"))
    (embedded := tmp_path / "shop" / "api" / "search.sqlite").parent.mkdir(parents=True)
    embedded.touch()
    with bench.api(tmp_path, settings) as api:
        assert not embedded.exists()
        assert api.post("/v1/orders", json=an_order()).status_code == 201
        assert api.get("/v1/orders?q=mug").status_code == 503
