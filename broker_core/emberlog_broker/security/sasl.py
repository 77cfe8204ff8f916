"""The broker's half of PLAIN (RFC 4616) and SCRAM (RFC 5802). Both check against the stored SCRAM keys.

An unknown user gets the same answers, after the same work, as a known one with a wrong password.
"""

import base64
import binascii
import hmac
import re
import secrets
from collections.abc import Mapping
from pathlib import Path

from emberlog_broker.security.access import NO_ACCESS
from emberlog_common.kafka.scram import DEFAULT_ITERATIONS, HASHES, MAX_ITERATIONS, Credential, new_salt

_STRONGEST_FIRST = tuple(reversed(HASHES))
PLAIN = "PLAIN"

_NAME = rb"(?:[^\0=,]|=2C|=3D)+"
_EXTENSIONS = rb"(?:,[a-zA-Z]+=[^\0,]*)*"
_FIRST = re.compile(rb"([ny],(?:a=(%s))?,)(n=(%s),r=([!-+\--~]+)%s)" % (_NAME, _NAME, _EXTENSIONS))
_FINAL = re.compile(rb"(c=([^,]+),r=([^,]+)%s),p=([^,]+)" % _EXTENSIONS)


class Accounts:
    """Where a login looks for its user: the files that the settings name first, then the metadata.

    Clients can change the metadata, and must not take over a name that the broker's owner has given out.
    """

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


class LoginError(Exception):
    """Its message is for the broker's log only."""


def read_plain(message: bytes) -> tuple[str, bytes]:
    """Returns the user and the password."""
    if message.count(b"\0") != 2:
        raise LoginError("the PLAIN message is malformed")
    acting_as, name, password = message.split(b"\0")
    return _user(name, acting_as), password


class Scram:
    """One conversation: `challenge`, then `verify`."""

    def __init__(self, mechanism: str, accounts: Accounts) -> None:
        self._mechanism, self._accounts = mechanism, accounts
        self.user = ""  # as claimed

    def challenge(self, message: bytes) -> bytes:
        if not (first := _FIRST.fullmatch(message)):
            raise LoginError("SCRAM's first message is malformed")
        self._header, acting_as, bare, name, self._client_nonce = first.groups(b"")
        self.user = _user(name, acting_as).replace("=2C", ",").replace("=3D", "=")
        credential = self._accounts.for_scram(self.user, self._mechanism)
        self._nonce = self._client_nonce + secrets.token_hex(16).encode()
        challenge = b"r=%s,s=%s,i=%d" % (self._nonce, base64.b64encode(credential.salt), credential.iterations)
        self._so_far = b"%s,%s," % (bare, challenge)
        return challenge

    def verify(self, message: bytes) -> bytes:
        """Checks the client's proof, and returns the broker's own."""
        if not (final := _FINAL.fullmatch(message)):
            raise LoginError("SCRAM's final message is malformed")
        signed, binding, nonce, proof = final.groups()
        # Before 2.6.1, librdkafka repeats its own part of the nonce.
        if binding != base64.b64encode(self._header) or nonce not in (self._nonce, self._client_nonce + self._nonce):
            raise LoginError("SCRAM's final message belongs to another conversation")
        credential, conversation = self._accounts.for_scram(self.user, self._mechanism), self._so_far + signed
        try:
            if not credential.has_proof(conversation, base64.b64decode(proof, validate=True)):
                raise refused(self.user, self._accounts.knows(self.user))
        except binascii.Error:
            raise LoginError("SCRAM's proof is not base64") from None
        return b"v=" + base64.b64encode(credential.sign(conversation))


def _user(name: bytes, acting_as: bytes) -> str:
    if acting_as not in (b"", name):
        raise LoginError("a user can't act as another")
    try:
        return name.decode()
    except UnicodeDecodeError:
        raise LoginError("the user's name is not UTF-8") from None


def refused(user: str, is_known: bool) -> LoginError:
    # An unknown name stays out of the log: it may be a password, typed in the wrong place.
    return LoginError(f"wrong password for {user!r}" if is_known else "unknown user")
