"""Who is at the other end of one connection, and what they may do."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

from emberlog_broker.security.acls import CLUSTER_NAME, OPERATIONS_OF, Operation, Resource, normal_host
from emberlog_broker.security.sasl import Scram
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

if TYPE_CHECKING:
    from emberlog_broker.security.gate import Gate

logger = logging.getLogger(__name__)

ANONYMOUS = "User:ANONYMOUS"
_LOGGED_REFUSALS = 20  # different ones, for each connection
_REFUSALS = {
    Resource.TOPIC: ErrorCode.topic_authorization_failed,
    Resource.GROUP: ErrorCode.group_authorization_failed,
    Resource.CLUSTER: ErrorCode.cluster_authorization_failed,
    Resource.TRANSACTIONAL_ID: ErrorCode.transactional_id_authorization_failed,
}


class ClientSession:
    def __init__(self, gate: "Gate", host: str, on_admitted: Callable[[], None]) -> None:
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
        """Also logs it, which is how an operator learns what a client needs."""
        what = "the cluster" if resource is Resource.CLUSTER else f"{resource.label} {name[:300]!r}"
        problem = f"{self.principal} has no right to {operation.label} on {what}"
        if len(self._logged) < _LOGGED_REFUSALS and problem not in self._logged:
            self._logged.add(problem)
            logger.info("refused a request from %s: %s", self._host, problem)
        return ProtocolError(_REFUSALS[resource], problem)

    def operations(self, resource: Resource, name: str = CLUSTER_NAME) -> int:
        """An `authorized_operations` field: a bit for each."""
        if resource is Resource.CLUSTER and not self.may(Operation.DESCRIBE, resource):
            return 0
        return sum(1 << operation for operation in OPERATIONS_OF[resource] if self.may(operation, resource, name))
