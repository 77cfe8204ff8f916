import threading
from dataclasses import dataclass

import pytest

from emberlog import PASS, App, AwaitingValidator, EmberlogError, Feed, KeyedValidator, ReservingValidator, Validator
from tests.support.avro import array, record

SCHEMA = record(order_id="string", customer_id="string", lines=array("int"))


@dataclass
class Count:
    seen: int = 0


@dataclass
class NoDefault:
    seen: int


async def check_later(*_):
    return PASS


def kind(base, name="Mine", **attributes):
    return type(name, (base,), {"check": lambda *_: PASS, **attributes})


def keyed(base=KeyedValidator, name="Mine", **attributes):
    return kind(base, name, **{"key": "customer_id", "state": Count, **attributes})()


@pytest.mark.parametrize(
    ("validators", "message"),
    [
        ([], "at least one validator"),
        (kind(Validator)(), "validators must be a list"),
        ([kind(Validator)], r"pass an instance of Mine, not the class"),
        ([object()], "object is not a validator"),
        ([kind(Validator)(), kind(Validator)()], "two validators are named mine"),
        (
            [keyed(feed=Feed("events", id="id", key="id"))],
            "Mine has a feed, which only a ReservingValidator or an Await",
        ),
        ([keyed(key=("customer_id", "shop"))], "Mine.key is 'shop', which the schema of orders lacks"),
        ([kind(AwaitingValidator)()], "Mine needs `feed`, a Feed, and `deadline`"),
        ([keyed(check=check_later)], "Mine.check is async, which only a plain Validator's may be"),
        ([keyed(key=None)], "Mine needs `key`"),
        ([keyed(key="customer")], "Mine.key is 'customer', which the schema of orders lacks: did you mean customer_id"),
        ([keyed(key="lines")], "must be text"),
        ([keyed(state=dict)], "Mine needs `state`, a dataclass"),
        ([keyed(state=NoDefault)], "Mine.state can't be stored"),
        (
            [kind(Validator, check=lambda _, order: order.custmer_id.upper())()],
            "Mine.check reads custmer_id.*mean customer_id",
        ),
        ([kind(Validator, severity="fatal")()], "Mine.severity must be"),
        ([keyed(ttl=5)], "Mine.ttl must be a timedelta"),
        ([keyed(lock=threading.Lock())], "Mine can't be sent to Spark's workers"),
        ([keyed(ReservingValidator, feed=Feed("stock", id="a", key="b"))], "needs apply"),
        ([keyed(ReservingValidator, feed=Feed("orders", id="a", key="b"), apply=print)], "orders is used for two"),
        ([keyed(ReservingValidator), keyed(ReservingValidator, "Other", key="order_id")], "the same `key`"),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(validators, message):
    app = App("shop", bootstrap_servers="not an address")
    with pytest.raises(EmberlogError, match=message):
        app.validate("orders", id="order_id", validators=validators, into="status", schema=SCHEMA).prepare()


def test_a_repeat_window_is_not_a_bare_number():
    with pytest.raises(EmberlogError, match="repeat_window must be a timedelta"):
        App("shop").validate("orders", id="order_id", validators=[keyed()], into="status", repeat_window=30)


def test_a_chosen_name_is_inherited_and_a_default_is_not():
    assert kind(kind(Validator, "CardCheck"), "OtherCheck").name == "other_check"
    chosen = type("Card", (Validator,), {"name": "chosen"})
    assert kind(chosen, "Other").name == "chosen"


def test_a_topic_with_no_schema_says_how_to_register_one(broker, registry, topic):
    app = App("shop", bootstrap_servers=broker.address, registry_url=registry.url)
    with pytest.raises(EmberlogError, match=f"emberlog schema register {topic}-value FILE"):
        app.validate(topic, id="id", validators=[kind(Validator)()], into="status").prepare()


def test_settings_come_from_the_environment_and_then_from_emberlog_up(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("EMBERLOG_BOOTSTRAP_SERVERS", raising=False)
    monkeypatch.delenv("EMBERLOG_CHECKPOINTS", raising=False)
    monkeypatch.setenv("EMBERLOG_REGISTRY_URL", "http://127.0.0.1:1")
    app = App("shop")
    expected = ("127.0.0.1:9092", "http://127.0.0.1:1", str(tmp_path / "emberlog-data/checkpoints/shop"))
    assert (app.bootstrap_servers, app.registry_url, app.checkpoint) == expected


def test_an_app_validates_one_topic_and_takes_a_metrics_listener():
    app = App("shop", metrics_listener="127.0.0.1:0")
    assert app._settings.metrics_listener == "127.0.0.1:0"
    with pytest.raises(EmberlogError, match="each topic is one name"):
        app.validate(["a", "b"], id="order_id", validators=[keyed()], into="status")
