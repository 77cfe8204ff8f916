"""Reads a slot by PostgreSQL's streaming replication protocol."""

import select
import struct
import time
from collections import defaultdict
from collections.abc import Mapping

import psycopg
import pyarrow as pa
import pyarrow.compute as pc

from emberlog_common.errors import StateError
from emberlog_connectors.capture.columns import PgColumn, row_type, text_type
from emberlog_connectors.capture.database import CapturedTable, Postgres, Session
from emberlog_connectors.capture.events import Changes
from emberlog_connectors.capture.pgoutput_kernel import Gatherer
from emberlog_connectors.capture.snapshot import MAX_BATCH_BYTES
from emberlog_connectors.framed.columns import new_column, release

_FACTS = pa.struct(dict.fromkeys(["letter", "lsn", "xid", "time"], pa.int64()))
_POSTGRES_EPOCH_MS = 946_684_800_000
_DATA_START = 25  # of a pgoutput message, in the protocol's own
_QUIET_SECONDS = 0.05


class ChangeStream:
    """`session` replicates, and `catalog` is an ordinary one."""

    def __init__(
        self,
        server: Postgres,
        session: Session,
        catalog: Session,
        table: CapturedTable,
        overrides: Mapping[str, pa.DataType],
        lsn: int,
        taken: int,
    ) -> None:
        self._server, self._wire, self._catalog, self._table = server, session.pgconn, catalog, table
        self._overrides, self._confirmed, self._gatherer = overrides, lsn, Gatherer(table.oid, lsn, taken)
        self._kind = self._next_kind = pa.struct([])
        options = f"proto_version '1', publication_names '\"{server.slot}\"'"
        start = f'START_REPLICATION SLOT "{server.slot}" LOGICAL {lsn >> 32:X}/{lsn % 2**32:X} ({options})'
        if (result := self._wire.exec_(start.encode())).status != psycopg.pq.ExecStatus.COPY_BOTH:
            raise psycopg.errors.error_from_result(result)

    @property
    def place(self) -> tuple[int, int]:
        """Returns the LSN that has been read up to, and how many changes of the transaction after it."""
        return self._gatherer.lsn, self._gatherer.taken

    def read(self, most: int, seconds: float, until: float) -> Changes | None:
        """Returns the changes that come in that time, or up to the LSN `until`. They all have the same columns."""
        gatherer, deadline = self._gatherer, time.monotonic() + seconds
        self._begin()
        while gatherer.count < most and gatherer.size < MAX_BATCH_BYTES and gatherer.lsn < until:
            try:
                message = gatherer.drain(self._wire.get_copy_data, most, MAX_BATCH_BYTES)
            except EOFError:
                reason = (result := self._wire.get_result()) and result.get_error_message()
                raise psycopg.OperationalError(reason or "the server ended the replication") from None
            if message:
                self._handle(message)
            if self._next_kind != self._kind:
                if gatherer.count:
                    break
                self._begin()
            if time.monotonic() >= deadline:
                break
            if message == b"":
                self._wait()
        return self._gathered() if gatherer.count else None

    def confirm(self, lsn: int) -> None:
        """Lets the server drop its log up to `lsn`."""
        self._confirmed = lsn
        self._report(wants_answer=False)

    def close(self) -> None:
        """Waits for the server to end the stream, so that it has heard the last `confirm`."""
        self._wire.put_copy_end()
        self._wire.flush()
        while not self._gatherer.is_in_transaction and self._wire.get_copy_data(0)[0] > 0:
            pass

    def _wait(self) -> None:
        if not select.select([self._wire.socket], [], [], 0)[0]:
            time.sleep(0.002)  # the server sends each change alone, and waking for each would cost more than reading it
            if not select.select([self._wire.socket], [], [], _QUIET_SECONDS)[0]:
                self._report(wants_answer=True)  # the answer tells how far the log has no change for us
        self._wire.consume_input()

    def _report(self, wants_answer: bool) -> None:
        now = time.time_ns() // 1000 - _POSTGRES_EPOCH_MS * 1000
        self._wire.put_copy_data(struct.pack("!cQQQq?", b"r", *[self._confirmed] * 3, now, wants_answer))
        self._wire.flush()

    def _handle(self, message: bytes) -> None:
        if message[:1] == b"k":
            sent, _, wants_answer = struct.unpack_from("!Qq?", message, 1)
            if not self._gatherer.is_in_transaction:
                self._gatherer.lsn = max(self._gatherer.lsn, sent)
            if wants_answer:
                self._report(wants_answer=False)
        elif message[_DATA_START : _DATA_START + 5] == b"R" + self._table.oid.to_bytes(4):  # and not a partition's
            columns = self._server.without_domains(self._catalog, _columns_in(message[_DATA_START + 5 :]))
            self._next_kind = row_type(columns, self._overrides)
            if lacking := [name for name in self._table.key if name not in self._next_kind.names]:
                raise StateError(f"the primary key of {self._table.name} has changed: earlier rows lack {lacking[0]}")

    def _begin(self) -> None:
        self._kind = self._next_kind
        self._columns = [new_column(kind) for kind in (_FACTS, text_type(self._kind), text_type(self._kind))]
        self._gatherer.begin(*self._columns)

    def _gathered(self) -> Changes:
        letters, lsns, xids, times = release(self._columns[0], _FACTS).flatten()
        before, after = (release(column, text_type(self._kind)) for column in self._columns[1:])
        after, errors = self._with_large_values(after, xids)
        times = pc.add(pc.divide(times, 1000), _POSTGRES_EPOCH_MS)
        return Changes(self._kind, letters, lsns, xids, times, before, after, errors)

    def _with_large_values(self, after: pa.StructArray, xids: pa.Int64Array) -> tuple[pa.StructArray, pa.StringArray]:
        """Asks the table for what the log lacks. If that has changed since, a later change has it too."""
        if not self._gatherer.missing:
            return after, pa.nulls(len(after), pa.string())
        by_column, columns = defaultdict[int, list[int]](list), after.flatten()
        for row, index in self._gatherer.missing:
            by_column[index].append(row)
        errors: list[str | None] = [None] * len(after)
        present = {each.name for each in self._server.columns(self._catalog, self._table)}
        for index, rows in by_column.items():
            name, texts = self._kind.names[index], columns[index].to_pylist()
            keys = list(zip(*(after.field(each).take(rows).to_pylist() for each in self._table.key), strict=True))
            writers, found = xids.take(rows).unique().to_pylist(), {}
            if name in present:
                found = self._server.present_values(self._catalog, self._table, name, list(set(keys)), writers)
            elif present < set(self._kind.names):  # dropped, and not renamed, so the rest of the change still counts
                continue
            for row, key in zip(rows, keys, strict=True):
                texts[row] = found.get(key)
                if key not in found:
                    errors[row] = f"field {name}: the log lacks its large value, and the table no longer has it"
            columns[index] = pa.array(texts, pa.string())
        whole = pa.StructArray.from_arrays(columns, fields=list(after.type), mask=after.is_null())
        return whole, pa.array(errors, pa.string())


def _columns_in(relation: bytes) -> list[PgColumn]:
    """Takes a Relation message from after its id: two names, a letter, a count and the columns."""
    rest, columns = relation.split(b"\0", 2)[2][3:], []
    while rest:
        name, rest = rest[1:].split(b"\0", 1)
        columns.append(PgColumn(name.decode(), *struct.unpack_from("!Ii", rest)))
        rest = rest[8:]
    return columns
