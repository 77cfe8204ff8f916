"""What the pages are read from: the brokers and the registry."""

import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated, Any, TypeVar

import pyarrow as pa
from fastapi import Query

from emberlog.admin.client import Admin
from emberlog.console.own_brokers import OwnBrokers
from emberlog.console.topic_reader import Row, TopicReader
from emberlog_common.defaults import INTERACTIVE_PATIENCE
from emberlog_common.kafka.client.cluster import Cluster
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.formats import Format
from emberlog_registry.client import RegistryClient

# Names travel as query parameters, because a group's or a subject's may hold a slash.
Name = Annotated[str, Query(min_length=1, max_length=1000)]
Topic = Annotated[str, Query(pattern=r"^[A-Za-z0-9._-]{1,249}$")]

T = TypeVar("T")

_REQUEST_SECONDS, _RETRY_SECONDS = 15, 1
_MOST_REMEMBERED = 100
_READERS = 4  # requests that read at once, each with its own budget of memory


class Backend:
    def __init__(self, connection: Connection, own: OwnBrokers | None = None) -> None:
        self.connection, self.own = connection, own
        self._remembered: dict[Hashable, Any] = {}
        self._impatient = replace(
            connection, client_id="emberlog-console", request_timeout=_REQUEST_SECONDS, patience=_RETRY_SECONDS
        )
        self._admin: Admin | None = None
        self._decoded: set[str] = set()  # the schemas that a record has been read with
        self._readers, self._connecting = threading.Semaphore(_READERS), threading.Lock()
        self._remembering = threading.Lock()

    @contextmanager
    def reader(self) -> Iterator[TopicReader]:
        with self._readers, Cluster(self._impatient) as cluster:
            yield TopicReader(cluster)

    def remembered(self, key: Hashable, make: Callable[[], T]) -> T:
        """Keeps what a live page would otherwise work out anew for each request. The least recently used goes."""
        with self._remembering:
            kept: T = self._remembered.pop(key) if key in self._remembered else make()
            self._remembered[key] = kept
            if len(self._remembered) > _MOST_REMEMBERED:
                del self._remembered[next(iter(self._remembered))]
        return kept

    def admin(self) -> Admin:
        with self._connecting:
            self._admin = self._admin or Admin(self.connection)
        self._admin.require_reachable()
        return self._admin

    def registry(self) -> RegistryClient:
        return RegistryClient(self.connection, INTERACTIVE_PATIENCE)

    def decode(self, schema: Mapping[str, Any], values: pa.Array | list[bytes | None]) -> pa.StructArray:
        """Decodes values of one of Emberlog's own Avro schemas. A value that is something else becomes null."""
        values = pa.array(values, pa.binary()) if isinstance(values, list) else values
        # A decoder keeps what it has fetched, but waits half a minute for a registry, and other pages would wait too.
        if len(values) and schema["name"] not in self._decoded:
            with self.registry() as registry:
                registry.subjects()
        decoded = Format("avro", schema).decoder(self.connection).decode(values)[0]
        if decoded.null_count < len(decoded):
            self._decoded.add(schema["name"])
        return decoded

    def values(self, schema: Mapping[str, Any], rows: list[Row]) -> list[Row]:
        """Returns the rows' decoded values with their places, and leaves out those that are something else."""
        values = self.decode(schema, [row["value"] for row in rows]).to_pylist()
        return [
            value | {name: row[name] for name in ("partition", "offset", "timestamp")}
            for row, value in zip(rows, values, strict=True)
            if value
        ]
