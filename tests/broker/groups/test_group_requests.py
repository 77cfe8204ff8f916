"""The group APIs, request by request."""

import pytest

from emberlog_common.kafka.protocol.errors import ErrorCode
from tests.support.requests import create, fetch, start_broker, values
from tests.support.waiting import wait_for
from tests.support.wire import Wire

SMALL = {"offsets.topic.num.partitions": "2", "group.initial.rebalance.delay.ms": "0"}


class Client:
    """One member of the group that is named like its topic."""

    def __init__(self, wire, topic):
        self.wire, self.topic, self.group = wire, topic, topic
        self.member_id, self.generation = "", -1
        assert wire.call("find_coordinator", 3, {"key": topic}).error_code == 0

    def call(self, api, version, **body):
        return self.wire.call(api, version, {"group_id": self.group} | body)

    def join(self, version=9, **more):
        subscription = b"\0\0\0\0\0\1" + len(self.topic).to_bytes(2) + self.topic.encode()
        protocols = [{"name": "range", "metadata": subscription}]
        body = {
            "member_id": self.member_id,
            "session_timeout": 120_000,
            "protocol_type": "consumer",
            "protocols": protocols,
        }
        answer = self.call("join_group", version, **body | more)
        self.member_id, self.generation = answer.member_id, answer.generation_id
        return self.join(version, **more) if answer.error_code == ErrorCode.member_id_required else answer

    def as_member(self, api, version, **body):
        return self.call(api, version, member_id=self.member_id, generation_id=self.generation, **body)

    def sync(self, version=5, protocol_name="range"):
        mine = [{"member_id": self.member_id, "assignment": b"mine"}]
        return self.as_member(
            "sync_group", version, assignments=mine, protocol_type="consumer", protocol_name=protocol_name
        )

    def leave(self, version=5):
        return self.call("leave_group", version, member_id=self.member_id, members=[{"member_id": self.member_id}])

    def offsets(self, offset, index=0, topic=None, **more):
        return [
            {
                "name": topic or self.topic,
                "partitions": [{"partition_index": index, "committed_offset": offset, **more}],
            }
        ]

    def commit(self, offset, version=9, retention_time=-1, **more):
        who = {"member_id": self.member_id, "generation_id_or_member_epoch": self.generation}
        answer = self.call(
            "offset_commit", version, topics=self.offsets(offset, **more), retention_time=retention_time, **who
        )
        return ErrorCode(answer.topics[0].partitions[0].error_code).name

    def fetch(self, version=9, require_stable=False):
        topics = [{"name": self.topic, "partition_indexes": [0]}]
        groups = [{"group_id": self.group, "topics": topics}]
        answer = self.call("offset_fetch", version, topics=topics, groups=groups, require_stable=require_stable)
        return (answer.groups[0] if version >= 8 else answer).topics[0].partitions[0]

    def fetch_all(self):
        topics = self.call("offset_fetch", 7, topics=None).topics
        return {(one.name, found.partition_index): found.committed_offset for one in topics for found in one.partitions}

    def describe(self, version=5):
        return self.wire.call("describe_groups", version, {"groups": [self.group]}).groups[0]

    def is_listed(self, **filters):
        return self.group in [group.group_id for group in self.wire.call("list_groups", 5, filters).groups]

    def delete(self):
        return ErrorCode(self.wire.call("delete_groups", 2, {"groups_names": [self.group]}).results[0].error_code).name

    def delete_offset(self, topic):
        answer = self.call("offset_delete", 0, topics=[{"name": topic, "partitions": [{"partition_index": 0}]}])
        return ErrorCode(answer.error_code or answer.topics[0].partitions[0].error_code).name


@pytest.fixture
def client(quick_broker, topic):
    with Wire(quick_broker.address) as wire:
        create(wire, topic)
        yield Client(wire, topic)


@pytest.mark.parametrize("version", range(10))
def test_a_members_life_in_every_version(client, version):
    joined = client.join(version)
    assert (joined.error_code, joined.generation_id, joined.leader) == (0, 1, client.member_id)
    assert client.sync(min(version, 5)).assignment == b"mine"
    assert client.as_member("heartbeat", min(version, 4)).error_code == 0
    assert client.fetch(max(version, 1)).committed_offset == -1
    assert client.commit(7, max(version, 2), committed_metadata="café", committed_leader_epoch=3) == "none"
    found = client.fetch(max(version, 1))
    assert (found.committed_offset, found.metadata, found.committed_leader_epoch) == (
        7,
        "café",
        3 if version >= 6 else -1,
    )
    described = client.describe(min(version, 6))
    (member,) = described.members
    assert (described.group_state, described.protocol_data) == ("Stable", "range")
    assert (member.client_id, member.client_host, member.member_assignment) == ("wire", "/127.0.0.1", b"mine")
    assert client.leave(min(version, 5)).error_code == 0
    assert client.describe().group_state == "Empty"


