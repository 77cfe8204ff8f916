import pytest

from emberlog_broker.settings.setting import SettingSource
from emberlog_common.kafka.protocol.errors import ErrorCode
from tests.support.requests import batch, create, describe, fetch, produce, start_broker, try_create, values
from tests.support.wire import Wire

TOPIC, BROKER = 2, 4
SET, DELETE, APPEND, SUBTRACT = range(4)


def configs_of(wire, kind, name):
    resources = [{"resource_type": kind, "resource_name": name}]
    (result,) = wire.call("describe_configs", 4, {"resources": resources, "include_synonyms": True}).results
    assert result.error_code == 0
    return {config.name: config for config in result.configs}


def alter(wire, kind, name, *changes, api="incremental_alter_configs", **more):
    configs = [
        {"name": key, "value": value} | ({} if operation is None else {"config_operation": operation})
        for operation, key, value in changes
    ]
    resources = [{"resource_type": kind, "resource_name": name, "configs": configs}]
    return wire.call(api, 1, {"resources": resources, **more}).responses[0]


@pytest.mark.parametrize(
    ("wanted", "code"),
    [
        ({"partitions": 0}, ErrorCode.invalid_partitions),
        ({"partitions": 2**31 - 1}, ErrorCode.policy_violation),
        ({"replication_factor": 2}, ErrorCode.invalid_replication_factor),
        ({"replication_factor": 0}, ErrorCode.invalid_replication_factor),
        ({"configs": {"retention.mss": 1}}, ErrorCode.invalid_config),
        ({"configs": {"retention.ms": "soon"}}, ErrorCode.invalid_config),
        ({"assignments": [{"partition_index": 0, "broker_ids": [1]}]}, ErrorCode.invalid_request),
        ({"partitions": -1, "assignments": [{"broker_ids": [2]}]}, ErrorCode.invalid_replica_assignment),
        ({"partitions": -1, "assignments": [{"broker_ids": [1, 1]}]}, ErrorCode.invalid_replica_assignment),
        ({"partitions": -1, "assignments": [{"broker_ids": []}]}, ErrorCode.invalid_replica_assignment),
        ({"partitions": -1, "assignments": [{"partition_index": 1, "broker_ids": [1]}]}, ErrorCode(39)),
    ],
)
def test_a_refused_topic_is_not_created(wire, topic, wanted, code):
    answer = try_create(wire, topic, **wanted)
    assert answer.error_code == code
    assert answer.error_message
    assert describe(wire, topic).error_code == ErrorCode.unknown_topic_or_partition


def test_names_that_are_taken(wire, topic):
    create(wire, f"{topic}.a")
    assert try_create(wire, f"{topic}.a").error_code == ErrorCode.topic_already_exists
    assert try_create(wire, f"{topic}_a").error_code == ErrorCode.invalid_topic_exception


def test_the_longest_name_can_be_created_and_deleted(wire, topic):
    name = topic.ljust(249, "x")
    create(wire, name, 11)
    assert produce(wire, name, batch(b"value"), partition=10).error_code == 0
    assert wire.call("delete_topics", 5, {"topic_names": [name]}).responses[0].error_code == 0


def test_validate_only_changes_nothing(wire, topic):
    wanted = [{"name": topic, "num_partitions": 3, "replication_factor": 1}]
    answer = wire.call("create_topics", 7, {"topics": wanted, "validate_only": True}).topics[0]
    assert (answer.error_code, answer.num_partitions) == (0, 3)
    create(wire, topic)
    growth = {"topics": [{"name": topic, "count": 2}], "validate_only": True}
    assert wire.call("create_partitions", 3, growth).results[0].error_code == 0
    assert alter(wire, TOPIC, topic, (SET, "retention.ms", "5"), validate_only=True).error_code == 0
    assert len(describe(wire, topic).partitions) == 1
    assert configs_of(wire, TOPIC, topic)["retention.ms"].value == "604800000"


def test_a_recreated_topic_is_empty_and_has_a_new_id(wire, topic):
    old_id = create(wire, topic)
    produce(wire, topic, batch(b"old"))
    answers = [wire.call("delete_topics", 6, {"topics": [{"topic_id": old_id}]}).responses[0] for _ in range(2)]
    assert [(a.name, a.error_code) for a in answers] == [(topic, 0), (None, ErrorCode.unknown_topic_id)]
    assert create(wire, topic) != old_id
    assert fetch(wire, topic, 0).high_watermark == 0


def test_deletion_can_be_turned_off(tmp_path):
    with start_broker(tmp_path, {"delete.topic.enable": "false"}) as broker, Wire(broker.address) as wire:
        create(wire, "t")
        answer = wire.call("delete_topics", 5, {"topic_names": ["t"]}).responses[0]
        assert (answer.error_code, describe(wire, "t").error_code) == (ErrorCode.topic_deletion_disabled, 0)


def test_a_topic_grows_but_never_shrinks(wire, topic):
    create(wire, topic, 2)
    produce(wire, topic, batch(b"kept"))
    results = [
        wire.call("create_partitions", 3, {"topics": [{"name": topic, "count": n}]}).results[0] for n in (4, 4, 3)
    ]
    assert [result.error_code for result in results] == [0, ErrorCode.invalid_partitions, ErrorCode.invalid_partitions]
    assert produce(wire, topic, batch(b"new"), partition=3).error_code == 0
    assert values(fetch(wire, topic, 0)) == [b"kept"]


