"""How the ISR shrinks and grows."""

import pytest

from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from tests.simulation.script import Script
from tests.simulation.world import MAX_LAG


def with_3_outside():
    script = Script()
    script.fail(3)
    script.start(3, clean=True)
    script.fetch(3)
    return script


def test_a_shrink_counts_only_once_the_store_has_taken_it():
    script = Script()
    script.write(1, 10)
    script.now += 2 * MAX_LAG
    script.fetch(2, 2)
    proposal = script.request(1)
    script.fetch(2)
    assert (proposal.isr, script.logs[1].high_watermark) == ((1, 2), 0)
    script.grant(proposal)
    script.tell(1)
    assert script.logs[1].high_watermark == 1


def test_the_watermark_waits_for_a_replica_that_is_only_proposed():
    script = with_3_outside()
    proposal = script.request(1)
    script.write(1, 10)
    script.now += 2 * MAX_LAG
    script.fetch(2, 2)
    assert (script.request(1), proposal.isr, script.logs[1].high_watermark) == (proposal, (1, 2, 3), 0)


def test_a_proposal_that_rests_on_an_old_state_changes_nothing():
    script = with_3_outside()
    late = script.request(1)
    script.fail(2)
    before = script.state
    script.grant(late)
    assert (script.state, before.isr) == (before, (1,))


@pytest.mark.parametrize("fate", ["fenced", "restarted", "wiped"])
def test_a_broker_cannot_enter_through_a_late_request(fate):
    script = with_3_outside()
    late = script.request(1)
    script.fail(3, tell=[])
    if fate != "fenced":
        script.start(3, wiped=fate == "wiped", tell=[])
    assert late.partition_epoch == script.state.partition_epoch
    script.grant(late)
    script.tell(1)
    assert (script.state.isr, script.request(1)) == ((1, 2), None)


def test_a_fetch_from_before_a_restart_is_refused():
    script = Script()
    script.write(1, 10)
    script.fetch(3)
    late, old_epoch = script.roles[3].position(), script.members[3].epoch
    script.fail(3)
    script.start(3, wiped=True)
    script.ask(3)
    with pytest.raises(ProtocolError) as refusal:
        script.ask(3, late, old_epoch)
    assert refusal.value.code == ErrorCode.stale_broker_epoch


def test_below_min_isr_the_watermark_stands_still():
    script = Script()
    script.fail(2, 3)
    script.write(1, 10)
    assert (script.state.isr, script.logs[1].high_watermark) == ((1,), 0)
    script.configure(min_isr=1)
    assert (script.state.elr, script.logs[1].high_watermark) == ((), 1)


def test_an_idle_follower_is_not_lagging():
    script = Script()
    script.now += 100 * MAX_LAG
    assert script.request(1) is None
    script.write(1, 10)
    assert script.request(1) is None


def test_a_follower_that_is_always_one_fetch_behind_gets_in_and_stays():
    script = Script(min_isr=1)
    script.fail(2, 3)
    script.start(2)
    for value in range(20):
        script.now += MAX_LAG / 4
        script.write(1, value)
        script.fetch(2)
        script.grant(script.request(1))
        script.tell(1)
        assert value < 3 or script.state.isr == (1, 2)
