"""An App's checkpoint: `emberlog.json`, and a folder of Spark's for each query."""

import json
import uuid
from contextlib import suppress
from typing import Any

import msgspec
from py4j.protocol import Py4JJavaError
from pyspark.sql import SparkSession

from emberlog_common.errors import StateError
from emberlog_pipelines.planning.changes import ValidationSignature
from emberlog_pipelines.runtime.ownership import query_id

FORMAT_VERSION = 1

_FILE = "emberlog.json"
_SCHEMAS = "_stateSchema"


class CheckpointManifest(msgspec.Struct):
    buckets: int
    version: int = FORMAT_VERSION
    id: str = msgspec.field(default_factory=lambda: str(uuid.uuid4()))
    # How much of the App's history this checkpoint must replay before it goes live. None until it owns the App.
    replay_until: int | None = None
    validation: ValidationSignature | None = None


class AppCheckpoint:
    """Goes through Spark's own file layer, because a checkpoint may be on HDFS or in an object store."""

    def __init__(self, spark: SparkSession, location: str) -> None:
        self.location = location
        jvm: Any = spark._jvm
        self._hadoop_path = jvm.org.apache.hadoop.fs.Path
        managers = jvm.org.apache.spark.sql.execution.streaming.checkpointing.CheckpointFileManager
        self._owner_only = jvm.org.apache.hadoop.fs.permission.FsPermission("700")
        try:
            self._hadoop_conf = spark._jsparkSession.sessionState().newHadoopConf()
            self._files = managers.create(self._hadoop_path(location), self._hadoop_conf)
        except Py4JJavaError as failure:
            raise self._unusable(failure) from None

    def read(self) -> CheckpointManifest | None:
        stored = self._read(_FILE)
        if stored is None:
            if self._read("metadata") is not None:
                raise StateError(f"{self.location} is the checkpoint of a query that is not an App")
            return None
        try:
            if (version := json.loads(stored)["version"]) != FORMAT_VERSION:
                raise StateError(f"{self.location} has format {version}, and this Emberlog reads 1: upgrade")
            return msgspec.json.decode(stored, type=CheckpointManifest)
        except (ValueError, KeyError, TypeError) as damage:
            raise StateError(f"{self.location}/{_FILE} is damaged: {damage}") from None

    def write(self, manifest: CheckpointManifest) -> None:
        if self._read(_FILE) is None:
            self._make_private()
        self._write(_FILE, msgspec.json.format(msgspec.json.encode(manifest)))

    def folder_for(self, manifest: CheckpointManifest, query: str) -> str:
        """Chooses the query's id before Spark does: a checkpoint that replaces this one must know it, to retire it."""
        if self._read(f"{query}/metadata") is None:
            self._write(f"{query}/metadata", json.dumps({"id": query_id(manifest.id, query)}).encode())
        for operator in self._list(f"{query}/state"):
            self._follow_move(f"{query}/state/{operator}")
        return f"{self.location}/{query}"

    def _follow_move(self, operator: str) -> None:
        """Spark notes its schema files by absolute path, which is wrong in a checkpoint that was moved or restored."""
        folder = self._hadoop_path(self.location, f"{operator}/{_SCHEMAS}")
        here = folder.getFileSystem(self._hadoop_conf).makeQualified(folder).toString()
        for batch in filter(str.isdecimal, self._list(f"{operator}/_metadata/v2")):
            name = f"{operator}/_metadata/v2/{batch}"
            if (stored := self._read(name)) is None:
                continue
            version, _, body = stored.partition(b"\n")
            metadata = json.loads(body)
            for store in metadata["stateStoreInfo"]:
                paths = store["stateSchemaFilePaths"]
                store["stateSchemaFilePaths"] = [here + path.rpartition(_SCHEMAS)[2] for path in paths]
            if metadata != json.loads(body):
                self._write(name, version + b"\n" + json.dumps(metadata).encode())

    def _make_private(self) -> None:
        """Spark chooses the modes of the files inside, so the folder keeps others out."""
        path = self._hadoop_path(self.location)
        try:
            self._files.mkdirs(path)
        except Py4JJavaError as failure:
            raise self._unusable(failure) from None
        with suppress(Py4JJavaError):  # a store may have no modes, and a mounted volume another owner
            path.getFileSystem(self._hadoop_conf).setPermission(path, self._owner_only)

    def _list(self, name: str) -> list[str]:
        path = self._hadoop_path(self.location, name)
        try:
            return [each.getPath().getName() for each in self._files.list(path)] if self._files.exists(path) else []
        except Py4JJavaError as failure:
            raise self._unusable(failure) from None

    def _read(self, name: str) -> bytes | None:
        path = self._hadoop_path(self.location, name)
        try:
            if not self._files.exists(path):
                return None
            stream = self._files.open(path)
            try:
                return bytes(stream.readAllBytes())
            finally:
                stream.close()
        except Py4JJavaError as failure:
            raise self._unusable(failure) from None

    def _write(self, name: str, content: bytes) -> None:
        path = self._hadoop_path(self.location, name)
        try:
            self._files.mkdirs(path.getParent())
            stream = self._files.createAtomic(path, True)
            stream.write(bytearray(content))
            stream.close()
        except Py4JJavaError as failure:
            raise self._unusable(failure) from None

    def _unusable(self, failure: Py4JJavaError) -> StateError:
        return StateError(f"the checkpoint {self.location} can't be used: {failure.java_exception.getMessage()}")
