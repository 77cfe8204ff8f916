"""One broker's security: the users and ACLs now in force, and each client's session, which they govern."""

import asyncio
import ipaddress
import logging
from collections.abc import Callable, Iterable, Mapping

from emberlog_broker.security.access import AccessControl, Authorizer
from emberlog_broker.security.listener import Listener
from emberlog_broker.security.sasl import Accounts, Scram
from emberlog_broker.settings.listeners import Endpoint
from emberlog_broker.settings.resolution import BrokerSettings
from emberlog_common.errors import SettingError
from emberlog_common.kafka.acls import CLUSTER_NAME, OPERATIONS_OF, Operation, Resource, is_principal, normal_host
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

logger = logging.getLogger(__name__)

ACLS_ARE_OFF = "every client may do everything"
_LOGGED_REFUSALS = 20  # different ones, for each connection
_REFUSALS = {
    Resource.TOPIC: ErrorCode.topic_authorization_failed,
    Resource.GROUP: ErrorCode.group_authorization_failed,
    Resource.CLUSTER: ErrorCode.cluster_authorization_failed,
    Resource.TRANSACTIONAL_ID: ErrorCode.transactional_id_authorization_failed,
}


class Gate:
    def __init__(self, settings: BrokerSettings, listeners: Iterable[str]) -> None:
        self.listeners = {name: Listener.from_settings(settings, name) for name in listeners}
        self.accounts = Accounts(settings["sasl.credentials.file"])
        self.sessions: set[ClientSession] = set()  # of the users who can be deleted while it runs
        self.hashing = asyncio.Lock()  # logins must leave the other threads to the disk
        self._super_users = [name.strip() for name in settings["super.users"].split(";") if name.strip()]
        if odd := next((name for name in self._super_users if not is_principal(name) or ",User:" in name), None):
            raise SettingError(f"invalid value {odd[:100]!r} in super.users: expected User:NAME;User:OTHER")
        self._open_without_acls = settings["allow.everyone.if.no.acl.found"]
        self.authorizer = self._authorizer() if settings["authorizer.class.name"] else None
        # A file's reader would pass by whatever the network checks.
        self.shows_files = not (self.authorizer or any(one.tls or one.mechanisms for one in self.listeners.values()))

    @property
    def access(self) -> AccessControl:
        return self.accounts.access

    def update(self, access: AccessControl) -> None:
        before, self.accounts.access = self.access, access
        if self.authorizer and access.acls is not before.acls:
            self.authorizer = self._authorizer()
        if access.users is not before.users:
            self.end_sessions_of_deleted_users()

    def end_sessions_of_deleted_users(self) -> None:
        deleted = {user for user in {session.user for session in self.sessions} if not self.accounts.knows(str(user))}
        for session in self.sessions if deleted else ():
            if session.user in deleted:
                session.end(f"the user {session.user!r} has been deleted")

    def warn_of_gaps(self, bound: Mapping[str, Endpoint]) -> None:
        for name, listener in self.listeners.items():
            if ipaddress.ip_address(bound[name].host).is_loopback:
                continue
            where = f"listener {name} ({bound[name]}) is open beyond this machine"
            if not listener.authenticates:
                logger.warning("%s with no authentication: use SASL_SSL or mutual TLS (docs/guide/security.md)", where)
            elif listener.tls is None:
                logger.warning("%s with no TLS: records and logins can be read on the way", where)
        if (self._super_users or self.access.acls) and not self.authorizer:
            logger.warning("%s: ACLs need authorizer.class.name=StandardAuthorizer", ACLS_ARE_OFF)
        if self.accounts.is_empty and all(one.mechanisms and not one.plain_users for one in self.listeners.values()):
            logger.warning("nobody can log in: create the first user with `emberlog user create NAME --offline FILE`")

    def _authorizer(self) -> Authorizer:
        return Authorizer(self.access.acls, self._super_users, self._open_without_acls)


class ClientSession:
    def __init__(self, gate: Gate, host: str, on_admitted: Callable[[], None]) -> None:
        self.principal: str | None = None  # only while the client is authenticated
        self.user: str | None = None  # who logged in with a password
        self.mechanism: str | None = None
        self.scram: Scram | None = None
        self.ended: str | None = None  # why
        self._gate, self._host, self._on_admitted = gate, normal_host(host) or host, on_admitted
        self._logged: set[str] = set()

    def admit(self, principal: str) -> None:
        if not self.ended:
            self.principal = principal
            self._on_admitted()

    def log_in(self, user: str) -> None:
        self.user, self.scram = user, None
        if self._gate.accounts.knows(user) and not self.ended:
            self._gate.sessions.add(self)
        self.admit(f"User:{user}")

    def end(self, reason: str) -> None:
        """The connection closes once the answers under way have left."""
        self.principal, self.ended = None, reason

    def close(self) -> None:
        """Its last requests may still be at work, and keep their rights."""
        self.ended = self.ended or "the connection is closed"
        self._gate.sessions.discard(self)

    def may(self, operation: Operation, resource: Resource, name: str = CLUSTER_NAME) -> bool:
        if self.principal is None:
            return False
        authorizer = self._gate.authorizer
        return authorizer is None or authorizer.allows(self.principal, self._host, operation, resource, name)

    def may_on_some(self, operation: Operation, resource: Resource) -> bool:
        if self.principal is None:
            return False
        authorizer = self._gate.authorizer
        return authorizer is None or authorizer.allows_some(self.principal, self._host, operation, resource)

    def require(self, operation: Operation, resource: Resource, name: str = CLUSTER_NAME) -> None:
        if not self.may(operation, resource, name):
            raise self.refusal(operation, resource, name)

    def refusal(self, operation: Operation, resource: Resource, name: str = CLUSTER_NAME) -> ProtocolError:
        """Returns the error, and also logs it, which is how an operator learns what a client needs."""
        what = "the cluster" if resource is Resource.CLUSTER else f"{resource.label} {name[:300]!r}"
        problem = f"{self.principal} has no right to {operation.label} on {what}"
        if len(self._logged) < _LOGGED_REFUSALS and problem not in self._logged:
            self._logged.add(problem)
            logger.info("refused a request from %s: %s", self._host, problem)
        return ProtocolError(_REFUSALS[resource], problem)

    def operations(self, resource: Resource, name: str = CLUSTER_NAME) -> int:
        """Returns an `authorized_operations` field, with a bit for each operation that the client may do."""
        if resource is Resource.CLUSTER and not self.may(Operation.DESCRIBE, resource):
            return 0
        return sum(1 << operation for operation in OPERATIONS_OF[resource] if self.may(operation, resource, name))
