"""One module per API. What they register is exactly what ApiVersions advertises."""

import importlib

MODULES = (
    "acls",
    "alter_configs",
    "api_versions",
    "coordination",
    "create_partitions",
    "create_topics",
    "delete_records",
    "delete_topics",
    "describe_cluster",
    "describe_configs",
    "describe_log_dirs",
    "describe_topic_partitions",
    "describe_transactions",
    "elect_leaders",
    "fetch",
    "find_coordinator",
    "group_admin",
    "group_membership",
    "list_config_resources",
    "list_offsets",
    "locate",
    "metadata",
    "offset_commit",
    "offset_fetch",
    "offset_for_leader_epoch",
    "produce",
    "reassignments",
    "replicate",
    "sasl",
    "scram_credentials",
    "sink",
    "transactions",
    "unregister_broker",
)


def register_all() -> None:
    for module in MODULES:
        importlib.import_module(f"{__name__}.{module}")
