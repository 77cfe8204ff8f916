"""The classic group protocol and committed offsets."""

from emberlog_common.kafka.protocol.errors import ErrorCode

SUBSCRIPTION = b"\0\0" + b"\0\0\0\0" + b"\xff\xff\xff\xff"  # version 0, no topics, no user data


def find_coordinator(s, label=None, version=None, key_type=0):
    s.ask(label, "find_coordinator", {"key": s.name, "coordinator_keys": [s.name], "key_type": key_type}, version)


def join_request(s, member_id="", protocols=("range",), **more):
    offered = [{"name": name, "metadata": SUBSCRIPTION} for name in protocols]
    timeouts = {"session_timeout": 60_000, "rebalance_timeout": 60_000}
    return (
        {"group_id": s.name, "member_id": member_id, "protocol_type": "consumer", "protocols": offered}
        | timeouts
        | more
    )


def identity(s, joined, **more):
    return {"group_id": s.name, "generation_id": joined.generation_id, "member_id": joined.member_id} | more


def join_alone(s, **more):
    """Become the only member of a stable group."""
    find_coordinator(s)
    joined = s.ask("join", "join_group", join_request(s, **more))
    if joined.error_code:
        joined = s.ask("join with the id", "join_group", join_request(s, joined.member_id, **more))
    s.ask("sync", "sync_group", _sync_request(s, joined, **{joined.member_id: b"all"}))
    return joined


def _sync_request(s, joined, **shares):
    assignments = [{"member_id": member, "assignment": share} for member, share in shares.items()]
    return identity(s, joined, protocol_type="consumer", protocol_name=joined.protocol_name, assignments=assignments)


def _await_rebalance(s, joined):
    s.ask("a rebalance starts", "heartbeat", identity(s, joined), until=lambda answer: answer.error_code)


def _describe(s, label, version=None, state=None):
    s.ask(
        label,
        "describe_groups",
        {"groups": [s.name]},
        version,
        lambda found: state in (None, found.groups[0].group_state),
    )


def offsets_for(s, offset, metadata="", partition=0, topic=None):
    committed = {"partition_index": partition, "committed_offset": offset, "committed_metadata": metadata}
    return [{"name": topic or s.name, "partitions": [committed | {"committed_leader_epoch": 0}]}]


def commit(s, label, topics, version=None, member="", generation=-1, **more):
    request = {"group_id": s.name, "member_id": member, "generation_id_or_member_epoch": generation, "topics": topics}
    s.ask(label, "offset_commit", request | more, version)


def committed(s, label, version=None, partitions=(0, 1), expect=None, **more):
    wanted = {"group_id": s.name, "topics": partitions and [{"name": s.name, "partition_indexes": list(partitions)}]}

    def is_expected(answer):
        return expect is None or answer.groups[0].topics[0].partitions[0].committed_offset == expect

    return s.ask(label, "offset_fetch", wanted | {"groups": [wanted]} | more, version, is_expected)


def every_version_of_the_group_protocol(s):
    for version in s.versions("find_coordinator"):
        find_coordinator(s, "the coordinator", version)
    for version in s.versions("join_group"):
        older = {api: min(version, s.versions(api)[-1]) for api in ("sync_group", "heartbeat", "leave_group")}
        joined = s.ask("join", "join_group", join_request(s), version)
        if joined.error_code == ErrorCode.member_id_required:
            joined = s.ask("join with the id", "join_group", join_request(s, joined.member_id), version)
        s.ask("sync", "sync_group", _sync_request(s, joined, **{joined.member_id: b"all"}), older["sync_group"])
        s.ask("heartbeat", "heartbeat", identity(s, joined), older["heartbeat"])
        _describe(s, "stable", min(version, s.versions("describe_groups")[-1]))
        leaving = {"group_id": s.name, "member_id": joined.member_id, "members": [{"member_id": joined.member_id}]}
        s.ask("leave", "leave_group", leaving, older["leave_group"])
        s.ask("leave again", "leave_group", leaving, older["leave_group"])
    _describe(s, "empty")
    for version in s.versions("list_groups"):
        for states in ([], ["Stable"], ["empty"]):
            listed = s.ask(None, "list_groups", {"states_filter": states}, version).groups
            ours = [(one.protocol_type, one.group_state, one.group_type) for one in listed if one.group_id == s.name]
            s.note(f"listed among {states} in version {version}", ours)


def a_second_member_with_nothing_to_do(s):
    first = join_alone(s, protocols=("range", "roundrobin"))
    second_id = s.ask("the second asks for an id", "join_group", join_request(s, protocols=["roundrobin"])).member_id
    joining = s.begin("join_group", join_request(s, second_id, ["roundrobin"]))
    _await_rebalance(s, first)
    _describe(s, "preparing")
    s.ask("a sync during the rebalance", "sync_group", _sync_request(s, first))
    first = s.ask("the leader rejoins", "join_group", join_request(s, first.member_id, ("range", "roundrobin")))
    second = joining("the follower's answer")
    _describe(s, "completing")
    s.ask("a heartbeat before the sync", "heartbeat", identity(s, second))
    s.create()
    commit(s, "a commit before the sync", offsets_for(s, 1), member=second_id, generation=second.generation_id)
    syncing = s.begin("sync_group", _sync_request(s, second))
    s.ask("the leader assigns", "sync_group", _sync_request(s, first, **{first.member_id: b"all"}))
    assert syncing("the idle member's assignment").assignment == b""
    s.ask("an unchanged follower rejoins", "join_group", join_request(s, second_id, ["roundrobin"]))
    _describe(s, "stable")
    s.ask("the leader leaves", "leave_group", {"group_id": s.name, "members": [{"member_id": first.member_id}]})
    _await_rebalance(s, second)
    s.ask("the follower leads", "join_group", join_request(s, second_id, ["roundrobin"]))


