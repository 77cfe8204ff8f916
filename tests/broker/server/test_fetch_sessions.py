import itertools

import pytest

from emberlog_broker.replication.partition import Partition
from emberlog_broker.server import subscriptions
from emberlog_common.kafka.protocol.errors import ErrorCode
from tests.support.requests import batch, create, produce, start_broker, values
from tests.support.secured import SecuredBroker
from tests.support.waiting import wait_for
from tests.support.wire import Wire

FOR_EVER = 600_000


class Session:
    def __init__(self, wire, topic, partitions, topic_id=None):
        self.wire, self.name, self.version = wire, {"topic": topic, "topic_id": topic_id}, 17 if topic_id else 12
        self.id, self.epochs = 0, itertools.count()
        self.opening = self.fetch(dict.fromkeys(range(partitions), 0))
        self.id = self.opening.session_id

    def send(self, offsets=None, forget=(), **more):
        wanted = [
            {"partition": index, "fetch_offset": offset, "partition_max_bytes": 1 << 20}
            for index, offset in (offsets or {}).items()
        ]
        request = {
            "min_bytes": 1,
            "session_id": self.id,
            "session_epoch": next(self.epochs),
            "topics": [self.name | {"partitions": wanted}],
            "forgotten_topics_data": [self.name | {"partitions": list(forget)}],
        }
        self.wire.send("fetch", self.version, request | more)

    def fetch(self, *args, **more):
        self.send(*args, **more)
        return self.wire.receive()


def news(response):
    assert response.error_code == 0
    answers = [answer for topic in response.responses for answer in topic.partitions]
    return {answer.partition_index: answer.error_code or values(answer) for answer in answers}


def is_waiting(broker, topic):
    return any(slot._subscription.waiter for slot in list(broker.broker.partition(topic, 0).watchers))


@pytest.mark.parametrize("by_id", [False, True])
def test_a_session_answers_only_with_news(wire, topic, by_id):
    topic_id = create(wire, topic, 21)
    session = Session(wire, topic, 20, topic_id if by_id else None)
    assert news(session.opening) == {index: [] for index in range(20)}
    assert news(session.fetch()) == {}
    for partition in (17, 18, 20):
        produce(wire, topic, batch(b"a"), partition=partition)
    assert news(session.fetch()) == {17: [b"a"], 18: [b"a"]}
    assert news(session.fetch({17: 1})) == {18: [b"a"]}
    assert news(session.fetch({20: 0}, forget=[18])) == {20: [b"a"]}
    assert news(session.fetch({20: 9})) == news(session.fetch()) == {20: ErrorCode.offset_out_of_range}
    assert news(session.fetch({20: 1})) == {20: []}
    assert news(session.fetch(max_wait=1)) == {}


@pytest.mark.parametrize("partitions", [40, 200])
def test_a_record_costs_the_same_reads_however_many_partitions_are_idle(
    broker, wire, other_wire, topic, partitions, monkeypatch
):
    create(wire, topic, partitions)
    session, reads, check_epoch = Session(wire, topic, partitions), [], Partition.check_epoch

    def counted(partition, epoch):
        reads.extend([partition.index] * (partition.topic == topic))
        check_epoch(partition, epoch)

    def reads_for_a_record(index, offsets, **more):
        reads.clear()
        session.send(offsets, max_wait=FOR_EVER, **more)
        wait_for(lambda: is_waiting(broker, topic))
        produce(other_wire, topic, batch(b"a"), partition=index)
        assert news(wire.receive())[index] == [b"a"]
        return len(reads)

    monkeypatch.setattr(Partition, "check_epoch", counted)
    assert reads_for_a_record(9, {}) == 5
    assert reads_for_a_record(8, {9: 1}) == 6
    without_a_session = dict.fromkeys(range(partitions), 0) | {8: 1, 9: 1}
    assert reads_for_a_record(7, without_a_session, session_epoch=-1) == partitions + 1
    assert reads_for_a_record(6, without_a_session | {7: 1}, session_epoch=-1) == 2


def test_a_connection_s_remembered_answers_are_never_stale(tmp_path):
    with SecuredBroker(tmp_path) as secured:
        secured.add_user("ann")
        secured.allow("ann", "Read", topic="t")
        with secured.wire("admin") as admin, secured.wire("ann") as ann:
            create(admin, "t", 40)
            consumer, offsets = Session(ann, "t", 1), dict.fromkeys(range(40), 0)

            def fetch():
                response = consumer.fetch(offsets, session_epoch=-1)
                assert (response.session_id, list(news(response))) == (0, list(offsets))
                return {index: found for index, found in news(response).items() if found}

            assert fetch() == fetch() == {}
            produce(admin, "t", batch(b"a"), partition=0)
            assert fetch() == fetch() == {0: [b"a"]}
            offsets[0] = 1
            assert fetch() == {}
            offsets[0] = 0
            assert fetch() == {0: [b"a"]}
            offsets[0] = 1
            assert fetch() == {}
            trimmed = [{"name": "t", "partitions": [{"partition_index": 0, "offset": 1}]}]
            admin.call("delete_records", 2, {"topics": trimmed, "timeout": 60_000})
            assert consumer.fetch(offsets, session_epoch=-1).responses[0].partitions[0].log_start_offset == 1

            offsets = dict.fromkeys(range(39, 0, -1), 0)
            assert fetch() == {}
            assert not secured.broker.partition("t", 0).watchers
            secured.deny("ann", "Read", topic="t")
            assert fetch() == dict.fromkeys(offsets, ErrorCode.topic_authorization_failed)


