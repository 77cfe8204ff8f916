"""How to reach the brokers and the registry: their addresses, the credentials, and how long to wait for them."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Self

from emberlog_common import defaults
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.errors import ClientConfigError
from emberlog_common.kafka.client.security import RegistrySecurity, Security, refuse_unknown
from emberlog_common.properties import read_properties

VARIABLE = "EMBERLOG_CLIENT_CONFIG"

# The files that `using_client_file` has put before the variable, the latest last. Every thread must see them.
_chosen: list[str] = []


@dataclass(frozen=True)
class Credentials:
    broker: Security = field(default_factory=Security)
    registry: RegistrySecurity = field(default_factory=RegistrySecurity)
    file: str | None = field(default=None, compare=False)  # where another process on this machine can read them

    @classmethod
    def from_properties(cls, given: Mapping[str, str]) -> Self:
        refuse_unknown(given)
        broker = Security.from_properties(given)
        return cls(broker, RegistrySecurity.from_properties(given, broker))


@dataclass(frozen=True)
class Connection:
    """Every client is built from one of these. An empty address means that there is no such server.

    Credentials that are not given come from the client file, as the connection is made. A pickled connection
    therefore works on a Spark executor, which has no such file. Its repr shows no secret.
    """

    bootstrap_servers: str = ""
    registry_url: str = field(default="", repr=False)  # a URL may hold a password
    credentials: Credentials = field(default_factory=lambda: client_file().credentials)
    client_id: str = "emberlog"
    request_timeout: float = 30.0  # seconds for one answer from a broker
    patience: float = 60.0  # seconds for which a broker's passing failures are retried

    @classmethod
    def find(cls, bootstrap_servers: str | None = None, registry_url: str | None = None) -> Self:
        """An address that is not given comes from the environment, then the client file, then `emberlog up`."""
        file, variable = client_file(), os.environ.get
        return cls(
            bootstrap_servers or variable(defaults.BROKER_VARIABLE) or file.bootstrap_servers or defaults.BROKER,
            registry_url or variable(defaults.REGISTRY_VARIABLE) or file.registry_url or defaults.REGISTRY,
            file.credentials,
        )


@dataclass(frozen=True)
class ClientFile:
    """What a client's properties file says."""

    credentials: Credentials = field(default_factory=Credentials)
    bootstrap_servers: str | None = None
    registry_url: str | None = None


def client_file(path: str | None = None) -> ClientFile:
    """Reads `path`, or this process's client file, again whenever it has changed. No file means plain text."""
    if not (path := path or client_file_path()):
        return ClientFile()
    file = Path(path).absolute()
    try:
        status = file.stat()
    except OSError as failure:
        raise ClientConfigError(f"can't read the client configuration {file}: {failure.strerror}") from None
    return _read(file, (status.st_ino, status.st_mtime_ns, status.st_size))


def client_file_path() -> str:
    """Returns the path of this process's client file, or an empty text. A child process gets it as `VARIABLE`."""
    path = _chosen[-1] if _chosen else os.environ.get(VARIABLE)
    return str(Path(path).absolute()) if path else ""


@contextmanager
def using_client_file(path: Path | None) -> Iterator[None]:
    """Makes `path` this process's client file, whatever the variable says. With None there is no file."""
    _chosen.append(chosen := str(path.absolute()) if path else "")
    try:
        yield
    finally:
        _chosen.remove(chosen)


@lru_cache(maxsize=8)
def _read(file: Path, _version: tuple[int, ...]) -> ClientFile:
    try:
        given = {name: value.strip() for name, value in read_properties(file).items()}
        # A path counts from the file, which means the same to processes that start in other folders.
        given |= {
            name: str(file.parent / value)
            for name, value in given.items()
            if name.endswith(".location") and value not in ("", "probe")
        }
        credentials = replace(Credentials.from_properties(given), file=str(file))
    except EmberlogError as mistake:
        raise ClientConfigError(f"{file}: {mistake}") from None
    return ClientFile(credentials, given.get("bootstrap.servers"), given.get("schema.registry.url"))
