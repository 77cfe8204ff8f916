"""A broker with TLS, SASL and ACLs, and the certificates, users and rights that tests need."""

import asyncio
import copy
from contextlib import suppress

import trustme

from emberlog_broker.server.running import BrokerThread
from emberlog_common.kafka.acls import CLUSTER_NAME, Acl, Operation, Pattern, Permission, Resource
from emberlog_common.kafka.client.security import Login, Tls, login_calls
from emberlog_common.kafka.scram import HASHES, Credential
from tests.support.wire import Wire

OPERATIONS = {operation.label: operation for operation in Operation}


class Authority:
    """Signs certificates that are good for loopback."""

    def __init__(self, directory):
        directory.mkdir(parents=True, exist_ok=True)
        self._directory, self._ca, self._issued = directory, trustme.CA(), set()
        self.ca_file = directory / "ca.pem"
        self._ca.cert_pem.write_to_path(self.ca_file)

    def keystore(self, name, hosts=("127.0.0.1", "localhost")):
        """A PEM file with a key, and a certificate whose common name is `name`."""
        path = self._directory / f"{name}.keystore.pem"
        if name not in self._issued:
            self._issued.add(name)
            self._ca.issue_cert(*hosts, common_name=name).private_key_and_cert_chain_pem.write_to_path(path)
        return path


def log_in(wire, user, password, mechanism="SCRAM-SHA-512"):
    calls, answer = login_calls(Login(mechanism, user, password), "the broker"), None
    try:
        with suppress(StopIteration):
            while True:
                answer = wire.call(*calls.send(answer))
    except BaseException:
        wire.socket.close()
        raise
    return wire


def tls_wire(address, ca_file, keystore=None):
    stores = {"ssl.truststore.location": str(ca_file), "ssl.keystore.location": str(keystore or "")}
    wire = Wire(address)
    wire.socket = Tls.from_properties(stores).context().wrap_socket(wire.socket, server_hostname="127.0.0.1")
    return wire


class SecuredBroker:
    """Denies by default. `admin` is a super user. On the SSL listener, a certificate's common name is the user."""

    def __init__(self, directory, settings=None):
        self.authority = Authority(directory / "tls")
        self.ca_file, self.keystore = self.authority.ca_file, self.authority.keystore
        self.settings = {
            "log.dirs": directory / "data",
            "listeners": "SASL_SSL://127.0.0.1:0,SASL_PLAINTEXT://127.0.0.1:0,SSL://127.0.0.1:0",
            "ssl.keystore.location": self.keystore("broker"),
            "ssl.truststore.location": self.ca_file,
            "listener.name.ssl.ssl.client.auth": "required",
            "ssl.principal.mapping.rules": "RULE:CN=([^,]+).*/$1/",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            "authorizer.class.name": "StandardAuthorizer",
            "super.users": "User:admin",
            "connection.authentication.timeout.ms": 120_000,
            "connection.failed.authentication.delay.ms": 0,
            "group.initial.rebalance.delay.ms": 0,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.num.partitions": 1,
            **(settings or {}),
        }

    def twin(self, node_id):
        """Another broker with the same authority and settings, for a cluster."""
        other = copy.copy(self)
        other.settings = self.settings | {"node.id": node_id, "log.dirs": f"{self.settings['log.dirs']}-{node_id}"}
        return other

    def __enter__(self):
        self._thread = BrokerThread(self.settings).__enter__()
        self.broker, self.address, self.addresses = self._thread.broker, self._thread.address, self._thread.addresses
        self.add_user("admin")
        return self

    def __exit__(self, *_):
        self._thread.__exit__()

    @staticmethod
    def password(user):
        return f"secret-of-{user}"

    def add_user(self, user):
        """Returns the password."""
        if user not in self.broker.gate.access.users:
            credentials = tuple(Credential.from_password(name, self.password(user).encode()) for name in HASHES)
            self.alter(lambda access: access.with_users({user: credentials}))
        return self.password(user)

    def allow(self, user, operations, *, prefixed=False, host="*", permission=Permission.ALLOW, **resources):
        """For example: allow("ann", "Read Write", topic="a", group="b", transactional_id="c", cluster=True)."""
        pattern = Pattern.PREFIXED if prefixed else Pattern.LITERAL
        names = {Resource[kind.upper()]: CLUSTER_NAME if name is True else name for kind, name in resources.items()}
        acls = tuple(
            Acl(resource, name, pattern, f"User:{user}", host, OPERATIONS[operation], permission)
            for resource, name in names.items()
            for operation in operations.split()
        )
        self.alter(lambda access: access.with_acls(access.acls + acls))

    def deny(self, user, operations, **options):
        self.allow(user, operations, permission=Permission.DENY, **options)

    def alter(self, change):
        asyncio.run_coroutine_threadsafe(self.broker.controller.alter_access(change), self.broker.tasks.loop).result()

    def client(self, user, protocol="SASL_SSL", mechanism="SCRAM-SHA-512"):
        """confluent-kafka's settings."""
        settings = {"bootstrap.servers": self.addresses[protocol], "security.protocol": protocol}
        if protocol.endswith("SSL"):
            settings["ssl.ca.location"] = str(self.ca_file)
        if protocol == "SSL":
            return settings | dict.fromkeys(("ssl.key.location", "ssl.certificate.location"), str(self.keystore(user)))
        return settings | {"sasl.mechanism": mechanism, "sasl.username": user, "sasl.password": self.password(user)}

    def wire(self, user, protocol="SASL_SSL", mechanism="SCRAM-SHA-512"):
        address = self.addresses[protocol]
        if protocol == "SSL":
            return tls_wire(address, self.ca_file, self.keystore(user))
        wire = tls_wire(address, self.ca_file) if protocol == "SASL_SSL" else Wire(address)
        return log_in(wire, user, self.password(user), mechanism)
