import pytest
from confluent_kafka import KafkaException

from emberlog.mirror.following import Mirror
from emberlog_common.errors import EmberlogError
from tests.support.mirroring import SETTINGS, Pair, consumer
from tests.support.requests import start_broker
from tests.support.waiting import wait_for


@pytest.fixture
def pair(pair):
    pair.old.create()
    pair.old.write(*"abc")
    pair.mirror("--once")
    return pair


def test_writers_are_kept_out_until_the_cut_over(pair):
    assert pair.new.send(pair.new.producer(), "early") == ["POLICY_VIOLATION"]
    producer = pair.new.producer(**{"transactional.id": pair.topic})
    producer.init_transactions()
    producer.begin_transaction()
    assert pair.new.send(producer, "early") == ["POLICY_VIOLATION"]
    with pytest.raises(KafkaException):
        producer.commit_transaction()
    producer.abort_transaction()  # whose marker must not take the source's next offset

    pair.old.write("d")
    assert pair.mirror("--cut-over") == f"Cut over: {pair.topic}\n"
    producer.begin_transaction()
    assert pair.new.send(producer, "e") == []
    producer.commit_transaction()
    assert pair.new.values() == dict(enumerate("abcde"))
    assert pair.mirror("--compare") == "Both sides are equal\n"
    assert pair.mirror("--cut-over") == "Cut over: no topic was still mirrored\n"


def test_a_record_that_reaches_the_source_after_the_cut_over_is_not_copied_but_is_found(pair):
    pair.mirror("--cut-over")
    pair.old.write("late")
    pair.mirror("--once")
    assert pair.differences() == ["T-0 ends at 4 on the source, and at 3 here"]
    pair.new.write("new")
    assert pair.differences() == ["T-0: the records at offset 3 differ"]


def test_a_copy_is_not_tiered_before_the_cut_over(pair):
    refusal = pair.new.failure("topic", "config", pair.topic, "--set", "remote.storage.enable=true")
    assert "not for a mirrored topic before its cut-over" in refusal


def test_a_source_that_is_still_written_to_is_not_cut_over(pair, monkeypatch):
    monkeypatch.setattr("emberlog.mirror.following.Mirror._wait_for_writers", lambda _: pair.old.write("more"))
    assert "the source is still written to" in pair.failure("--cut-over")
    assert pair.new.send(pair.new.producer(), "early") == ["POLICY_VIOLATION"]


def test_a_group_must_leave_the_source_first_and_then_goes_on_from_its_position(pair):
    with consumer(pair.old.address, pair.topic, **{"auto.offset.reset": "earliest"}) as reader:
        reader.subscribe([pair.topic])
        reader.commit(reader.poll(60), asynchronous=False)
        assert "it still has members on the source" in pair.failure("--cut-over")
        reader.commit(reader.poll(60), asynchronous=False)
    pair.mirror("--cut-over")
    with consumer(pair.new.address, pair.topic) as reader:
        reader.subscribe([pair.topic])
        assert reader.poll(60).value() == b"c"


def test_a_group_that_has_moved_is_never_set_back(pair):
    pair.old.commit(pair.topic, 1)
    pair.new.commit(pair.topic, 2)
    pair.mirror("--once")
    assert pair.new.position(pair.topic) == 2


def test_a_running_mirror_follows_a_group_that_is_reset_on_the_source(pair):
    with pair.following():
        for offset in (3, 1):
            pair.old.commit(pair.topic, offset)
            wait_for(lambda: pair.new.position(pair.topic) == offset)  # noqa: B023


def test_a_reader_that_is_no_member_holds_up_the_cut_over_too(pair, monkeypatch):
    monkeypatch.setattr(Mirror, "_wait_for_writers", lambda _: pair.old.commit(pair.topic, 1))
    assert "its positions still move on the source" in pair.failure("--cut-over")
    assert pair.mirror("--cut-over") == f"Cut over: {pair.topic}\n"


def test_a_group_that_is_behind_after_the_cut_over_is_a_difference(pair):
    pair.old.commit(pair.topic, 1)
    pair.mirror("--cut-over")
    pair.old.commit(pair.topic, 2)
    assert pair.differences() == ["group T has committed 2 in T-0 on the source, and 1 here"]
    pair.new.commit(pair.topic, 3)
    pair.assert_equal()


def test_a_running_mirror_does_not_take_the_first_new_writes_for_a_loss(pair, monkeypatch):
    with Mirror(pair.route()) as running:
        running.catch_up()
        pair.mirror("--cut-over")
        pair.new.write("d")
        monkeypatch.setattr(running, "_refresh", lambda: None)  # it has yet to learn of the cut-over
        with pytest.raises(EmberlogError, match="not a mirror of that source, or no longer"):
            running.catch_up()
    assert pair.new.values() == dict(enumerate("abcd"))


def test_a_topic_that_came_from_another_source_does_not_pass_for_this_ones(pair, tmp_path):
    pair.mirror("--cut-over")
    with start_broker(tmp_path, SETTINGS) as other:
        second = Pair(other.address, pair.new.address, pair.topic)
        second.old.create()
        assert "a topic of that name is here already" in second.failure("--cut-over")
