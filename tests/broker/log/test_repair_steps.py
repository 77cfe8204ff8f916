"""One repair, step by step, from a sound copy in another directory."""

import errno
import os
import shutil
from contextlib import suppress
from types import SimpleNamespace

import pytest

from emberlog_broker.log.directory.data_directory import DataDirectory
from emberlog_broker.log.errors import DamageError
from emberlog_broker.log.partition.survey import survey
from emberlog_broker.log.steps import run_steps
from emberlog_broker.metadata.machines.image import PartitionId
from emberlog_broker.metadata.topics import NO_LEADER, PartitionState
from emberlog_broker.replication.machines.repair import Copy, is_no_witness, may_cut, usable_end
from emberlog_broker.replication.repair import Question, copy_of, repair_steps
from tests.support.disks import before_each_change, flip
from tests.support.logs import TOPIC_ID, read_all

WITHDRAWN = PartitionState(leader=2, leader_epoch=5, replicas=(1, 2, 3), isr=(2,))


def repair(directory, damaged, source):
    image = SimpleNamespace(is_serving=lambda node_id: node_id == 2)
    for step in repair_steps(directory, damaged, 1, lambda: (WITHDRAWN, image)):
        if isinstance(step, Question):
            step.answer = copy_of(source.directory, "topic", PartitionId(TOPIC_ID, 0), step.offset, 5)
        else:
            step()
    directory.end_repair(damaged)


def repaired(path, source):
    """Returns the committed records of the directory at `path`, after the repair that it may need."""
    named = "topic", 0, TOPIC_ID, source.config
    with DataDirectory(path) as directory:
        with suppress(DamageError):
            directory.open_log(*named)
        run_steps(directory.scrub.one_pass())
        if directory.count_damaged():
            repair(directory, directory.begin_repair(*named), source)
        log = directory.open_log(*named)
        log.advance_high_watermark(log.log_end_offset)
        return read_all(log, committed=True)


def test_a_kill_at_any_step_leaves_files_that_the_next_repair_makes_whole(bench, tmp_path):
    bench.configure(segment_bytes=450)
    for number in range(8):
        bench.transact(1, b"%d" % number)
        bench.transact(1, b"and %d" % number)
        bench.end(1, committed=number % 3 > 0)
    bench.close()
    path = bench.copy()
    bench.open()
    right, images = read_all(bench.log, committed=True), []
    first, second, *_, last = sorted(path.glob("topic-0/*.log"))
    flip(first, 140)
    second.unlink()
    os.truncate(last, 90)
    with before_each_change(lambda: images.append(shutil.copytree(path, tmp_path / f"image{len(images)}"))):
        assert repaired(path, bench) == right
    assert len(images) > 20
    for image in images:
        assert repaired(image, bench) == right, image


def test_a_bad_sector_costs_only_the_batches_near_it(bench, monkeypatch):
    for _ in range(300):
        bench.append(bytes(10_000))
    inode, pread = bench.file(0).stat().st_ino, os.pread

    def failing(descriptor, length, position):
        if os.fstat(descriptor).st_ino == inode and position <= 1_000_000 < position + length:
            raise OSError(errno.EIO, "")
        return pread(descriptor, length, position)

    monkeypatch.setattr(os, "pread", failing)
    (loss,) = survey(bench.folder, bench.log.checkpoint(), lambda _: None)
    assert 50 < loss.offsets.start <= 99 < loss.offsets.stop < 150


@pytest.mark.parametrize(
    ("own", "theirs", "end"),
    [
        ([(0, 0)], [(0, 0)], 30),
        ([(0, 0)], [(0, 0), (2, 20)], 20),  # what we had from 20 on was never committed
        ([(0, 0), (1, 25)], [(0, 0)], 15),  # it missed our epoch, so only its committed records count
        ([(1, 0)], [(2, 0)], 0),
        ([], [(0, 0)], 15),  # with no epochs, only what both know to be committed
    ],
)
def test_a_copy_counts_only_as_far_as_the_epochs_show_the_same_records(own, theirs, end):
    copy = Copy(theirs, 0, log_end_offset=40, high_watermark=15, next_offset=30)
    assert usable_end(own, copy, range(30, 40)) == end


def test_an_epoch_that_began_above_our_watermark_is_not_blurred():
    copy = Copy([(0, 0)], 0, log_end_offset=40, high_watermark=15, next_offset=30)
    assert usable_end([(0, 0), (1, 25)], copy, range(25, 40)) == 25


def test_a_replica_in_repair_is_excused_only_if_it_cannot_have_the_record():
    lost = Copy([(0, 0)], 0, log_end_offset=40, high_watermark=15, next_offset=10)
    assert is_no_witness([(0, 0)], lost, 10)
    assert not is_no_witness([(0, 0)], lost._replace(next_offset=20), 10)
    assert not is_no_witness([(0, 0)], lost._replace(log_end_offset=10), 10)
    assert not is_no_witness([(0, 0)], lost._replace(leader_epoch=5), 10)


def test_a_gap_is_cut_off_only_on_the_word_of_all_who_may_lead():
    assert may_cut(WITHDRAWN, 1, {2: 5})
    assert not may_cut(WITHDRAWN, 1, {2: 4, 3: 5})
    assert not may_cut(WITHDRAWN._replace(isr=(1, 2)), 1, {2: 5})
    leaderless = WITHDRAWN._replace(leader=NO_LEADER, isr=(), elr=(2,), last_known=(1, 3))
    assert may_cut(leaderless, 1, {2: 5, 3: 5})
    assert not may_cut(leaderless, 1, {2: 5})
    assert not may_cut(leaderless, 1, {2: 5, 3: 5}, was_committed=True)
    assert may_cut(leaderless, 1, {2: 5}, excused={3})
    assert not may_cut(leaderless, 1, {}, excused={2, 3})
    assert not may_cut(leaderless._replace(elr=(), last_known=(1,)), 1, {2: 5, 3: 5})
