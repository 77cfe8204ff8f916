"""The client configuration: one properties file, named by an environment variable so that child processes find it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.errors import ClientConfigError
from emberlog_common.kafka.client.security import RegistrySecurity, Security, refuse_unknown
from emberlog_common.properties import read_properties

VARIABLE = "EMBERLOG_CLIENT_CONFIG"


@dataclass(frozen=True)
class Credentials:
    broker: Security = field(default_factory=Security)
    registry: RegistrySecurity = field(default_factory=RegistrySecurity)
    file: str | None = field(default=None, compare=False)  # where another process on this machine can read them

    @classmethod
    def from_properties(cls, given: Mapping[str, str]) -> "Credentials":
        refuse_unknown(given)
        broker = Security.from_properties(given)
        return cls(broker, RegistrySecurity.from_properties(given, broker))


@dataclass(frozen=True)
class ClientFile:
    credentials: Credentials = field(default_factory=Credentials)
    bootstrap_servers: str | None = None
    registry_url: str | None = None


class Endpoint(str):
    """An address that keeps its credentials when it is pickled, and prints without them."""

    credentials: Credentials

    def __eq__(self, other: object) -> bool:
        """So that a cache never hands one user's client to another."""
        if isinstance(other, Endpoint) and other.credentials != self.credentials:
            return False
        return super().__eq__(other)

    __hash__ = str.__hash__


def pinned(address: str, credentials: Credentials | None = None) -> Endpoint:
    """For code that runs where the file is not, such as on Spark's executors."""
    endpoint = Endpoint(address)
    endpoint.credentials = credentials or credentials_for(address)
    return endpoint


def credentials_for(address: str) -> Credentials:
    return address.credentials if isinstance(address, Endpoint) else client_file().credentials


def client_file(path: str | None = None) -> ClientFile:
    """Read again when it has changed. With no path and no variable, connections are in plain text."""
    if not (path := path or os.environ.get(VARIABLE)):
        return ClientFile()
    file = Path(path).absolute()
    try:
        status = file.stat()
    except OSError as failure:
        raise ClientConfigError(f"can't read the client configuration {file}: {failure.strerror}") from None
    return _read(file, (status.st_ino, status.st_mtime_ns, status.st_size))


@contextmanager
def no_client_config() -> Iterator[None]:
    """For a stack that this process runs in plain text: the file is about some other cluster."""
    path = os.environ.pop(VARIABLE, None)
    try:
        yield
    finally:
        if path is not None:
            os.environ[VARIABLE] = path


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
