import asyncio
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from urllib.parse import quote

import httpx
import pytest

from emberlog_orders import model, schemas
from emberlog_orders.view.log import LogUnavailableError
from tests.support.shop import an_order, new_name
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def other(bench, tmp_path_factory):
    with bench.api(tmp_path_factory.mktemp("other")) as client:
        yield client


def place(api, **fields):
    order = an_order(**fields)
    answer = api.post("/v1/orders", json=order)
    assert answer.status_code == 201, answer.text
    return order["order_id"]


def at_once(*calls):
    with ThreadPoolExecutor(len(calls)) as threads:
        return list(threads.map(lambda call: call[0].post(call[1], json=call[2]), calls))


def test_an_order_is_in_the_log_once_with_its_address_encrypted(bench, api, other):
    order = an_order(customer_id=17850, email="ann@example.com")
    first = api.post("/v1/orders", json=order)
    assert (first.status_code, first.json()["status"], first.json()["customer_id"]) == (201, "PENDING", "17850")
    assert first.json()["lines"] == [{"sku": "MUG", "quantity": 1, "unit_price": "2.5500"}]
    assert other.get(first.headers["location"]).json() == first.json()

    again = other.post("/v1/orders", json=order)  # at a later time, which the order does not take
    assert (again.status_code, again.json()) == (200, first.json())
    changed = other.post("/v1/orders", json=order | {"country": "France", "placed_at": "2020-01-01T00:00:00Z"})
    assert changed.status_code == 409
    assert changed.json()["message"].endswith("it differs in placed_at, country")
    (logged,) = bench.logged(model.ORDERS, order["order_id"])
    assert logged["email"].startswith("emberlog:1:")


def test_of_different_orders_under_one_id_only_one_gets_in(bench, api, other):
    ids = [new_name() for _ in range(4)]
    calls = [
        (instance, "/v1/orders", an_order(order_id=id, customer_id=f"c{number}"))
        for id in ids
        for number, instance in enumerate([api, other, api, other])
    ]
    answers = at_once(*calls)
    logged = bench.logged(model.ORDERS, *ids)
    for index, id in enumerate(ids):
        own = answers[4 * index : 4 * index + 4]
        assert sorted(answer.status_code for answer in own) == [201, 409, 409, 409]
        (winner,) = (answer.json()["customer_id"] for answer in own if answer.status_code == 201)
        assert {instance.get(f"/v1/orders/{id}").json()["customer_id"] for instance in (api, other)} == {winner}
        assert {order["customer_id"] for order in logged if order["order_id"] == id} == {winner}


