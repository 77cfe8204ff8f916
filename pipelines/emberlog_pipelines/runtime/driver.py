"""Takes charge of an App's checkpoint and output, and hands over its queries ready to start."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from pyspark.sql import SparkSession
from pyspark.sql.streaming.query import StreamingQuery

from emberlog_common.errors import StateError
from emberlog_common.kafka.topics import ensure_topics
from emberlog_connectors.credentials import connection_options
from emberlog_connectors.sink.options import PREFIX_OPTION
from emberlog_pipelines.planning.changes import carry_over, signature_of
from emberlog_pipelines.planning.plan import own_topic
from emberlog_pipelines.planning.settings import MAX_BUCKETS, AppSettings
from emberlog_pipelines.runtime.history import History
from emberlog_pipelines.runtime.ownership import Ownership, sink_prefix
from emberlog_pipelines.runtime.preparing import Prepared
from emberlog_pipelines.runtime.spark import query, starting
from emberlog_pipelines.runtime.spark.checkpoint import AppCheckpoint, CheckpointManifest
from emberlog_pipelines.runtime.spark.operators import WorkerConfig
from emberlog_pipelines.runtime.spark.starting import QuerySpec

VALIDATION = "validation"


def source_options(name: str, settings: AppSettings) -> dict[str, str]:
    return {
        "startingOffsets": "earliest",
        "maxOffsetsPerTrigger": str(settings.max_offsets_per_trigger),
        "directReads": str(settings.direct_reads),
        "kafka.group.id": name,
    }


class Driver:
    def __init__(self, spark: SparkSession, name: str, checkpoint: str, settings: AppSettings) -> None:
        self._spark, self._name, self._settings = spark, name, settings
        self._checkpoint = AppCheckpoint(spark, checkpoint)
        self.ownership = Ownership(name, settings.connection)
        self._history = History(settings.connection, own_topic(name, "batches"))

    def take_charge(
        self, validation: Prepared | None, streams: dict[str, QuerySpec], once: bool
    ) -> dict[str, Callable[[], StreamingQuery]]:
        """Returns a starter for each query. Every check comes before the claim, which stops a running driver."""
        cores = min(max(self._spark.sparkContext.defaultParallelism, 2), MAX_BUCKETS)
        manifest = self._checkpoint.read() or CheckpointManifest(self._settings.buckets or cores)
        if self._settings.buckets not in (None, manifest.buckets):
            raise StateError(f"the checkpoint has {manifest.buckets} buckets, and only a rebuild can change that")
        if validation:
            signature = signature_of(validation.planned.plan)
            manifest.validation = carry_over(manifest.validation or signature, signature)
            self._validation(validation, manifest)  # a wrong column expression shows here
        self._claim(manifest, [*([VALIDATION] if validation else []), *streams])

        def start(label: str, name: str) -> StreamingQuery:
            # Built anew for each start: a failed query may have published a batch that it has not recorded.
            rows = self._validation(validation, manifest) if validation and name == VALIDATION else streams[name]
            rows = replace(rows, options={**rows.options, PREFIX_OPTION: sink_prefix(self._name)})
            return starting.start(rows, label, self._checkpoint.folder_for(manifest, name), manifest.buckets, once)

        labels = ({self._name: VALIDATION} if validation else {}) | {f"{self._name}/{name}": name for name in streams}
        return {label: partial(start, label, name) for label, name in labels.items()}

    def _claim(self, manifest: CheckpointManifest, queries: list[str]) -> None:
        ensure_topics(self._settings.connection, {own_topic(self._name, "drivers"): {}}, partitions=1)
        owner = self.ownership.owner()
        if owner not in (None, manifest.id):
            self._check_takeover(manifest, queries)
            self.ownership.retire(owner, queries)
        self._checkpoint.write(manifest)
        self.ownership.claim(manifest.id, replaces=owner)
        if manifest.replay_until is None:
            manifest.replay_until = self._history.end() if self._history.last() else 0
            self._checkpoint.write(manifest)

    def _check_takeover(self, manifest: CheckpointManifest, queries: list[str]) -> None:
        location = self._checkpoint.location
        if manifest.replay_until is not None:
            raise StateError(
                f"{self._name} has been rebuilt into another checkpoint since it used {location}: use that"
            )
        lost = f"{self._name} has run before, and its checkpoint is not at {location}"
        if queries != [VALIDATION]:
            raise StateError(f"{lost}. Restore it, or give the App a new name to write everything again")
        if self._history.last() and not self._settings.rebuild:
            raise StateError(f"{lost}. Restore it, or set EMBERLOG_REBUILD=true to rebuild it without publishing again")

    def _validation(self, validation: Prepared, manifest: CheckpointManifest) -> QuerySpec:
        settings, (plan, column_validators) = self._settings, validation.planned
        broker = connection_options(settings.connection)
        config = WorkerConfig(plan, settings.connection, validation.schema_ids, manifest.buckets)
        options = broker | source_options(self._name, settings)
        return QuerySpec(
            query.output_stream(self._spark, config, column_validators, options, manifest.replay_until or 0), broker
        )
