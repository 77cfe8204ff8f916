"""`emberlog.DeltaSink`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from importlib.util import find_spec

import pyarrow as pa

from emberlog_common.errors import DefinitionError
from emberlog_connectors.connect.batch import KEY, Names, PathName, WriteBatch, key_names, listed, require_columns
from emberlog_connectors.lake.location import location_of


@dataclass(frozen=True)
class DeltaSink:
    """A `Connector`'s sink that commits each batch to a Delta table exactly once, and adds the columns that are new.

    >>> sink = DeltaSink("lake/orders", key="order_id", partition_by="country")

    Args:
        path: A folder, or `s3://BUCKET/PREFIX`. The table is created if it is missing.
        key: The column, or columns, that tell rows apart. The table then keeps each key's latest row, and a delete
            deletes. With no key, every row is appended.
        partition_by: The column, or columns, that the table's files are divided by.
    """

    path: PathName
    _: KW_ONLY
    key: Names = None
    partition_by: Names = None

    @contextmanager
    def open(self, schema: pa.Schema) -> Iterator[WriteBatch]:
        if not find_spec("deltalake"):
            raise DefinitionError("DeltaSink needs an extra: pip install 'emberlog[delta]'")
        from emberlog_connectors.lake.delta_table import DeltaWriter

        key, partitions = key_names(self.key, schema) if self.key else [], listed(self.partition_by)
        require_columns("partition_by", partitions, schema.names)
        columns = pa.schema([(KEY, pa.string()), *schema]) if KEY in key else schema
        yield DeltaWriter(location_of(self.path), columns, key, partitions)
