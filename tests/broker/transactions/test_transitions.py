"""The state machines alone, with a clock of the test's own."""

import random
from itertools import count

import pytest

from emberlog_broker.transactions.machines import sink_transitions, transitions
from emberlog_broker.transactions.machines.sink_transitions import Caller
from emberlog_broker.transactions.machines.state import (
    MAX_EPOCH,
    ProducerEpoch,
    Transaction,
    TransactionLedger,
    TransactionState,
)
from emberlog_broker.transactions.storage import UnreadableStateError, decode_changes, encode_changes
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.kafka.records.record import Record, build_batch

LAST = ProducerEpoch(1, MAX_EPOCH - 1)
PARTITIONS = frozenset({("a", 0)})


def stored(transaction):
    return decode_changes(encode_changes({transaction.key: transaction}, 0))[transaction.key]


def ongoing(producer):
    return Transaction("app", producer, 100, 0, TransactionState.ONGOING, PARTITIONS, started_ms=0)


def test_the_last_epoch_goes_to_the_markers_and_a_new_id_to_the_producer():
    ending = stored(transitions.end(ongoing(LAST), LAST, True, 0, lambda: 2, bumps=True))
    assert (ending.producer, ending.successor) == ((1, MAX_EPOCH), (2, 0))
    ended = stored(transitions.complete(ending, 0))
    assert transitions.end(ended, LAST, True, 0, None, bumps=True).successor == (2, 0)


@pytest.mark.parametrize("current", [ongoing(LAST), Transaction("app", LAST, 100, 0)])
def test_initializing_past_the_last_epoch(current):
    new_id = count(2).__next__
    while (current := transitions.initialize(current, "app", LAST, 100, 0, new_id)).is_ending:
        current = transitions.complete(current, 0)
    assert (current.producer.id, current.state) == (2, TransactionState.EMPTY)
    assert transitions.initialize(stored(current), "app", LAST, 100, 0, None) == current


def test_nothing_joins_a_transaction_that_is_ending():
    ending = transitions.decide(ongoing(LAST), True, 0)
    with pytest.raises(ProtocolError) as refusal:
        transitions.add_partitions(ending, LAST, PARTITIONS, 0)
    assert refusal.value.code == ErrorCode.concurrent_transactions
    with pytest.raises(ProtocolError, match="not part of an open"):
        transitions.verify_write(ending, LAST, ("a", 0))


def test_a_transaction_times_out_from_its_start_and_an_attempt_from_its_sinks_last_word():
    ledger = TransactionLedger(0)
    changes, producer = sink_transitions.begin(ledger, Caller("sink", "run"), 0, PARTITIONS, 100, 0, lambda: LAST)
    ledger.apply(changes)
    ledger.hear_from("sink", 500)
    attempt = ledger.attempt("sink", producer)
    assert [transitions.has_timed_out(ledger, ongoing(LAST), now) for now in (100, 101)] == [False, True]
    assert [transitions.has_timed_out(ledger, attempt, now) for now in (600, 601)] == [False, True]


def test_unknown_keys_are_skipped_and_unknown_values_refused():
    assert decode_changes(build_batch([Record(key=b"\x7f\0new", value=b"?")])) == {}
    for value in (b"\0\x09", b"\0\1cut"):
        with pytest.raises(UnreadableStateError, match="offset 0 of __transaction_state"):
            decode_changes(build_batch([Record(key=b"\0\0\0\3app", value=value)]))


@pytest.mark.parametrize("seed", range(20))
def test_any_order_of_calls_commits_each_batch_once_and_whole(seed):
    rng, ids = random.Random(seed), count()
    ledger, log = TransactionLedger(0), bytearray()
    begun, committed = {}, {}  # (run, batch) -> its producers; batch -> the producers that a decision committed

    for step in range(400):
        caller = Caller("sink", f"run-{step // 40 + rng.choice([0] * 8 + [-1])}")
        batch_id = max(0, max(committed, default=-1) + rng.choice([1, 1, 1, 0, 2]))
        own = begun.setdefault((caller.run_id, batch_id), [])
        pool = own[-2:] if rng.random() < 0.8 else [one for some in begun.values() for one in some][-6:]
        winners = rng.sample(pool, rng.randint(0, len(pool)))
        attempts = list(ledger.attempts("sink"))
        action = rng.choices(["begin", "commit", "abort", "advance", "reload"], [40, 20, 1, 30, 4])[0]
        changes = {}
        try:
            if action == "begin":
                changes, producer = sink_transitions.begin(
                    ledger, caller, batch_id, PARTITIONS, 1, step, lambda: ProducerEpoch(next(ids), 0)
                )
                assert (producer is None) == (batch_id <= max(committed, default=-1))
                own += filter(None, [producer])
            elif action == "commit":
                changes = sink_transitions.commit(ledger, caller, batch_id, winners, step)
            elif action == "abort":
                changes = sink_transitions.abort(ledger, caller, step)
            elif action == "advance" and attempts:
                one = rng.choice(attempts)
                changes = {one.key: None if one.is_ending else transitions.time_out(one, step, None)}
            elif action == "reload":
                before, ledger = ledger, TransactionLedger(step)
                ledger.apply(decode_changes(log))
                assert (ledger.sinks, set(ledger.attempts("sink"))) == (before.sinks, set(attempts))
        except ProtocolError:
            continue

        assert not any(changes.get(one.key) for one in attempts if one.is_ending), "a decision is final"
        decided = {one.producer for one in changes.values() if isinstance(one, Transaction) and one.committed}
        ledger.apply(changes)
        log += encode_changes(changes, step) if changes else b""
        if action == "commit" and batch_id > max(committed, default=-1):
            assert decided == set(winners) <= set(own)
            assert all(one.is_ending for one in ledger.attempts("sink"))
            committed[batch_id] = decided
        else:
            assert not decided
    assert any(committed.values())
    assert ledger.sinks["sink"].last_batch_id == max(committed)
