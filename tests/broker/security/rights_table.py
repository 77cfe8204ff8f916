"""For each API: a request that would work, and Kafka's rights for it. A new API needs a row here.

A right reads "OPERATION KIND [NAME]", where NAME is an attribute of the World. Rights joined by | are alternatives.
"""

import uuid
from collections.abc import Callable
from typing import NamedTuple

from tests.broker.security.world import FIVE_MINUTES, HOUR
from tests.support.requests import batch, fetch_request, produce_request

BEFORE_LOGIN = {"api_versions", "sasl_handshake", "sasl_authenticate"}


class Row(NamedTuple):
    api: str
    rights: str
    request: Callable
    versions: range = range(100)
    changes: bool = False  # once it is allowed, which shows that we would have seen an effect
    lists: bool = False  # what may not be seen is left out, with no error


def topics(world):
    return {"topics": [{"name": world.name}]}


def indexes(world):
    return [{"name": world.name, "partition_indexes": [0]}]


def transactional_produce(world):
    return produce_request(world.name, world.transactional_batch(), transactional_id=world.name)


def offset_fetch(world):
    asked = {"group_id": world.name, "topics": indexes(world)}
    return asked | {"groups": [asked]}


def coordinator(key_type):
    return lambda w: {"key": w.name, "coordinator_keys": [w.name], "key_type": key_type}


def member(world):
    return {"group_id": world.name, "member_id": "stranger"}


def join(world):
    protocols = [{"name": "range", "metadata": b""}]
    return {"group_id": world.new, "session_timeout": FIVE_MINUTES, "protocol_type": "x", "protocols": protocols}


def new_topic(world):
    return {"topics": [{"name": world.new, "num_partitions": 1, "replication_factor": 1}]}


def add_partitions(world):
    fields = world.transaction | {"topics": [{"name": world.name, "partitions": [0]}]}
    return {f"v3_and_below_{name}": value for name, value in fields.items()} | {"transactions": [fields]}


def markers(world):
    return {"markers": [world.producer | {"topics": [{"name": world.name, "partition_indexes": [1]}]}]}


def topic_configs(**more):
    return lambda w: {"resources": [{"resource_type": 2, "resource_name": w.name, **more}]}


def broker_configs(**more):
    return lambda w: {"resources": [{"resource_type": 4, "resource_name": "", **more}]}


def setting(name, value):
    return [{"name": name, "value": str(value)}]


def acl(world):
    pattern = {"resource_type": 2, "resource_name": world.new, "resource_pattern_type": 3}
    return pattern | {"principal": "User:*", "host": "*", "operation": 3, "permission_type": 3}


def every_acl(_):
    nothing = dict.fromkeys(("resource_name_filter", "principal_filter", "host_filter"))
    return nothing | dict.fromkeys(("resource_type_filter", "pattern_type_filter", "operation", "permission_type"), 1)


def new_user(world):
    return {
        "upsertions": [
            {"name": world.new, "mechanism": 1, "iterations": 4096, "salt": b"s", "salted_password": bytes(32)}
        ]
    }


def epoch_end(world):
    return {"topics": [{"topic": world.name, "partitions": [{"partition": 0}]}]}


def commit(world):
    return {"group_id": world.name, "topics": world.partitions(committed_offset=0)}


TOPIC_SETTING = setting("retention.ms", HOUR)

