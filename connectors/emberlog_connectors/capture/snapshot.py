"""Makes the slot, and copies the table as it was at the slot's first place in the log."""

import time
from collections.abc import Iterator, Mapping

import pyarrow as pa
from psycopg import sql
from pyarrow import csv

from emberlog_connectors.capture.columns import row_type, text_type
from emberlog_connectors.capture.database import WITH_PARTITIONS, CapturedTable, Postgres, Session
from emberlog_connectors.capture.events import Changes
from emberlog_connectors.tables.database import DatabaseError

MAX_BATCH_BYTES = 32 * 2**20


def create_slot(session: Session, slot: str) -> int:
    """Returns the slot's LSN, and leaves the session in a transaction that sees all before it and nothing after."""
    session.execute("BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ")
    create = sql.SQL("CREATE_REPLICATION_SLOT {} LOGICAL pgoutput USE_SNAPSHOT").format(sql.Identifier(slot))
    high, low = session.execute(create).fetchall()[0][1].split("/")
    return int(high, 16) << 32 | int(low, 16)


def copy_rows(
    server: Postgres, session: Session, table: CapturedTable, overrides: Mapping[str, pa.DataType], lsn: int, most: int
) -> Iterator[Changes]:
    kind = row_type(server.columns(session, table), overrides)
    names = sql.SQL(", ").join(map(sql.Identifier, kind.names))
    now, lines, count = time.time_ns() // 10**6, bytearray(), 0
    with session.cursor().copy(sql.SQL("COPY (SELECT {} FROM {}) TO STDOUT CSV").format(names, table.rows)) as copy:
        for line in copy:
            lines += line
            count += 1
            if count == most or len(lines) >= MAX_BATCH_BYTES:
                yield _as_changes(lines, kind, lsn, now)
                lines, count = bytearray(), 0
    if count:
        yield _as_changes(lines, kind, lsn, now)
    # A table that was rewritten after the snapshot was taken looks empty from inside it.
    rewritten = f"SELECT FROM pg_class WHERE relfilenode <> pg_relation_filenode(oid) AND {WITH_PARTITIONS}"
    if session.execute(rewritten, [table.oid, table.oid]).rowcount:
        raise DatabaseError(f"the table {table.name} was rewritten as its snapshot began")


def _as_changes(lines: bytearray, kind: pa.StructType, lsn: int, now: int) -> Changes:
    texts = text_type(kind)
    rows = csv.read_csv(
        pa.BufferReader(b"\n" + lines),  # the reader would take a first value's U+FEFF for a byte order mark
        csv.ReadOptions(column_names=kind.names, block_size=len(lines) + 2, use_threads=False),
        csv.ParseOptions(newlines_in_values=True),
        csv.ConvertOptions(
            column_types=pa.schema(texts), null_values=[""], strings_can_be_null=True, quoted_strings_can_be_null=False
        ),
    )
    count, after = len(rows), rows.to_struct_array().combine_chunks()
    facts = pa.repeat(ord("R"), count), pa.repeat(lsn, count), pa.nulls(count, pa.int64()), pa.repeat(now, count)
    return Changes(kind, *facts, pa.nulls(count, texts), after, pa.nulls(count, pa.string()))
