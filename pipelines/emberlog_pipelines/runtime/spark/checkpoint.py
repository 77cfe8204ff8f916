"""An App's checkpoint: `emberlog.json`, and a folder of Spark's for each query."""

import json
import uuid

import msgspec
from msgspec.structs import replace
from pyspark.sql import SparkSession

from emberlog_common.errors import StateError
from emberlog_connectors.spark_internals.checkpoint_files import CheckpointFiles
from emberlog_pipelines.planning.changes import ValidationSignature
from emberlog_pipelines.planning.shape import Shape, Stage
from emberlog_pipelines.runtime.ownership import query_id

FORMAT_VERSION = 2
VALIDATION = "validation"

_FILE = "emberlog.json"


class StateLocation(msgspec.Struct):
    """Where a validation's state is, and under which checkpoint's id its query writes."""

    id: str
    folder: str
    shape: Shape


class CheckpointManifest(msgspec.Struct):
    """The defaults of the fields that format 1 lacks describe a checkpoint of that format."""

    buckets: int
    version: int = FORMAT_VERSION
    id: str = msgspec.field(default_factory=lambda: str(uuid.uuid4()))
    # How much of the App's history this checkpoint must replay before it goes live. None until it owns the App.
    replay_until: int | None = None
    validation: ValidationSignature | None = None
    operators: tuple[tuple[Stage, ...], ...] = tuple((stage,) for stage in Stage)
    folder: str = VALIDATION  # of the validation's query
    moving_from: StateLocation | None = None  # set while the state moves
    topic_ids: dict[str, str] = {}  # of the topics that the App writes, as its last start found them

    @property
    def shape(self) -> Shape:
        return Shape(self.buckets, self.operators)

    @property
    def location(self) -> StateLocation:
        return StateLocation(self.id, self.folder, self.shape)


class AppCheckpoint:
    def __init__(self, spark: SparkSession, location: str) -> None:
        self.location, self.files = location, CheckpointFiles(spark, location)

    def read(self) -> CheckpointManifest | None:
        stored = self.files.read(_FILE)
        if stored is None:
            if self.files.belongs_to_a_query():
                raise StateError(
                    f"{self.location} is the checkpoint of a query that is not an App: give the App one of its own, "
                    "with which it starts at the earliest offsets"
                )
            return None
        try:
            if (version := json.loads(stored)["version"]) not in (1, FORMAT_VERSION):
                raise StateError(f"{self.location} has format {version}, and this Emberlog reads 1 and 2: upgrade")
            return replace(msgspec.json.decode(stored, type=CheckpointManifest), version=FORMAT_VERSION)
        except (ValueError, KeyError, TypeError) as damage:
            raise StateError(f"{self.location}/{_FILE} is damaged: {damage}") from None

    def write(self, manifest: CheckpointManifest) -> None:
        if self.files.read(_FILE) is None:
            self.files.make_private()
        self.files.write(_FILE, msgspec.json.format(msgspec.json.encode(manifest)))

    def folder_for(self, manifest: CheckpointManifest, query: str) -> str:
        """Chooses the query's id before Spark does: a checkpoint that replaces this one must know it, to retire it."""
        folder = manifest.folder if query == VALIDATION else query
        self.files.choose_query_id(folder, query_id(manifest.id, query))
        self.files.repoint_state_schemas(folder)
        return f"{self.location}/{folder}"
