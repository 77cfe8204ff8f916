"""However the stages are laid out, the batches cut and the state moved, the verdicts are the same."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from typing import Any

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from emberlog import PASS, Lookup, fail
from emberlog_pipelines.state.codec_kernel import StateCodec
from tests.support.avro import record
from tests.support.engine import FEWER_EXAMPLES, START, Engine
from tests.support.payments import PAYMENT, TOP_UP, Credit, PerShop, Positive, TwiceAtMost, payment, top_up


class Capped(Positive):
    caps = Lookup("caps", schema=TOP_UP)

    def check(self, payment):
        cap = self.caps.get(payment.account or "")
        return fail("capped", str(cap.amount)) if cap and payment.amount > cap.amount else PASS


class CappedCredit(Credit):
    caps = Capped.caps

    def check(self, payment, account):
        return Capped.check(self, payment) if self.caps.get("b") else super().check(payment, account)


class PerId(TwiceAtMost):
    key = "id"


class Unfed(Credit):
    key, feed = "id", None


SHAPES = {
    "admit judge settle": [[Positive()], [Capped(), PerId()], [PerId(), Unfed()]],
    "admit | judge settle": [[TwiceAtMost()], [Capped(), TwiceAtMost(), CappedCredit()]],
    "admit judge | settle": [[Positive(), CappedCredit()], [PerId(), Credit()]],
    "admit | judge | settle": [
        [PerShop(), Credit()],
        [TwiceAtMost(), PerShop()],
        [Capped(), PerId(), PerShop(), Credit()],
    ],
}


def layout(engine):
    return " | ".join(" ".join(stages) for stages in engine.shape.operators)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_query_has_the_fewest_operators_that_it_needs(shape):
    for validators in SHAPES[shape]:
        assert layout(Engine(PAYMENT, validators, buckets=2)) == shape
        assert layout(Engine(PAYMENT, validators, buckets=1)) == "admit judge settle"


accounts, buckets = st.sampled_from(["a", "b", "c", None]), st.integers(1, 4)
records = st.tuples(st.integers(0, 30), st.integers(-1, 13), accounts, st.integers(1, 3))
# After a record comes nothing, the end of the batch, or that and a move to so many buckets.
steps = st.tuples(records, st.integers(0, 50), st.sampled_from([None, None, 0]) | buckets)
# An event or an update comes before the records that follow it, and ends the batch of those before it.
phases = st.tuples(st.sampled_from(["top-ups", "caps"]), records, st.lists(steps, max_size=12))


@pytest.mark.parametrize("shape", SHAPES)
@FEWER_EXAMPLES
@given(st.integers(0, 5), st.lists(phases, max_size=4), buckets)
def test_verdicts_do_not_depend_on_shape_buckets_batches_or_moves(shape, choice, script, first_buckets):
    validators = SHAPES[shape][choice % len(SHAPES[shape])]
    plain, varied = (
        Engine(PAYMENT, validators, buckets=n, repeat_window=timedelta(hours=3)) for n in (1, first_buckets)
    )
    for engine in (plain, varied):
        for topic, (id, amount, account, _), payments in script:
            if topic in [each.topic for each in engine.plan.inputs]:
                event = {"id": str(id % 3), "account": account, "amount": 3 * amount}
                engine.send(event, topic=topic, key=account and account.encode())
            for fields, minutes, then in payments:
                engine.now += timedelta(minutes=minutes)
                engine.send(payment(*fields))
                if engine is varied and then is not None:
                    engine.run().use(validators, buckets=then)
            engine.run()
    assert published(varied) == published(plain)


def published(engine):
    return {topic: sorted(map(repr, written)) for topic, written in engine.written.items() if written}


@given(st.lists(st.tuples(records, st.integers(0, 1), st.integers(0, 200), st.booleans()), max_size=20), buckets)
def test_a_lagging_partition_finds_the_same_state_in_any_number_of_buckets(script, count):
    window = timedelta(minutes=30)
    plain, varied = (Engine(PAYMENT, [TwiceAtMost()], buckets=n, repeat_window=window) for n in (1, count))
    for engine in (plain, varied):
        for (id, *fields), partition, minutes, ends_batch in script:
            engine.now = START + timedelta(minutes=minutes)
            engine.send(payment(id % 6, 1, *fields[1:]), partition=partition)
            if ends_batch:
                engine.run()
        engine.run()
    assert published(varied) == published(plain)


@pytest.mark.parametrize("count", [1, 3])
def test_no_validator_sees_what_another_did_to_a_map(count):
    class Careless(Positive):
        def check(self, payment):
            payment.tags.clear()
            return PASS

    class Tagged(Credit):
        def check(self, payment, account):
            return PASS if payment.tags else fail("untagged")

    schema = record(id="string", account="string", tags={"type": "map", "values": "long"})
    engine = Engine(schema, [Careless(), Tagged()], buckets=count)
    assert engine.send({"id": "1", "account": "a", "tags": {"new": 1}}).run().statuses == {"1": "VALIDATED"}


def test_a_state_is_built_once_for_each_record():
    @dataclass
    class Built:
        times: int = 0

        def __post_init__(self):
            self.times += 1

    class Counting(TwiceAtMost):
        state = Built

        def check(self, payment, built):
            return fail(str(built.times))

    engine = Engine(PAYMENT, [Counting()]).send(payment(1), payment(2)).run().send(payment(3)).run()
    assert engine.reasons == {"1": ["1"], "2": ["2"], "3": ["3"]}


def test_a_move_takes_along_large_maps_and_the_state_of_a_validator_that_was_removed():
    first, again = ([payment(f"{turn}{n}", account=str(n)) for n in range(3000)] for turn in "xy")
    engine = Engine(PAYMENT, [TwiceAtMost(), Credit()], buckets=2)
    for n in range(3000):
        top_up(engine, str(n), 1, str(n))
    engine.send(*first).run().use([Credit()], buckets=5).use([TwiceAtMost(), PerShop(), Credit()], buckets=3)
    engine.written.clear()
    engine.use([TwiceAtMost(), Credit()]).send(*first, *again, payment("z", 0, "7")).run()
    assert engine.reasons == {each["id"]: ["no_credit"] for each in again} | {"z": ["third"]}


class Level(Enum):
    LOW = 1
    HIGH = 2


@dataclass
class Inner:
    at: datetime | None = None
    amounts: list[Decimal] = field(default_factory=list)


@dataclass
class Outer:
    count: int = 0
    share: float = 0.0
    inner: Inner | None = None
    by_name: dict[str, Inner] = field(default_factory=dict)
    pair: tuple[int, str] = (0, "")
    anything: Any = None
    level: Level = Level.LOW
    ranks: set[int] = field(default_factory=set)


times = st.datetimes(timezones=st.sampled_from([None, UTC, timezone(timedelta(hours=2))])).filter(
    lambda at: 1 < at.year < 9999
)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(st.characters()) | times
amounts = st.lists(st.decimals(allow_nan=False) | scalars, max_size=2)
inners = st.builds(Inner, times | scalars, amounts | amounts.map(tuple))
fields = {
    "count": st.integers() | scalars,
    "share": scalars,
    "inner": inners | scalars,
    "by_name": st.dictionaries(st.text() | st.integers(), inners, max_size=2),
    "pair": st.tuples(st.integers(0, 9), st.text()) | amounts,
    "level": st.sampled_from([*Level, 2, 3]),
    "ranks": st.sets(st.integers(0, 7) | st.sampled_from([True, "x", 2**70]), max_size=3),
    "anything": scalars | inners | amounts,
}


@given(st.fixed_dictionaries({}, optional=fields))
def test_a_copy_of_a_state_is_what_storing_it_would_give(given_fields):
    state, codec = Outer(**given_fields), StateCodec("test", Outer)
    try:
        stored = msgspec.msgpack.decode(msgspec.msgpack.encode(state), type=Outer)
    except (msgspec.ValidationError, OverflowError, UnicodeError):
        with pytest.raises((TypeError, OverflowError, UnicodeError)):
            codec.snapshot(state)
    else:
        copy = codec.restore(snapshot := codec.snapshot(state))
        assert repr(copy) == repr(stored) == repr(codec.decode(codec.encode(snapshot)))
        assert copy.by_name is not state.by_name
