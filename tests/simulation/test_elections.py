"""Who leads next, who the controller is, and how partitions move."""

from dataclasses import replace
from uuid import uuid4

import pytest

from emberlog_broker.metadata.machines import elections, reassignment
from emberlog_broker.metadata.machines.control import ActiveController
from emberlog_broker.metadata.machines.image import Image, Registration
from emberlog_broker.metadata.machines.membership import Membership, NodeIdInUseError
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from tests.simulation.script import Script
from tests.simulation.world import SESSION_TIMEOUT, policy_of


def committed_on_1_and_2():
    script = Script()
    script.fail(3)
    script.write(1, 10, 11)
    script.catch_up(2)
    script.fail(2)
    script.fail(1)
    assert (script.state.leader, script.state.elr) == (-1, (1, 2))
    return script


@pytest.mark.parametrize("wiped", [False, True])
def test_a_replica_that_may_have_lost_data_is_not_elected_ahead_of_a_complete_one(wiped):
    script = committed_on_1_and_2()
    script.logs[1].truncate_to(1)
    script.start(1, wiped=wiped)
    script.start(3, clean=True)
    assert script.state.leader == -1
    script.start(2, clean=True)
    script.catch_up(1, 3)
    assert (script.state.leader, script.state.isr, script.logs[1].values) == (2, (1, 2, 3), [10, 11])


@pytest.mark.parametrize(("loser", "winner"), [(1, 2), (2, 1)])
def test_after_unclean_stops_all_round_the_longest_log_wins(loser, winner):
    script = committed_on_1_and_2()
    script.logs[loser].truncate_to(1)
    script.start(loser)
    assert script.state.leader == -1
    script.start(winner)
    assert script.state.leader == winner


def test_when_the_only_complete_copy_is_wiped_the_best_of_the_rest_leads():
    script = Script(min_isr=1)
    script.write(1, 10)
    script.fetch(3)
    script.fail(2, 3)
    script.fail(1)
    script.start(1, wiped=True)
    script.start(2, clean=True)
    assert script.state.leader == -1
    script.start(3, clean=True)
    assert script.state.leader == 3


def test_an_unclean_election_happens_only_on_request():
    script = committed_on_1_and_2()
    script.start(3, clean=True)
    assert script.state.leader == -1
    script.administer(elections.elect_unclean)
    script.start(1, clean=True)
    script.catch_up(1)
    assert (script.state.leader, script.state.isr, script.logs[1].values) == (3, (1, 3), [])


def test_a_paused_broker_that_wakes_up_has_lost_its_lease():
    script = Script()
    member, epoch, read_before_the_pause = script.members[1], script.members[1].epoch, script.store.image
    assert member.holds_lease(epoch, script.now + SESSION_TIMEOUT / 2)
    script.fail(1)
    member.observe(read_before_the_pause, script.now)  # an answer that waited in its socket
    script.now += SESSION_TIMEOUT
    assert not member.holds_lease(epoch, script.now)
    script.store.change(member.register)
    member.observe(script.store.image, script.now)
    assert (member.holds_lease(epoch, script.now), member.holds_lease(member.epoch, script.now)) == (False, True)


def test_a_deposed_controller_changes_nothing():
    script = Script()
    script.store.end_sessions([script.members[3].epoch])
    seen = script.store.image
    late = ActiveController(1, policy_of).step(seen, script.members[1].epoch)
    script.fail(1)
    after = script.store.image
    script.store.commit(seen, late)
    assert (late is not seen, script.store.image) == (True, after)
    assert (seen.controller_id, after.controller_id, after.controller_epoch > seen.controller_epoch) == (1, 2, True)
    assert ActiveController(1, policy_of).step(after, script.members[1].epoch) is after


def test_a_node_id_is_taken_over_only_by_the_holder_of_the_same_directory():
    script = Script()
    with pytest.raises(NodeIdInUseError):
        Membership(Registration(1, uuid4(), uuid4()), None, SESSION_TIMEOUT).register(script.store.image)
    displaced = script.members[1]
    script.start(1)
    with pytest.raises(NodeIdInUseError):
        displaced.register(script.store.image)


def test_a_stopping_broker_hands_over_unless_nobody_can_take_over():
    script = Script()
    script.store.change(script.members[1].announce_stop)
    assert not script.members[1].has_handed_over(script.store.image)
    script.settle()
    script.catch_up(1)
    assert (script.state.leader, script.state.isr) == (2, (2, 3))
    script.fail(3)
    script.store.change(script.members[2].announce_stop)
    script.settle()
    assert (script.state.leader, script.members[2].has_handed_over(script.store.image)) == (2, True)


def move_to(*target):
    return lambda state, image: reassignment.begin(state, target, image)


def test_the_old_replicas_go_only_when_the_new_are_in_sync():
    script = Script()
    script.write(1, 10)
    script.administer(move_to(4, 2))
    assert (script.state.leader, script.state.replicas) == (1, (1, 2, 3, 4))
    script.catch_up(2, 3, 4)
    assert (script.state.leader, script.state.replicas, script.state.isr) == (4, (4, 2), (4, 2))
    assert script.logs[4].values == [10]


def test_a_reassignment_is_not_cancelled_at_the_cost_of_the_data():
    script = Script()
    script.fail(2, 3)
    script.administer(move_to(4, 2))
    script.catch_up(4)
    with pytest.raises(ProtocolError) as refusal:
        reassignment.cancel(script.state)
    assert (refusal.value.code, script.state.replicas) == (ErrorCode.invalid_replica_assignment, (1, 2, 3, 4))


def test_a_large_change_is_made_in_pieces():
    topic = Script().store.image.topics["t"]
    topics = [replace(topic, name=f"t{number}", partitions=topic.partitions * 3000) for number in range(3)]
    assert list(Image("cluster").with_topics(topics).topics) == ["t0"]
