"""What one listener asks of its clients, and what this broker shows when it calls that listener on another."""

import logging
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from emberlog_broker.security.sasl import PLAIN, LoginError
from emberlog_broker.settings.listeners import protocol_of
from emberlog_broker.settings.resolution import BrokerSettings
from emberlog_common.errors import SettingError
from emberlog_common.kafka.client.errors import ClientConfigError
from emberlog_common.kafka.client.security import Security, Tls, parse_jaas, read_login
from emberlog_common.kafka.client.stores import read_identity, read_trusted
from emberlog_common.kafka.scram import Credential

logger = logging.getLogger(__name__)

_STORE_NAMES = (
    *(f"ssl.{store}.{part}" for store in ("keystore", "truststore") for part in ("location", "type", "password")),
    "ssl.key.password",
)
_VERIFY_MODES = {"none": ssl.CERT_NONE, "requested": ssl.CERT_OPTIONAL, "required": ssl.CERT_REQUIRED}
_TLS_VERSIONS = {"TLSv1.2": ssl.TLSVersion.TLSv1_2, "TLSv1.3": ssl.TLSVersion.TLSv1_3}
ANONYMOUS = "User:ANONYMOUS"  # a client with neither a certificate nor a login
_RULE = re.compile(r"\s*(?:DEFAULT|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU]?))\s*(?:,|$)")
_JAVA_REPLACEMENT = re.compile(r"\$([0-9])|\\(.)")


class _Rule(NamedTuple):
    pattern: re.Pattern[str]
    replacement: str
    case: str


class PrincipalRules:
    """`ssl.principal.mapping.rules` turn the subject of a client's certificate into the name that ACLs use."""

    def __init__(self, text: str) -> None:
        self._rules: list[_Rule] = []
        position = 0
        while position < len(text) or not self._rules:
            if not (match := _RULE.match(text, position)):
                raise _invalid_rule(f"expected DEFAULT or RULE:PATTERN/REPLACEMENT/[L|U] at {text[position:][:100]!r}")
            self._rules.append(_parse_rule(match))
            position = match.end()

    def name_of(self, subject: str) -> str | None:
        """Applies the first rule that matches the whole subject."""
        for rule in self._rules:
            if match := rule.pattern.fullmatch(subject):
                name = _expand(rule.replacement, match)
                return {"L": name.lower(), "U": name.upper()}.get(rule.case, name) or None
        return None


@dataclass(frozen=True)
class Listener:
    name: str
    tls: ssl.SSLContext | None
    mechanisms: tuple[str, ...]  # none without SASL
    rules: PrincipalRules
    plain_users: Mapping[str, Credential] = field(default_factory=dict)

    @classmethod
    def from_settings(cls, settings: BrokerSettings, name: str) -> "Listener":
        protocol = protocol_of(settings, name)
        has_sasl = protocol.startswith("SASL")
        mechanisms = settings.for_listener(name, "sasl.enabled.mechanisms") if has_sasl else ()
        try:
            if has_sasl and not mechanisms:
                raise SettingError("sasl.enabled.mechanisms is empty")
            return cls(
                name,
                _server_context(settings, name, has_sasl) if protocol.endswith("SSL") else None,
                mechanisms,
                PrincipalRules(settings.for_listener(name, "ssl.principal.mapping.rules")),
                _plain_users(settings, name) if PLAIN in mechanisms else {},
            )
        except (ClientConfigError, SettingError) as error:
            raise SettingError(f"listener {name}: {error}") from None

    @property
    def authenticates(self) -> bool:
        return bool(self.mechanisms) or (self.tls is not None and self.tls.verify_mode == ssl.CERT_REQUIRED)

    def principal_of(self, certificate: bytes | None) -> str:
        """Returns the principal of a client whose certificate, if it gave one, TLS has verified."""
        if certificate is None:
            return ANONYMOUS
        from cryptography import x509

        subject = x509.load_der_x509_certificate(certificate).subject.rfc4514_string()
        if (name := self.rules.name_of(subject)) is None or not name.isprintable():
            raise LoginError(f"no rule in ssl.principal.mapping.rules gives a name to {subject[:300]!r}")
        return f"User:{name}"


