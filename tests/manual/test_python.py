"""The manual's Python that needs no Spark."""

import json
from pathlib import Path

import pytest
from confluent_kafka.serialization import SerializationContext, SerializationError

from emberlog import Contract
from emberlog.project import load_app
from emberlog.testing import Harness
from emberlog_pipelines.backtest import backtest
from tests.support.avro import record
from tests.support.waiting import wait_for


def app_of(code):
    Path("job.py").write_text(code)
    return load_app(Path("job.py"), [])


def statuses(harness, records):
    return [outcome.status for outcome in harness.check_all(records)]


def test_the_first_job(blocks, folder):
    assert len([line for line in blocks[0].splitlines() if line]) < 10
    harness = Harness(app_of(*blocks), schema="order_id string, country string")
    orders = [{"order_id": "1", "country": "Atlantis"}, {"order_id": "2", "country": "Peru"}]
    assert statuses(harness, orders) == ["FAILED", "VALIDATED"]


def test_a_keyed_validator(blocks, folder):
    job, test = blocks
    app = app_of(job)
    exec(test, {"Velocity": type(*app._declared().validators)})
    harness = Harness(app, schema="order_id string, customer_id string")
    orders = [{"order_id": str(number), "customer_id": "c"} for number in range(21)]
    assert statuses(harness, orders) == ["VALIDATED"] * 20 + ["FAILED"]


def test_a_look_up(blocks):
    exec(*blocks, made := {})
    harness = Harness([made["Embargo"]()], schema="country string", schemas={"embargoes": "reason string"})
    harness.send("embargoes", {"reason": "sunk"}, key="Atlantis")
    assert statuses(harness, [{"country": "Atlantis"}, {"country": "Peru"}]) == ["FAILED", "VALIDATED"]


def test_records_that_wait(blocks):
    async def score_of(payment):
        return payment.amount / 10_000

    exec(*blocks, made := {"score_of": score_of})
    events = {"authorisations": "auth_id int, payment_id string, amount int"}
    validators = [made[name]() for name in ("Authorised", "Large", "Risk")]
    harness = Harness(validators, schema="id string, amount int", id="id", schemas=events)
    assert statuses(harness, [{"id": "a", "amount": 10}, {"id": "b", "amount": 9500}]) == ["PENDING"] * 2
    for id in "ab":
        harness.send("authorisations", {"auth_id": 1, "payment_id": id, "amount": 9500})
    assert (harness.outcome("a").values, harness.outcome("b").reasons) == (
        {"risk": {"score": 0.001}},
        {"risk": "risky"},
    )


def test_a_window(blocks):
    exec("".join(blocks), made := {})
    harness = Harness([made["Velocity"](), made["Spread"]()], schema="card string, at timestamp, amount int, shop int")
    payments = [{"card": "a", "at": harness.now, "amount": 300, "shop": shop} for shop in range(6)]
    found = [outcome.reasons for outcome in harness.check_all(payments)]
    assert found == [{}] * 3 + [{"spread": "spread"}] * 2 + [{"spread": "spread", "velocity": "velocity"}]


def test_a_suite(blocks, folder):
    harness = Harness(app_of(*blocks), schema="id string, amount double, currency string")
    free = harness.check({"id": "1", "amount": 0.0, "currency": "EUR"})
    assert free.reasons == {"payment_quality": "expect_column_values_to_be_between"}
    assert free.details == {"payment_quality": "amount: min_value=0.01"}


def test_a_contract(blocks, reader):
    register, careful, job, test = blocks
    made = reader.python(register + careful + test, Contract=Contract)
    context, free = SerializationContext("payments", "value"), {"id": "p1", "amount": 0}
    assert made["serialize"]({**free, "amount": 1}, context)
    with pytest.raises(SerializationError):
        made["serialize"](free, context)
    reader.run("produce", "payments", "--encode", stdin=json.dumps(free))
    (app := app_of(job)).prepare()
    assert [each.after for each in backtest(app, lambda *_: None)] == [("FAILED", ("contract: positive",))]
    detail = Harness(app, schema=made["payment"], contract=made["contract"]).check(free).details["contract"]
    assert detail == "message.amount > 0 (version 1 of payments-value)"


def test_a_consumer(blocks, reader):
    reader.run("produce", "orders", stdin="first\n")
    consumer = reader.python(*blocks)["consumer"]
    try:
        assert wait_for(lambda: consumer.poll(0.1)).value() == b"first"
    finally:
        consumer.close()


def test_a_transaction(blocks, reader):
    reader.python(*blocks)
    wait_for(lambda: reader.run("consume", "invoices", "ledger", "--exit") == "...\n...\n")


def test_forgetting(blocks, reader):
    field, code, session = blocks
    schema = record("Order", customer_id="string")
    schema["fields"].append(json.loads(field))
    reader.python(code, schema=schema)
    assert b"ann@" not in reader.attempt("consume", "orders", "--exit").data
    assert reader.values("orders") == [{"customer_id": "17850", "email": "ann@example.com"}]
    command, printed = session.removeprefix("$ ").split("\n", 1)
    assert reader.shell(command) == [printed]
    assert reader.values("orders") == [{"customer_id": "17850", "email": None}]
