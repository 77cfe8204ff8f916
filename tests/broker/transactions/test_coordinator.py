import struct

import pytest

from emberlog_broker.transactions.markers import WRITE_MARKERS
from emberlog_common.kafka.protocol.errors import ErrorCode
from tests.support.requests import batch, produce
from tests.support.transactions import STATE, Writer
from tests.support.waiting import wait_for


def open_transaction(stack, value=b"row", **options):
    writer = stack.init(**options)
    assert writer.add("a", "b") == [0, 0]
    assert [writer.write(topic, value) for topic in "ab"] == [0, 0]
    return writer


def test_producer_ids_are_never_reused(stack):
    ids = [stack.try_init(None).producer_id for _ in range(1100)]
    for interruption in (stack.restart, stack.crash):
        interruption()
        ids += [stack.try_init(None).producer_id, stack.try_init(f"app-{len(ids)}").producer_id]
    assert len(set(ids)) == len(ids)
    assert min(ids) >= 0


@pytest.mark.parametrize("committed", [True, False])
def test_an_open_transaction_survives_a_crash_and_ends_once(stack, committed):
    writer = open_transaction(stack)
    stack.crash()
    assert (stack.read("a"), stack.is_settled()) == ([], False)
    assert writer.end(committed) == 0
    stack.restart()
    assert (writer.end(committed), writer.end(not committed)) == (0, ErrorCode.invalid_txn_state)
    assert stack.read("a") == stack.read("b") == [b"row"] * committed
    assert stack.is_settled()


@pytest.mark.parametrize("committed", [True, False])
@pytest.mark.parametrize("missing_markers", ["", "b", "ab"])
def test_a_restart_finishes_the_markers(stack, committed, missing_markers):
    assert open_transaction(stack).end(committed) == 0
    stack.crash(lose={STATE: 1} | dict.fromkeys(missing_markers, 1))
    wait_for(lambda: stack.listed() == [("app", "CompleteCommit" if committed else "CompleteAbort")])
    assert stack.read("a") == stack.read("b") == [b"row"] * committed
    assert stack.is_settled()


def test_a_write_that_the_coordinator_has_lost_is_aborted(stack):
    open_transaction(stack)
    stack.crash(lose={STATE: 1})
    assert (stack.read("a"), stack.is_settled()) == ([], True)


def test_a_new_instance_aborts_and_fences_the_old(stack):
    old = open_transaction(stack, b"old")
    new = open_transaction(stack, b"new")
    stack.restart()
    assert old.write("a", b"late") == ErrorCode.invalid_producer_epoch
    assert old.add("a") == [ErrorCode.producer_fenced]
    assert [old.end(True, version) for version in (1, 3, 5)] == [47, 90, 90]
    assert stack.try_init(**old.identity).error_code == ErrorCode.producer_fenced
    assert new.end(True) == 0
    assert stack.read("a") == [b"new"]


def test_a_producer_bumps_its_own_epoch_once_however_often_it_asks(stack):
    old = open_transaction(stack)
    bumped = stack.init(**old.identity)
    stack.restart()
    assert stack.init(**old.identity).identity == bumped.identity != old.identity
    assert (stack.read("a"), stack.is_settled()) == ([], True)


def test_a_write_outside_an_open_transaction_is_refused(stack):
    writer = stack.init()
    assert writer.write("a", b"early") == ErrorCode.invalid_txn_state
    writer.add("a")
    assert (writer.write("a", b"row"), writer.write("b", b"astray")) == (0, ErrorCode.invalid_txn_state)
    writer.end(True)
    assert writer.write("a", b"late") == ErrorCode.invalid_txn_state
    for name in ("app", "nobody"):
        stranger = batch(b"x", transactional=True, producer_id=77, producer_epoch=0, base_sequence=0)
        assert produce(stack.wire, "a", stranger, transactional_id=name).error_code == 49
    assert (stack.read("a"), stack.is_settled()) == ([b"row"], True)


def test_version_2_keeps_a_late_marker_out_of_the_next_transaction(stack):
    first = stack.init()
    assert first.write("a", b"kept", version=12) == 0
    second = Writer(stack, "app", first.try_end(True, 5))
    assert second.write("a", b"open", version=12) == 0
    marker = second.identity | {"transaction_result": True, "topics": [{"name": "a", "partition_indexes": [0]}]}
    (answer,) = stack.wire.call(WRITE_MARKERS, 1, {"markers": [marker], "bumped": True}).markers
    assert answer.topics[0].partitions[0].error_code == ErrorCode.invalid_producer_epoch
    assert stack.read("a") == [b"kept"]


