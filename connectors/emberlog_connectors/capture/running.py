"""Runs a capture. A slot is one stream that a single reader must follow, so this needs no Spark."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from emberlog_common.errors import DefinitionError, EmberlogError, FinalError, JobError, StateError
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.topics import partition_counts
from emberlog_common.signals import stop_requests
from emberlog_connectors.avro import avro_schema
from emberlog_connectors.capture.columns import row_type
from emberlog_connectors.capture.database import Postgres
from emberlog_connectors.capture.events import as_table, envelope_schema
from emberlog_connectors.capture.snapshot import copy_rows, create_slot
from emberlog_connectors.capture.spool import FORMAT_VERSION, LogPlace, Spool
from emberlog_connectors.capture.stream import ChangeStream
from emberlog_connectors.connect.batch import (
    KEY,
    ConnectorBatch,
    ConnectorSink,
    OpenedSource,
    WriteBatch,
    listed,
    require_columns,
)
from emberlog_connectors.connect.disk import CAPTURE
from emberlog_connectors.topic import TopicSink, ensure_sink_topic

Deliver = Callable[[pa.Table, int], None]

_MAX_PAUSE_SECONDS = 60
_LONGEST_READ_SECONDS = 5  # a stop waits for this
_CHECK_SECONDS = 5


class Capture:
    """Stands before the connector's sink, too, and opens it again whenever the table's columns change."""

    def __init__(
        self,
        server: Postgres,
        overrides: Mapping[str, pa.DataType],
        most: int,
        sink: ConnectorSink,
        say: Callable[[str], None],
    ) -> None:
        self._server, self._overrides, self._most, self._sink, self._say = server, overrides, most, sink, say
        self._as_envelopes = isinstance(sink, TopicSink)
        with server.connect() as session:
            self._table = table = server.table(session)
            kind = row_type(server.columns(session, table), overrides)
        require_columns("schema", overrides, kind.names)
        require_columns("the primary key", table.key, kind.names)
        if other := [name for name in listed(getattr(sink, "key", None)) if name not in (*table.key, KEY)]:
            raise DefinitionError(
                f"key names {other[0]!r}, and a row is known by its primary key: {', '.join(table.key)}"
            )
        warning = (
            f"the log lacks a large value that an update of {table.name} leaves alone, so it is read from the table: "
            "REPLICA IDENTITY FULL avoids that"
        )
        identity = f"the changes to {table.namespace}.{table.name}" + " in envelopes" * self._as_envelopes
        schema = envelope_schema(kind) if self._as_envelopes else pa.schema(kind)
        self.source = OpenedSource(
            identity,
            schema,
            _no_stream,
            lambda: [warning] * table.lacks_large_values,
            has_tombstones=True,
            has_truncates=True,
        )
        self._open_sink, self._writer = ExitStack(), dict[pa.Schema, WriteBatch]()
        self.failures = self._in_a_row = 0
        self.trouble: str | None = "it is starting"  # why it is not running

    @contextmanager
    def open(self, schema: pa.Schema) -> Iterator[WriteBatch]:
        """The sink must meet each set of columns in its turn, and the log may have older ones than `schema`."""

        def write(batch: ConnectorBatch) -> None:
            self._writer_for(batch.rows.schema)(batch)

        with self._open_sink:
            yield write

    def run(self, folder: Path, deliver: Deliver, once: bool, poll_seconds: float, max_restarts: int) -> bool:
        """Returns true if a signal ended it."""
        with stop_requests() as stop:
            while not stop.is_set():
                try:
                    self._attempt(Spool(folder / CAPTURE), deliver, stop, once, poll_seconds)
                    break
                except FinalError:
                    raise
                except EmberlogError as failure:
                    if self._in_a_row >= max_restarts:
                        raise JobError(f"the capture stopped: {failure}") from failure
                    pause = min(2**self._in_a_row, _MAX_PAUSE_SECONDS)
                    self._in_a_row, self.failures, self.trouble = self._in_a_row + 1, self.failures + 1, str(failure)
                    self._say(f"failed, and starts again in {pause} s: {failure}")
                    stop.wait(pause)
        return stop.is_set()

    def _attempt(self, spool: Spool, deliver: Deliver, stop: threading.Event, once: bool, poll_seconds: float) -> None:
        server = self._server
        if spool.place and spool.place.slot != server.slot:
            raise StateError(f"the checkpoint reads the slot {spool.place.slot}, not {server.slot}")
        if spool.place is None or spool.place.lsn is None:
            self._take_snapshot(spool, stop)
        self._deliver(spool, deliver, stop)
        if stop.is_set() or (place := spool.place) is None or place.lsn is None:
            return
        with server.connect() as catalog, server.connect(replicates=True) as session:
            server.check_slot(catalog, place.lsn)
            server.check_publication(catalog, self._table, place.publication_entry)
            until, check_at = server.log_end(catalog) if once else math.inf, time.monotonic() + _CHECK_SECONDS
            stream = ChangeStream(server, session, catalog, self._table, self._overrides, place.lsn, place.taken)
            self.trouble = None
            while not stop.is_set() and stream.place[0] < until:
                changes = stream.read(self._most, min(poll_seconds, _LONGEST_READ_SECONDS), until)
                if changes:
                    spool.add(as_table(changes, self._table, self._as_envelopes))
                lsn, taken = stream.place
                if (lsn, taken) != (place.lsn, place.taken):
                    spool.save(place := msgspec.structs.replace(place, lsn=lsn, taken=taken))
                stream.confirm(lsn)
                self._deliver(spool, deliver, stop)
                self._in_a_row = 0
                if time.monotonic() >= check_at:  # changes that are no longer published would pass unnoticed
                    server.check_publication(catalog, self._table, place.publication_entry)
                    check_at = time.monotonic() + _CHECK_SECONDS
            stream.close()

    def _deliver(self, spool: Spool, deliver: Deliver, stop: threading.Event) -> None:
        for rows, number in spool.pending():
            if stop.is_set():
                return
            deliver(rows, number)

    def _take_snapshot(self, spool: Spool, stop: threading.Event) -> None:
        """Nothing of a snapshot reaches the sink until all of it is stored, so one that is cut short starts over."""
        server, table = self._server, self._table
        self._writer_for(self.source.schema)  # what the sink refuses must leave no slot behind to pin the log
        with server.connect(replicates=True) as session:
            if spool.place is None and server.has_slot(session):
                raise StateError(f"the replication slot {server.slot} is not this checkpoint's: drop it, or set slot")
            server.publish(session, table)
            spool.save(place := LogPlace(FORMAT_VERSION, server.slot, 0, server.published_as(session, table) or 0))
            server.drop_slot(session)
            lsn = create_slot(session, server.slot)
            for changes in copy_rows(server, session, table, self._overrides, lsn, self._most):
                if stop.is_set():
                    return
                spool.add(as_table(changes, table, self._as_envelopes))
            spool.save(msgspec.structs.replace(place, lsn=lsn))

    def _writer_for(self, schema: pa.Schema) -> WriteBatch:
        if schema not in self._writer:
            self._writer.clear()
            self._open_sink.close()
            sink = _for_envelopes(self._sink, schema) if isinstance(self._sink, TopicSink) else self._sink
            self._writer[schema] = self._open_sink.enter_context(sink.open(schema))
        return self._writer[schema]


def _for_envelopes(sink: TopicSink, schema: pa.Schema) -> TopicSink:
    """The sink would keep to the registry's latest schema, and a table's new column needs a new one."""
    if sink.format not in ("registry", "debezium", "debezium-json") or sink.schema or sink.key:
        raise DefinitionError("a capture's topic takes the format debezium or debezium-json, and no schema or key")
    connection = Connection(sink.bootstrap_servers, sink.registry_url)
    ensure_sink_topic(connection, sink.topic, 1)
    if partition_counts(connection, [sink.topic]).get(sink.topic, 1) > 1:
        raise DefinitionError(f"the topic {sink.topic} must have one partition, to keep the commit order")
    if sink.format == "debezium-json":
        return replace(sink, format="json")
    envelope = avro_schema(pa.struct(schema), "emberlog.capture.Envelope")
    before, after = envelope["fields"][:2]
    after["type"] = ["null", before["type"][1]["name"]]
    return replace(sink, format="avro", schema=envelope)


def _no_stream(spark: Any) -> Any:
    raise DefinitionError("a capture runs without Spark")
