"""The users and the ACLs, which are one document that either metadata store keeps whole, and what the ACLs allow.

They are applied as by Kafka's StandardAuthorizer: a super user may; else a deny wins; else an allow is needed.
"""

import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import msgspec
from msgspec.structs import replace

from emberlog_common.kafka.acls import EVERY_USER, WILDCARD, Acl, Operation, Pattern, Permission, Resource
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.kafka.scram import Credential

MAX_BYTES = 800_000  # with the root beside it, this fits in one request to ZooKeeper
# An allow of any of these allows the key too. A deny implies nothing.
_IMPLIED_BY = {
    Operation.DESCRIBE: (Operation.READ, Operation.WRITE, Operation.DELETE, Operation.ALTER),
    Operation.DESCRIBE_CONFIGS: (Operation.ALTER_CONFIGS,),
}


class AccessControl(msgspec.Struct, frozen=True):
    """A change gives a new one, or the very same if there is nothing to do."""

    version: int = 1
    users: dict[str, tuple[Credential, ...]] = {}
    acls: tuple[Acl, ...] = ()
    decoy_key: bytes = b""  # a secret that comes with the first user

    def credential(self, user: str, mechanism: str) -> Credential | None:
        return next((found for found in self.users.get(user, ()) if found.mechanism == mechanism), None)

    def with_users(self, changed: dict[str, tuple[Credential, ...]]) -> "AccessControl":
        """A user who is left with no credential is gone."""
        users = {name: credentials for name, credentials in (self.users | changed).items() if credentials}
        if users == self.users:
            return self
        return replace(self, users=users, decoy_key=self.decoy_key or secrets.token_bytes(32))

    def with_acls(self, acls: Iterable[Acl]) -> "AccessControl":
        """Returns a copy that has only these ACLs."""
        distinct = tuple(dict.fromkeys(acls))
        return self if distinct == self.acls else replace(self, acls=distinct)

    def joined_by(self, other: "AccessControl") -> "AccessControl":
        return self.with_users(other.users | self.users).with_acls(self.acls + other.acls)

    def encode(self) -> bytes:
        if len(data := msgspec.json.encode(self)) > MAX_BYTES:
            problem = f"the users and ACLs would take more than {MAX_BYTES:,} bytes: prefixed ACLs need fewer"
            raise ProtocolError(ErrorCode.policy_violation, problem)
        return data

    def __repr__(self) -> str:
        return f"AccessControl({len(self.users)} users, {len(self.acls)} ACLs)"


NO_ACCESS = AccessControl()
ChangeAccess = Callable[[AccessControl], AccessControl]


class Authorizer:
    """Immutable. A decision costs a few look-ups, however many ACLs there are."""

    def __init__(self, acls: Iterable[Acl], super_users: Iterable[str] = (), open_without_acls: bool = False) -> None:
        self._super_users, self._open_without_acls = frozenset(super_users), open_without_acls
        self._by_pattern: defaultdict[tuple[Resource, Pattern, str], dict[str, list[Acl]]] = defaultdict(dict)
        self._by_principal: defaultdict[str, list[Acl]] = defaultdict(list)
        for acl in acls:
            self._by_pattern[acl.resource, acl.pattern, acl.name].setdefault(acl.principal, []).append(acl)
            self._by_principal[acl.principal].append(acl)
        self._prefix_lengths = sorted({len(name) for _, kind, name in self._by_pattern if kind is Pattern.PREFIXED})

    def allows(self, principal: str, host: str, operation: Operation, resource: Resource, name: str) -> bool:
        if principal in self._super_users:
            return True
        allowed = guarded = False
        for by_principal in self._covering(resource, name):
            guarded = True
            for acl in (*by_principal.get(principal, ()), *by_principal.get(EVERY_USER, ())):
                if _applies(acl, host, operation):
                    if acl.permission is Permission.DENY:
                        return False
                    allowed = True
        return allowed or (self._open_without_acls and not guarded)

    def allows_some(self, principal: str, host: str, operation: Operation, resource: Resource) -> bool:
        """Whether there is any name for which it is allowed."""
        own = (*self._by_principal.get(principal, ()), *self._by_principal.get(EVERY_USER, ()))
        names = (acl.name if acl.pattern is Pattern.LITERAL else f"{acl.name}\0" for acl in own)
        return any(self.allows(principal, host, operation, resource, name) for name in ("\0", *names))

    def _covering(self, resource: Resource, name: str) -> Iterator[dict[str, list[Acl]]]:
        keys = [(resource, Pattern.LITERAL, name), (resource, Pattern.LITERAL, WILDCARD)]
        keys += [(resource, Pattern.PREFIXED, name[:length]) for length in self._prefix_lengths if length <= len(name)]
        return filter(None, map(self._by_pattern.get, keys))


def _applies(acl: Acl, host: str, operation: Operation) -> bool:
    return acl.host in (host, WILDCARD) and (
        acl.operation in (operation, Operation.ALL)
        or (acl.permission is Permission.ALLOW and acl.operation in _IMPLIED_BY.get(operation, ()))
    )
