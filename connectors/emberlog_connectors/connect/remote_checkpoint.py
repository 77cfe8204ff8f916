"""A connector's checkpoint at a Hadoop URL. It has the files of one on a disk, with a lease in place of the lock."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pyspark.sql import SparkSession

from emberlog_common.errors import StateError
from emberlog_connectors.connect.disk import MANIFEST, id_in, new_manifest
from emberlog_connectors.spark.lease import Lease
from emberlog_connectors.spark_internals.checkpoint_files import CheckpointFiles


class RemoteCheckpoint:
    def __init__(self, spark: SparkSession, location: str) -> None:
        self._location, self._files = location, CheckpointFiles(spark, location)
        self.lease = Lease(self._files, location)

    @contextmanager
    def held(self, source: str, say: Callable[[str], None]) -> Iterator[str]:
        """Gives the id under which this checkpoint writes."""
        if self._files.read("emberlog.json") is not None or self._files.belongs_to_a_query():
            raise StateError(f"{self._location} is the checkpoint of a job that is no connector")
        with self.lease.held(say):
            if not self._files.has_planned("spark"):
                self._files.make_private()
                self._files.write(MANIFEST, new_manifest(source))
            yield id_in(self._manifest, self._location, source)

    def _manifest(self) -> bytes:
        if (stored := self._files.read(MANIFEST)) is None:
            raise StateError(f"the checkpoint {self._location} has lost {MANIFEST}")
        return stored
