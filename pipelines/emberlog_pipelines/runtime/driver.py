"""Takes charge of an App's checkpoint and output, and hands over its queries ready to start."""

import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from threading import Event

from pyspark.sql import SparkSession
from pyspark.sql.streaming.query import StreamingQuery

from emberlog_common import logs
from emberlog_common.errors import StateError
from emberlog_common.kafka.topics import ensure_topics
from emberlog_connectors.credentials import connection_options
from emberlog_connectors.dropped_data import DroppedData
from emberlog_connectors.source import loss
from emberlog_connectors.spark.running import Supervised, supervise
from emberlog_connectors.spark.settings import MANY_CORES, is_local
from emberlog_pipelines.api.validators import Check
from emberlog_pipelines.planning.changes import carry_over, signature_of
from emberlog_pipelines.planning.plan import Plan, own_topic
from emberlog_pipelines.planning.settings import MAX_BUCKETS, AppSettings
from emberlog_pipelines.planning.shape import shape_of
from emberlog_pipelines.runtime.attending import Attendant
from emberlog_pipelines.runtime.history import History
from emberlog_pipelines.runtime.ownership import Ownership
from emberlog_pipelines.runtime.preparing import Prepared
from emberlog_pipelines.runtime.reshaping import Reshaping
from emberlog_pipelines.runtime.spark import query, starting
from emberlog_pipelines.runtime.spark.checkpoint import VALIDATION, AppCheckpoint, CheckpointManifest
from emberlog_pipelines.runtime.spark.operators import WorkerConfig
from emberlog_pipelines.runtime.spark.sink import COPIES_OPTION, ValidationSink
from emberlog_pipelines.runtime.spark.starting import QuerySpec
from emberlog_pipelines.runtime.written_topics import warn_of_replaced, written_by


def source_options(name: str, settings: AppSettings) -> dict[str, str]:
    return {
        "startingOffsets": "earliest",
        "maxOffsetsPerTrigger": str(settings.max_offsets_per_trigger),
        "directReads": str(settings.direct_reads),
        "kafka.group.id": name,
        **loss.job_options(),
    }


