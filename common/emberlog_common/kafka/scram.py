"""What is kept of a password: SCRAM's salted keys (RFC 5802), with which nobody can log in.

Like Kafka and its clients, and unlike the RFC and the libraries that follow it, we apply no SASLprep.
"""

import hashlib
import hmac
import secrets
from typing import NamedTuple, Self

from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

HASHES = {"SCRAM-SHA-256": "sha256", "SCRAM-SHA-512": "sha512"}  # weakest first
MECHANISM_BY_NUMBER = dict(enumerate(HASHES, 1))
MIN_ITERATIONS, DEFAULT_ITERATIONS, MAX_ITERATIONS = 4096, 8192, 16384
MAX_USER_LENGTH = 255
_MAX_SALT_BYTES = 256
_SALT_ALPHABET = b"0123456789abcdefghijklmnopqrstuvwxyz"  # that of Java's salts


class Credential(NamedTuple):
    """The stores hold the fields in this order."""

    mechanism: str
    iterations: int
    salt: bytes
    stored_key: bytes
    server_key: bytes

    @classmethod
    def of(cls, mechanism: str, iterations: int, salt: bytes, salted_password: bytes) -> Self:
        digest = HASHES[mechanism]
        if not MIN_ITERATIONS <= iterations <= MAX_ITERATIONS:
            raise unacceptable(f"a password takes {MIN_ITERATIONS} to {MAX_ITERATIONS} iterations")
        if not 0 < len(salt) <= _MAX_SALT_BYTES or len(salted_password) != hashlib.new(digest).digest_size:
            raise unacceptable("the salt or the salted password has an impossible length")
        return cls(mechanism, iterations, bytes(salt), *stored_and_server_keys(mechanism, salted_password))

    @classmethod
    def from_password(cls, mechanism: str, password: bytes) -> Self:
        salt = new_salt()
        return cls.of(mechanism, DEFAULT_ITERATIONS, salt, salted(mechanism, password, salt, DEFAULT_ITERATIONS))

    def has_password(self, password: bytes) -> bool:
        """Takes milliseconds, by design."""
        given = self.of(*self[:3], salted(self.mechanism, password, self.salt, self.iterations))
        return hmac.compare_digest(given.stored_key, self.stored_key)

    def has_proof(self, conversation: bytes, proof: bytes) -> bool:
        digest = HASHES[self.mechanism]
        signature = hmac.digest(self.stored_key, conversation, digest)
        client_key = bytes(ours ^ theirs for ours, theirs in zip(signature, proof, strict=False))
        matches = hmac.compare_digest(hashlib.new(digest, client_key).digest(), self.stored_key)
        return matches and len(proof) == len(signature)

    def sign(self, conversation: bytes) -> bytes:
        return hmac.digest(self.server_key, conversation, HASHES[self.mechanism])

    def decoy(self, seed: bytes) -> Self:
        """Returns a credential that looks like this one, is the same for the same seed, and fits no password."""
        salt = hashlib.shake_256(seed).digest(len(self.salt))
        return self._replace(salt=_as_text(salt) if self.salt.isalnum() else salt, stored_key=b"", server_key=b"")

    def __repr__(self) -> str:
        return f"Credential({self.mechanism})"


def new_salt() -> bytes:
    return _as_text(secrets.token_bytes(25))


def stored_and_server_keys(mechanism: str, salted_password: bytes) -> tuple[bytes, bytes]:
    digest = HASHES[mechanism]
    stored_key = hashlib.new(digest, hmac.digest(salted_password, b"Client Key", digest)).digest()
    return stored_key, hmac.digest(salted_password, b"Server Key", digest)


def salted(mechanism: str, password: bytes, salt: bytes, iterations: int) -> bytes:
    return hashlib.pbkdf2_hmac(HASHES[mechanism], password, salt, iterations)


def check_user_name(name: str) -> None:
    if not (0 < len(name) <= MAX_USER_LENGTH and name.isprintable()):
        raise unacceptable(f"a user's name takes 1 to {MAX_USER_LENGTH} printable characters")
    if name in ("*", "ANONYMOUS"):
        raise unacceptable(f"the name {name} has a meaning of its own in ACLs")


def unacceptable(problem: str) -> ProtocolError:
    return ProtocolError(ErrorCode.unacceptable_credential, problem)


def _as_text(random: bytes) -> bytes:
    return bytes(_SALT_ALPHABET[byte % len(_SALT_ALPHABET)] for byte in random)
