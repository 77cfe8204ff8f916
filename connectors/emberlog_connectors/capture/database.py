"""The captured table's server: what it must offer, the publication and the slot, and questions to its catalog."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import psycopg
import sqlalchemy as sa
from psycopg import sql

from emberlog_common.errors import DefinitionError, StateError
from emberlog_connectors.capture.columns import PgColumn
from emberlog_connectors.tables.database import DatabaseError, SqlDatabase

Session = psycopg.Connection[tuple[Any, ...]]

# Values come as text, so every setting that changes their spelling is fixed. A policy must fail the copy, not thin it.
_SETTINGS = (
    "SET TimeZone = 'UTC'; SET DateStyle = ISO; SET IntervalStyle = iso_8601; SET bytea_output = hex;"
    " SET extra_float_digits = 3; SET row_security = off; SET statement_timeout = 0"
)
WITH_PARTITIONS = "(oid = %s OR oid IN (SELECT relid FROM pg_partition_tree(%s::oid::regclass)))"
_WAITS = {"connect_timeout": 10, "keepalives_idle": 30, "keepalives_interval": 10, "keepalives_count": 3}
_AFRESH = "Changes may be lost: empty the sink, drop the slot if it exists, remove the checkpoint and start again"


class CapturedTable(NamedTuple):
    oid: int
    database: str
    namespace: str
    name: str
    is_partitioned: bool
    lacks_large_values: bool  # an update that leaves a large value alone does not log it
    key: list[str]

    @property
    def rows(self) -> sql.Composable:
        """Names the table in a statement. A table's heirs have changes of their own, and its partitions do not."""
        return sql.SQL("{}" if self.is_partitioned else "ONLY {}").format(sql.Identifier(self.namespace, self.name))


