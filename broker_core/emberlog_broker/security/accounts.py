"""Where a login looks for its user: the files that the settings name first, then the metadata.

Clients can change the metadata, and must not take over a name that the broker's owner has given out.
"""

import hmac
import secrets
from collections.abc import Mapping
from pathlib import Path

from emberlog_broker.security.access import NO_ACCESS
from emberlog_common.kafka.scram import DEFAULT_ITERATIONS, HASHES, MAX_ITERATIONS, Credential, new_salt

_STRONGEST_FIRST = tuple(reversed(HASHES))


class Accounts:
    def __init__(self, credentials_file: str | None = None) -> None:
        self.access = NO_ACCESS
        self._own_decoy_key = secrets.token_bytes(32)
        self._file = None
        if credentials_file:
            from emberlog_common.http.credentials import PasswordFile

            self._file = PasswordFile(Path(credentials_file))

    @property
    def is_empty(self) -> bool:
        return not self.access.users and self._file is None

    def knows(self, user: str) -> bool:
        return any(self._find(user, mechanism) for mechanism in HASHES)

    def is_filed(self, user: str) -> bool:
        return self._file is not None and any(self._file.scram(user, mechanism) for mechanism in HASHES)

    def for_scram(self, user: str, mechanism: str) -> Credential:
        """SCRAM shows the salt before any proof, so an unknown user gets one too, the same on every broker."""
        key = self.access.decoy_key or self._own_decoy_key
        decoy = self._model(mechanism).decoy(hmac.digest(key, f"{mechanism} {user}".encode(), "sha256"))
        return self._find(user, mechanism) or decoy

    def for_plain(self, user: str, listed: Mapping[str, Credential]) -> Credential:
        """`listed` are the users in the listener's JAAS setting."""
        found = next(filter(None, (self._find(user, mechanism) for mechanism in _STRONGEST_FIRST)), None)
        return listed.get(user) or found or self.for_scram(user, _STRONGEST_FIRST[0])

    def _find(self, user: str, mechanism: str) -> Credential | None:
        if self._file is None or not self.is_filed(user):
            return self.access.credential(user, mechanism)
        found = self._file.scram(user, mechanism)
        return (
            Credential(mechanism, found.iterations, found.salt, found.stored_key, found.server_key) if found else None
        )

    def _model(self, mechanism: str) -> Credential:
        """Returns what a real user's salt and iterations look like here."""
        if oldest := next(filter(None, (self.access.credential(user, mechanism) for user in self.access.users)), None):
            return oldest
        if self._file:
            return Credential(mechanism, MAX_ITERATIONS, bytes(24), b"", b"")
        return Credential(mechanism, DEFAULT_ITERATIONS, new_salt(), b"", b"")