def test_a_changed_topic_setting_applies_at_once(wire, topic):
    create(wire, topic, configs={"retention.ms": 10**9})
    alter(wire, TOPIC, topic, (SET, "max.message.bytes", "100"))
    assert produce(wire, topic, batch(bytes(100))).error_code == ErrorCode.message_too_large
    alter(wire, TOPIC, topic, (DELETE, "max.message.bytes", None))
    assert produce(wire, topic, batch(bytes(100))).error_code == 0
    assert configs_of(wire, TOPIC, topic)["retention.ms"].config_source == SettingSource.TOPIC
    alter(wire, TOPIC, topic, (None, "segment.ms", "5000"), api="alter_configs")
    own = [
        name for name, config in configs_of(wire, TOPIC, topic).items() if config.config_source == SettingSource.TOPIC
    ]
    assert own == ["segment.ms"]


def test_lists_are_appended_to_and_subtracted_from(wire, topic):
    create(wire, topic)
    alter(wire, TOPIC, topic, (APPEND, "cleanup.policy", "compact,delete"))
    assert configs_of(wire, TOPIC, topic)["cleanup.policy"].value == "delete,compact"
    alter(wire, TOPIC, topic, (SUBTRACT, "cleanup.policy", "delete"))
    assert configs_of(wire, TOPIC, topic)["cleanup.policy"].value == "compact"
    assert alter(wire, TOPIC, topic, (APPEND, "retention.ms", "1")).error_code == ErrorCode.invalid_config


def test_one_bad_setting_refuses_the_whole_change(wire, topic):
    create(wire, topic)
    answer = alter(wire, TOPIC, topic, (SET, "retention.ms", "5"), (SET, "cleanup.policy", "shred"))
    assert (answer.error_code, "shred" in answer.error_message) == (ErrorCode.invalid_config, True)
    assert configs_of(wire, TOPIC, topic)["retention.ms"].value == "604800000"


def test_dynamic_broker_settings_reach_topics_and_survive_a_restart(tmp_path):
    static = {"log.retention.hours": "1"}
    with start_broker(tmp_path, static) as broker, Wire(broker.address) as wire:
        create(wire, "t")
        assert alter(wire, BROKER, "", (SET, "log.retention.ms", "7"), (SET, "message.max.bytes", "9")).error_code == 0
        assert alter(wire, BROKER, "1", (SET, "log.retention.ms", "8")).error_code == 0
        assert alter(wire, BROKER, "1", (SET, "log.dirs", "elsewhere")).error_code == ErrorCode.invalid_request
        assert alter(wire, BROKER, "2", (SET, "log.retention.ms", "8")).error_code == ErrorCode.invalid_request
        assert produce(wire, "t", batch(b"value")).error_code == ErrorCode.message_too_large
    with start_broker(tmp_path, static) as broker, Wire(broker.address) as wire:
        retention = configs_of(wire, TOPIC, "t")["retention.ms"]
        assert (retention.value, retention.config_source) == ("8", SettingSource.THIS_BROKER)
        assert [(s.name, s.value, s.source) for s in retention.synonyms] == [
            ("log.retention.ms", "8", SettingSource.THIS_BROKER),
            ("log.retention.ms", "7", SettingSource.ALL_BROKERS),
            ("log.retention.hours", "1", SettingSource.FILE),
            ("log.retention.hours", "168", SettingSource.DEFAULT),
        ]
        assert sorted(configs_of(wire, BROKER, "")) == ["log.retention.ms", "message.max.bytes"]
        assert configs_of(wire, BROKER, "1")["log.dirs"].read_only


def delete_records(wire, topic, offset):
    topics = [{"name": topic, "partitions": [{"partition_index": 0, "offset": offset}]}]
    answer = wire.call("delete_records", 2, {"topics": topics}).topics[0].partitions[0]
    return answer.error_code, answer.low_watermark


def test_delete_records_moves_the_log_start_up(wire, topic):
    create(wire, topic)
    produce(wire, topic, batch(b"a", b"b", b"c"))
    assert [delete_records(wire, topic, offset) for offset in (2, 1, 4, -2)] == [(0, 2), (0, 2), (1, -1), (1, -1)]
    assert fetch(wire, topic, 1).error_code == ErrorCode.offset_out_of_range
    assert fetch(wire, topic, 2).log_start_offset == 2
    assert delete_records(wire, topic, -1) == (0, 3)


def test_delete_records_refuses_a_compacted_topic(wire, topic):
    create(wire, topic, configs={"cleanup.policy": "compact"})
    assert delete_records(wire, topic, 0) == (ErrorCode.policy_violation, -1)


def test_log_dirs_cluster_and_resources_are_described(broker, wire, topic):
    create(wire, topic, 2)
    produce(wire, topic, records := batch(b"value"), partition=1)
    (result,) = wire.call("describe_log_dirs", 4, {"topics": [{"topic": topic, "partitions": [1]}]}).results
    assert [(p.partition_index, p.partition_size) for t in result.topics for p in t.partitions] == [(1, len(records))]
    assert result.total_bytes >= result.usable_bytes > 0
    cluster = wire.call("describe_cluster", 0, {})
    assert cluster.cluster_id == wire.call("metadata", 12, {"topics": []}).cluster_id
    assert [f"{node.host}:{node.port}" for node in cluster.brokers] == [broker.address]
    resources = wire.call("list_config_resources", 1, {}).config_resources
    assert {(TOPIC, topic), (BROKER, "1")} <= {(r.resource_type, r.resource_name) for r in resources}