def refused_members(s):
    find_coordinator(s)
    stranger = {"group_id": s.name, "generation_id": 1, "member_id": "stranger"}
    s.ask("no such group", "heartbeat", stranger)
    s.ask("no protocol named", "sync_group", stranger)
    s.ask("no such group", "sync_group", stranger, 4)
    s.ask("no such group", "join_group", join_request(s, "stranger"))
    s.ask("no such group", "leave_group", {"group_id": s.name, "members": [{"member_id": "stranger"}]})
    for version in s.versions("describe_groups"):
        _describe(s, "no such group", version)
    joined = join_alone(s)
    refused = {
        "no group id": {"group_id": ""},
        "a short session": {"session_timeout": 1},
        "a long session": {"session_timeout": 2**30},
        "another protocol type": {"protocol_type": "connect"},
        "no common protocol": {"protocols": ["sticky"]},
        "no protocols": {"protocols": []},
        "an unknown member": {"member_id": "stranger"},
    }
    for label, change in refused.items():
        s.ask(label, "join_group", join_request(s, **change))
    for api in ("heartbeat", "sync_group"):
        s.ask("an unknown member", api, stranger, 4)
        s.ask("a wrong generation", api, identity(s, joined, generation_id=9), 4)
    s.ask("a wrong protocol", "sync_group", _sync_request(s, joined) | {"protocol_name": "sticky"})
    s.ask("a group with members", "delete_groups", {"groups_names": [s.name]})


def static_members(s):
    old = join_alone(s, group_instance_id="one")
    new = s.ask("the instance comes back", "join_group", join_request(s, group_instance_id="one"))
    s.ask("it keeps its assignment", "sync_group", _sync_request(s, new) | {"group_instance_id": "one"})
    s.ask("the old one is fenced", "heartbeat", identity(s, old, group_instance_id="one"))
    s.ask("the old one is fenced", "join_group", join_request(s, old.member_id, group_instance_id="one"))
    s.ask("an unknown instance", "heartbeat", identity(s, new, group_instance_id="two"))
    _describe(s, "no rebalance")
    members = [{"group_instance_id": "two"}, {"group_instance_id": "one"}]
    s.ask("removed by instance id", "leave_group", {"group_id": s.name, "members": members})
    _describe(s, "empty")


def members_that_time_out(s):
    silent = join_alone(s, rebalance_timeout=4000)
    s.ask("the silent member is dropped", "join_group", join_request(s, session_timeout=100, rebalance_timeout=1), 3)
    s.ask("and is then unknown", "heartbeat", identity(s, silent))
    _describe(s, "the other's session ends", state="Empty")


def committed_offsets(s):
    def delete(label, topic=s.name, group=s.name):
        topics = [{"name": topic, "partitions": [{"partition_index": 0}]}]
        s.ask(label, "offset_delete", {"group_id": group, "topics": topics})

    s.create(2)
    find_coordinator(s)
    committed(s, "no such group")
    commit(s, "a generation, but no group", offsets_for(s, 1), member="stranger", generation=1)
    for version in s.versions("offset_commit"):
        commit(s, "with no membership", offsets_for(s, version, f"noté {version}"), version)
        committed(s, f"as version {version} left it")
    for version in s.versions("offset_fetch"):
        committed(s, "named partitions", version)
        if version >= 2:
            committed(s, "all partitions", version, None)
    commit(s, "null metadata", offsets_for(s, 5, None))
    commit(s, "too much metadata", offsets_for(s, 6, "x" * 4097))
    commit(s, "an unknown partition", offsets_for(s, 6, partition=9))
    commit(s, "an unknown topic", offsets_for(s, 6, topic="absent"))
    committed(s, "after the refusals")
    _describe(s, "a group of offsets only")
    delete("an unknown topic", topic="absent")
    delete("an unknown group", group="absent")
    delete("one offset")
    committed(s, "after the delete")
    joined = join_alone(s)
    commit(s, "an outsider", offsets_for(s, 7))
    commit(s, "an unknown member", offsets_for(s, 7), member="stranger", generation=1)
    commit(s, "a wrong generation", offsets_for(s, 7), member=joined.member_id, generation=9)
    commit(s, "a member", offsets_for(s, 7), member=joined.member_id, generation=joined.generation_id)
    s.ask(None, "leave_group", {"group_id": s.name, "members": [{"member_id": joined.member_id}]})
    for version in s.versions("delete_groups"):
        s.ask("the group, then again", "delete_groups", {"groups_names": [s.name]}, version)
    committed(s, "after the group's deletion")
    commit(s, None, offsets_for(s, 8))
    s.ask(None, "delete_topics", {"topic_names": [s.name], "timeout": 30000}, 5)
    committed(s, "after the topic's deletion", expect=-1)


SCENARIOS = [
    every_version_of_the_group_protocol,
    a_second_member_with_nothing_to_do,
    refused_members,
    static_members,
    members_that_time_out,
    committed_offsets,
]