def peer_security(settings: BrokerSettings, listener: str) -> Security:
    protocol, mechanism = protocol_of(settings, listener), settings["sasl.mechanism.inter.broker.protocol"]
    tls = login = None
    try:
        if protocol.endswith("SSL"):
            check = "ssl.endpoint.identification.algorithm"
            tls = Tls.from_properties(_stores(settings, listener) | {check: settings.for_listener(listener, check)})
        if protocol.startswith("SASL"):
            if mechanism not in settings.for_listener(listener, "sasl.enabled.mechanisms"):
                raise SettingError(f"sasl.mechanism.inter.broker.protocol is {mechanism}, which is not enabled")
            if not (jaas := settings.for_listener(listener, "sasl.jaas.config", mechanism)):
                raise SettingError("sasl.jaas.config must give the username and password of this broker")
            login = read_login({"sasl.mechanism": mechanism, "sasl.jaas.config": jaas})
    except (ClientConfigError, SettingError) as error:
        raise SettingError(f"listener {listener}, on which brokers call each other: {error}") from None
    return Security(tls, login)


def _stores(settings: BrokerSettings, listener: str) -> dict[str, str]:
    return {name: value for name in _STORE_NAMES if (value := settings.for_listener(listener, name))}


def _server_context(settings: BrokerSettings, listener: str, has_sasl: bool) -> ssl.SSLContext:
    context, stores = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), _stores(settings, listener)
    if (identity := read_identity(stores)) is None:
        raise SettingError("TLS needs ssl.keystore.location: a PEM file with the broker's key and certificate")
    identity.load_into(context)
    versions = [_TLS_VERSIONS[name] for name in settings.for_listener(listener, "ssl.enabled.protocols")]
    if not versions:
        raise SettingError("ssl.enabled.protocols is empty")
    context.minimum_version, context.maximum_version = min(versions), max(versions)
    context.options |= ssl.OP_NO_RENEGOTIATION
    client_auth = settings.for_listener(listener, "ssl.client.auth")
    own_name = f"listener.name.{listener.lower()}.ssl.client.auth"
    if has_sasl and client_auth != "none" and own_name not in settings.per_listener:  # as in Kafka
        logger.warning("listener %s has SASL, so it asks for certificates only if %s is set", listener, own_name)
    elif client_auth != "none":
        if (trusted := read_trusted(stores)) is None:  # anybody can get a certificate from the system's authorities
            raise SettingError("ssl.client.auth needs ssl.truststore.location: the authority that signs for clients")
        context.load_verify_locations(cadata=trusted)
        context.verify_mode = _VERIFY_MODES[client_auth]
    return context


def _plain_users(settings: BrokerSettings, listener: str) -> dict[str, Credential]:
    jaas = settings.for_listener(listener, "sasl.jaas.config", PLAIN)
    return {
        option.removeprefix("user_"): Credential.from_password("SCRAM-SHA-512", password.encode())
        for option, password in (parse_jaas(jaas) if jaas else {}).items()
        if option.startswith("user_") and password
    }


def _parse_rule(match: re.Match[str]) -> _Rule:
    if match[1] is None:
        return _Rule(re.compile(".*", re.DOTALL), "$0", "")
    try:
        pattern = re.compile(match[1])
    except re.error as error:
        raise _invalid_rule(f"{match[1][:100]!r}: {error}") from None
    if any(int(group or 0) > pattern.groups for group, _ in _JAVA_REPLACEMENT.findall(match[2])):
        raise _invalid_rule(f"{match[2][:100]!r} names a group that its pattern lacks")
    return _Rule(pattern, match[2], match[3])


def _expand(replacement: str, found: re.Match[str]) -> str:
    return _JAVA_REPLACEMENT.sub(lambda part: part[2] or found[int(part[1])] or "", replacement)


def _invalid_rule(problem: str) -> SettingError:
    return SettingError(f"invalid value for ssl.principal.mapping.rules: {problem}")