class Driver:
    def __init__(self, spark: SparkSession, name: str, checkpoint: str, settings: AppSettings, stop: Event) -> None:
        self._spark, self._name, self._settings, self._stop = spark, name, settings, stop
        self._checkpoint = AppCheckpoint(spark, checkpoint)
        self.ownership = Ownership(name, settings.connection, settings.guarantee)
        self._history = History(settings.connection, own_topic(name, "batches"))
        self.is_finishing = False  # the validation then reads no new records, and only goes on with those that wait
        self._dropped = DroppedData((), settings.connection)

    def take_charge(
        self, validation: Prepared | None, streams: dict[str, QuerySpec], once: bool
    ) -> dict[str, Callable[[], StreamingQuery]]:
        """Returns a starter for each query. Every check comes before the claim, which stops a running driver."""
        default = self._default_buckets() if validation else self._cores()
        manifest = self._checkpoint.read() or CheckpointManifest(self._settings.buckets or default)
        buckets, queries = self._settings.buckets or manifest.buckets, [*([VALIDATION] if validation else []), *streams]
        if validation is None and buckets != manifest.buckets:
            raise StateError(f"the checkpoint has {manifest.buckets} buckets, and only a validation's state can move")
        if validation:
            shape, signature = shape_of(validation.planned.plan, buckets), signature_of(validation.planned.plan)
            if manifest.validation is None:  # there is no state to move
                manifest.buckets, manifest.operators = shape.buckets, shape.operators
            manifest.validation = carry_over(manifest.validation or signature, signature)
            query.check_columns(self._spark, validation.planned)
        claim = partial(self._claim, manifest, queries)
        claim()
        written = {each.options["topic"] for each in streams.values()}
        self._watch(manifest, written | written_by(validation.planned.plan) if validation else written)
        readers = [reader for each in streams.values() for reader in each.readers]
        readers += [(each.topic, each.format) for each in validation.planned.plan.inputs] if validation else []
        self._dropped = DroppedData(readers, self._settings.connection)
        if validation:
            reshaping = Reshaping(self._spark, self._name, self._checkpoint, self._history, self._check_move)
            reshaping.reshape(manifest, shape, claim)

        def start(label: str, name: str) -> StreamingQuery:
            sink_options = self.ownership.open_sink(name)
            if validation and name == VALIDATION:
                # Built anew for each start: a failed query may have published a batch that it has not recorded.
                rows, partitions = self._validation(validation, manifest), manifest.buckets
            else:
                rows, partitions = streams[name], self._settings.buckets or self._cores()
            rows = replace(rows, options={**rows.options, **sink_options})
            return starting.start(rows, label, self._checkpoint.folder_for(manifest, name), partitions, once)

        labels = ({self._name: VALIDATION} if validation else {}) | {f"{self._name}/{name}": name for name in streams}
        return {label: partial(start, label, name) for label, name in labels.items()}

    def check(self) -> None:
        """Raises if the App must stop, and warns of newer schemas. It is called every second while the App runs."""
        self.ownership.check()
        for warning in self._dropped.warnings():
            logs.say(warning, logging.WARNING, prefix="warning: ")

    def run_validation(self, plan: Plan, validators: Sequence[Check], queries: list[Supervised], once: bool) -> None:
        """Runs the queries, of which the first is the validation's, and attends to the records that wait."""
        with Attendant(plan, validators, self._settings.connection).attending() as attendant:

            def check() -> None:
                self.check()
                attendant.check()

            supervise(queries, self._stop, check)
            self.is_finishing = once
            while once and not self._stop.is_set() and attendant.finish(self._stop):
                supervise([queries[0].anew()], self._stop, check)

    def _watch(self, manifest: CheckpointManifest, topics: set[str]) -> None:
        ids = self.ownership.watch(topics)
        if ids != manifest.topic_ids:
            warn_of_replaced(self._name, manifest.topic_ids, ids)
            manifest.topic_ids = ids
            self._checkpoint.write(manifest)

    def _check_move(self) -> None:
        self.ownership.check()
        if self._stop.is_set():
            raise StateError(f"{self._name} was stopped while it moved its state, and will go on at its next start")

    def _cores(self) -> int:
        return min(max(self._spark.sparkContext.defaultParallelism, 2), MAX_BUCKETS)

    def _default_buckets(self) -> int:
        """One bucket needs one operator, which gains a small machine more than its other cores could."""
        is_small = is_local(self._spark.sparkContext.master or "") and self._cores() < MANY_CORES
        return 1 if is_small else self._cores()

    def _claim(self, manifest: CheckpointManifest, queries: list[str]) -> None:
        ensure_topics(self._settings.connection, {own_topic(self._name, "drivers"): {}}, partitions=1)
        owner = self.ownership.owner()
        if owner not in (None, manifest.id):
            if not (manifest.moving_from and manifest.moving_from.id == owner):
                self._check_takeover(manifest, queries)
            self.ownership.retire(owner, VALIDATION)
        self._checkpoint.write(manifest)
        self.ownership.claim(manifest.id, replaces=owner)
        if manifest.replay_until is None:
            manifest.replay_until = self._history.replay_end()
            self._checkpoint.write(manifest)

    def _check_takeover(self, manifest: CheckpointManifest, queries: list[str]) -> None:
        location = self._checkpoint.location
        if manifest.replay_until is not None:
            raise StateError(
                f"{self._name} has been rebuilt into another checkpoint, or moved its state, since {location} "
                "was written: use the newer checkpoint"
            )
        lost = f"{self._name} has run before, and its checkpoint is not at {location}"
        if queries != [VALIDATION]:
            raise StateError(f"{lost}. Restore it, or give the App a new name to write everything again")
        if self._history.last() and not self._settings.rebuild:
            raise StateError(f"{lost}. Restore it, or set EMBERLOG_REBUILD=true to rebuild it without publishing again")

    def _validation(self, validation: Prepared, manifest: CheckpointManifest) -> QuerySpec:
        settings, (plan, column_validators) = self._settings, validation.planned
        broker = connection_options(settings.connection)
        config = WorkerConfig(plan, settings.connection, validation.schema_ids, manifest.shape)
        inputs = [each for each in plan.inputs if not (self.is_finishing and each is plan.source)]
        topics = [*(each.topic for each in inputs), plan.topics.retries, plan.topics.answers]
        options = broker | source_options(self._name, settings) | {"subscribe": ",".join(topics)}
        rows = query.output_stream(self._spark, config, column_validators, options, manifest.replay_until or 0)
        rows = query.observing_usage(rows) if settings.metrics_listener else rows
        copies = json.dumps(dict.fromkeys(plan.copies if plan.source.format.frame_size else (), plan.source.topic))
        return QuerySpec(rows, {**broker, COPIES_OPTION: copies}, format=ValidationSink.name())
