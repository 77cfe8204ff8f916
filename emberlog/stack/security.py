"""How a local stack is secured.

Users come in through TLS and their passwords. The stack's own parts reach each other on loopback, with an account that
lasts for one run, so they need nobody's password and no trust in the certificate's authority.
"""

import ipaddress
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from emberlog_broker.settings.security_table import is_secret
from emberlog_common.errors import EmberlogError
from emberlog_common.files import write_atomically
from emberlog_common.http.credentials import new_hashes, read_users, write_users
from emberlog_common.http.server import server_context
from emberlog_common.http.serving import Serving
from emberlog_common.kafka.client.broker_socket import Address
from emberlog_common.kafka.connection import Connection, Credentials

# A super user. The name is new at each start, so that no user who was created earlier has it.
_ACCOUNT = f"_stack_{secrets.token_hex(8)}"
_MECHANISM = "PLAIN"
OWN_LISTENER = "STACK"


class StackSecurity:
    """`admins` turns ACLs on. `make_scratch` gives a private folder that goes when the stack has stopped."""

    def __init__(self, serving: Serving, admins: Sequence[str], make_scratch: Callable[[], Path]) -> None:
        self._serving, self._admins, self.host = serving, admins, serving.host
        self._password = secrets.token_urlsafe(32)
        self.has_tls, self.has_logins = server_context(serving) is not None, serving.credentials is not None
        users = read_users(Path(serving.credentials))[0] if serving.credentials is not None else {}
        if admins and not self.has_logins:
            raise EmberlogError("--admin needs --credentials")
        if missing := [name for name in admins if name not in users]:
            raise EmberlogError(f"{serving.credentials} has no user {missing[0]}: add one with `emberlog passwd`")
        self.protocol = ("SASL_" if self.has_logins else "") + ("SSL" if self.has_tls else "PLAINTEXT")
        self._inner_protocol = "SASL_PLAINTEXT" if self.has_logins else "PLAINTEXT"
        if not self.is_open:
            self._scratch = make_scratch()

    @property
    def is_open(self) -> bool:
        return not (self.has_tls or self.has_logins)

    @property
    def is_exposed(self) -> bool:
        try:
            return not (self.has_logins or ipaddress.ip_address(self.host).is_loopback)
        except ValueError:
            return self.host != "localhost"

    @property
    def for_console(self) -> Serving:
        """The console acts with the stack's own rights, so ACLs would not bind its users."""
        return replace(self._serving, only_users=self._admins)

    def for_own_use(self) -> Serving:
        if not self.has_logins:
            return Serving()
        write_users(self._scratch / "own-users", {_ACCOUNT: new_hashes(self._password)})
        return Serving(credentials=self._scratch / "own-users")

    def own_connection(self, bootstrap_servers: str) -> Connection:
        login = {
            "security.protocol": self._inner_protocol,
            "sasl.mechanism": _MECHANISM,
            "sasl.username": _ACCOUNT,
            "sasl.password": self._password,
            "basic.auth.user.info": f"{_ACCOUNT}:{self._password}",
        }
        return Connection(bootstrap_servers, credentials=Credentials.from_properties(login if self.has_logins else {}))

    def broker_settings(self, port: int, metrics_port: int | None) -> dict[str, str]:
        settings = {"listeners": f"{self.protocol}://{Address(self._serving.host, port)}"}
        if not self.is_open:
            protocols = f"{self.protocol}:{self.protocol},{OWN_LISTENER}:{self._inner_protocol}"
            settings["listeners"] += f",{OWN_LISTENER}://127.0.0.1:0"
            settings |= {"listener.security.protocol.map": protocols, "inter.broker.listener.name": OWN_LISTENER}
        return settings | self._tls() | self._logins() | ({} if metrics_port is None else self._metrics(metrics_port))

    def zookeeper_settings(self, file: Path) -> dict[str, str]:
        """Znodes that were once protected by this password stay so, and so it is kept in `file`."""
        if self.has_logins and not file.exists():
            write_atomically(file, secrets.token_urlsafe(32).encode())
        if not file.exists():
            return {}
        return {"zookeeper.auth.username": "emberlog", "zookeeper.auth.password": file.read_text().strip()}

    def broker_arguments(self, settings: Mapping[str, object], file: Path) -> list[str]:
        """Anyone can read a process's arguments, so the secret settings go in the file."""
        arguments = [f"--override={name}={value}" for name, value in settings.items() if not is_secret(name)]
        if hidden := "".join(f"{name}={value}\n" for name, value in settings.items() if is_secret(name)):
            write_atomically(file, hidden.encode(), durable=False)
            arguments.append(str(file))
        return arguments

    def _tls(self) -> dict[str, str]:
        certificate, key = self._serving.tls_cert, self._serving.tls_key
        if not certificate:
            return {}
        store = Path(certificate).absolute()
        if key and Path(key) != Path(certificate):  # a broker takes both in one file
            store = self._scratch / "keystore.pem"
            if not store.exists():
                write_atomically(store, Path(key).read_bytes() + b"\n" + Path(certificate).read_bytes(), durable=False)
        return {"ssl.keystore.location": str(store)}

    def _logins(self) -> dict[str, str]:
        if self._serving.credentials is None:
            return {}
        module, own = "org.apache.kafka.common.security.plain.PlainLoginModule", f"listener.name.{OWN_LISTENER.lower()}"
        account = f'username="{_ACCOUNT}" password="{self._password}" user_{_ACCOUNT}="{self._password}"'
        settings = {
            "sasl.credentials.file": str(Path(self._serving.credentials).absolute()),
            "sasl.enabled.mechanisms": "SCRAM-SHA-256,SCRAM-SHA-512" + (",PLAIN" if self.has_tls else ""),
            "sasl.mechanism.inter.broker.protocol": _MECHANISM,
            f"{own}.sasl.enabled.mechanisms": _MECHANISM,
            f"{own}.plain.sasl.jaas.config": f"{module} required {account};",
        }
        if self._admins:
            settings["authorizer.class.name"] = "StandardAuthorizer"
            settings["super.users"] = ";".join(f"User:{name}" for name in (_ACCOUNT, *self._admins))
        return settings

    def _metrics(self, port: int) -> dict[str, str]:
        serving = self._serving
        settings = {
            "metrics.listener": Address(serving.host, port),
            "metrics.tls.cert": serving.tls_cert,
            "metrics.tls.key": serving.tls_key,
            "metrics.credentials": serving.credentials,
            "metrics.allowed.hosts": ",".join(serving.allowed_hosts),
        }
        return {name: str(value) for name, value in settings.items() if value}
