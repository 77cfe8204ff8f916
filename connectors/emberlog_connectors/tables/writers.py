"""Asks PostgreSQL which open transactions may yet add a row behind those that are visible now."""

import math
from time import monotonic

import sqlalchemy as sa

from emberlog_common.errors import EmberlogError
from emberlog_connectors.tables.database import SqlDatabase

_LONG_SECONDS = 30

# A timestamp is usually `now()`, which is when its transaction began, so even one that has only read so far counts.
# An id is taken under a lock on its sequence, or on the table or one of its partitions. A view hides all of those.
_WRITERS = sa.text("""
    WITH RECURSIVE family AS (
        SELECT to_regclass(:name)::oid AS id UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = id
    ), guarded AS (
        TABLE family
        UNION SELECT objid FROM pg_depend JOIN family ON refobjid = id WHERE classid = 'pg_class'::regclass
        UNION SELECT refobjid FROM pg_depend JOIN pg_attrdef AS fill ON objid = fill.oid JOIN family ON adrelid = id
        WHERE classid = 'pg_attrdef'::regclass
    )
    SELECT virtualtransaction, pid FROM pg_locks
    WHERE mode = 'RowExclusiveLock' AND relation IN (TABLE guarded)
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
    OR locktype = 'virtualxid' AND (:is_timed OR (SELECT relkind = 'v' FROM pg_class WHERE oid = to_regclass(:name)))
        AND pid IN (
            SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()
            AND usesysid IS NOT NULL AND coalesce(backend_type, '') NOT IN ('walsender', 'autovacuum worker')
        )
""")


class OpenWriters:
    def __init__(self, database: SqlDatabase, is_timed: bool) -> None:
        self._database, self._is_timed = database, is_timed
        self._seen, self._told, self._next_look = set[str](), set[str](), -math.inf

    def now(self, connection: sa.Connection) -> dict[str, int | None]:
        """Returns each transaction's process. Another kind of database names none."""
        if self._database.kind != "postgresql":
            return {}
        table = sa.table(self._database.table, schema=self._database.namespace)
        name = connection.dialect.identifier_preparer.format_table(table).replace("%%", "%")
        return dict(connection.execute(_WRITERS, {"name": name, "is_timed": self._is_timed}).all())

    def news(self) -> list[str]:
        """Names, once each, the transactions that hold new rows back for long. It may be called often."""
        if self._database.kind != "postgresql" or monotonic() < self._next_look:
            return []
        self._next_look = monotonic() + _LONG_SECONDS
        try:
            with self._database.connect() as connection:
                writers = self.now(connection)
        except EmberlogError:  # the query fails too, and says why
            return []
        long = self._seen & writers.keys()
        new, self._seen, self._told = long - self._told, set(writers), long
        return [
            f"new rows wait for the transaction of PostgreSQL's process {writers[each]}, which has been open for over "
            f"{_LONG_SECONDS} s"
            for each in sorted(new)
        ]