class Postgres:
    """The publication has the slot's name."""

    def __init__(self, url: str, password: str | None, table: str, slot: str) -> None:
        self._database, self.slot, self._table = SqlDatabase(url, password, table), slot, table
        if self._database.kind != "postgresql":
            raise DefinitionError(f"changes are captured from PostgreSQL, not from {self._database.kind}")
        parts = sa.make_url(url)
        self._arguments: dict[str, Any] = {**_WAITS, **parts.translate_connect_args(username="user", database="dbname")}
        self._arguments |= {**parts.query, **({} if password is None else {"password": password})}

    @contextmanager
    def connect(self, *, replicates: bool = False) -> Iterator[Session]:
        """A session that replicates takes no parameters apart from its statements, so the client fills them in."""
        arguments: dict[str, Any] = self._arguments | {"client_encoding": "UTF8"}
        arguments |= {"replication": "database"} if replicates else {}
        try:
            session = psycopg.connect(
                **arguments, autocommit=True, prepare_threshold=None, cursor_factory=psycopg.ClientCursor
            )
            try:
                session.execute(_SETTINGS)
                yield session
            finally:
                session.close()
        except psycopg.Error as failure:
            kind = DefinitionError if isinstance(failure, psycopg.errors.InsufficientPrivilege) else DatabaseError
            raise kind(f"{self._database.name}: {self._database.cause(failure)}") from None

    def table(self, session: Session) -> CapturedTable:
        """Refuses a server or a table whose changes can't be captured."""
        version, level = _one(
            session, "SELECT current_setting('server_version_num')::int, current_setting('wal_level')"
        )
        if version < 130000:
            raise DefinitionError("change capture needs PostgreSQL 13 or later")
        if level != "logical":
            raise DefinitionError(
                f"wal_level is {level}: run ALTER SYSTEM SET wal_level = logical, and restart PostgreSQL"
            )
        name = sql.Identifier(*filter(None, (self._database.namespace, self._database.table))).as_string(session)
        found = session.execute(
            "SELECT c.oid, current_database(), nspname, relname, relkind,"
            " EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND attlen = -1),"
            " ARRAY(SELECT attname::text FROM pg_index, unnest(indkey) WITH ORDINALITY k(number, place), pg_attribute"
            "  WHERE indrelid = c.oid AND indisprimary AND indimmediate AND place <= indnkeyatts"
            "  AND attrelid = c.oid AND attnum = number ORDER BY place)"
            " FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = to_regclass(%s)",
            [name],
        ).fetchone()
        if found is None:
            raise DefinitionError(f"{self._database.name} has no table {self._table}")
        oid, database, namespace, relation, kind, may_be_large, key = found
        is_logged, has_identity, is_full = _one(
            session,  # each partition has its own settings
            "SELECT every(relpersistence = 'p'), every(relreplident IN ('d', 'f')), every(relreplident = 'f')"
            f" FROM pg_class WHERE {WITH_PARTITIONS}",
            oid,
            oid,
        )
        if kind not in "rp" or not is_logged:
            raise DefinitionError(
                f"{self._table} is a view, or is unlogged in whole or part, so the log lacks its changes"
            )
        # PostgreSQL would refuse the table's own updates and deletes, once it is published with no identity.
        if not key or not has_identity:
            raise DefinitionError(
                f"{self._table} needs a primary key that is not deferrable, and a REPLICA IDENTITY of DEFAULT or FULL"
            )
        return CapturedTable(oid, database, namespace, relation, kind == "p", may_be_large and not is_full, key)

    def columns(self, session: Session, table: CapturedTable) -> list[PgColumn]:
        """Leaves out generated columns, as `pgoutput` does."""
        found = session.execute(
            "SELECT attname, atttypid, atttypmod FROM pg_attribute"
            " WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY attnum",
            [table.oid],
        )
        return self.without_domains(session, [PgColumn(*row) for row in found])

    def without_domains(self, session: Session, columns: list[PgColumn]) -> list[PgColumn]:
        query = "SELECT oid, typbasetype, typtypmod FROM pg_type WHERE typtype = 'd' AND oid = ANY(%s::oid[])"
        while bases := {oid: base for oid, *base in session.execute(query, [[each.type_oid for each in columns]])}:
            columns = [PgColumn(each.name, *bases.get(each.type_oid, each[1:])) for each in columns]
        return columns

    def has_slot(self, session: Session) -> bool:
        return bool(_one(session, "SELECT count(*) FROM pg_replication_slots WHERE slot_name = %s", self.slot)[0])

    def drop_slot(self, session: Session) -> None:
        query = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = %s"
        session.execute(query, [self.slot])

    def check_slot(self, session: Session, lsn: int) -> None:
        """Refuses a slot that can't give every change after `lsn`."""
        found = session.execute(
            "SELECT wal_status, confirmed_flush_lsn - '0/0' FROM pg_replication_slots"
            " WHERE slot_name = %s AND database = current_database()",
            [self.slot],
        ).fetchone()
        if found is None:
            raise StateError(f"the replication slot {self.slot} is gone. {_AFRESH}")
        if found[0] == "lost":
            raise StateError(f"the replication slot {self.slot} fell behind max_slot_wal_keep_size. {_AFRESH}")
        if found[1] is None or found[1] > lsn:
            raise StateError(f"the replication slot {self.slot} has gone past the checkpoint. {_AFRESH}")
        if lsn > self.log_end(session):
            raise StateError(f"the server's log ends before the checkpoint, as it does after a restore. {_AFRESH}")

    def publish(self, session: Session, table: CapturedTable) -> None:
        """Keeps a publication that the table's owner has made."""
        if not _one(session, "SELECT count(*) FROM pg_publication WHERE pubname = %s", self.slot)[0]:
            create = sql.SQL("CREATE PUBLICATION {} FOR TABLE {} WITH (publish_via_partition_root)")
            session.execute(create.format(sql.Identifier(self.slot), table.rows))
        elif self.published_as(session, table) is None:
            raise DefinitionError(
                f"the publication {self.slot} must have all of {self._table}'s changes, and no others"
            )

    def published_as(self, session: Session, table: CapturedTable) -> int | None:
        """Returns the id of the table's entry in the publication, which is new if the table has been out of it."""
        entries = session.execute(
            "SELECT r.oid, prrelid = %s AND pubinsert AND pubupdate AND pubdelete AND pubtruncate"
            " AND (pubviaroot OR NOT %s) AND to_jsonb(r)->>'prqual' IS NULL AND to_jsonb(r)->>'prattrs' IS NULL"
            " FROM pg_publication p JOIN pg_publication_rel r ON prpubid = p.oid WHERE pubname = %s",
            [table.oid, table.is_partitioned, self.slot],
        ).fetchall()
        return int(entries[0][0]) if len(entries) == 1 and entries[0][1] else None

    def check_publication(self, session: Session, table: CapturedTable, entry: int) -> None:
        if self.published_as(session, table) != entry:
            raise StateError(
                f"the table {self._table} or the publication {self.slot} was dropped or altered. {_AFRESH}"
            )

    def log_end(self, session: Session) -> int:
        return int(_one(session, "SELECT pg_current_wal_flush_lsn() - '0/0'")[0])

    def present_values(
        self, session: Session, table: CapturedTable, column: str, keys: Sequence[tuple[str, ...]], xids: list[int]
    ) -> dict[tuple[str, ...], str | None]:
        """Returns the column's text for each key that still has a row, once those transactions can be seen."""
        running = "SELECT count(*) FROM pg_locks WHERE locktype = 'transactionid' AND transactionid::text = ANY(%s)"
        while _one(session, running, list(map(str, xids)))[0]:  # a commit is logged before it is visible
            time.sleep(0.05)
        names = sql.SQL(", ").join(map(sql.Identifier, table.key))
        found: dict[tuple[str, ...], str | None] = {}
        for start in range(0, len(keys), 500):
            wanted = (sql.SQL("({})").format(sql.SQL(", ").join(key)) for key in keys[start : start + 500])
            query = sql.SQL("COPY (SELECT {}, {} FROM {} WHERE ({}) IN ({})) TO STDOUT")
            statement = query.format(sql.Identifier(column), names, table.rows, names, sql.SQL(", ").join(wanted))
            with session.cursor().copy(statement) as copy:
                found |= {tuple(key): value for value, *key in copy.rows()}
        return found


def _one(session: Session, query: Any, *parameters: object) -> tuple[Any, ...]:
    (row,) = session.execute(query, parameters or None).fetchall()
    return row
