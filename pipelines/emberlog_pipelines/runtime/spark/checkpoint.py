"""An App's checkpoint: `emberlog.json`, and a folder of Spark's for each query."""

import json
import uuid

import msgspec
from pyspark.sql import SparkSession

from emberlog_common.errors import StateError
from emberlog_connectors.spark_internals.checkpoint_files import CheckpointFiles
from emberlog_pipelines.planning.changes import ValidationSignature
from emberlog_pipelines.runtime.ownership import query_id

FORMAT_VERSION = 1

_FILE = "emberlog.json"


class CheckpointManifest(msgspec.Struct):
    buckets: int
    version: int = FORMAT_VERSION
    id: str = msgspec.field(default_factory=lambda: str(uuid.uuid4()))
    # How much of the App's history this checkpoint must replay before it goes live. None until it owns the App.
    replay_until: int | None = None
    validation: ValidationSignature | None = None


class AppCheckpoint:
    def __init__(self, spark: SparkSession, location: str) -> None:
        self.location, self._files = location, CheckpointFiles(spark, location)

    def read(self) -> CheckpointManifest | None:
        stored = self._files.read(_FILE)
        if stored is None:
            if self._files.belongs_to_a_query():
                raise StateError(f"{self.location} is the checkpoint of a query that is not an App")
            return None
        try:
            if (version := json.loads(stored)["version"]) != FORMAT_VERSION:
                raise StateError(f"{self.location} has format {version}, and this Emberlog reads 1: upgrade")
            return msgspec.json.decode(stored, type=CheckpointManifest)
        except (ValueError, KeyError, TypeError) as damage:
            raise StateError(f"{self.location}/{_FILE} is damaged: {damage}") from None

    def write(self, manifest: CheckpointManifest) -> None:
        if self._files.read(_FILE) is None:
            self._files.make_private()
        self._files.write(_FILE, msgspec.json.format(msgspec.json.encode(manifest)))

    def folder_for(self, manifest: CheckpointManifest, query: str) -> str:
        """Chooses the query's id before Spark does: a checkpoint that replaces this one must know it, to retire it."""
        self._files.choose_query_id(query, query_id(manifest.id, query))
        self._files.repoint_state_schemas(query)
        return f"{self.location}/{query}"
