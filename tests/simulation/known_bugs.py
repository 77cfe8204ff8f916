"""Bugs that lose data, each put back by replacing the rule that prevents it."""

from emberlog_broker.log.cleanup import scrub
from emberlog_broker.log.partition import extent, recovery
from emberlog_broker.replication.machines import repair, requests
from emberlog_broker.replication.machines.roles import Follower, Leader


def truncate_to_the_watermark(monkeypatch):
    become_follower = Follower.__init__

    def cut_first(self, state, log):
        log.truncate_to(log.high_watermark)
        become_follower(self, state, log)

    monkeypatch.setattr(Follower, "__init__", cut_first)


def no_epoch_fence(monkeypatch):
    is_current = Follower.is_current

    def whatever_the_epoch(self, asked):
        return is_current(self, asked._replace(leader_epoch=self.state.leader_epoch))

    monkeypatch.setattr(Leader, "check_epoch", lambda self, leader_epoch: None)
    monkeypatch.setattr(Follower, "is_current", whatever_the_epoch)


def isr_change_without_compare_and_set(monkeypatch):
    monkeypatch.setattr(requests, "rests_on", lambda proposal, state: True)


def no_gap_check(monkeypatch):
    """Any gap between segments passes for one that compaction left: at a start, in a read and in the scrub."""
    for module in (extent, recovery, scrub):
        monkeypatch.setattr(module, "is_leap", lambda segment, after: segment.indexes.next_offset < after.base_offset)


def cut_with_no_witness(monkeypatch):
    monkeypatch.setattr(repair, "may_cut", lambda state, node_id, *_: repair.has_withdrawn(state, node_id))


def copy_whatever_the_epochs(monkeypatch):
    monkeypatch.setattr(repair, "shared_end", lambda own, copy, *_: copy.log_end_offset)
    monkeypatch.setattr(repair, "usable_end", lambda own, copy, _: copy.next_offset)


KNOWN_BUGS = (truncate_to_the_watermark, no_epoch_fence, isr_change_without_compare_and_set)
