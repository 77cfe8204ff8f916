"""The users and the ACLs: one document, which either metadata store keeps whole."""

import secrets
from collections.abc import Callable, Iterable

import msgspec
from msgspec.structs import replace

from emberlog_common.kafka.acls import Acl
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.kafka.scram import Credential

MAX_BYTES = 800_000  # with the root beside it, this fits in one request to ZooKeeper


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