ROWS = [
    Row("api_versions", "", lambda w: {"client_software_name": "a", "client_software_version": "1"}),
    Row("sasl_handshake", "", lambda w: {"mechanism": "PLAIN"}),
    Row("sasl_authenticate", "", lambda w: {}),
    Row("describe_cluster", "", lambda w: {}),
    # Records
    Row("produce", "Write topic", lambda w: produce_request(w.name, batch(b"more")), changes=True),
    Row("produce", "Write topic, Write transactional_id", transactional_produce, changes=True),
    Row("fetch", "Read topic", lambda w: fetch_request(w.name, 0, topic_id=w.topic_id)),
    Row("fetch", "Read topic", lambda w: fetch_request(w.name, 0, topic_id=w.topic_id, replica_id=2), range(15)),
    Row("locate", "Read topic", lambda w: {"topic": w.name, "end_offset": 1}),
    Row("list_offsets", "Describe topic | ClusterAction cluster", lambda w: {"topics": w.partitions(timestamp=-1)}),
    Row("offset_for_leader_epoch", "Describe topic | ClusterAction cluster", epoch_end),
    Row("delete_records", "Delete topic", lambda w: {"topics": w.partitions(offset=1), "timeout": HOUR}, changes=True),
    Row("describe_producers", "Read topic", lambda w: {"topics": indexes(w)}),
    # Topics
    Row("metadata", "Describe topic", topics),
    Row("metadata", "Describe topic", lambda w: {"topics": [{"topic_id": w.topic_id}]}, range(12, 100)),
    Row("metadata", "Describe topic", lambda w: {"topics": None}, lists=True),
    Row(
        "metadata",
        "Describe topic new, Create topic new | Create cluster",
        lambda w: {"topics": [{"name": w.new}]},
        changes=True,
    ),
    Row("describe_topic_partitions", "Describe topic", topics),
    Row("describe_topic_partitions", "Describe topic", lambda w: {}, lists=True),
    Row("create_topics", "Create topic new | Create cluster", new_topic, changes=True),
    Row("create_partitions", "Alter topic", lambda w: {"topics": [{"name": w.name, "count": 3}]}, changes=True),
    Row("delete_topics", "Delete topic", lambda w: topics(w) | {"topic_names": [w.name]}, changes=True),
    Row("delete_topics", "Delete topic", lambda w: {"topics": [{"topic_id": w.topic_id}]}, range(6, 100), changes=True),
    # Settings
    Row("describe_configs", "DescribeConfigs topic", topic_configs()),
    Row("describe_configs", "DescribeConfigs cluster", broker_configs()),
    Row("list_config_resources", "DescribeConfigs cluster", lambda w: {}),
    Row("alter_configs", "AlterConfigs topic", topic_configs(configs=TOPIC_SETTING), changes=True),
    Row(
        "alter_configs", "AlterConfigs cluster", broker_configs(configs=setting("max.connections", 9998)), changes=True
    ),
    Row("incremental_alter_configs", "AlterConfigs topic", topic_configs(configs=TOPIC_SETTING), changes=True),
    Row(
        "incremental_alter_configs",
        "AlterConfigs cluster",
        broker_configs(configs=setting("max.connections", 9999)),
        changes=True,
    ),
    # Groups
    Row("find_coordinator", "Describe group", coordinator(0)),
    Row("join_group", "Read group new", join, changes=True),
    Row("sync_group", "Read group", member),
    Row("heartbeat", "Read group", member),
    Row("leave_group", "Read group", member),
    Row("offset_commit", "Read group, Read topic", commit, changes=True),
    Row("offset_fetch", "Describe group, Describe topic", offset_fetch),
    Row(
        "offset_delete",
        "Delete group, Read topic",
        lambda w: {"group_id": w.name, "topics": w.partitions()},
        changes=True,
    ),
    Row("describe_groups", "Describe group", lambda w: {"groups": [w.name]}),
    Row("list_groups", "Describe group | Describe cluster", lambda w: {}, lists=True),
    Row("delete_groups", "Delete group", lambda w: {"groups_names": [w.name]}, changes=True),
    # Transactions
    Row("find_coordinator", "Describe transactional_id", coordinator(1), range(1, 100)),
    Row("init_producer_id", "IdempotentWrite cluster | Write topic *", lambda w: {}),
    Row(
        "init_producer_id",
        "Write transactional_id",
        lambda w: {"transactional_id": w.name, "transaction_timeout": 9},
        changes=True,
    ),
    Row("add_partitions_to_txn", "Write transactional_id, Write topic", add_partitions, range(4), changes=True),
    Row("add_partitions_to_txn", "ClusterAction cluster", add_partitions, range(4, 100), changes=True),
    Row(
        "add_offsets_to_txn",
        "Write transactional_id, Read group",
        lambda w: w.transaction | {"group_id": w.name},
        changes=True,
    ),
    Row(
        "txn_offset_commit",
        "Write transactional_id, Read group, Read topic",
        lambda w: w.transaction | commit(w),
        changes=True,
    ),
    Row("end_txn", "Write transactional_id", lambda w: w.transaction, changes=True),
    Row("write_txn_markers", "ClusterAction cluster | Alter cluster", markers, changes=True),
    Row("describe_transactions", "Describe transactional_id", lambda w: {"transactional_ids": [w.name]}),
    Row(
        "list_transactions",
        "Describe transactional_id",
        lambda w: {"producer_id_filters": [w.producer["producer_id"]]},
        lists=True,
    ),
    Row("sink_begin", "Write transactional_id sink, Write topic", lambda w: w.attempt, changes=True),
    Row("sink_commit", "Write transactional_id sink", lambda w: w.caller, changes=True),
    Row("sink_abort", "Write transactional_id sink", lambda w: w.caller, changes=True),
    Row("mirror_append", "Write topic, Delete topic", lambda w: {"topic": w.name, "source": "elsewhere"}),
    # The cluster
    Row("sink_audit", "ClusterAction cluster", lambda w: {}),
    Row("hold_commits", "ClusterAction cluster", lambda w: {"hold_id": uuid.uuid4(), "duration_ms": 1}),
    Row("replicate", "ClusterAction cluster", lambda w: {"node_id": 2, "is_full": True}),
    Row("copy_range", "ClusterAction cluster", lambda w: {"topic_id": uuid.uuid4()}),
    Row("describe_log_dirs", "Describe cluster", lambda w: {"topics": None}, range(3), lists=True),
    Row("describe_log_dirs", "Describe cluster", lambda w: {"topics": None}, range(3, 100)),
    Row("elect_leaders", "Alter cluster", lambda w: {"topic_partitions": [{"topic": w.name, "partitions": [0]}]}),
    Row("alter_partition_reassignments", "Alter cluster", lambda w: {"topics": w.partitions(replicas=[1])}),
    Row("list_partition_reassignments", "Describe cluster", lambda w: {}),
    Row("unregister_broker", "Alter cluster", lambda w: {"broker_id": 1}),
    # Users and ACLs
    Row("create_acls", "Alter cluster", lambda w: {"creations": [acl(w)]}, changes=True),
    Row("describe_acls", "Describe cluster", every_acl),
    Row("delete_acls", "Alter cluster", lambda w: {"filters": [every_acl(w)]}, changes=True),
    Row("alter_user_scram_credentials", "Alter cluster", new_user, changes=True),
    Row("describe_user_scram_credentials", "Describe cluster", lambda w: {}),
]
