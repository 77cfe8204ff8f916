"""Drives a connector's reader as Spark would, without Spark."""

import json
import pickle

import pyarrow as pa

from emberlog_connectors.connect.batch import ConnectorBatch


def batch_of(rows, *, deleted=(), keys=(), number=0, owner="0", may_truncate=False):
    flags = pa.array(deleted or [False] * len(rows), pa.bool_())
    names = pa.array(keys or [None] * len(rows), pa.string())
    return ConnectorBatch(rows, names, flags, owner, number, bool(deleted), may_truncate=may_truncate)


class Following:
    def __init__(self, source):
        self.source, self.position, self.bad = source, {}, []
        self.restart()

    def restart(self):
        self.reader = self.source._reader()

    def plan(self):
        start, self.position = self.position, json.loads(json.dumps(self.reader.advance(self.position)))
        return start, self.position

    def read(self, start, end):
        task = pickle.loads(pickle.dumps(self.reader))
        rows = [row for part in self.reader.parts(start, end) for some in task.read(part) for row in some.to_pylist()]
        self.bad += [(row["_origin"], row["_error"]) for row in rows if row["_error"]]
        return [{name: row[name] for name in self.reader.schema.names} for row in rows if not row["_error"]]

    def batch(self):
        return self.read(*self.plan())

    def values(self):
        """The first column of all that there is to read."""
        found = []
        while (planned := self.plan())[0] != planned[1]:
            found += [next(iter(row.values())) for row in self.read(*planned)]
        return found


def delta_rows(path):
    """A Delta table's rows, in the order of the first column."""
    from deltalake import DeltaTable, QueryBuilder

    rows = pa.table(QueryBuilder().register("t", DeltaTable(path)).execute("SELECT * FROM t").read_all()).to_pylist()
    return sorted(rows, key=lambda row: (first := next(iter(row.values()))) is not None and first)
