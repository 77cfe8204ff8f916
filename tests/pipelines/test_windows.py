import pickle
import random
import time
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import msgspec
import pytest

from emberlog import PASS, EmberlogError, KeyedValidator, ReservingValidator, Table, Window, fail
from emberlog.testing import Harness
from emberlog_common.errors import StateError
from emberlog_pipelines.runtime.spark.shipping import ship
from emberlog_pipelines.stages.placement import Place
from emberlog_pipelines.state.codec_kernel import StateCodec
from emberlog_pipelines.state.reading import plain_value
from emberlog_pipelines.state.store import keyed_map

START, SECOND = datetime(2024, 6, 1, tzinfo=UTC), timedelta(seconds=1)
SCHEMA = "card string, at timestamp, amount double, shop int"
Recent = Window.over(10 * SECOND, lateness=5 * SECOND)


class Velocity(KeyedValidator):
    key, state = "card", Recent

    def check(self, payment, recent):
        found = recent.add(payment.at, payment.amount, distinct=payment.shop)
        assert payment.shop != 13, "unlucky"
        return fail("figures", f"{found.count} {found.sum} {found.distinct}")


def payment(second, amount=1.0, shop=1):
    return {"card": "a", "at": START + second * SECOND, "amount": amount, "shop": shop}


def answers(payments, cut=1):
    harness = Harness([Velocity()], schema=SCHEMA)
    outcomes = [each for at in range(0, len(payments), cut) for each in harness.check_all(payments[at : at + cut])]
    return [(each.reasons if each.status == "ERROR" else each.details)["velocity"] for each in outcomes]


