"""One batch's transaction, in which some changes can be tried and taken back while those before them stay."""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

from emberlog_connectors.tables.database import SqlDatabase
from emberlog_connectors.tables.faults import is_the_row_s_fault

_SAVEPOINT = "emberlog_attempt"


class BatchTransaction:
    def __init__(self, database: SqlDatabase, connection: sa.Connection) -> None:
        self._database, self._connection = database, connection
        self._done: list[Callable[[], object]] = []
        self._begin()

    def do(self, work: Callable[[], object]) -> None:
        work()
        self._done.append(work)

    def attempt(self, work: Callable[[], object]) -> str | None:
        """Does all of the work, or else none and returns why. A failure that is no row's fault is raised."""
        connection, kind = self._connection, self._database.kind
        connection.dialect.do_savepoint(connection, _SAVEPOINT)
        reason = None
        try:
            work()
            if kind == "postgresql":  # a deferred constraint would fail the commit, and name no row
                connection.exec_driver_sql("SET CONSTRAINTS ALL IMMEDIATE")
            self._done.append(work)
        except (sa.exc.StatementError, OverflowError) as failure:
            if not is_the_row_s_fault(failure, kind):
                raise
            reason = self._database.cause(failure)
            driver: Any = connection.connection.driver_connection
            if kind == "sqlite" and not driver.in_transaction:  # a trigger or a constraint has said ROLLBACK
                self._begin()
                return reason
            connection.dialect.do_rollback_to_savepoint(connection, _SAVEPOINT)
        connection.dialect.do_release_savepoint(connection, _SAVEPOINT)
        return reason

    def _begin(self) -> None:
        if self._database.kind == "sqlite":  # its driver would begin no transaction for a savepoint
            self._connection.exec_driver_sql("BEGIN IMMEDIATE")
        for work in self._done:
            work()