def test_partitions_take_turns_when_an_answer_has_room_for_one(wire, topic):
    create(wire, topic, 3)
    session = Session(wire, topic, 3)
    for partition in range(3):
        produce(wire, topic, batch(b"a"), partition=partition)
    turns = [index for _ in range(6) for index, found in news(session.fetch(max_bytes=1)).items() if found]
    assert turns == [0, 1, 2, 0, 1, 2]


def test_an_idle_partition_s_new_log_start_is_told_in_its_turn(wire, topic):
    create(wire, topic, 12)
    session = Session(wire, topic, 12)
    produce(wire, topic, batch(b"a"), partition=11)
    session.fetch({11: 1})
    trimmed = [{"name": topic, "partitions": [{"partition_index": 11, "offset": 1}]}]
    wire.call("delete_records", 2, {"topics": trimmed, "timeout": 60_000})
    told = [answer for _ in range(3) for found in session.fetch().responses for answer in found.partitions]
    assert [(answer.partition_index, answer.log_start_offset) for answer in told] == [(11, 1)]


def test_a_session_follows_a_topic_that_is_deleted_and_created_again(wire, topic):
    create(wire, topic, 10)
    session = Session(wire, topic, 10)
    wire.call("delete_topics", 5, {"topic_names": [topic]})
    assert news(session.fetch()) == dict.fromkeys(range(10), ErrorCode.unknown_topic_or_partition)
    create(wire, topic, 10)
    assert news(session.fetch()) == {index: [] for index in range(10)}
    produce(wire, topic, batch(b"a"), partition=3)
    assert news(session.fetch()) == {3: [b"a"]}


def test_a_fetch_must_name_a_session_and_its_next_epoch(wire, topic):
    create(wire, topic)
    session = Session(wire, topic, 1)
    assert session.fetch(session_id=session.id ^ 1).error_code == ErrorCode.fetch_session_id_not_found
    assert session.fetch(session_epoch=2).error_code == ErrorCode.invalid_fetch_session_epoch
    assert session.fetch(session_epoch=1).session_id == session.id
    session.version = 13
    assert session.fetch(session_epoch=2).error_code == ErrorCode.fetch_session_topic_id_error


def test_a_session_that_is_replaced_ends_its_waiting_fetch(broker, wire, other_wire, topic):
    create(wire, topic)
    session = Session(wire, topic, 1)
    session.send(max_wait=FOR_EVER)
    wait_for(lambda: is_waiting(broker, topic))
    session.wire = other_wire
    assert session.fetch().error_code == ErrorCode.invalid_fetch_session_epoch
    assert session.fetch({0: 0}, session_epoch=0).session_id not in (0, session.id)
    assert wire.receive().error_code == ErrorCode.fetch_session_id_not_found
    assert len(broker.broker.partition(topic, 0).watchers) == 1


def test_sessions_are_bounded_and_expire(tmp_path, monkeypatch):
    monkeypatch.setattr(subscriptions, "_MAX_PARTITIONS", 5)
    with (
        start_broker(tmp_path, {"max.incremental.fetch.session.cache.slots": 2}) as broker,
        Wire(broker.address) as wire,
    ):
        create(wire, "t", 6)
        assert not Session(wire, "t" * 250, 1).id
        first, too_large, second, too_many = (Session(wire, "t", count) for count in (3, 3, 1, 1))
        assert [bool(session.id) for session in (first, too_large, second, too_many)] == [True, False, True, False]
        assert news(too_large.opening) == {0: [], 1: [], 2: []}
        assert second.fetch({1: 0, 2: 0}).error_code == ErrorCode.fetch_session_id_not_found
        assert Session(wire, "t", 2).id

        monkeypatch.setattr(subscriptions, "_FEWEST_KEPT_PARTITIONS", 2)
        for count, kept in ((5, 1), (6, 0), (2, 1)):
            too_many.fetch(dict.fromkeys(range(6 - count, 6), 0), session_epoch=-1)
            assert len(broker.broker.partition("t", 5).watchers) == kept

        monkeypatch.setattr(subscriptions, "UNUSED_SECONDS", 0)
        broker.broker.tasks.loop.call_soon_threadsafe(broker.broker.consumer_sessions.expire)
        wait_for(lambda: not any(partition.watchers for partition in broker.broker.partitions))
        assert first.fetch().error_code == ErrorCode.fetch_session_id_not_found
        assert Session(wire, "t", 5).id


def test_acls_hold_within_a_session_which_serves_only_its_owner(tmp_path):
    with SecuredBroker(tmp_path) as secured:
        for user in ("ann", "bob"):
            secured.add_user(user)
            secured.allow(user, "Read", topic="t")
        granted, refused = secured.broker.gate.access, ErrorCode.topic_authorization_failed
        with secured.wire("admin") as admin, secured.wire("ann") as ann, secured.wire("bob") as bob:
            create(admin, "t", 10)
            session = Session(ann, "t", 10)
            session.wire = bob
            assert session.fetch(session_epoch=1).error_code == ErrorCode.fetch_session_id_not_found
            session.fetch(session_epoch=-1)
            session.wire, session.epochs = ann, itertools.count(1)

            secured.deny("ann", "Read", topic="t")
            assert news(session.fetch()) == dict.fromkeys(range(10), refused)
            secured.alter(lambda _: granted)
            assert news(session.fetch()) == {index: [] for index in range(10)}

            session.send(max_wait=FOR_EVER)
            wait_for(lambda: is_waiting(secured, "t"))
            secured.deny("ann", "Read", topic="t")
            produce(admin, "t", batch(b"secret"), partition=5)
            assert news(ann.receive()) == {5: refused}
