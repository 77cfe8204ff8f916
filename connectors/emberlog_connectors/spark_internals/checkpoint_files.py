"""Reads and writes a checkpoint wherever it is. PySpark has no file API, and Spark documents none of these files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from emberlog_common.errors import StateError
from emberlog_connectors.spark.support import require_driver
from emberlog_connectors.spark_internals.jvm import java

_SCHEMAS = "_stateSchema"
_UPLOADS_WHOLE_FILES = "fs.capability.outputstream.abortable"
_REMEDIES = {
    'scheme "s3"': "write s3a: in place of s3:",
    "S3AFileSystem not found": "add org.apache.hadoop:hadoop-aws, in Hadoop's version, to spark.jars.packages",
}


class CheckpointFiles:
    """Goes through Spark's own file layer, because a checkpoint may be on HDFS or in an object store."""

    def __init__(self, spark: SparkSession, location: str) -> None:
        require_driver(spark, "a tool that opens a checkpoint", "it does so through the driver's JVM")
        self._location, apache = location, java(spark).org.apache
        self._path = apache.hadoop.fs.Path
        self._owner_only = apache.hadoop.fs.permission.FsPermission("700")
        managers = apache.spark.sql.execution.streaming.checkpointing.CheckpointFileManager
        with self._as_state_errors():
            self._conf = spark._jsparkSession.sessionState().newHadoopConf()
            self._manager = managers.create(self._path(location), self._conf)
            self._store = self._path(location).getFileSystem(self._conf)

    def read(self, name: str) -> bytes | None:
        path = self._path(self._location, name)
        with self._as_state_errors():
            if not self._manager.exists(path):
                return None
            stream = self._manager.open(path)
            try:
                return bytes(stream.readAllBytes())
            finally:
                stream.close()

    def write(self, name: str, content: bytes) -> None:
        path = self._path(self._location, name)
        with self._as_state_errors():
            if self._store.hasPathCapability(path, _UPLOADS_WHOLE_FILES):
                # On S3, Spark's way deletes the old file and then copies a draft, so a kill could leave neither.
                stream = self._store.create(path, True)
            else:
                self._manager.mkdirs(path.getParent())
                stream = self._manager.createAtomic(path, True)
            stream.write(bytearray(content))
            stream.close()

    def delete(self, name: str) -> None:
        with self._as_state_errors():
            self._manager.delete(self._path(self._location, name))

    def last_committed(self, query: str) -> int | None:
        """Returns the number of the last batch that the query in the subfolder `query` has finished."""
        return max(map(int, filter(str.isdecimal, self._list(f"{query}/commits"))), default=None)

    def has_planned(self, query: str) -> bool:
        """Tells whether the query in the subfolder `query` has chosen the offsets of any batch."""
        return any(map(str.isdecimal, self._list(f"{query}/offsets")))

    def source_offset(self, query: str, batch: int) -> dict[str, Any]:
        """Returns where a batch of a query with one source ended. It stands on the last line of the batch's plan."""
        if not (planned := self.read(f"{query}/offsets/{batch}")):
            raise StateError(f"the checkpoint {self._location} has lost {query}/offsets/{batch}")
        offset: dict[str, Any] = json.loads(planned.splitlines()[-1])
        return offset

    def make_private(self) -> None:
        """Spark chooses the modes of the files inside, so the folder keeps others out."""
        path = self._path(self._location)
        with self._as_state_errors():
            self._manager.mkdirs(path)
        with suppress(Py4JJavaError):  # a store may have no modes, and a mounted volume another owner
            self._store.setPermission(path, self._owner_only)

    def belongs_to_a_query(self) -> bool:
        """Tells whether Spark has used this very folder as a query's checkpoint."""
        return self.read("metadata") is not None

    def choose_query_id(self, query: str, id: str) -> None:
        """Gives the query in the subfolder `query` its id, unless it has one. Spark would pick a random one."""
        if self.read(f"{query}/metadata") is None:
            self.write(f"{query}/metadata", json.dumps({"id": id}).encode())

    def repoint_state_schemas(self, query: str) -> None:
        """Spark notes its schema files by absolute path, which is wrong in a checkpoint that was moved or restored."""
        for number in self._list(f"{query}/state"):
            operator = f"{query}/state/{number}"
            folder = self._path(self._location, f"{operator}/{_SCHEMAS}")
            here = self._store.makeQualified(folder).toString()
            for batch in filter(str.isdecimal, self._list(f"{operator}/_metadata/v2")):
                self._repoint(f"{operator}/_metadata/v2/{batch}", here)

    def _repoint(self, name: str, schemas_folder: str) -> None:
        if (stored := self.read(name)) is None:
            return
        version, _, body = stored.partition(b"\n")
        metadata = json.loads(body)
        for store in metadata["stateStoreInfo"]:
            paths = store["stateSchemaFilePaths"]
            store["stateSchemaFilePaths"] = [schemas_folder + path.rpartition(_SCHEMAS)[2] for path in paths]
        if metadata != json.loads(body):
            self.write(name, version + b"\n" + json.dumps(metadata).encode())

    def _list(self, name: str) -> list[str]:
        path = self._path(self._location, name)
        with self._as_state_errors():
            return [each.getPath().getName() for each in self._manager.list(path)] if self._manager.exists(path) else []

    @contextmanager
    def _as_state_errors(self) -> Iterator[None]:
        try:
            yield
        except (Py4JJavaError, PySparkException) as failure:
            said = failure.java_exception.getMessage() if isinstance(failure, Py4JJavaError) else failure
            reason = str(said).strip().partition("\n")[0]
            remedy = "".join(f"; {remedy}" for sign, remedy in _REMEDIES.items() if sign in reason)
            raise StateError(f"the checkpoint {self._location} can't be used: {reason}{remedy}") from None
