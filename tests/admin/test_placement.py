from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emberlog.admin.placement import balanced, drained
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.cluster import TopicPartition

FOUR = dict.fromkeys([1, 2, 3, 4])


def placed(*replicas, topic="t"):
    return {TopicPartition(topic, index): list(nodes) for index, nodes in enumerate(replicas)}


def held(placement):
    return Counter(node for nodes in placement.values() for node in nodes)


def test_a_new_broker_takes_its_share_and_no_more_moves():
    before = placed(*[(1, 2, 3), (2, 3, 1), (3, 1, 2)] * 4)
    after = before | balanced(before, FOUR, {"t"}, {})
    assert held(after) == {1: 9, 2: 9, 3: 9, 4: 9}
    assert Counter(nodes[0] for nodes in after.values()) == {1: 3, 2: 3, 3: 3, 4: 3}
    assert sum(len(set(after[name]) - set(before[name])) for name in before) == 9


@settings(max_examples=40)
@given(st.lists(st.lists(st.integers(1, 4), min_size=1, max_size=3, unique=True), max_size=20))
def test_balancing_evens_out_keeps_the_factor_and_then_rests(replicas):
    before = placed(*replicas)
    after = before | balanced(before, FOUR, {"t"}, {})
    assert [len(set(nodes)) for nodes in after.values()] == [len(nodes) for nodes in replicas]
    counts = [held(after)[node] for node in FOUR]
    assert max(counts) - min(counts) <= 1
    assert balanced(after, FOUR, {"t"}, {}) == {}


def test_topics_of_one_partition_spread_too():
    before = {TopicPartition(name, 0): [1] for name in "abcd"}
    assert held(before | balanced(before, FOUR, "abcd", {})) == {1: 1, 2: 1, 3: 1, 4: 1}


def test_the_factor_changes_and_other_topics_stay():
    before = placed((1,), (1,)) | placed((1,), (1,), topic="other")
    changes = balanced(before, FOUR, {"t"}, {"t": 3})
    assert {name.topic: len(nodes) for name, nodes in changes.items()} == {"t": 3}
    with pytest.raises(EmberlogError, match="5 replicas need 5 brokers"):
        balanced(before, FOUR, {"t"}, {"t": 5})


def test_replicas_stay_in_different_racks():
    racks = {1: "a", 2: "b", 3: "b", 4: "b"}
    before = placed(*[(1, 2)] * 6)
    assert held(before | balanced(before, racks, {"t"}, {})) == {1: 6, 2: 2, 3: 2, 4: 2}
    assert drained(placed((2, 3)), racks, 3) == placed((2, 1))


def test_a_drain_moves_only_that_brokers_replicas_and_never_lowers_the_factor():
    assert drained(placed((1, 2), (2, 3), (3, 1)), FOUR, 1).keys() == {("t", 0), ("t", 2)}
    with pytest.raises(EmberlogError, match="add a broker first"):
        drained(placed((1, 2, 3)), dict.fromkeys([1, 2, 3]), 1)
