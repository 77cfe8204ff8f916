"""`emberlog.ParquetSink`.

Spark's own file sink leaves a failed batch's files behind, and only Spark knows to pass over them. Here tasks write
hidden drafts, and the driver gives them their names, the batch's first file last. A batch that has its first file is
whole, and the files of one that lacks it go before it is written again. So no reader sees a row twice.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from emberlog_common.errors import StateError
from emberlog_connectors.connect.batch import ConnectorBatch, PathName, WriteBatch
from emberlog_connectors.lake.location import LakeLocation, as_parquet, location_of
from emberlog_connectors.lake.writer import LakeWriter, Stage, as_history


@dataclass(frozen=True)
class ParquetSink:
    """A `Connector`'s sink that adds each batch as Parquet files to `path`: a folder, or `s3://BUCKET/PREFIX`.

    Where the source can delete, rows also have the columns `_key` and `_deleted`.

    >>> sink = ParquetSink("lake/orders")
    """

    path: PathName

    @contextmanager
    def open(self, schema: pa.Schema) -> Iterator[WriteBatch]:
        yield _ParquetWriter(location_of(self.path))


class _ParquetWriter(LakeWriter):
    def __init__(self, location: LakeLocation) -> None:
        self.location = location
        self._begun: dict[str, int] = {}  # each owner's last batch in this run
        location.names()  # a store that can't be used is refused at once

    def begin(self, owner: str, number: int, may_delete: bool) -> Stage:
        is_new = self._begun.get(owner, number) < number or not self._has_whole(owner, number)
        self._begun[owner] = number
        return partial(_write_draft, self.location) if is_new else lambda _: []

    def commit(self, owner: str, number: int, files: list[str]) -> None:
        for index, draft in reversed(list(enumerate(files))):
            self.location.rename(draft, _stem(owner, number) + (f"_{index:05}" if index else "") + ".parquet")

    def _has_whole(self, owner: str, number: int) -> bool:
        """Removes what an earlier try has left."""
        names, stem = self.location.names(), _stem(owner, number)
        newest = max((name for name in names if name.startswith(f"part-{owner}-")), default="")
        if newest[: len(stem)] > stem:
            raise StateError(f"the checkpoint is older than {self.location.url}/{newest}: restore the newer one")
        is_whole = f"{stem}.parquet" in names
        for name in names:
            if name.lstrip(".").startswith(f"draft-{owner}-") or (name.startswith(stem) and not is_whole):
                self.location.remove(name)
        return is_whole


def _stem(owner: str, number: int) -> str:
    return f"part-{owner}-{number:010}"


def _write_draft(location: LakeLocation, batch: ConnectorBatch) -> list[str]:
    location.put(name := f".draft-{batch.owner}-{uuid.uuid4().hex}", as_parquet(as_history(batch)))
    return [name]