@pytest.mark.parametrize("seed", range(5))
def test_figures_are_those_of_all_earlier_events_whatever_the_batches(seed):
    chance = random.Random(seed)
    payments = [
        payment(n // 3 - chance.choice([0, 0, 1, 5, 8, 30]), chance.randrange(99) / 10, chance.choice([1, 2, 3, 13, n]))
        for n in range(200)
    ]
    found, kept = answers(payments, cut=200), []
    assert found == answers(payments, cut=1) == answers(payments, cut=17)
    for each, answer in zip(payments, found, strict=True):
        if answer == "LateEventError":
            assert each["at"] < max(other["at"] for other in kept) - 5 * SECOND
        elif each["shop"] != 13:
            kept.append(each)
            inside = [other for other in kept if each["at"] - 10 * SECOND < other["at"] <= each["at"]]
            total = sum(Decimal(str(other["amount"])) for other in inside)
            assert answer == f"{len(inside)} {total} {len({other['shop'] for other in inside})}"
    assert "LateEventError" in found


def test_one_event_from_the_far_future_drops_nothing():
    assert answers([payment(0), payment(10**9), payment(1)]) == ["1 1.0 1", "1 1.0 1", "2 2.0 1"]


def test_a_late_event_that_the_validator_answers_for_counts_for_later_ones():
    window = Recent()
    assert [window.add(START + n * SECOND).late for n in (0, 16, 17, 9)] == [False, False, False, True]
    assert window.add(START + 18 * SECOND).count == 4
    assert [event.at.second for event in window.events] == [9, 16, 17, 18]


def test_a_window_can_be_read_and_its_stored_format_stays():
    harness = Harness([Velocity()], schema=SCHEMA)
    harness.check_all([payment(0), payment(20, 0.1), payment(21, 0.25, None)])
    assert [event.amount for event in harness.state("velocity", "a").events] == [Decimal("0.1"), Decimal("0.25")]
    printed = plain_value(harness._run.stores[Place(0, 0)], keyed_map("velocity"), "a")
    assert printed["timeline"] == {
        "version": 1,
        "events": [
            {"at": "2024-06-01T00:00:20Z", "amount": "0.1", "distinct": "1"},
            {"at": "2024-06-01T00:00:21Z", "amount": "0.25", "distinct": None},
        ],
        "previous": "2024-06-01T00:00:21Z",
        "dropped_until": "2024-06-01T00:00:00Z",
        "exact_from": "2024-06-01T00:00:10Z",
        "places": 2,
    }
    printed["timeline"]["version"] = 2
    with pytest.raises(StateError, match="version"):
        StateCodec("velocity", Recent).decode(msgspec.msgpack.encode(printed))


def stored(window, declared=Recent):
    codec = StateCodec("test", type(window))
    return StateCodec("test", declared).decode(codec.encode(codec.snapshot(window)))


@pytest.mark.parametrize(("span", "expected"), [(3, 2), (60, 3)])
def test_a_changed_span_keeps_the_events(span, expected):
    window = Recent()
    window.add(START, distinct="a")
    window.add(START + 9 * SECOND, distinct="b")
    found = stored(window, Window.over(span * SECOND)).add(START + 11 * SECOND, distinct="c")
    assert (found.count, found.distinct) == (expected, expected)


@pytest.mark.parametrize("at", ["0001-01-01T00:00Z", "9999-12-31T23:59:59.999999Z", "1969-12-31T23:59:59.999999Z"])
@pytest.mark.parametrize("value", [b"", "é", 10**30, 1e308, 5e-324, Decimal("-0.00"), date.max, START])
def test_extreme_values_are_the_same_after_storing(at, value):
    forever = Window.over(timedelta.max, lateness=timedelta.max)
    window, event = forever(), (datetime.fromisoformat(at), value if isinstance(value, int | float | Decimal) else None)
    window.add(*event, distinct=value)
    again, found = stored(window, forever).add(*event, distinct=value), window.add(*event, distinct=value)
    assert repr(again) == repr(found)
    assert (found.count, found.distinct) == (2, 1)


@pytest.mark.parametrize(
    "event",
    [
        {"at": None},
        {"at": START.replace(tzinfo=None)},
        {"at": datetime.min.replace(tzinfo=timezone(timedelta(hours=2)))},
        {"amount": float("nan")},
        {"amount": Decimal("1e999999")},
        {"amount": "5"},
        {"distinct": [1]},
        {"distinct": "\ud800"},
    ],
)
def test_an_event_that_could_not_be_stored_is_refused_at_once(event):
    window = Recent()
    with pytest.raises((TypeError, ValueError, OverflowError)):
        window.add(**{"at": START, **event})
    assert window == Recent()


@pytest.mark.parametrize(("span", "lateness"), [(600, SECOND), (timedelta(0), SECOND), (SECOND, -SECOND), (SECOND, 1)])
def test_a_wrong_length_is_refused(span, lateness):
    with pytest.raises(EmberlogError, match="must be a"):
        Window.over(span, lateness=lateness)


def test_a_window_in_a_pool_counts_only_what_passed():
    @dataclass
    class Card:
        by_shop: Table[Recent]
        everywhere: Recent = field(default_factory=Recent)

    class Quota(ReservingValidator):
        key, state = "card", Card

        def check(self, payment, card):
            card.everywhere.add(payment.at)
            recent = card.by_shop.setdefault(str(payment.shop), Recent())
            return fail("quota") if recent.add(payment.at).count > 1 else PASS

    harness = Harness([pickle.loads(ship(Quota()))], schema=SCHEMA)
    outcomes = harness.check_all([payment(0), payment(9), payment(9, shop=2), payment(10)])
    assert [each.status for each in outcomes] == ["VALIDATED", "FAILED", "VALIDATED", "VALIDATED"]
    assert len(harness.state("quota", "a").everywhere.events) == 3


def test_a_window_reaches_workers_with_its_span():
    shipped = pickle.loads(ship(Velocity.state))()
    assert [shipped.add(START + n * SECOND).count for n in (0, 9, 10)] == [1, 2, 2]


def test_adding_does_not_pay_for_the_events_that_are_held():
    window, times = Window.over(timedelta(days=1))(), []
    for n in range(4000):
        start = time.perf_counter()
        window.add(START + n * SECOND, n, distinct=n)
        times.append(time.perf_counter() - start)
    assert min(times[-100:]) < 5 * min(times[100:200])
