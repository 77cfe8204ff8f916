"""`emberlog orders serve` as its users run it."""

import json
import os
import re
import signal
import subprocess
from contextlib import contextmanager, suppress

import httpx
import pytest

from tests.manual.pages import find
from tests.support.processes import EMBERLOG, Family, run
from tests.support.shop import MailServer, an_order, files_with
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

FREE_PORTS = ["--port", 0, "--broker-port", 0, "--registry-port", 0]


class Served:
    def __init__(self, family):
        self.family = family
        self.url = wait_for(lambda: self.said("Orders"), 120)[0]

    def said(self, name):
        assert self.family.process.poll() is None, self.family.output
        return re.findall(rf"^{name} +(\S+)", self.family.output, re.MULTILINE)

    def kill(self, name):
        pids = wait_for(lambda: re.findall(rf"^{name} .*process (\d+)", self.family.output, re.MULTILINE), 120)
        os.kill(int(pids[-1]), signal.SIGKILL)

    def ask(self, method, path, body=None):
        """As a client should: again, until there is an answer."""

        def attempt():
            with suppress(httpx.TransportError):
                answer = httpx.request(method, self.url + path, json=body, timeout=200)
                assert answer.is_success or answer.status_code == 503, answer.text
                return answer.status_code in (200, 201) and answer.json()

        return wait_for(attempt, 200)

    def place(self, id, **fields):
        self.ask(
            "POST", "/v1/orders", an_order(order_id=id, customer_id=f"c-{id}", email=f"{id}@example.com", **fields)
        )

    def decision(self, id):
        return self.ask("GET", f"/v1/orders/{id}/validated")["decision"]


@contextmanager
def served(folder):
    with Family([*EMBERLOG, "orders", "serve", "--settings", "shop.toml", *FREE_PORTS], folder) as family:
        yield Served(family)


def follow_the_manual(url):
    script = find("orders", "curl").text
    script = script.replace("localhost:8000", url).replace("curl ", r"curl -sS --noproxy '*' -w '\n' ")
    printed = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, check=True).stdout
    _, placed, decided, shipped, found, stock = map(json.loads, printed.splitlines())
    assert [each["status"] for each in (decided, shipped, *found["orders"])] == ["VALIDATED", "SHIPPED", "SHIPPED"]
    assert (placed["order_id"], stock["on_hand"], stock["held"]) == ("A-1", 8, 0)


def test_orders_get_their_status_email_and_search_hit_through_kills(tmp_path):
    expected = {"mail": "VALIDATED", "orders": "VALIDATED", "dear": "FAILED", "all": "VALIDATED", "late": "FAILED"}
    with MailServer() as smtp:
        (tmp_path / "shop.toml").write_text(f'[mail]\nhost = "127.0.0.1"\nport = {smtp.port}\n')
        with served(tmp_path) as shop:
            follow_the_manual(shop.url)
            shop.place("mail", quantity=2)
            shop.kill("Mail")
            shop.place("orders", quantity=2)
            shop.kill("Orders")
            assert shop.decision("orders") == "VALIDATED"
            shop.place("dear", price="2000")
            shop.kill("Validation")
            assert shop.decision("dear") == "FAILED"
            shop.place("all", quantity=4)
            shop.family.process.kill()  # and with it the broker and the registry
            wait_for(lambda: not shop.family.members())

        with served(tmp_path) as shop:
            shop.place("late")
            assert {id: shop.decision(id) for id in expected} == expected
            assert shop.ask("GET", "/v1/stock/MUG") == {
                "warehouse": "main",
                "sku": "MUG",
                "on_hand": 8,
                "held": 8,
                "available": 0,
            }
            for id, status in expected.items():
                (hit,) = shop.ask("GET", f"/v1/orders?q={id}@example.com")["orders"]
                assert (hit["order_id"], hit["status"]) == (id, status)
                messages = wait_for(lambda id=id: smtp.to(f"{id}@example.com"))
                assert len({message["Message-ID"] for message in messages}) == 1  # a kill may repeat it
                assert ("is confirmed" in messages[0]["Subject"]) == (status == "VALIDATED")
            assert len(smtp.to("late@example.com")) == 1

            run([*EMBERLOG, "forget", "c-dear", "-b", shop.said("Broker")[0]], tmp_path)
            assert shop.ask("GET", "/v1/orders?customer_id=c-dear")["total"] == 0
            wait_for(lambda: not files_with(tmp_path / "emberlog-data", "dear@example", "dear example"))
            shop.family.press_ctrl_c()
            assert "Traceback" not in shop.family.finish()
            wait_for(lambda: not shop.family.members())
