"""Cases of damage and repair that the simulation found."""

import pytest

from emberlog_broker.log.errors import DamageError
from emberlog_broker.log.partition import patching
from emberlog_broker.log.partition.survey import survey
from emberlog_common.kafka.records.batch import iter_headers
from tests.support.disks import flip
from tests.support.logs import batch, stored_bytes


def positions(path):
    return [position for position, _ in iter_headers(path.read_bytes())]


def test_a_damaged_marker_that_a_truncation_meets_takes_the_log_offline(bench):
    bench.transact(1, b"x")
    bench.end(1, committed=True)
    bench.append(b"cut", commit=False)
    path = bench.log.segments[0].file.path
    flip(path, positions(path)[2] - 1)
    with pytest.raises(DamageError, match="offset 1"):
        bench.log.truncate_to(2)
    assert bench.log.damage


def test_a_follower_may_stand_inside_an_empty_batch_that_a_repair_made(make_bench):
    leader, follower = make_bench(), make_bench()
    follower.append(b"0", b"1")
    leader.close()
    patching.fill(leader.folder, range(4), b"", segment_bytes=1000)
    leader.open()
    leader.append(b"4")
    follower.log.append_replicated(stored_bytes(leader.log))
    follower.restart("kill")
    assert follower.offsets() == [0, 1, 4]


@pytest.mark.parametrize(("bases", "lost"), [((0, 2, 3, 5), range(1, 5)), ((0, 1, 3, 4, 5), range(2, 4))])
def test_two_batches_that_claim_one_offset_are_both_lost_if_either_may_have_moved(bench, bases, lost):
    for base in bases:
        bench.log.append_replicated(batch(b"x", base_offset=base, leader_epoch=0))
    path = bench.log.segments[0].file.path
    bench.close()
    flip(path, positions(path)[2] + 7, bit=0 if 2 in bases else 3)
    assert [loss.offsets for loss in survey(bench.folder, bench.log.checkpoint(), bool)] == [lost]


def test_a_copy_does_not_hide_what_a_segment_lost_during_the_repair(bench):
    bench.append(b"0")
    bench.close()
    path = bench.log.segments[0].file.path
    sizes = {path: path.stat().st_size}
    path.write_bytes(b"")
    patching.fill(bench.folder, range(1, 2), batch(b"1", base_offset=1), segment_bytes=1000, sizes=sizes)
    with pytest.raises(DamageError, match="has lost offsets 0 to 0"):
        bench.open()
