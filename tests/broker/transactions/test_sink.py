import pytest

from emberlog_broker.log.errors import StorageError
from emberlog_common.kafka.protocol.errors import ErrorCode
from tests.support.requests import create, fetch
from tests.support.transactions import STATE, Run, Writer
from tests.support.waiting import wait_for


def shows(stack, *values):
    return stack.is_settled() and stack.read("a") == stack.read("b") == list(values)


def test_winners_appear_together_and_losers_never(stack):
    run = Run(stack, "run")
    one, loser, two = (run.attempt(0, value) for value in (b"one", b"loser", b"two"))
    assert stack.read("a") == []
    assert stack.listed() == [("query", "Ongoing")] * 3
    answer = run.commit(0, one, two)
    assert (answer.error_code, answer.already_committed, answer.last_batch_id) == (0, False, 0)
    assert shows(stack, b"one", b"two")
    run.attempt(1, b"next")  # takes over a producer id
    assert {late.write("a", b"late", version) for late in (one, loser, two) for version in (9, 12)} == {47}


@pytest.mark.parametrize("interruption", ["restart", "crash"])
def test_an_interruption_after_every_step(stack, interruption):
    interrupt, run = getattr(stack, interruption), Run(stack, "run")
    writer = Writer(stack, "query", run.begin(0, topics="a"))
    steps = [lambda: writer.write("a", b"row"), lambda: writer.add("b")[0], lambda: writer.write("b", b"row")]
    for step in [*steps, lambda: run.commit(0, writer, fsync=False).error_code]:
        interrupt()
        assert stack.read("a") == []
        assert step() == 0
    interrupt()
    assert run.commit(0, writer).already_committed
    assert shows(stack, b"row")


@pytest.mark.parametrize(
    "lost", [{STATE: 2}, {STATE: 2, "b": 1}, {STATE: 2, "a": 2, "b": 2}, {STATE: 3, "a": 2, "b": 2}]
)
def test_a_crash_inside_the_commit(stack, lost):
    """The commit appends a decision, then for each of its two attempts the markers and a tombstone."""
    run = Run(stack, "run")
    winner, _ = run.attempt(0, b"row"), run.attempt(0, b"loser")
    run.commit(0, winner, fsync=False)
    stack.crash(lost)
    decided = lost[STATE] == 2
    wait_for(lambda: shows(stack, b"row") if decided else stack.read("a") == [])
    answer = run.commit(0, winner)
    assert (answer.error_code, answer.already_committed) == (0, decided)
    assert shows(stack, b"row")


def test_a_commit_waits_for_a_partition_that_refuses_its_marker(stack, monkeypatch):
    run = Run(stack, "run")
    winner = run.attempt(0, b"row")
    log = stack.server.broker.partition("a", 0).log
    append, failures = log.append, [StorageError("the disk is full")] * 2

    def failing_append(*arguments, **options):
        if failures:
            raise failures.pop()
        return append(*arguments, **options)

    monkeypatch.setattr(log, "append", failing_append)
    assert run.commit(0, winner).error_code == 0
    assert (failures, shows(stack, b"row")) == ([], True)


def test_a_decision_that_cannot_be_stored_changes_nothing(stack, monkeypatch):
    def full(*_, **__):
        raise StorageError("the disk is full")

    run = Run(stack, "run")
    winner = run.attempt(0, b"row")
    with monkeypatch.context() as patch:
        patch.setattr(stack.server.broker.partition(STATE, 0).log, "append", full)
        assert run.commit(0, winner).error_code == ErrorCode.coordinator_not_available
    assert stack.read("a") == []
    assert not run.commit(0, winner).already_committed
    assert shows(stack, b"row")


def test_rows_reach_the_disk_before_the_decision_and_it_before_the_markers(stack, monkeypatch):
    run = Run(stack, "run")
    winner = run.attempt(0, b"row")
    logs = {topic: stack.server.broker.partition(topic, 0).log for topic in ("a", "b", STATE)}
    appends = []

    def watch(topic, append):
        def watched(*arguments, **options):
            appends.append((topic, {name for name, log in logs.items() if log.flushed_offset == log.log_end_offset}))
            return append(*arguments, **options)

        return watched

    for topic, log in logs.items():
        monkeypatch.setattr(log, "append", watch(topic, log.append))
    run.commit(0, winner)
    wait_for(lambda: not stack.listed())
    assert appends == [(STATE, {"a", "b"}), ("a", set(logs)), ("b", {"b", STATE}), (STATE, set(logs))]


def test_a_replayed_batch_is_dropped_but_a_new_query_starts_at_zero(stack):
    first = Run(stack, "first")
    first.commit(0, first.attempt(0, b"row"))
    stack.restart()
    second = Run(stack, "second")
    begun = second.begin(0)
    assert (begun.error_code, begun.already_committed, begun.producer_id) == (0, True, -1)
    assert second.commit(0).already_committed
    other = Run(stack, "first", sink_id="another query")
    other.commit(0, other.attempt(0, b"other"))
    assert shows(stack, b"row", b"other")


