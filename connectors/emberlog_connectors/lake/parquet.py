"""`emberlog.ParquetSink`.

Spark's own file sink leaves a failed batch's files behind, and only Spark knows to pass over them. Here a batch is one
file with a name of its own, so every reader sees each row once.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from emberlog_common.errors import StateError
from emberlog_connectors.connect.batch import DELETED, KEY, ConnectorBatch, PathName, WriteBatch
from emberlog_connectors.connect.disk import made_folder, whole_file


@dataclass(frozen=True)
class ParquetSink:
    """A `Connector`'s sink that adds one Parquet file for each batch to the local or mounted folder `path`.

    Where the source can delete, rows also have the columns `_key` and `_deleted`.

    >>> sink = ParquetSink("lake/orders")
    """

    path: PathName

    @contextmanager
    def open(self, schema: pa.Schema) -> Iterator[WriteBatch]:
        folder, newest = made_folder(self.path, "the sink's path", private=False), dict[str, str]()

        def write(batch: ConnectorBatch) -> None:
            name = f"part-{batch.owner}-{batch.number:010}.parquet"
            if batch.owner not in newest:
                newest[batch.owner] = max((path.name for path in folder.glob(f"part-{batch.owner}-*")), default="")
            if name < newest[batch.owner]:
                raise StateError(f"the checkpoint is older than {folder / newest[batch.owner]}: restore the newer one")
            rows = batch.rows
            if batch.may_delete:
                rows = rows.append_column(KEY, batch.keys).append_column(DELETED, batch.deleted)
            if not (folder / name).exists():
                with whole_file(folder / name) as file:
                    pq.write_table(rows, file)

        yield write