def test_find_coordinator(client, quick_broker):
    found = client.wire.call("find_coordinator", 6, {"coordinator_keys": ["a", "b"]}).coordinators
    assert [(one.key, f"{one.host}:{one.port}") for one in found] == [
        ("a", quick_broker.address),
        ("b", quick_broker.address),
    ]
    refused = client.wire.call("find_coordinator", 3, {"key": "a", "key_type": 9})
    assert (refused.error_code, refused.node_id) == (ErrorCode.invalid_request, -1)


def test_refused_requests_leave_no_group_behind(client):
    assert client.join(session_timeout=99).error_code == ErrorCode.invalid_session_timeout
    assert client.join(protocols=[]).error_code == ErrorCode.inconsistent_group_protocol
    assert client.join(group_id="").error_code == ErrorCode.invalid_group_id
    assert client.commit(1, index=1) == client.commit(1, topic="absent") == "unknown_topic_or_partition"
    assert client.commit(1, committed_metadata="x" * 4097) == "offset_metadata_too_large"
    client.member_id, client.generation = "stranger", 4
    assert (client.commit(1, 8), client.commit(1, 9)) == ("illegal_generation", "group_id_not_found")
    assert client.sync().error_code == client.as_member("heartbeat", 4).error_code == ErrorCode.unknown_member_id
    assert client.leave().members[0].error_code == client.join().error_code == ErrorCode.unknown_member_id
    assert not client.is_listed()
    assert (client.describe(5).group_state, client.describe(6).error_code) == ("Dead", ErrorCode.group_id_not_found)
    assert client.delete() == client.delete_offset(client.topic) == "group_id_not_found"


def test_listing_and_deleting(client, topic):
    create(client.wire, other := f"{topic}-other")
    assert client.commit(1) == client.commit(2, topic=other, committed_metadata="x" * 4096) == "none"
    assert client.is_listed(states_filter=["empty"], types_filter=["Classic"])
    client.join()
    client.sync()
    assert not client.is_listed(states_filter=["Empty"])
    assert not client.is_listed(types_filter=["consumer"])
    assert client.delete() == "non_empty_group"
    assert (client.delete_offset(topic), client.delete_offset(other)) == ("group_subscribed_to_topic", "none")
    assert client.fetch_all() == {(topic, 0): 1}
    client.leave()
    assert (client.delete(), client.fetch_all(), client.is_listed()) == ("none", {}, False)


def test_a_rebalancing_group_is_described_with_its_last_assignments(client):
    client.join()
    assert client.sync(protocol_name=None).error_code == ErrorCode.inconsistent_group_protocol
    client.sync()
    client.join()
    described = client.describe()
    (member,) = described.members
    assert (described.group_state, member.member_metadata, member.member_assignment) == (
        "CompletingRebalance",
        b"",
        b"mine",
    )


def test_a_recreated_topic_starts_with_no_offsets(client, topic):
    client.commit(5)
    client.wire.call("delete_topics", 5, {"topic_names": [topic]})
    create(client.wire, topic)
    assert client.fetch().committed_offset == -1


def test_a_silent_member_is_timed_out(client):
    client.join(session_timeout=100)
    wait_for(lambda: client.describe().group_state == "Empty")
    assert client.as_member("heartbeat", 4).error_code == ErrorCode.unknown_member_id


def test_groups_offsets_and_deletions_survive_a_restart(tmp_path):
    with start_broker(tmp_path, SMALL) as broker, Wire(broker.address) as wire:
        for name in ("kept", "deleted"):
            create(wire, name)
        kept, deleted = Client(wire, "kept"), Client(wire, "deleted")
        kept.join(group_instance_id="static")
        kept.sync()
        assert [kept.commit(1), kept.commit(2), deleted.commit(3), deleted.delete()] == ["none"] * 4

    with start_broker(tmp_path, SMALL) as broker, Wire(broker.address) as wire:
        kept.wire = deleted.wire = wire
        assert kept.as_member("heartbeat", 4, group_instance_id="static").error_code == 0
        assert (kept.sync().assignment, kept.fetch().committed_offset) == (b"mine", 2)
        assert (deleted.is_listed(), deleted.fetch_all()) == (False, {})


