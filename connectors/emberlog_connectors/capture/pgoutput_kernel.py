# cython: boundscheck=True, wraparound=False
# mypy: disable-error-code="import-untyped, import-not-found, valid-type, untyped-decorator"
"""Gathers the changes in a stream of `pgoutput` messages, protocol version 1, as columns of text.

PostgreSQL sends whole transactions in commit order, and can start again only between two of them. So a place in the
stream is `lsn`, up to which all is taken, and how many changes are taken of the transaction that follows.
"""

from collections.abc import Callable
from typing import Any

import cython
from cython.cimports.emberlog_connectors.framed.columns_kernel import Column, Source

_PATH = "a pgoutput message"
_MISSING_BYTES = 2**14  # a guess at a large value's size, since the batch will hold it too


@cython.final
@cython.cclass
class Gatherer:
    lsn = cython.declare(cython.longlong, visibility="public")
    taken = cython.declare(cython.longlong, visibility="readonly")
    is_in_transaction = cython.declare(cython.bint, visibility="readonly")
    count = cython.declare(cython.longlong, visibility="readonly")  # of the changes gathered
    size = cython.declare(cython.longlong, visibility="readonly")  # of their messages
    # The row and column of each large value that an update left alone, and that the log does not hold.
    missing = cython.declare(list, visibility="readonly")
    _table: cython.longlong
    _seen: cython.longlong  # the changes of this transaction, with those that were taken before a restart
    _xid: cython.longlong
    _commit_time: cython.longlong
    _source: Source
    _facts: Column
    _before: Column
    _after: Column

    def __init__(self, table_oid: int, lsn: int, taken: int) -> None:
        self._table, self.lsn, self.taken, self._source = table_oid, lsn, taken, Source()

    def begin(self, facts: Column, before: Column, after: Column) -> None:
        """Takes empty columns. `facts` gets each change's letter, LSN, transaction id and commit time, as int64."""
        self._facts, self._before, self._after = facts, before, after
        self.count, self.size, self.missing = 0, 0, []

    def drain(
        self, receive: Callable[[int], tuple[int, Any]], most: cython.longlong, most_bytes: cython.longlong
    ) -> bytes | None:
        """Takes messages until it has enough. Returns one that is the caller's to handle, or b"" if none is ready."""
        source: Source = self._source
        for _ in range(most):
            if self.count >= most or self.size >= most_bytes:
                break
            size, data = receive(1)
            if size <= 0:
                if size:
                    raise EOFError
                return b""
            message: bytes = bytes(data)
            source.open(message, len(message))
            if self._number(1) != ord("w"):
                return message
            lsn: cython.longlong = self._number(8)
            source.take(16, _PATH)
            kind: cython.longlong = self._number(1)
            if kind == ord("B"):
                source.take(8, _PATH)
                self._commit_time = self._number(8)
                self._xid = self._number(4)
                self._seen, self.is_in_transaction = 0, True
            elif kind == ord("C"):
                source.take(9, _PATH)
                self.lsn, self.taken, self.is_in_transaction = self._number(8), 0, False
            elif kind == ord("I") or kind == ord("U") or kind == ord("D") or kind == ord("T"):
                if not self._names_the_table(kind):
                    continue
                self._seen += 1
                if self._seen > self.taken:
                    self._change(kind, lsn)
                    self.taken, self.count, self.size = self._seen, self.count + 1, self.size + len(message)
            else:
                return message
        return None

    @cython.cfunc
    def _names_the_table(self, kind: cython.longlong) -> cython.bint:
        """Another table may have been in the publication for a while."""
        if kind != ord("T"):
            return self._number(4) == self._table
        count: cython.longlong = self._number(4)
        self._source.take(1, _PATH)
        while count and self._number(4) != self._table:
            count -= 1
        return count > 0

    @cython.cfunc
    def _change(self, kind: cython.longlong, lsn: cython.longlong) -> cython.int:
        self._fact(0, kind)
        self._fact(1, lsn)
        self._fact(2, self._xid)
        self._fact(3, self._commit_time)
        self._facts.length += 1
        if kind != ord("T"):
            if self._number(1) != ord("N"):
                self._tuple(self._before)
                if kind == ord("U"):
                    self._source.take(1, _PATH)
            if kind != ord("D"):
                self._tuple(self._after)
        if self._before.length == self.count:
            self._before.append_null()
        if self._after.length == self.count:
            self._after.append_null()
        return 0

    @cython.cfunc
    def _tuple(self, row: Column) -> cython.int:
        if self._number(2) != len(row.children):
            raise ValueError("a row does not have the columns that were announced")
        index: cython.Py_ssize_t
        for index in range(len(row.children)):
            column: Column = row.children[index]
            kind: cython.longlong = self._number(1)
            if kind == ord("t"):
                size: cython.longlong = self._number(4)
                column.append_bytes(self._source.take(size, _PATH), size)
            elif kind == ord("u") and row is self._after:
                self._unchanged(column, index)
            else:
                column.append_null()
        row.length += 1
        return 0

    @cython.cfunc
    def _unchanged(self, column: Column, index: cython.Py_ssize_t) -> cython.int:
        """A value that is stored out of line is never empty, so an empty one in the old row was not logged."""
        old: Column = self._before.children[index]
        if old.length > self.count:
            ends: cython.p_int = cython.cast(cython.p_int, old.values.start) + self.count
            if ends[1] > ends[0]:
                return column.append_bytes(
                    cython.cast(cython.p_const_uchar, old.data.start) + ends[0], ends[1] - ends[0]
                )
        self.missing.append((self.count, index))
        self.size += _MISSING_BYTES
        return column.append_null()

    @cython.cfunc
    def _fact(self, index: cython.Py_ssize_t, value: cython.longlong) -> cython.int:
        column: Column = self._facts.children[index]
        cython.cast(cython.p_longlong, column.append())[0] = value
        return 0

    @cython.cfunc
    def _number(self, width: cython.int) -> cython.longlong:
        start: cython.p_const_uchar = self._source.take(width, _PATH)
        value: cython.ulonglong = 0
        index: cython.int
        for index in range(width):
            value = value << 8 | start[index]
        return cython.cast(cython.longlong, value)
