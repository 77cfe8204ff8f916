"""The broker's settings for TLS, SASL, ACLs and ZooKeeper's login."""

import difflib
import re

from emberlog_broker.settings.setting import Setting

PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_SCRAM = ("SCRAM-SHA-256", "SCRAM-SHA-512")
_MECHANISMS = ("PLAIN", *_SCRAM)
_TLS = ("TLSv1.2", "TLSv1.3")
_AUTHORIZERS = (
    "",
    "StandardAuthorizer",
    "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "kafka.security.authorizer.AclAuthorizer",
)

_PER_LISTENER = (
    Setting("ssl.keystore.location", "string", None, "The broker's private key and certificate chain."),
    Setting("ssl.keystore.type", "string", None, "PEM or PKCS12; the file itself tells."),
    Setting("ssl.keystore.password", "password", None, "Of a PKCS12 key store."),
    Setting("ssl.key.password", "password", None, "Of an encrypted PEM key."),
    Setting("ssl.truststore.location", "string", None, "The authorities that vouch for clients and other brokers."),
    Setting("ssl.truststore.type", "string", None, "PEM or PKCS12; the file itself tells."),
    Setting("ssl.truststore.password", "password", None, "Of a PKCS12 trust store."),
    Setting("ssl.enabled.protocols", "list", _TLS, "The versions of TLS that are served.", choices=_TLS),
    Setting("ssl.client.auth", "string", "none", "Mutual TLS.", choices=("none", "requested", "required")),
    Setting("ssl.principal.mapping.rules", "string", "DEFAULT", "From a certificate's subject to a user's name."),
    Setting("ssl.endpoint.identification.algorithm", "string", "https", "Empty skips the check of brokers' names."),
    Setting("sasl.enabled.mechanisms", "list", _SCRAM, "How clients may log in.", choices=_MECHANISMS),
    Setting("sasl.jaas.config", "password", None, "The username and password that this broker gives the others."),
)

SECURITY_SETTINGS = (
    *_PER_LISTENER,
    Setting("security.inter.broker.protocol", "string", None, "Picks the listener for brokers.", choices=PROTOCOLS),
    Setting("sasl.mechanism.inter.broker.protocol", "string", _SCRAM[1], "How brokers log in.", choices=_MECHANISMS),
    Setting("sasl.credentials.file", "string", None, "More users, in a file from `emberlog passwd`."),
    Setting("sasl.server.max.receive.size", "int", 16_384, "The largest request before a login.", 1024),
    Setting("connection.authentication.timeout.ms", "int", 10_000, "The time for TLS's handshake and a login.", 1),
    Setting("connection.failed.authentication.delay.ms", "int", 100, "The wait before a login is refused.", 0),
    Setting("authorizer.class.name", "string", "", "StandardAuthorizer turns ACLs on.", choices=_AUTHORIZERS),
    Setting("super.users", "string", "", "Principals that may do everything, with ; between them."),
    Setting("allow.everyone.if.no.acl.found", "boolean", False, "Leave open whatever no ACL names."),
    Setting("zookeeper.auth.username", "string", None, "The brokers' name in ZooKeeper's digest scheme."),
    Setting("zookeeper.auth.password", "password", None, "Their password there."),
    Setting("zookeeper.set.acl", "boolean", None, "Close every znode to others. True once there is a username."),
)

_PREFIXED = re.compile(r"listener\.name\.[\w-]+\.(?:(?:plain|scram-sha-256|scram-sha-512)\.(?=sasl\.jaas))?(.+)")
_FAMILIES = re.compile(
    r"(^|\.)(ssl|sasl|tls)\.|^(authori[sz]er|security|super|principal|zookeeper\.(auth|set))\.|reauth|credential"
)
_SECURITY_NAMES = (*(setting.name for setting in SECURITY_SETTINGS), "metrics.credentials", "metrics.tls.cert")
_SECRET = re.compile(r"password|secret|sasl\.jaas\.config|ssl\.keystore\.key", re.IGNORECASE)


def listener_setting(name: str) -> Setting | None:
    """The setting that a name such as `listener.name.internal.ssl.client.auth` gives for one listener."""
    match = _PREFIXED.fullmatch(name)
    return next((setting for setting in _PER_LISTENER if match and setting.name == match[1]), None)


def is_about_security(name: str) -> bool:
    """Such a setting must not be passed over: the broker would be more open than its owner believes."""
    return bool(
        _FAMILIES.search(name.lower()) or difflib.get_close_matches(name[:100].lower(), _SECURITY_NAMES, cutoff=0.9)
    )


def is_secret(name: str) -> bool:
    return bool(_SECRET.search(name))
