"""Three bugs that have lost data in real brokers, each put back by replacing the rule that prevents it."""

from emberlog_broker.replication.machines import requests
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


KNOWN_BUGS = (truncate_to_the_watermark, no_epoch_fence, isr_change_without_compare_and_set)