def test_an_empty_group_goes_when_its_last_offset_expires(tmp_path):
    settings = SMALL | {"offsets.retention.check.interval.ms": "20"}
    with start_broker(tmp_path, settings) as broker, Wire(broker.address) as wire:
        for name in ("brief", "kept"):
            create(wire, name)
        brief, kept = Client(wire, "brief"), Client(wire, "kept")
        kept.commit(1)
        brief.join()
        brief.sync()
        brief.commit(1, version=4, retention_time=1)
        brief.leave()
        wait_for(lambda: not brief.is_listed())

    with start_broker(tmp_path, SMALL) as broker, Wire(broker.address) as wire:
        kept.wire = brief.wire = wire
        assert (brief.is_listed(), brief.fetch_all(), kept.fetch_all()) == (False, {}, {("kept", 0): 1})


class Transactional:
    def __init__(self, client):
        self.client = client
        client.wire.call("find_coordinator", 3, {"key": client.group, "key_type": 1})
        named = {"transactional_id": client.group}
        given = client.wire.call("init_producer_id", 2, named | {"transaction_timeout": 600_000})
        self.identity = named | {"producer_id": given.producer_id, "producer_epoch": given.producer_epoch}

    def commit(self, offset, version=3, add=True):
        if add:
            assert self.client.call("add_offsets_to_txn", 3, **self.identity).error_code == 0
        answer = self.client.as_member(
            "txn_offset_commit", version, topics=self.client.offsets(offset), **self.identity
        )
        return ErrorCode(answer.topics[0].partitions[0].error_code).name

    def end(self, committed):
        assert self.client.wire.call("end_txn", 3, self.identity | {"committed": committed}).error_code == 0


def test_transactional_offsets_are_pending_until_the_marker(client):
    client.commit(1)
    producer = Transactional(client)
    assert producer.commit(2, add=False) == "invalid_txn_state"
    assert producer.commit(2, version=4, add=False) == "transaction_abortable"
    for offset, committed, expected in [(3, False, 1), (4, True, 4)]:
        assert producer.commit(offset) == "none"
        assert client.fetch().committed_offset == 1
        assert client.fetch(require_stable=True).error_code == ErrorCode.unstable_offset_commit
        producer.end(committed)
        assert client.fetch(require_stable=True).committed_offset == expected
    assert producer.commit(5, version=5, add=False) == "none"
    producer.end(True)
    assert client.fetch(require_stable=True).committed_offset == 5


def test_zombies_cannot_commit_in_a_transaction(client):
    client.join()
    client.sync()
    zombie = Transactional(client)
    assert zombie.commit(1) == "none"
    producer = Transactional(client)
    assert zombie.commit(2, add=False) == "invalid_producer_epoch"
    client.generation += 1
    assert producer.commit(3) == "illegal_generation"
    found = client.fetch(require_stable=True)
    assert (found.error_code, found.committed_offset) == (0, -1)


def test_pending_offsets_survive_a_restart(tmp_path):
    settings = SMALL | {"transaction.state.log.num.partitions": "1"}
    with start_broker(tmp_path, settings) as broker, Wire(broker.address) as wire:
        create(wire, "t")
        client = Client(wire, "t")
        producer = Transactional(client)
        producer.commit(8)

    with start_broker(tmp_path, settings) as broker, Wire(broker.address) as client.wire:
        assert client.fetch(require_stable=True).error_code == ErrorCode.unstable_offset_commit
        producer.end(True)

    with start_broker(tmp_path, settings) as broker, Wire(broker.address) as client.wire:
        assert client.fetch(require_stable=True).committed_offset == 8


def test_the_right_offset_survives_compaction(tmp_path):
    settings = {"offsets.topic.num.partitions": "1", "transaction.state.log.num.partitions": "1"}
    eager = {"log.cleaner.backoff.ms": "10", "log.cleaner.max.compaction.lag.ms": "1"}
    with start_broker(tmp_path, settings | eager) as broker, Wire(broker.address) as wire:
        create(wire, "t")
        client = Client(wire, "t")
        client.commit(1)
        producer = Transactional(client)
        for offset, committed in [(2, True), (3, True), (4, False)]:
            producer.commit(offset)
            producer.end(committed)
        wait_for(lambda: [value[2:10] for value in values(fetch(wire, "__consumer_offsets", 0))] == [(3).to_bytes(8)])

    with start_broker(tmp_path, settings) as broker, Wire(broker.address) as client.wire:
        assert client.fetch(require_stable=True).committed_offset == 3
