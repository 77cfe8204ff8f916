"""Truncation, epoch fences and the watermark. Each case has lost data in some broker."""

import pytest

from emberlog_broker.metadata.machines.elections import in_next_epoch
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from tests.simulation.script import Script


def lead(node_id):
    return lambda state, image: in_next_epoch(state, node_id)


def test_a_record_is_committed_when_the_whole_isr_has_said_that_it_has_it():
    script = Script()
    script.write(1, 10)
    script.fetch(2, 3, 2)
    assert script.logs[1].high_watermark == 0
    script.fetch(3)
    assert script.logs[1].high_watermark == 1


def test_a_restarted_follower_keeps_what_lies_above_its_watermark():
    script = Script(min_isr=3)
    script.write(1, 10)
    script.fetch(2, 3)
    script.ask(2), script.ask(3)  # committed, but neither hears so
    script.start(2, clean=True)
    script.fail(1, 3)
    assert (script.state.leader, script.logs[2].high_watermark, script.logs[2].values) == (2, 0, [10])


def test_a_deposed_leader_cuts_its_tail_where_its_epoch_ended():
    script = Script()
    script.write(1, 10)
    script.fetch(2)
    script.write(1, 11, 12)
    script.fail(1)
    script.write(2, 20)
    script.start(1)
    script.fetch(1)
    assert script.logs[1].values == [10]
    script.fetch(1)
    assert script.logs[1].values == [10, 20]


def test_logs_whose_epochs_interleave_are_cut_to_the_lower_end():
    script = Script()
    script.write(1, 10, 11)  # only broker 1 has this epoch
    script.administer(lead(2))
    script.write(2, 20)  # only broker 2 has this one
    unknown_to_1 = script.state.leader_epoch
    script.administer(lead(1))
    script.write(1, 30)
    asked, answer = script.ask(2)
    assert (asked.last_epoch, answer.diverging_epoch, answer.diverging_offset) == (unknown_to_1, unknown_to_1 - 1, 2)
    script.deliver(2, asked, answer)
    assert script.logs[2].values == []
    script.fetch(2)
    assert script.logs[2].values == [10, 11, 30]


def test_a_diverging_fetch_is_not_progress():
    script = Script()
    script.write(1, 10, 11)
    script.administer(lead(2))
    script.write(2, 20)
    script.fetch(3, 3)
    assert script.ask(1)[1].diverges
    assert script.logs[2].high_watermark == 0


def test_a_fetch_from_another_epoch_is_refused():
    script = Script()
    script.write(1, 10)
    script.fetch(2, 3)
    late = script.roles[3].position()
    script.administer(lead(2), tell=[2, 3])
    script.administer(lead(1), tell=[2])
    with pytest.raises(ProtocolError) as early:
        script.ask(2)
    script.tell(1)
    script.fetch(2)
    with pytest.raises(ProtocolError) as fenced:
        script.ask(3, late, leader_id=1)
    assert (early.value.code, fenced.value.code) == (ErrorCode.unknown_leader_epoch, ErrorCode.fenced_leader_epoch)
    assert script.logs[1].high_watermark == 0


def test_an_answer_from_an_earlier_epoch_cuts_nothing():
    script = Script()
    script.write(1, 10)
    script.fetch(3)
    script.administer(lead(2))
    late = script.ask(3)
    script.administer(lead(1))
    script.fetch(2, 2, 3)
    script.deliver(3, *late)
    assert (late[1].diverges, script.logs[1].high_watermark, script.logs[3].values) == (True, 1, [10])


def test_a_deposed_leader_commits_nothing():
    script = Script()
    script.fail(1)
    script.write(1, 10)
    script.now += 60
    script.grant(script.request(1))  # it would go on alone
    assert (script.logs[1].high_watermark, script.state.leader, script.state.isr) == (0, 2, (2, 3))


def test_a_new_leader_does_not_know_the_latest_offset_until_its_watermark_reaches_its_epoch():
    script = Script()
    script.write(1, 10)
    script.fetch(2, 3, 2, 3)
    assert (script.logs[1].high_watermark, script.logs[2].high_watermark) == (1, 0)
    script.fail(1)
    assert not script.roles[2].knows_watermark
    script.fetch(3)
    assert (script.roles[2].knows_watermark, script.logs[2].high_watermark) == (True, 1)


def test_tombstones_wait_for_the_replica_that_has_cleaned_least_even_outside_the_isr():
    script = Script()
    script.write(1, *range(9))
    for node_id, cleaned in {1: 8, 2: 6, 3: 2}.items():
        script.logs[node_id].cleaned_offset = cleaned
    script.fetch(3, 2)
    script.fail(3)
    script.fetch(2)
    assert (script.roles[1].cleaned_by_all, script.logs[2].cleaned_by_all) == (2, 2)
