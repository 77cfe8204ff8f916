"""How a client secures its connections, read from Kafka's or librdkafka's property names.

These objects hold what the files held, so a pickled one works on a machine that lacks the files. No secret shows in
their repr.
"""

import difflib
import ssl
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from emberlog_common.kafka.client.errors import ClientConfigError
from emberlog_common.kafka.client.sasl import LOGIN_NAMES, Login, read_login
from emberlog_common.kafka.client.stores import IDENTITY_NAMES, TRUST_NAMES, Identity, read_identity, read_trusted

PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")

_HOST_CHECK, _VERIFY = "ssl.endpoint.identification.algorithm", "enable.ssl.certificate.verification"
_TLS_NAMES = (*TRUST_NAMES, *IDENTITY_NAMES, _HOST_CHECK, _VERIFY, "ssl.protocol", "ssl.enabled.protocols")
BROKER_NAMES = ("security.protocol", *LOGIN_NAMES, *_TLS_NAMES)

_REGISTRY = "schema.registry."
_BASIC_NAMES = ("basic.auth.user.info", "basic.auth.credentials.source")
REGISTRY_NAMES = (*_BASIC_NAMES, *(_REGISTRY + name for name in (*_BASIC_NAMES, *_TLS_NAMES)))

_FAMILIES = ("security.", "ssl.", "sasl.", "basic.auth.", "bearer.auth.")


@dataclass(frozen=True)
class Tls:
    trusted: str | None = field(default=None, repr=False)  # PEM; None for the system's authorities
    identity: Identity | None = None
    check_host_name: bool = True
    oldest: ssl.TLSVersion = ssl.TLSVersion.TLSv1_2

    @classmethod
    def from_properties(cls, given: Mapping[str, str]) -> "Tls":
        if given.get(_VERIFY, "true").lower() != "true":
            raise ClientConfigError(f"{_VERIFY} can't be turned off: name the server's authority in ssl.ca.location")
        if (check := given.get(_HOST_CHECK, "https").lower()) not in ("https", "none", ""):
            raise ClientConfigError(f"{_HOST_CHECK} must be https, or none or empty, not {check!r}")
        versions = given.get("ssl.enabled.protocols") or "TLSv1.2"
        if "TLSv1.2" not in versions and "TLSv1.3" not in versions:
            raise ClientConfigError("ssl.enabled.protocols must include TLSv1.2 or TLSv1.3")
        oldest = ssl.TLSVersion.TLSv1_2 if "TLSv1.2" in versions else ssl.TLSVersion.TLSv1_3
        return cls(read_trusted(given), read_identity(given), check == "https", oldest)

    def context(self) -> ssl.SSLContext:
        """Shared: don't change it."""
        return _context(self)


@lru_cache(maxsize=16)
def _context(tls: Tls) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=tls.trusted)
    context.check_hostname, context.minimum_version = tls.check_host_name, tls.oldest
    if tls.identity:
        tls.identity.load_into(context)
    return context


@dataclass(frozen=True)
class Security:
    """Towards brokers."""

    tls: Tls | None = None
    login: Login | None = None

    @classmethod
    def from_properties(cls, given: Mapping[str, str]) -> "Security":
        protocol = given.get("security.protocol", "").upper()
        if not protocol and (stray := next((name for name in BROKER_NAMES if given.get(name)), None)):
            raise ClientConfigError(f"{stray} is set, but security.protocol is not: set it to SSL or SASL_SSL")
        if protocol and protocol not in PROTOCOLS:
            raise ClientConfigError(f"security.protocol must be {' or '.join(PROTOCOLS)}, not {protocol!r}")
        return cls(
            Tls.from_properties(given) if protocol.endswith("SSL") else None,
            read_login(given) if protocol.startswith("SASL") else None,
        )

    @property
    def protocol(self) -> str:
        return ("SASL_" if self.login else "") + ("SSL" if self.tls else "PLAINTEXT")


@dataclass(frozen=True)
class RegistrySecurity:
    tls: Tls = Tls()  # used if the URL is https
    user_info: str | None = field(default=None, repr=False)  # USER:PASSWORD

    @classmethod
    def from_properties(cls, given: Mapping[str, str], broker: Security) -> "RegistrySecurity":
        """With no TLS settings of its own, the registry shares the broker's."""
        own = {name.removeprefix(_REGISTRY): value for name, value in given.items() if name in REGISTRY_NAMES}
        tls = Tls.from_properties(own) if own.keys() & set(_TLS_NAMES) else broker.tls or Tls()
        user_info, source = own.get(_BASIC_NAMES[0]) or None, own.get(_BASIC_NAMES[1], "USER_INFO").upper()
        if source == "SASL_INHERIT" and broker.login:
            user_info = f"{broker.login.user}:{broker.login.password}"
        elif source not in ("USER_INFO", "URL"):
            raise ClientConfigError(f"{_BASIC_NAMES[1]} must be USER_INFO, URL or, with a SASL login, SASL_INHERIT")
        if user_info and ":" not in user_info:
            raise ClientConfigError("basic.auth.user.info must look like USER:PASSWORD")
        return cls(tls, user_info)


def refuse_unknown(names: Iterable[str]) -> None:
    """Of the security settings only: one that was passed over would leave a connection weaker than was meant."""
    known = (*BROKER_NAMES, *REGISTRY_NAMES)
    for name in names:
        if name not in known and name.removeprefix(_REGISTRY).startswith(_FAMILIES):
            nearest = difflib.get_close_matches(name, known, n=1, cutoff=0)[0]
            raise ClientConfigError(f"the setting {name} is not supported; the nearest is {nearest}")
