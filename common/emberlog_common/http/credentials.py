"""A file of users and their salted password hashes.

The hashes are SCRAM's stored keys (RFC 5802), so that one file serves both HTTP Basic and a broker's SASL.
"""

import hmac
import logging
import re
import secrets
from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec

from emberlog_common.errors import EmberlogError
from emberlog_common.files import write_atomically
from emberlog_common.kafka.scram import HASHES, MAX_ITERATIONS, salted, stored_and_server_keys

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2  # a file with no read-only user is written as 1, which older releases read
_FOR_HTTP = "SCRAM-SHA-512"


class Hash(msgspec.Struct, frozen=True):
    salt: bytes
    iterations: int
    stored_key: bytes
    server_key: bytes


Users = Mapping[str, Mapping[str, Hash]]  # by name, and then by mechanism


class _File(msgspec.Struct):
    version: int
    users: msgspec.Raw
    read_only: frozenset[str] = frozenset()


def hash_password(password: bytes, mechanism: str, salt: bytes, iterations: int = MAX_ITERATIONS) -> Hash:
    return Hash(salt, iterations, *stored_and_server_keys(mechanism, salted(mechanism, password, salt, iterations)))


def new_hashes(password: str) -> dict[str, Hash]:
    return {name: hash_password(password.encode(), name, secrets.token_bytes(24)) for name in HASHES}


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._@-]{0,99}", name):
        raise EmberlogError(f"a user's name is 1 to 100 letters, digits and ._@-, and starts with no sign: {name!r}")
    if name == "ANONYMOUS":
        raise EmberlogError("the name ANONYMOUS has a meaning of its own in ACLs")


def read_users(path: Path) -> tuple[dict[str, dict[str, Hash]], frozenset[str]]:
    """Also returns the names of those who may only read."""
    try:
        file = msgspec.json.decode(path.read_bytes(), type=_File)
        if not 1 <= file.version <= FORMAT_VERSION:
            raise EmberlogError(f"{path} has format {file.version}, and this Emberlog reads {FORMAT_VERSION}: upgrade")
        return msgspec.json.decode(file.users, type=dict[str, dict[str, Hash]]), file.read_only
    except OSError as error:
        raise EmberlogError(f"cannot read the credentials in {path}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeError):
        raise EmberlogError(f"{path} is not a credentials file: make one with `emberlog passwd`") from None


def write_users(path: Path, users: Users, read_only: Collection[str] = ()) -> None:
    """Replaces the file at once, with one that only its owner can read."""
    head = {"version": FORMAT_VERSION, "read_only": sorted(read_only)} if read_only else {"version": 1}
    content = msgspec.json.format(msgspec.json.encode({**head, "users": users})) + b"\n"
    target = path.resolve()
    try:
        write_atomically(target, content, draft=target.with_name(f".credentials-{secrets.token_hex(8)}"))
    except OSError as error:
        raise EmberlogError(f"cannot write {path}: {error.strerror}") from None


class PasswordFile:
    """Checks passwords against the file as it is now. While that can't be read, nobody gets in."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._stamp = self._current_stamp()
        self._users, self.read_only = read_users(path)
        self._key = secrets.token_bytes(32)
        self._accepted: dict[str, tuple[Hash, bytes]] = {}  # by user: what matched, and the password under `_key`
        self._nobody = Hash(secrets.token_bytes(24), MAX_ITERATIONS, b"", b"")

    def remembers(self, user: str, password: bytes) -> bool:
        """Whether `verify` has accepted these, and they still hold. Takes microseconds."""
        self._reload()
        matched, token = self._accepted.get(user, (None, b""))
        return matched == self._hash_of(user) and hmac.compare_digest(token, self._token(password))

    def verify(self, user: str, password: bytes) -> bool:
        """Slow, and as slow for a user who does not exist."""
        stored = self._hash_of(user)
        given = hash_password(password, _FOR_HTTP, stored.salt, max(stored.iterations, 1))
        if accepted := hmac.compare_digest(given.stored_key, stored.stored_key):
            self._accepted[user] = stored, self._token(password)
        return accepted

    def scram(self, user: str, mechanism: str) -> Hash | None:
        """A broker's login could write, so a read-only user has none."""
        self._reload()
        return None if user in self.read_only else self._users.get(user, {}).get(mechanism)

    def _hash_of(self, user: str) -> Hash:
        return self._users.get(user, {}).get(_FOR_HTTP, self._nobody)

    def _token(self, password: bytes) -> bytes:
        return hmac.digest(self._key, password, "sha256")

    def _current_stamp(self) -> tuple[int, ...]:
        try:
            status = self._path.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_ctime_ns, status.st_size

    def _reload(self) -> None:
        if (stamp := self._current_stamp()) != self._stamp:
            self._stamp = stamp
            try:
                self._users, self.read_only = read_users(self._path)
            except EmberlogError as error:
                self._users = {}
                logger.error("refusing every user: %s", error)
