"""A backup keeps the ACLs and the users' names. No API gives out the keys of their passwords."""

import msgspec

from emberlog.admin.access import on_the_wire
from emberlog_common.kafka.acls import Acl, AclFilter
from emberlog_common.kafka.client.cluster import Cluster
from emberlog_common.kafka.client.errors import raise_on_error
from emberlog_common.kafka.protocol.api import kafka_api
from emberlog_common.kafka.protocol.codec import Message
from emberlog_common.kafka.protocol.errors import ErrorCode

_NEEDS = "Describe on the cluster"


class SavedAccess(msgspec.Struct):
    protocol: str = "PLAINTEXT"  # by which the backup was taken
    users: list[str] = []
    acls: list[Acl] | None = None  # None if they were off


def read_access(cluster: Cluster) -> SavedAccess:
    return SavedAccess(
        cluster.connection.credentials.broker.protocol,
        cluster.retrying(lambda: _users(cluster)),
        cluster.retrying(lambda: _acls(cluster)),
    )


def _users(cluster: Cluster) -> list[str]:
    answer = cluster.any_broker().call(kafka_api("describe_user_scram_credentials"), 0, {"users": None})
    raise_on_error(answer.error_code, "the users", needs=_NEEDS)
    return [result.user for result in answer.results]


def _acls(cluster: Cluster) -> list[Acl] | None:
    answer = cluster.any_broker().call(kafka_api("describe_acls"), 2, on_the_wire(AclFilter()))
    if answer.error_code == ErrorCode.security_disabled:
        return None
    raise_on_error(answer.error_code, "the ACLs", needs=_NEEDS)
    return [_acl(resource, entry) for resource in answer.resources for entry in resource.acls]


def _acl(resource: Message, entry: Message) -> Acl:
    what = resource.resource_type, resource.resource_name, resource.pattern_type
    return Acl.checked(*what, entry.principal, entry.host, entry.operation, entry.permission_type)
