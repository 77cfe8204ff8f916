"""The simulation must fail without the check for gaps, and without each rule of the repair."""

import pytest

from tests.simulation import known_bugs
from tests.simulation.damage import harm
from tests.simulation.wide import WideRun
from tests.simulation.world import Weather

DATA_LOSS = "lacks committed records|shows uncommitted records"


class StaleSource(WideRun):
    """A follower loses a segment, and can reach only a deposed leader that has other records at those offsets."""

    def __init__(self, seed):
        super().__init__(seed, min_isr=2)

    def _strike(self, faults, interval):
        self.world.between_brokers = self.world.to_store = Weather()

    def storm(self):
        self.world.run(2)
        deposed = self.nodes[self.states[0].leader]
        leader, follower = (self.nodes[one] for one in self.states[0].replicas if one != deposed.node_id)
        self._part(deposed, leader, 12)
        self._part(deposed, follower, 5)
        self.produce(deposed, 0)
        self.reorder(leader)
        self.world.run(3)
        for _ in range(30):
            self.produce(leader, 0)
        self.world.run(2)
        follower.disk.flush()
        self._part(follower, leader, 5)
        self.strike_segment(follower)
        self.world.run(8)

    def strike_segment(self, node):
        assert self.may_lose_data(node)
        harm(self, node, 0, 0, node.disk.logs[0].segments[1].base_offset, "emptied")

    def _part(self, one, other, seconds):
        self._cut([frozenset((one.node_id, other.node_id))], seconds)


class LostWhileDown(StaleSource):
    """The segment goes from a broker that is down."""

    def strike_segment(self, node):
        node.kill()
        super().strike_segment(node)
        node.start()


@pytest.mark.parametrize(
    ("put_back", "story", "first"),
    [
        (known_bugs.no_gap_check, LostWhileDown, 0),
        (known_bugs.copy_whatever_the_epochs, StaleSource, 1),
        (known_bugs.cut_with_no_witness, WideRun, 40),
    ],
)
def test_a_known_bug_of_the_repair_loses_data(put_back, story, first, monkeypatch):
    assert story(first).play().counts["repairs"]
    put_back(monkeypatch)
    with pytest.raises(AssertionError, match=DATA_LOSS):
        all(story(seed).play() for seed in range(first, first + 100))


def test_a_repair_from_a_compacted_copy_keeps_the_start_of_each_epoch():
    assert WideRun(1482).play().counts["repairs"]


def test_a_segment_that_goes_just_before_a_truncation_is_repaired():
    assert WideRun(91840).play().counts["repairs"]
