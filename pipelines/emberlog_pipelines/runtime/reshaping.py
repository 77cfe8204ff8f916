"""Gives a checkpoint another shape, in steps that a kill at any point survives.

To the App's other drivers, a move looks like a rebuild: the checkpoint takes a new id, which replaces the old one.

1. The manifest gets the new id, folder and shape, and notes in `moving_from` where the state still is.
2. The driver retires the old sink and claims the App, as for any new id. From then on nothing more is published.
3. The state of the last committed batch is copied into the new folder. A copy that was cut short is made again.
4. The old folder is deleted, and `moving_from` is cleared.

What the old query published and did not commit is in the App's history, and the new query replays it.
"""

import time
import uuid
from collections.abc import Callable

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from emberlog_common import logs
from emberlog_common.errors import StateError
from emberlog_connectors.source.progress import Progress
from emberlog_connectors.source.stream import OffsetJson
from emberlog_connectors.spark.failures import root_cause
from emberlog_connectors.spark_internals.jvm import JvmError
from emberlog_pipelines.planning.shape import Shape
from emberlog_pipelines.runtime.history import History
from emberlog_pipelines.runtime.spark.checkpoint import VALIDATION, AppCheckpoint, CheckpointManifest, StateLocation
from emberlog_pipelines.runtime.spark.moving import copy_state
from emberlog_pipelines.runtime.spark.pages import committed_pages


class Reshaping:
    """`check` raises if this driver must stop: because another has taken over, or on request."""

    def __init__(
        self, spark: SparkSession, app: str, checkpoint: AppCheckpoint, history: History, check: Callable[[], None]
    ) -> None:
        self._spark, self._app, self._checkpoint, self._history = spark, app, checkpoint, history
        self._files, self._check = checkpoint.files, check

    def reshape(self, manifest: CheckpointManifest, shape: Shape, claim: Callable[[], None]) -> None:
        """Returns when the state is in `shape`. The manifest must own the App already."""
        if manifest.moving_from and self._files.last_committed(manifest.folder) is not None:
            self._finish(manifest, manifest.moving_from)
        if manifest.moving_from is None and manifest.shape == shape:
            return
        abandoned = manifest.folder if manifest.moving_from else None
        if manifest.moving_from is None:
            manifest.moving_from, manifest.id = manifest.location, str(uuid.uuid4())
        old, started = manifest.moving_from, time.monotonic()
        # Each attempt has a folder of its own, since the driver of the last one may not have stopped yet.
        manifest.folder = f"{VALIDATION}-{uuid.uuid4().hex[:8]}"
        manifest.buckets, manifest.operators = shape.buckets, shape.operators
        self._checkpoint.write(manifest)
        claim()
        if abandoned:
            self._files.delete(abandoned)
        self._say(f"moving the state from {old.shape} to {shape}")
        try:
            self._copy(manifest, old)
        except (PySparkException, JvmError) as failure:
            self._check()  # either of its reasons may be what broke the copy
            cause = root_cause(failure).message
            raise StateError(f"the state of {self._app} could not be moved, and stays as it was: {cause}") from failure
        self._finish(manifest, old)
        self._say(f"the state has moved, in {time.monotonic() - started:.0f} s")

    def _copy(self, manifest: CheckpointManifest, old: StateLocation) -> None:
        if (batch := self._files.last_committed(old.folder)) is None:
            return  # there is no state yet
        position = self._files.source_offset(old.folder, batch)
        position = {**position, "replayed": self._history_after(position)}
        self._files.repoint_state_schemas(old.folder)
        pages = committed_pages(self._spark, f"{self._checkpoint.location}/{old.folder}", old.shape, batch)
        folder = self._checkpoint.folder_for(manifest, VALIDATION)
        copy_state(pages, old.shape, manifest.shape, position, folder, self._report)
        if self._files.last_committed(manifest.folder) is None:
            raise StateError(f"Spark ended the move of {self._app}'s state early; it starts again with the job")

    def _history_after(self, position: OffsetJson) -> int:
        """Returns the offset in the history at which the batches after `position` start."""
        if "replayed" in position:
            return int(position["replayed"])
        progress = Progress.from_json(position)
        for offset, note in self._history.newest_first():
            if note.progress == progress:
                return offset + 1
        raise StateError(f"the history of {self._app} lacks its checkpoint's last batch: is this the right broker?")

    def _finish(self, manifest: CheckpointManifest, old: StateLocation) -> None:
        replay_until = self._history.replay_end()
        self._check()
        self._files.delete(old.folder)
        manifest.moving_from, manifest.replay_until = None, replay_until
        self._checkpoint.write(manifest)

    def _report(self, progress: str) -> None:
        self._check()
        self._say(progress)

    def _say(self, message: str) -> None:
        logs.say(f"{self._app}: {message}")
