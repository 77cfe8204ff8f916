"""A client's TLS and login, read from Kafka's or librdkafka's property names, and the SASL calls that log it in.

These objects hold what the files held, so a pickled one works on a machine that lacks the files. No secret shows in
their repr.
"""

import difflib
import re
import ssl
from collections.abc import Generator, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from emberlog_common.kafka.client.errors import AccessError, ClientConfigError
from emberlog_common.kafka.client.stores import IDENTITY_NAMES, TRUST_NAMES, Identity, read_identity, read_trusted
from emberlog_common.kafka.protocol.codec import Api, Message, kafka_api
from emberlog_common.kafka.protocol.errors import ErrorCode
from emberlog_common.tls import tls_context

MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
LOGIN_NAMES = ("sasl.mechanism", "sasl.mechanisms", "sasl.jaas.config", "sasl.username", "sasl.password")

Call = tuple[Api, int, Mapping[str, Any]]

_VALUE = r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^\s"';=]+)"""
_OPTION = re.compile(rf"""([^\s"';=]+)\s*=\s*({_VALUE})""", re.DOTALL)
_MODULE = re.compile(rf"\s*[\w.$]+\s+(?:required|requisite|sufficient|optional)((?:\s+{_OPTION.pattern})*)\s*;?\s*")
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r"}
PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")

_HOST_CHECK, _VERIFY = "ssl.endpoint.identification.algorithm", "enable.ssl.certificate.verification"
_TLS_NAMES = (*TRUST_NAMES, *IDENTITY_NAMES, _HOST_CHECK, _VERIFY, "ssl.protocol", "ssl.enabled.protocols")
BROKER_NAMES = ("security.protocol", *LOGIN_NAMES, *_TLS_NAMES)

_REGISTRY = "schema.registry."
_BASIC_NAMES = ("basic.auth.user.info", "basic.auth.credentials.source")
REGISTRY_NAMES = (*_BASIC_NAMES, *(_REGISTRY + name for name in (*_BASIC_NAMES, *_TLS_NAMES)))

_FAMILIES = ("security.", "ssl.", "sasl.", "basic.auth.", "bearer.auth.")


@dataclass(frozen=True)
class Login:
    mechanism: str
    user: str
    password: str = field(repr=False)


def parse_jaas(text: str) -> dict[str, str]:
    """The options of one login module."""
    if (module := _MODULE.fullmatch(text)) is None:
        raise ClientConfigError('sasl.jaas.config must look like: LoginModule required username="..." password="...";')
    return {name: _unquoted(value) for name, value in _OPTION.findall(module[1])}


def read_login(given: Mapping[str, str]) -> Login:
    mechanism = (given.get("sasl.mechanism") or given.get("sasl.mechanisms") or "").upper()
    if mechanism not in MECHANISMS:
        instead = f", not {mechanism}" if mechanism else ""
        raise ClientConfigError(f"sasl.mechanism must be {' or '.join(MECHANISMS)}{instead}")
    user, password = given.get("sasl.username"), given.get("sasl.password")
    if jaas := given.get("sasl.jaas.config"):
        if user or password:
            raise ClientConfigError("set sasl.jaas.config, or sasl.username and sasl.password, not both")
        user, password = map(parse_jaas(jaas).get, ("username", "password"))
    if not user or not password:
        raise ClientConfigError(
            "SASL needs a user and a password: sasl.username and sasl.password, or sasl.jaas.config"
        )
    if "\0" in user + password:
        raise ClientConfigError("a SASL user or password can't hold a NUL character")
    return Login(mechanism, user, password)


def login_calls(login: Login, peer: str) -> Generator[Call, Message, None]:
    """Yields each request, and is sent its response. Ends once the broker has accepted the login."""
    offer = yield kafka_api("sasl_handshake"), 1, {"mechanism": login.mechanism}
    if offer.error_code == ErrorCode.illegal_sasl_state or (offer.error_code and not offer.mechanisms):
        raise no_login_wanted(peer)
    if offer.error_code:
        raise AccessError(
            f"{peer} does not take {login.mechanism}: set sasl.mechanism to {' or '.join(offer.mechanisms)}"
        )

    def say(text: str) -> Generator[Call, Message, bytes]:
        answer = yield kafka_api("sasl_authenticate"), 1, {"auth_bytes": text.encode()}
        if answer.error_code:
            raise AccessError(
                f"{peer} refused the login of {login.user!r} with {login.mechanism}: the user or the password is wrong"
            )
        return bytes(answer.auth_bytes)

    if login.mechanism == "PLAIN":
        yield from say(f"\0{login.user}\0{login.password}")
        return
    from scramp import ScramClient, ScramException

    # Kafka takes both as they are typed, where scramp would normalize them.
    scram: Any = ScramClient([login.mechanism], "user", "password")
    scram.username.username, scram.password = login.user, login.password.encode()
    try:
        scram.set_server_first((yield from say(scram.get_client_first())).decode())
        scram.set_server_final((yield from say(scram.get_client_final())).decode())
    except (ScramException, ValueError) as failure:
        raise AccessError(f"{peer} did not prove that it knows the password of {login.user!r}: {failure}") from None


def no_login_wanted(peer: str) -> AccessError:
    return AccessError(f"{peer} takes no SASL login: set security.protocol to SSL or PLAINTEXT, or use another port")


def _unquoted(value: str) -> str:
    if value[0] not in "\"'":
        return value
    return re.sub(r"\\(.)", lambda escape: _ESCAPED.get(escape[1], escape[1]), value[1:-1])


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
    context = tls_context(ca_pem=tls.trusted)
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
