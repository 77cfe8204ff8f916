"""Kafka's ACLs, and the filters that find them. The numbers are those on the wire."""

import ipaddress
from enum import IntEnum
from typing import NamedTuple, Self, TypeVar

from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

WILDCARD = "*"
EVERY_USER = "User:*"
CLUSTER_NAME = "kafka-cluster"
MAX_NAME_LENGTH = 1000
ANY, MATCH = 1, 2  # only in filters; MATCH is a pattern type


class _Named(IntEnum):
    @property
    def label(self) -> str:
        return self.name.title().replace("_", "")


class Resource(_Named):
    TOPIC = 2
    GROUP = 3
    CLUSTER = 4
    TRANSACTIONAL_ID = 5
    DELEGATION_TOKEN = 6  # these two guard nothing here, but a Kafka cluster's ACLs can be copied whole
    USER = 7


class Pattern(_Named):
    LITERAL = 3
    PREFIXED = 4


class Operation(_Named):
    ALL = 2
    READ = 3
    WRITE = 4
    CREATE = 5
    DELETE = 6
    ALTER = 7
    DESCRIBE = 8
    CLUSTER_ACTION = 9
    DESCRIBE_CONFIGS = 10
    ALTER_CONFIGS = 11
    IDEMPOTENT_WRITE = 12
    CREATE_TOKENS = 13
    DESCRIBE_TOKENS = 14
    TWO_PHASE_COMMIT = 15


class Permission(_Named):
    DENY = 2
    ALLOW = 3


def _operations(names: str) -> tuple[Operation, ...]:
    return tuple(Operation[name] for name in names.split())


OPERATIONS_OF = {
    Resource.TOPIC: _operations("READ WRITE CREATE DELETE ALTER DESCRIBE DESCRIBE_CONFIGS ALTER_CONFIGS"),
    Resource.GROUP: _operations("READ DELETE DESCRIBE DESCRIBE_CONFIGS ALTER_CONFIGS"),
    Resource.CLUSTER: _operations(
        "CREATE ALTER DESCRIBE CLUSTER_ACTION DESCRIBE_CONFIGS ALTER_CONFIGS IDEMPOTENT_WRITE"
    ),
    Resource.TRANSACTIONAL_ID: _operations("WRITE DESCRIBE"),
}

E = TypeVar("E", bound=_Named)


class Acl(NamedTuple):
    """The stores hold the fields in this order."""

    resource: Resource
    name: str
    pattern: Pattern
    principal: str
    host: str
    operation: Operation
    permission: Permission

    @classmethod
    def checked(
        cls, resource: int, name: str, pattern: int, principal: str, host: str, operation: int, permission: int
    ) -> Self:
        """Refuses one that could never apply: a deny with a slip in it would protect nothing."""
        if not 0 < len(name) <= MAX_NAME_LENGTH:
            raise _invalid(f"a resource's name takes 1 to {MAX_NAME_LENGTH} characters")
        if resource == Resource.CLUSTER and name != CLUSTER_NAME:
            raise _invalid(f"the cluster's name is {CLUSTER_NAME}")
        if not is_principal(principal):
            raise _invalid(f"a principal looks like User:NAME, not {principal[:100]!r}")
        if (address := normal_host(host)) is None:
            raise _invalid(f"a host is an IP address or *, not {host[:100]!r}")
        what = _known(Resource, resource), name, _known(Pattern, pattern)
        return cls(*what, principal, address, _known(Operation, operation), _known(Permission, permission))

    def covers(self, name: str) -> bool:
        return name.startswith(self.name) if self.pattern is Pattern.PREFIXED else self.name in (name, WILDCARD)


class AclFilter(NamedTuple):
    resource: int = ANY
    name: str | None = None
    pattern: int = ANY
    principal: str | None = None
    host: str | None = None
    operation: int = ANY
    permission: int = ANY

    def checked(self) -> Self:
        kinds = {Resource: self.resource, Operation: self.operation, Permission: self.permission}
        for kind, number in (*kinds.items(), (Pattern, ANY if self.pattern == MATCH else self.pattern)):
            if number != ANY:
                _known(kind, number)
        return self._replace(host=self.host and (normal_host(self.host) or self.host))

    def matches(self, acl: Acl) -> bool:
        return (
            self.resource in (ANY, acl.resource)
            and self.pattern in (ANY, MATCH, acl.pattern)
            and (self.name is None or (acl.covers(self.name) if self.pattern == MATCH else acl.name == self.name))
            and self.principal in (None, acl.principal)
            and self.host in (None, acl.host)
            and self.operation in (ANY, acl.operation)
            and self.permission in (ANY, acl.permission)
        )


def is_principal(text: str) -> bool:
    return text.startswith("User:") and len("User:") < len(text) <= MAX_NAME_LENGTH


def normal_host(text: str) -> str | None:
    """An address has many spellings, and Java's differ from ours."""
    try:
        address = ipaddress.ip_address(text.partition("%")[0])
    except ValueError:
        return text if text == WILDCARD else None
    return str(getattr(address, "ipv4_mapped", None) or address)


def _known(kind: type[E], number: int) -> E:
    try:
        return kind(number)
    except ValueError:
        raise _invalid(f"{number} is no {kind.__name__.lower()} type that can stand here") from None


def _invalid(problem: str) -> ProtocolError:
    return ProtocolError(ErrorCode.invalid_request, problem)
