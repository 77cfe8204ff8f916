"""However the batches are cut and the state is moved, waiting records get the same statuses, each once."""

from bisect import insort
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from emberlog_pipelines.api.verdicts import Finding
from emberlog_pipelines.state.timers import TimeQueue
from tests.support.engine import FEWER_EXAMPLES, Engine
from tests.support.payments import PAYMENT, Credit, PerShop, Positive, TwiceAtMost, payment
from tests.support.screening import Granted, Large, grant, having

HELD = having(Large(), deadline=timedelta(minutes=20))
SCREENS = {
    "by id": [Granted(), HELD],
    "by a key": [TwiceAtMost(), having(Granted(), requires=("twice_at_most",)), HELD],
    "by a pool": [Positive(), Granted(), HELD, having(PerShop(), requires=("positive",)), TwiceAtMost(), Credit()],
    "in the shadow": [having(Granted(), severity="shadow"), HELD, having(Positive(), requires=("large",)), Credit()],
}

ids = st.integers(0, 7)
happenings = st.one_of(
    st.tuples(st.just("pay"), ids, st.integers(-1, 9), st.sampled_from(["a", "a", None]), st.integers(1, 2)),
    st.tuples(st.just("grant"), ids, st.integers(0, 12)),
    st.tuples(st.just("decide"), ids, st.sampled_from(["PASS", "PASS", "FAIL"])),
    st.tuples(st.just("tick")),
)
# After each comes nothing, the end of the batch, or that and a move to so many buckets.
scripts = st.lists(
    st.tuples(st.integers(1, 400), happenings, st.sampled_from([None, None, 0]) | st.integers(1, 4)), max_size=25
)


def start(validators, buckets):
    engine = Engine(PAYMENT, validators, buckets=buckets)
    return (
        engine.send({"id": "t", "account": "a", "amount": 12}, topic="top-ups").run() if engine.plan.feeds else engine
    )


def log_of(validators, script):
    """Runs each happening as a batch of its own, and returns the engine with what was logged."""
    engine, log = start(validators, 1), []
    send, then = engine.send, None
    engine.send = lambda value, topic="in": log.append((engine.now, topic, value, then)) or send(value, topic=topic)
    for seconds, (kind, *fields), then in script:  # noqa: B007
        engine.now += timedelta(seconds=seconds)
        if kind == "pay":
            engine.send(payment(*fields))
        elif kind == "grant":
            engine.send(grant(*fields), topic="grants")
        elif kind == "tick":
            engine.tick()
        elif listing := engine.listed.get(str(fields[0])):
            ruling = {"large": Finding("large", fields[1], "decided")}
            engine.answer(kind="decision", origin=listing.origin, route=listing.route, findings=ruling)
        engine.run()
    return finished(engine), log


def finished(engine):
    engine.run()
    for _ in range(2):
        engine.now += timedelta(days=1)
        engine.tick().run()
    assert engine.listed == {}
    assert len(engine.written["status"]) == len(engine.statuses)
    return {topic: sorted(map(repr, engine.written[topic])) for topic in ("status", "verdicts", "dead")}


@pytest.mark.parametrize("name", SCREENS)
@FEWER_EXAMPLES
@given(scripts, st.integers(1, 4), st.booleans())
def test_statuses_do_not_depend_on_batches_buckets_moves_or_which_topic_is_read_first(name, script, buckets, lags):
    expected, log = log_of(SCREENS[name], script)
    log, engine = log[:-2], start(SCREENS[name], buckets)
    end = log[-1][0] if log else engine.now
    if lags:
        log.sort(key=lambda each: ["grants", engine.plan.topics.answers, "in"].index(each[1]))
    for index, (engine.now, topic, value, then) in enumerate(log, 1):
        engine.send(value, topic=topic)
        if then is not None:
            behind = {(each[1], 0) for each in log[index:]} if lags else ()
            engine.run(behind=tuple(behind)).use(SCREENS[name], buckets=then)
    engine.now = end
    assert finished(engine) == expected


@given(st.lists(st.tuples(st.integers(0, 3000), st.integers(0, 900), st.integers(0, 3000)), max_size=8))
@FEWER_EXAMPLES
def test_a_time_queue_behaves_as_a_sorted_list(rounds):
    store, model = {}, []
    for number, (first, count, before) in enumerate(rounds):
        queue = TimeQueue(store, "timers/test")
        for time in range(first, first + count):
            queue.add(item := (time * 7 % 3000, b"%d" % number))
            insort(model, item)
        for item in model[::5]:
            queue.discard(item)
        del model[::5]
        due = [content for time, content in model if time < before][:600]
        assert queue.take_before(before, 600) == due
        del model[: len(due)]
        assert queue.earliest == (model[0][0] if model else None)
        queue.flush()
    assert TimeQueue(store, "timers/test").take_before(3000) == [content for _, content in model]
