"""Decides as Kafka's StandardAuthorizer does: a super user may; else a deny wins; else an allow is needed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from emberlog_common.kafka.acls import EVERY_USER, WILDCARD, Acl, Operation, Pattern, Permission, Resource

# An allow of any of these allows the key too. A deny implies nothing.
_IMPLIED_BY = {
    Operation.DESCRIBE: (Operation.READ, Operation.WRITE, Operation.DELETE, Operation.ALTER),
    Operation.DESCRIBE_CONFIGS: (Operation.ALTER_CONFIGS,),
}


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
