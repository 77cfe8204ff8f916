"""Certificates and keys, from Kafka's stores or librdkafka's files, as PEM text that can travel to another machine."""

import re
import secrets
import ssl
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from emberlog_common.kafka.client.errors import ClientConfigError

TRUST_NAMES = (
    *(f"ssl.truststore.{part}" for part in ("type", "location", "password", "certificates")),
    *("ssl.ca.location", "ssl.ca.pem"),
)
IDENTITY_NAMES = (
    *(f"ssl.keystore.{part}" for part in ("type", "location", "password", "key", "certificate.chain")),
    *("ssl.certificate.location", "ssl.certificate.pem", "ssl.key.location", "ssl.key.pem", "ssl.key.password"),
)

_JAVA_MAGIC = (b"\xfe\xed\xfe\xed", b"\xce\xce\xce\xce")  # JKS and JCEKS
_BLOCK = re.compile(r"-----BEGIN ([A-Z0-9 ]+)-----(.*?)-----END \1-----", re.DOTALL)
_MAX_BYTES = 4 * 1024 * 1024


@dataclass(frozen=True)
class Identity:
    chain: str = field(repr=False)
    key: str = field(repr=False)  # not encrypted

    def load_into(self, context: ssl.SSLContext) -> None:
        with tempfile.TemporaryDirectory() as folder:  # OpenSSL takes a key only from a file
            path = Path(folder, "identity.pem")
            password = self.save(path)
            try:
                context.load_cert_chain(path, password=password)
            except ssl.SSLError as refusal:
                raise ClientConfigError(f"the key and certificate can't be used: {plain_reason(refusal)}") from None

    def save(self, path: Path) -> str:
        """Encrypts the key with a new password, and returns that."""
        from cryptography.hazmat.primitives import serialization

        password = secrets.token_hex(32)
        key = serialization.load_pem_private_key(self.key.encode(), None, unsafe_skip_rsa_key_validation=True)
        path.write_text(self.chain + _key_text(key, password))
        return password


def plain_reason(failure: ssl.SSLError) -> str:
    return str(getattr(failure, "reason", None) or failure).lower().replace("_", " ")


def read_trusted(given: Mapping[str, str]) -> str | None:
    """None if no setting names any authority."""
    names = ("ssl.truststore.certificates", "ssl.ca.pem", "ssl.truststore.location", "ssl.ca.location")
    if (name := _one_of(given, names)) is None or given[name] == "probe":  # librdkafka's word for the system's
        return None
    _check_type(given, "ssl.truststore.type")
    data = _content(given, name)
    if _is_pem(data) or not name.endswith(".location"):
        return _certificates(data, name)
    return _certificates(_open_pkcs12(data, name, given, "ssl.truststore.password")[1], name)


def read_identity(given: Mapping[str, str]) -> Identity | None:
    """None if no setting names a key or a certificate."""
    store = "ssl.keystore.location"
    key_name = _one_of(given, ("ssl.keystore.key", "ssl.key.pem", "ssl.key.location", store))
    chain_name = _one_of(
        given, ("ssl.keystore.certificate.chain", "ssl.certificate.pem", "ssl.certificate.location", store)
    )
    if key_name is None and chain_name is None:
        return None
    _check_type(given, "ssl.keystore.type")
    if key_name is None or chain_name is None:
        raise ClientConfigError(f"{key_name or chain_name} needs its {'certificate' if key_name else 'key'} beside it")
    data = _content(given, key_name)
    if key_name == store and not _is_pem(data):
        key, chain = _open_pkcs12(data, store, given, "ssl.keystore.password")
    else:
        key, chain = _pem_key(data, key_name, given.get("ssl.key.password")), _content(given, chain_name)
    if key is None:
        raise ClientConfigError(f"{key_name} holds no private key")
    identity = Identity(_certificates(chain, chain_name), _key_text(key))
    identity.load_into(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))  # a key that is not the certificate's shows here
    return identity


def _one_of(given: Mapping[str, str], names: tuple[str, ...]) -> str | None:
    found = [name for name in names if given.get(name)]
    if len(found) > 1:
        raise ClientConfigError(f"set {found[0]} or {found[1]}, not both")
    return found[0] if found else None


def _check_type(given: Mapping[str, str], name: str) -> None:
    """The content tells the type. Java writes PKCS12 under the name JKS too, so that is refused only by content."""
    if given.get(name, "PEM").upper() not in ("PEM", "PKCS12", "JKS"):
        raise ClientConfigError(f"{name} must be PEM or PKCS12, not {given[name]!r}")


def _content(given: Mapping[str, str], name: str) -> bytes:
    if not name.endswith(".location"):
        return given[name].encode(errors="replace")
    if "-----BEGIN" in given[name]:
        raise ClientConfigError(f"{name} takes a file's path, not its content")
    path = Path(given[name])
    try:
        files = sorted(one for one in path.iterdir() if one.is_file()) if path.is_dir() else [path]
        data = b"\n".join(map(_read, files))
    except (OSError, ValueError) as failure:
        raise ClientConfigError(f"{name}: can't read {path}: {getattr(failure, 'strerror', failure)}") from None
    if data.startswith(_JAVA_MAGIC):
        raise ClientConfigError(
            f"{name}: {path} is a JKS store, which only Java reads: convert it with "
            f"`keytool -importkeystore -srckeystore {path} -destkeystore store.p12 -deststoretype PKCS12`"
        )
    return data


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_MAX_BYTES)


def _is_pem(data: bytes) -> bool:
    return b"-----BEGIN " in data


def _blocks(data: bytes, kind: str) -> Iterator[str]:
    """A properties file joins a value's lines, so each block is laid out anew."""
    for block in _BLOCK.finditer(data.decode("ascii", "replace")):
        if block[1].endswith(kind):
            body = "\n".join(re.findall(".{1,64}", "".join(block[2].split())))
            has_headers = ":" in body
            yield (block[0] if has_headers else f"-----BEGIN {block[1]}-----\n{body}\n-----END {block[1]}-----") + "\n"


def _certificates(data: bytes, name: str) -> str:
    text = "".join(_blocks(data, "CERTIFICATE"))
    with _failing_as(f"{name} holds no certificate that can be read"):
        if not text:
            raise ValueError
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text)
    return text


def _pem_key(data: bytes, name: str, password: str | None) -> Any:
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    if (text := next(_blocks(data, "PRIVATE KEY"), None)) is None:
        return None
    encrypted = "ENCRYPTED" in text
    with _failing_as(f"{name} can't be read" + (": ssl.key.password is missing or wrong" if encrypted else "")):
        return load_pem_private_key(text.encode(), password.encode() if encrypted and password else None)


def _open_pkcs12(data: bytes, name: str, given: Mapping[str, str], password_name: str) -> tuple[Any, bytes]:
    from cryptography.hazmat.primitives.serialization import Encoding, pkcs12

    with _failing_as(f"{name}: {given[name]} is neither PEM nor PKCS12, or {password_name} is missing or wrong"):
        key, own, others = pkcs12.load_key_and_certificates(data, given.get(password_name, "").encode() or None)
    return key, b"".join(each.public_bytes(Encoding.PEM) for each in (own, *others) if each)


def _key_text(key: Any, password: str | None = None) -> str:
    from cryptography.hazmat.primitives import serialization as forms

    cover = forms.BestAvailableEncryption(password.encode()) if password else forms.NoEncryption()
    return str(key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, cover).decode())


@contextmanager
def _failing_as(message: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, ssl.SSLError):
        raise ClientConfigError(message) from None