def test_an_order_that_was_only_claimed_is_finished_by_the_next_request(bench, api, other, monkeypatch):
    order, write = an_order(customer_id="first"), bench.log.write
    monkeypatch.setattr("emberlog_orders.service.shop._WINNER_SECONDS", 0.05)

    def write_claims_only(topic, *rest):
        if topic != model.CLAIMS:
            raise LogUnavailableError("cut off")
        return write(topic, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(bench.log, "write", write_claims_only)
        assert api.post("/v1/orders", json=order).status_code == 503
    assert other.post("/v1/orders", json=order | {"customer_id": "second"}).status_code == 409
    assert api.post("/v1/orders", json=order).status_code == 200
    assert [each["customer_id"] for each in bench.logged(model.ORDERS, order["order_id"])] == ["first"]


@pytest.mark.parametrize("id", ["a/b", "x/validated", "50%2F ?#&+", "Ünï-注文-🛒", "e\u0301", " a ", "../up", "'; --"])
def test_any_printable_id_has_a_url(api, id):
    answer = api.post("/v1/orders", json=an_order(order_id=id))
    assert answer.headers["location"] == f"/v1/orders/{quote(id, safe='')}"
    assert api.post(answer.headers["location"] + "/cancel").json()["order_id"] == id


def _line(**fields):
    values = {"sku": '"A"', "quantity": "1", "unit_price": "1"} | fields
    return '{"order_id": "bad", "lines": [{' + ", ".join(f'"{name}": {text}' for name, text in values.items()) + "}]}"


def _order(**fields):
    return json.dumps(an_order(**{"order_id": "bad"} | fields))


BAD_BODIES = [
    ('{"order_id": ', 400, "not JSON.*column 14"),
    (b'{"order_id": "\xff"}', 400, "not JSON"),
    ("[" * 100_000, 400, "nested too deeply"),
    ('{"order_id": "a", "order_id": "b"}', 400, "'order_id' twice"),
    (_line(quantity="9" * 5000), 400, "too many digits"),
    (_line(unit_price="1e99999999999999999999"), 400, "too many digits"),
    (" " * 600_000, 413, "524,288 bytes"),
    ("", 422, "body"),
    ("[]", 422, "body"),
    ("{}", 422, "order_id: .*; lines: "),
    *(
        (_line(unit_price=text), 422, r"lines\[0\].unit_price")
        for text in ["NaN", '"NaN"', "-Infinity", "true", "null", '"2_55"', '""']
    ),
    *((_line(unit_price=text), 422, "unit_price: .*14 digits") for text in ["1e999999999", "0.00001", "1e-9999999"]),
    *((_line(quantity=text), 422, r"lines\[0\].quantity") for text in ["1.5", '"1"', "true", "NaN", str(2**63)]),
    (_order(status="VALIDATED"), 422, "status .*can't set it"),
    (_order(colour="red"), 422, "colour: there is no such field"),
    (_order(**{"\ud800": 1}), 422, "body"),
    *((_order(order_id=id), 422, "order_id") for id in ["", "..", "a\0", "\ud800", "x" * 201, "🛒" * 200, None, 1.5]),
    *((_order(placed_at=at), 422, "placed_at") for at in [1700000000, "1700000000", "0001-01-01T00:00+01:00", "now"]),
    *((_order(email=text), 422, "email") for text in ["ann", "a@b.c\nBcc: d@e.f", "a@b.c, d@e.f", "=?x?q?a?=@b.c"]),
]


@pytest.mark.parametrize(("body", "code", "named"), BAD_BODIES, ids=range(len(BAD_BODIES)))
def test_a_bad_body_is_refused_by_name(api, body, code, named):
    answer = api.post("/v1/orders", content=body, headers={"content-type": "application/json"})
    assert (answer.status_code, answer.json()["error_code"]) == (code, code), answer.text
    assert re.search(named, answer.json()["message"])


@pytest.mark.parametrize(
    ("path", "code", "named"),
    [
        ("/v1/orders/nobody", 404, "no order 'nobody'"),
        ("/v1/orders/nobody/validated", 404, "no order 'nobody'"),
        ("/v1/orders/%ff", 422, "id: .*UTF-8"),
        ("/v1/orders/a/validated?timeout=nan", 422, "timeout"),
        ("/v1/orders/a/validated?timeout=301", 422, "timeout.*300"),
        ("/v1/orders?customer=7", 422, "customer: .*customer_id"),
        ("/v1/orders?status=LOST", 422, "status"),
        ("/v1/orders?offset=99999", 422, "offset.*10,000"),
        ("/v1/stock/nothing", 404, "does not stock 'nothing'"),
    ],
)
def test_a_bad_url_is_refused_by_name(api, path, code, named):
    answer = api.get(path)
    assert answer.status_code == code
    assert re.search(named, answer.json()["message"])


def test_a_form_is_not_taken_for_json(api):
    assert api.post("/v1/orders", data={"order_id": "1"}).status_code == 415


def test_a_price_is_never_a_float(api):
    body = _line(unit_price="99999999999999.9999").replace("bad", new_name())
    answer = api.post("/v1/orders", content=body, headers={"content-type": "application/json"})
    assert answer.json()["lines"][0]["unit_price"] == "99999999999999.9999"


def test_waiters_need_no_threads_and_all_hear_the_decision(bench, api):
    id, count = place(api), 300
    assert api.get(f"/v1/orders/{id}/validated?timeout=0.05").status_code == 202
    threads = threading.active_count()

    async def wait():
        reader, writer = await asyncio.open_connection(api.base_url.host, api.base_url.port)
        writer.write(f"GET /v1/orders/{id}/validated?timeout=200 HTTP/1.0\r\nHost: localhost\r\n\r\n".encode())
        answer = await reader.read()
        writer.close()
        return answer

    async def wait_all():
        waiters = [asyncio.create_task(wait()) for _ in range(count)]
        await asyncio.to_thread(wait_for, lambda: api.shop.watch.count_waiters() == count)
        assert threading.active_count() < threads + 10
        bench.decide(id, "FAILED")
        return await asyncio.gather(*waiters)

    answers = asyncio.run(wait_all())
    assert all(b" 200 " in answer[:15] and b'"reason":"out_of_stock"' in answer for answer in answers)
    assert api.shop.watch.count_waiters() == 0


@pytest.mark.parametrize(
    ("decision", "steps"),
    [
        (None, "ship:409 cancel:200 cancel:200 ship:409"),
        ("ERROR", "ship:409 cancel:200"),
        ("FAILED", "ship:409 cancel:409"),
        ("VALIDATED", "ship:200 ship:200 cancel:409"),
        ("VALIDATED", "cancel:200 cancel:200 ship:409"),
    ],
)
def test_shipping_and_cancelling(bench, api, decision, steps):
    id = place(api)
    if decision:
        bench.decide(id, decision)
    verbs = re.findall("[a-z]+", steps)
    assert " ".join(f"{verb}:{api.post(f'/v1/orders/{id}/{verb}').status_code}" for verb in verbs) == steps
    assert len(bench.logged(model.INVENTORY, id)) == ("200" in steps)


def test_an_order_is_not_both_shipped_and_cancelled(bench, api, other):
    for _ in range(3):
        bench.decide(id := place(api))
        answers = at_once((api, f"/v1/orders/{id}/ship", None), (other, f"/v1/orders/{id}/cancel", None))
        assert sorted(answer.status_code for answer in answers) == [200, 409]


def test_stock_follows_counts_deliveries_and_orders(bench, api, other):
    sku = new_name("A/")
    count, delivery = ({"event_id": new_name(), "sku": sku, "quantity": quantity} for quantity in (10, 5))

    def level():
        stock = other.get(f"/v1/stock/{quote(sku, safe='')}").json()
        return stock["on_hand"], stock["held"], stock["available"]

    assert api.post("/v1/stock/counts", json=count).status_code == 201
    assert [each.post("/v1/stock/deliveries", json=delivery).status_code for each in (api, other)] == [201, 200]
    assert other.post("/v1/stock/counts", json=count).status_code == 200
    assert other.post("/v1/stock/counts", json=count | {"warehouse": "north"}).status_code == 409
    assert api.post("/v1/stock/counts", json=count | {"quantity": -1}).status_code == 422
    assert level() == (15, 0, 15)
    shipped, cancelled = place(api, sku=sku, quantity=2), place(api, sku=sku, quantity=3)
    bench.decide(shipped)
    bench.decide(cancelled)
    assert level() == (15, 5, 10)
    api.post(f"/v1/orders/{shipped}/ship")
    api.post(f"/v1/orders/{cancelled}/cancel")
    assert level() == (13, 0, 13)


def test_search_by_text_fields_and_time(bench, api, other):
    customer, sku = new_name("c"), new_name("S")
    old = place(api, customer_id=customer, country="Côte d'Ivoire", placed_at="2020-01-01T10:00:00+02:00")
    new = place(api, customer_id=customer, sku=sku, email="zed@example.org", placed_at="2021-01-01")
    bench.decide(new, "FAILED")

    def found(**query):
        return [order["order_id"] for order in other.get("/v1/orders", params=query).json()["orders"]]

    assert found(q=customer) == found(customer_id=customer) == [new, old]
    assert found(q="cote IVOIRE") == found(customer_id=customer, status="PENDING") == [old]
    assert found(q="zed@example.org") == found(sku=sku) == found(q=f"{customer} failed") == [new]
    assert found(q=customer, since="2020-01-01T08:00:00Z", until="2021-01-01") == [old]
    assert found(q=customer, since="2020-01-01T09:00:00 01:00", until="2020-01-01 09:00") == [old]  # a bare +
    assert found(q=customer, limit=1, offset=1) == [old]
    assert found(q='" OR * NEAR(') == []


def test_the_openapi_page_needs_no_other_site(api):
    page = api.get("/", follow_redirects=True).text
    links = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert len(links) == 3
    assert all(link.startswith("/") and api.head(link).status_code == 200 for link in links)
    assert "/v1/orders/{id}/validated" in api.get("/openapi.json").json()["paths"]


def test_a_rebuilt_view_agrees_and_passes_over_bad_records(bench, api, tmp_path):
    record = {"order_id": new_name(), "placed_at": datetime.now(UTC), "lines": []}
    for value in (
        b"not avro",
        b"\0\0\0\x7f\x7f unknown schema",
        bench.framed(model.ORDERS, schemas.ORDER, record)[:-3],
        bench.framed(model.ORDERS, schemas.ORDER, record | {"order_id": "damaged", "email": "emberlog:1:?"}),
        bench.framed(model.ORDERS, schemas.ORDER, record | {"country": "first"}),
        bench.framed(model.ORDERS, schemas.ORDER, record | {"country": "second"}),
    ):
        bench.log.write(model.ORDERS, b"key", value).result()
    with bench.api(tmp_path) as rebuilt:
        assert rebuilt.get(f"/v1/orders/{record['order_id']}").json()["country"] == "first"
        assert rebuilt.get("/v1/orders/damaged").status_code == 404
        assert rebuilt.get("/v1/orders?limit=1000").json() == api.get("/v1/orders?limit=1000").json()
        assert rebuilt.get("/ready").status_code == 200
    for file in tmp_path.rglob("search.sqlite*"):
        file.unlink()
    with bench.api(tmp_path) as reindexed:
        wait_for(lambda: reindexed.get("/v1/orders?limit=0").json() == api.get("/v1/orders?limit=0").json())


def test_a_sku_may_be_a_number_as_an_id_may(api):
    assert api.post("/v1/stock/counts", json={"event_id": 1, "sku": 22423, "quantity": 5}).json()["sku"] == "22423"
    assert api.post("/v1/orders", json=an_order(sku=22423, price=2.55)).json()["lines"][0]["sku"] == "22423"


def test_an_optional_field_that_is_blank_is_left_out(api):
    order = an_order()
    first = api.post("/v1/orders", json=order | {"customer_id": "", "email": "", "placed_at": "", "warehouse": None})
    assert (first.status_code, first.json()["customer_id"], first.json()["warehouse"]) == (201, None, "main")
    assert api.post("/v1/orders", json=order).status_code == 200


def test_a_refusal_does_not_show_the_registry_s_password(bench, api, monkeypatch):
    def refuse(*_):
        raise httpx.ConnectError("refused")

    monkeypatch.setattr(bench.log, "registry_url", "http://shop:hunter2@127.0.0.1:1", raising=False)
    monkeypatch.setitem(api.shop._writer._serializers, model.ORDERS, refuse)
    answer = api.post("/v1/orders", json=an_order())
    assert answer.status_code == 503
    assert answer.json()["message"].endswith("the schema registry: refused")
