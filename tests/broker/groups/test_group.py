"""The state machine, by script. A waiter is the name of the client that waits."""

import random
from contextlib import suppress
from itertools import count

import pytest

from emberlog_broker.groups.machines.group import Group, GroupRules
from emberlog_broker.groups.machines.messages import GroupState, Join, Joined, MemberIdentity, Profile, Reply, Sync
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

DELAY, SESSION, REBALANCE = 3_000, 10_000, 60_000


class Script:
    def __init__(self, delay=0, max_size=100, group=None):
        self.group = group or Group(GroupRules(delay, max_size))
        self.now = 0
        self.who, self.answers, self.stores = {}, {}, []
        self.serial = count()

    def settle(self):
        for effect in self.group.take_effects():
            if isinstance(effect, Reply):
                self.answers[effect.waiter] = effect.answer
                if isinstance(effect.answer, Joined) and effect.answer.member_id:
                    self.who[effect.waiter] = self.who[effect.waiter]._replace(member_id=effect.answer.member_id)
            else:
                self.stores.append(effect)

    def join(self, name, protocols=None, instance=None, kind="consumer", confirms_id=False, **options):
        """The answer, or None while the request is held."""
        who = self.who.setdefault(name, MemberIdentity("", instance))
        profile = Profile(
            name, "/host", SESSION, REBALANCE, {"range": name.encode()} if protocols is None else protocols
        )
        self.answers.pop(name, None)
        self.group.join(name, Join(who, kind, profile, f"{name}-{next(self.serial)}", confirms_id, **options), self.now)
        self.settle()
        return self.answers.get(name)

    def sync(self, name, generation=None, **options):
        assignments = {who.member_id: f"for {other}".encode() for other, who in self.who.items()}
        self.answers.pop(name, None)
        self.group.sync(
            name, Sync(self.who[name], generation or self.group.generation, assignments, **options), self.now
        )
        self.settle()
        return self.answers.get(name)

    def finish_stores(self, error=ErrorCode.none):
        while self.stores:
            self.last_store = self.stores.pop(0)
            self.group.stored(self.last_store, error, self.now)
            self.settle()

    def outcome(self, event, name, generation=None, **options):
        try:
            event(self.who.get(name, MemberIdentity()), generation or self.group.generation, self.now, **options)
        except ProtocolError as refusal:
            return refusal.code.name
        return "none"

    def heartbeat(self, name, generation=None):
        return self.outcome(self.group.heartbeat, name, generation)

    def commit(self, name, generation=None, **options):
        return self.outcome(self.group.check_commit, name, generation, **options)

    def leave(self, *leavers):
        outcomes = self.group.leave([self.who.get(leaver, leaver) for leaver in leavers], self.now)
        self.settle()
        return [outcome.name for outcome in outcomes]

    def wait(self, duration, beating=()):
        end = self.now + duration
        while self.now < end:
            deadline = self.group.next_deadline()
            assert deadline is None or deadline > self.now
            self.now = min(end, self.now + SESSION // 2, deadline or end)
            if self.now == deadline:
                self.group.tick(self.now)
                self.settle()
            for name in beating:
                self.heartbeat(name)

    def names(self):
        return [member.profile.client_id for member in self.group.members]


def stable(*names, static=False):
    script = Script(DELAY)
    for name in names:
        script.join(name, instance=name if static else None)
    script.wait(DELAY)
    for name in names:
        script.sync(name)
    script.finish_stores()
    assert (script.group.state, script.group.generation) == (GroupState.STABLE, 1)
    return script


def test_a_generation_from_first_join_to_assignments():
    script = Script(DELAY)
    assert script.join("a", confirms_id=True).error == ErrorCode.member_id_required
    assert script.group.state is GroupState.EMPTY
    assert script.join("a") is script.join("b") is None
    script.wait(DELAY)

    a, b = script.answers["a"], script.answers["b"]
    assert (a.generation, a.protocol, a.leader, b.leader, b.members) == (1, "range", a.member_id, a.member_id, [])
    assert a.members == [(script.who["a"], b"a"), (script.who["b"], b"b")]
    assert script.sync("b") is script.sync("a") is None  # until the assignment is stored
    assert script.heartbeat("b") == "none"
    script.finish_stores()
    assert [script.answers[name].assignment for name in "ab"] == [b"for a", b"for b"]
    assert script.sync("b").assignment == b"for b"


def test_each_arrival_extends_the_initial_delay_up_to_the_rebalance_timeout():
    script = Script(DELAY)
    for number in range(REBALANCE // (DELAY - 1) + 1):
        assert not script.answers
        script.join(f"m{number}")
        script.wait(min(DELAY - 1, REBALANCE - 1 - script.now))
    assert not script.answers
    script.wait(1)
    assert {answer.generation for answer in script.answers.values()} == {1}


def test_a_later_rebalance_ends_as_soon_as_all_have_rejoined():
    script = stable("a", "b")
    assert script.join("c") is None
    assert script.heartbeat("a") == script.sync("b").error.name == "rebalance_in_progress"
    assert script.commit("a") == "none"  # a last commit before it gives up its partitions
    assert script.join("a") is None
    assert script.join("b").generation == 2
    assert (script.heartbeat("a", 1), script.commit("a", 1)) == ("illegal_generation",) * 2
    assert script.commit("a") == "rebalance_in_progress"


def test_in_a_stable_group_only_the_leader_or_a_change_starts_a_rebalance():
    script = stable("a", "b")
    assert (script.join("b").generation, script.group.state) == (1, GroupState.STABLE)
    assert script.join("b", {"range": b"has revoked partition 1"}) is None  # a cooperative member's second round
    assert script.join("a").members[1][1] == b"has revoked partition 1"
    assert stable("a", "b").join("a") is None


def test_a_session_ends_exactly_at_its_timeout():
    script = stable("a", "b")
    script.wait(SESSION - 1, beating="a")
    assert script.group.state is GroupState.STABLE
    script.wait(1)
    assert (script.heartbeat("a"), script.heartbeat("b")) == ("rebalance_in_progress", "unknown_member_id")


def test_a_commit_keeps_a_session_alive_unless_it_is_a_producers():
    script = stable("a", "b")
    script.wait(SESSION - 1)
    assert script.commit("a") == script.commit("b", transactional=True) == "none"
    script.wait(1)
    assert script.names() == ["a"]


def test_a_member_that_beats_but_never_rejoins_is_dropped_at_the_rebalance_timeout():
    script = stable("a", "b")
    script.join("c")
    script.join("b")
    script.wait(REBALANCE - 1, beating="a")
    assert script.names() == ["a", "b", "c"]
    script.wait(1)
    assert (script.names(), script.answers["c"].leader) == (["b", "c"], script.who["b"].member_id)


@pytest.mark.parametrize(("syncs", "silent"), ["ab", "ba"])
def test_a_member_that_beats_but_never_syncs_is_dropped(syncs, silent):
    script = stable("a", "b")
    script.join("a")
    script.join("b")
    script.sync(syncs)
    script.finish_stores()
    script.wait(REBALANCE, beating="ab")
    assert (script.names(), script.heartbeat(syncs)) == ([syncs], "rebalance_in_progress")


def test_an_unconfirmed_id_holds_a_rebalance_for_one_session():
    script = stable("a")
    script.join("ghost", confirms_id=True)
    assert script.join("a") is None
    script.wait(SESSION)
    assert (script.answers["a"].generation, script.join("ghost").error) == (2, ErrorCode.unknown_member_id)


def test_the_last_to_leave_makes_the_group_empty_and_that_is_stored():
    script = stable("a", "b")
    assert script.commit("outsider", -1) == "unknown_member_id"
    assert script.commit("outsider", -1, transactional=True) == "none"
    assert script.leave("a", MemberIdentity("nobody"), "b") == ["none", "unknown_member_id", "none"]
    (store,) = script.stores
    assert (store.snapshot.generation, store.snapshot.members, script.group.next_deadline()) == (2, [], None)
    assert (script.commit("outsider", -1), script.commit("a")) == ("none", "unknown_member_id")


def test_the_protocol_is_voted_among_those_that_all_have():
    script = Script(DELAY)
    for name, protocols in {"a": "xyz", "b": "zy", "c": "wzy"}.items():
        script.join(name, dict.fromkeys(protocols, b""))
    for refused in (script.join("d", {"x": b""}), script.join("e", {"z": b""}, kind="connect"), Script().join("f", {})):
        assert refused.error == ErrorCode.inconsistent_group_protocol
    script.wait(DELAY)
    assert script.group.protocol == "z"
    assert script.sync("a", protocol="y").error == ErrorCode.inconsistent_group_protocol


def test_a_full_group_refuses_newcomers_only():
    script = Script(max_size=1)
    script.join("a")
    assert script.join("b").error == script.join("c", confirms_id=True).error == ErrorCode.group_max_size_reached
    assert script.join("a").error == ErrorCode.none


def test_an_assignment_that_could_not_be_stored_is_never_handed_out():
    script = Script()
    script.join("a")
    script.sync("a")
    script.finish_stores(ErrorCode.not_coordinator)
    assert (script.answers["a"].error, script.answers["a"].assignment) == (ErrorCode.not_coordinator, b"")
    assert script.group.state is GroupState.PREPARING_REBALANCE


def test_a_store_that_ends_after_its_generation_changes_nothing():
    script = Script()
    script.join("a")
    script.sync("a")
    script.join("b")
    assert script.answers["a"].error == ErrorCode.rebalance_in_progress
    script.join("a")
    script.finish_stores()
    assert (script.group.state, script.group.generation) == (GroupState.COMPLETING_REBALANCE, 2)


def test_a_restarted_static_member_keeps_its_assignment_and_fences_its_predecessor():
    script = stable("a", "b", static=True)
    assert script.join("b2", instance="b") is None  # until its new id is stored
    script.finish_stores()
    assert (script.answers["b2"].generation, script.sync("b2").assignment) == (1, b"for b")
    assert script.heartbeat("a") == "none"
    assert script.heartbeat("b") == script.commit("b") == script.join("b").error.name == "fenced_instance_id"


@pytest.mark.parametrize("can_skip", [True, False])
def test_a_restarted_static_leader_does_not_assign_again(can_skip):
    script = stable("a", "b", static=True)
    script.join("a2", instance="a", can_skip_assignment=can_skip)
    script.finish_stores()
    answer = script.answers["a2"]
    assert (answer.leader == answer.member_id) == answer.skip_assignment == bool(answer.members) == can_skip
    assert (script.group.leader, script.sync("a2").assignment) == (answer.member_id, b"for a")


def test_a_static_member_outlasts_the_rebalance_timeout_and_is_removed_by_instance_id():
    script = stable("a", "b", static=True)
    script.join("c")
    script.wait(REBALANCE, beating="ab")
    assert (script.answers["c"].leader, len(script.answers["c"].members)) == (script.who["c"].member_id, 3)
    assert script.leave(MemberIdentity("", "a"), MemberIdentity("wrong", "b")) == ["none", "fenced_instance_id"]


def test_a_restored_group_goes_on_with_fresh_sessions():
    before = stable("a", "b")
    script = Script(group=Group.restored(GroupRules(DELAY, 100), before.last_store.snapshot, 0))
    script.who = before.who
    script.wait(SESSION - 1)
    assert (script.heartbeat("a", 1), script.sync("a", 1).assignment) == ("none", b"for a")
    script.wait(1)
    assert script.names() == ["a"]


class Chaos:
    """Random events, with a check of what must hold after each."""

    def __init__(self, seed):
        self.rng, self.group, self.now = random.Random(seed), Group(GroupRules(DELAY, 4)), 0
        self.waiting, self.stores, self.known, self.assignments = {}, [], [MemberIdentity()], {}

    def act(self, step):
        rng, group, now = self.rng, self.group, self.now
        who, action = rng.choice(self.known[-5:]), rng.choices("njshlwt", [2, 6, 6, 2, 1, 3, 4])[0]
        if action in "nj":
            who = MemberIdentity("", rng.choice([None, None, "x", "y"])) if action == "n" else who
            profile = Profile("c", "h", SESSION, REBALANCE, dict.fromkeys(rng.choice(["p", "pq", "qp", "q"]), b""))
            self.waiting[step] = Join(who, "consumer", profile, f"m{step}", rng.random() < 0.5)
            group.join(step, self.waiting[step], now)
        elif action == "s":
            self.waiting[step] = Sync(who, group.generation, {one.member_id: rng.randbytes(4) for one in self.known})
            group.sync(step, self.waiting[step], now)
        elif action == "h":
            with suppress(ProtocolError):
                group.heartbeat(who, group.generation, now)
        elif action == "l":
            group.leave([who], now)
        elif action == "w" and self.stores:
            group.stored(self.stores.pop(0), rng.choice([ErrorCode.none] * 4 + [ErrorCode.not_coordinator]), now)
        elif action == "t":
            self.now += rng.choice([1, DELAY, SESSION // 2])
            group.tick(self.now)
        self.check()

    def fall_silent(self):
        while self.stores or self.group.next_deadline() is not None:
            if self.stores:
                self.group.stored(self.stores.pop(0), ErrorCode.none, self.now)
            else:
                self.now = max(self.now, self.group.next_deadline())
                self.group.tick(self.now)
            self.check()

    def check(self):
        assert (self.group.state is GroupState.EMPTY) == (not self.group.members)
        for effect in self.group.take_effects():
            if not isinstance(effect, Reply):
                self.stores.append(effect)
                continue
            request, answer = self.waiting.pop(effect.waiter), effect.answer
            if isinstance(answer, Joined):
                self.known.append(MemberIdentity(answer.member_id, request.who.instance_id))
            elif answer.error == ErrorCode.none:
                first = self.assignments.setdefault((request.generation, request.who), answer.assignment)
                assert answer.assignment == first


@pytest.mark.parametrize("seed", range(100))
def test_whatever_happens_each_request_is_answered_once_and_the_group_ends_empty(seed):
    chaos = Chaos(seed)
    for step in range(300):
        chaos.act(step)
    chaos.fall_silent()
    assert (chaos.group.state, chaos.waiting) == (GroupState.EMPTY, {})