def test_a_late_copy_of_a_commit_leaves_the_next_batch_alone(stack):
    run = Run(stack, "run")
    zero = run.attempt(0, b"zero")
    run.commit(0, zero)
    one = run.attempt(1, b"one")
    assert run.commit(0, zero).already_committed
    assert run.commit(1, one).error_code == 0
    assert shows(stack, b"zero", b"one")


def test_a_new_run_fences_the_old_for_good(stack):
    old, new = Run(stack, "old"), Run(stack, "new")
    stale = old.attempt(0, b"stale")
    fresh = new.attempt(0, b"fresh")
    stack.crash()
    assert stale.write("a", b"late") == ErrorCode.invalid_producer_epoch
    refusals = [old.begin(0), old.commit(0, stale), old.commit(0)]
    assert {refusal.error_code for refusal in refusals} == {ErrorCode.producer_fenced}
    assert old.abort().error_code == 0
    assert new.commit(0, fresh).error_code == 0
    assert shows(stack, b"fresh")


def test_an_expired_winner_fails_the_whole_batch(stack):
    run = Run(stack, "run")
    alive = run.attempt(0, b"alive")
    expired = Writer(stack, "query", run.begin(0, timeout_ms=1))
    wait_for(lambda: len(stack.listed()) == 1)
    answer = run.commit(0, alive, expired)
    assert answer.error_code == ErrorCode.invalid_txn_state
    assert "expired" in answer.error_message
    assert shows(stack)
    assert run.commit(0, run.attempt(0, b"again")).error_code == 0
    assert shows(stack, b"again")


@pytest.mark.parametrize("cause", ["power cut", "recreated topic"])
def test_lost_rows_fail_the_whole_batch(stack, cause):
    run = Run(stack, "run")
    winner = run.attempt(0, b"row")
    if cause == "power cut":
        stack.crash(lose={"b": 1})
    else:
        stack.wire.call("delete_topics", 5, {"topic_names": ["b"]})
        create(stack.wire, "b")
    assert "wrote 2 rows, the log holds 1" in run.commit(0, winner).error_message
    assert shows(stack)


def test_abort_ends_the_run_and_undoes_no_commit(stack):
    run = Run(stack, "run")
    run.commit(0, run.attempt(0, b"kept"))
    run.attempt(1, b"dropped")
    assert [(answer.error_code, answer.last_batch_id) for answer in (run.abort(), run.abort())] == [(0, 0)] * 2
    assert run.begin(1).error_code == ErrorCode.producer_fenced
    assert shows(stack, b"kept")


def test_a_task_may_abort_its_attempt_but_not_commit_it(stack):
    attempt = Run(stack, "run").attempt(0, b"row")
    assert (attempt.end(True), attempt.end(False)) == (ErrorCode.invalid_txn_state, 0)
    assert shows(stack)


def test_produce_version_12_adds_partitions_to_an_attempt(stack):
    run = Run(stack, "run")
    writer = Writer(stack, "query", run.begin(0, topics=""))
    assert [writer.write(topic, b"row", version=12) for topic in "ab"] == [0, 0]
    assert run.commit(0, writer).error_code == 0
    assert shows(stack, b"row")


def test_nothing_grows_with_the_number_of_batches(stack):
    run = Run(stack, "run")
    for batch_id in range(100):
        winner, _ = run.attempt(batch_id, b"%d" % batch_id), run.attempt(batch_id, b"loser")
        assert run.commit(batch_id, winner, fsync=False).error_code == 0
    assert shows(stack, *(b"%d" % batch_id for batch_id in range(100)))
    assert (len(stack.stored_keys()), len(stack.producers("a"))) == (1, 2)
    assert fetch(stack.wire, "a", 0).high_watermark == 100 * 4


@pytest.mark.parametrize("stack", [{"transactional.id.expiration.ms": "1"}], indirect=True)
def test_one_off_sinks_leave_nothing_and_a_streams_batch_id_stays(stack):
    stream = Run(stack, "run")
    stream.commit(7)
    for name in ("kept", "dropped"):
        write = Run(stack, "run", sink_id=name, one_off=True)
        attempt = write.attempt(0, name.encode())
        assert (write.commit(0, attempt) if name == "kept" else write.abort()).error_code == 0
    wait_for(lambda: len(stack.stored_keys()) == 1)
    stack.restart()
    assert Run(stack, "later").begin(3).last_batch_id == 7
    assert shows(stack, b"kept")
    assert len(stack.producers("a")) <= 2


def test_bad_calls_name_their_cause_and_change_nothing(stack):
    run = Run(stack, "run")
    assert "topic 'c' has no partition 0" in run.begin(0, topics="ac").error_message
    assert "transaction.max.timeout.ms" in run.begin(0, timeout_ms=900_001).error_message
    assert "batch id" in run.commit(-1).error_message
    assert "run id" in Run(stack, "").begin(0).error_message
    assert "sink id" in Run(stack, "run", sink_id="x" * 256).abort().error_message
    assert stack.stored_keys() == []