def test_version_2_keeps_late_requests_out_of_the_next_transaction(stack):
    first = stack.init()
    assert first.write("a", b"first", version=12) == 0
    second = Writer(stack, "app", first.try_end(True, 5))
    stack.restart()
    assert Writer(stack, "app", first.try_end(True, 5)).identity == second.identity != first.identity
    assert second.write("a", b"second", version=12) == 0
    assert first.write("a", b"late", version=12) == ErrorCode.invalid_producer_epoch
    assert first.end(True, 5) == ErrorCode.producer_fenced
    assert second.end(False, 5) == 0
    assert (stack.read("a"), stack.is_settled()) == ([b"first"], True)


def test_a_timeout_aborts_and_the_producer_can_start_again(stack):
    writer = stack.init(transaction_timeout=1)
    assert writer.write("a", b"row", version=12) == 0
    wait_for(stack.is_settled)
    assert (writer.end(True), writer.end(True, 5)) == (ErrorCode.producer_fenced,) * 2
    assert open_transaction(stack, b"again", **writer.identity).end(True) == 0
    assert stack.read("a") == [b"again"]


@pytest.mark.parametrize("stack", [{"transactional.id.expiration.ms": "300"}], indirect=True)
def test_only_idle_ids_expire(stack):
    wait_for(lambda: stack.init("busy").add("a") == [0])
    idle = stack.init("idle")
    wait_for(lambda: stack.listed() == [("busy", "Ongoing")])
    stack.restart()
    assert idle.add("a") == [ErrorCode.invalid_producer_id_mapping]
    assert stack.stored_keys() == [b"\0\0\0\4busy"]


def test_deleting_a_topic_does_not_block_the_commit(stack):
    writer = open_transaction(stack)
    stack.wire.call("delete_topics", 5, {"topic_names": ["a"]})
    assert writer.end(True) == 0
    assert (stack.read("b"), stack.listed()) == ([b"row"], [("app", "CompleteCommit")])


def test_bad_requests(stack):
    assert [stack.try_init(transaction_timeout=ms).error_code for ms in (0, 900_000, 900_001)] == [50, 0, 50]
    assert [stack.try_init("x" * size).error_code for size in (0, 2**15 - 1)] == [42, 0]
    assert stack.try_init(producer_id=3).error_code == ErrorCode.invalid_request
    writer = stack.init()
    assert writer.add("a", "missing", STATE) == [55, 3, 17]
    assert writer.end(True) == ErrorCode.invalid_txn_state


def test_describing(stack):
    writer = open_transaction(stack)
    stack.init("idle")
    assert stack.listed() == [("app", "Ongoing"), ("idle", "Empty")]
    assert stack.listed(state_filters=["Empty"]) == [("idle", "Empty")]
    assert stack.listed(producer_id_filters=[writer.identity["producer_id"]]) == [("app", "Ongoing")]
    assert stack.listed(state_filters=["Ongoing"], duration_filter=600_000) == []
    assert stack.wire.call("list_transactions", 0, {"state_filters": ["Odd"]}).unknown_state_filters == ["Odd"]

    app, missing = stack.wire.call("describe_transactions", 0, {"transactional_ids": ["app", "x"]}).transaction_states
    assert (app.transaction_state, app.transaction_timeout) == ("Ongoing", 600_000)
    assert [(topic.topic, topic.partitions) for topic in app.topics] == [("a", [0]), ("b", [0])]
    assert missing.error_code == ErrorCode.transactional_id_not_found
    (producer,) = stack.producers("a")
    assert (producer.producer_id, producer.last_sequence, producer.current_txn_start_offset) == (app.producer_id, 0, 0)


def test_the_stored_record_is_kafkas(stack):
    writer = stack.init()
    writer.add("a")
    record = stack.records(STATE)[-1]
    head = struct.pack(">hqhib", 1, writer.identity["producer_id"], 0, 600_000, 1) + b"\2\2a\2\0\0\0\0\0"
    assert (record.key, record.value[:-17], record.value[-1]) == (b"\0\0\0\3app", head, 0)
