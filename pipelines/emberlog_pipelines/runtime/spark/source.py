"""One source for all that a validation reads, so that a feed or a look-up can be added without losing the checkpoint.

Each batch also carries a note of itself to the App's history. A new checkpoint first replays that history, muted; its
positions then have `replayed`, an offset in the history.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import msgspec
import pyarrow as pa
from msgspec.structs import replace
from pyspark.sql import types as sql
from pyspark.sql.datasource import DataSource, DataSourceStreamReader, InputPartition
from pyspark.sql.streaming.datasource import ReadLimit, ReadMaxRows

from emberlog_common.errors import StateError
from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.source.options import SourceOptions
from emberlog_connectors.source.progress import INITIAL, Progress
from emberlog_connectors.source.scan import scan
from emberlog_connectors.source.stream import OffsetJson, StreamPlanning
from emberlog_connectors.source.tasks import OffsetRange, ScanTask
from emberlog_pipelines import schemas
from emberlog_pipelines.planning.plan import InputTopic, TopicNames
from emberlog_pipelines.runtime.history import BatchNote, History, OwnTopic
from emberlog_pipelines.runtime.snapshot import avro_values
from emberlog_pipelines.runtime.spark.rows import SourceRows
from emberlog_pipelines.stages.error_record import ErrorRecord
from emberlog_pipelines.stages.messages import Round
from emberlog_pipelines.stages.settle import NOT_APPLIED

RoundRanges = tuple[Round, list[OffsetRange]]

_MAX_ROUNDS = 5000


class ReaderConfig(msgspec.Struct):
    """What the source must know of the plan. It travels as a Spark option, so it holds no credentials."""

    options: dict[str, str]  # these name the file that has the credentials
    inputs: tuple[InputTopic, ...]
    with_record: bool
    needs: dict[str, tuple[str, ...]]
    reserves: bool
    topics: TopicNames
    replay_until: int
    last_note: BatchNote | None

    def rows(self, connection: Connection) -> SourceRows:
        return SourceRows(self.inputs, self.topics.retries, self.with_record, connection)


@dataclass
class ReadTask(InputPartition):
    rounds: list[RoundRanges]
    note: bytes | None = None


class ValidationReader(StreamPlanning):
    def __init__(self, config: ReaderConfig) -> None:
        super().__init__(SourceOptions.parse(config.options), [each.topic for each in config.inputs[1:]])
        self._rows = config.rows(self._options.access.connection)
        self._config = config
        self._history = History(self._rows.connection, config.topics.batches)

    def latestOffset(self, start: OffsetJson, limit: ReadLimit) -> OffsetJson:
        replayed, until = 0 if start == INITIAL else start.get("replayed"), self._config.replay_until
        if replayed is None or replayed >= until:
            return super().latestOffset(start, limit)
        position, records = start, 0
        for count, (offset, note) in enumerate(self._history.notes(replayed, until), 1):
            records += sum(each.size for each in note.progress.ranges_since(Progress.from_json(position)))
            position = note.position
            if count == _MAX_ROUNDS or (isinstance(limit, ReadMaxRows) and records >= limit.max_rows):
                return {**position, "replayed": offset + 1}
        return {**position, "replayed": until}

    def partitions(self, start: OffsetJson, end: OffsetJson) -> list[ReadTask]:
        if start == end:
            return []
        if "replayed" in end:
            return [ReadTask(list(self._replay(start, end)))]
        progress, last = Progress.from_json(end), self._config.last_note
        if last and last.progress == progress:  # published before a crash: the state must follow what was published
            ranges = progress.ranges_since(Progress.from_json(start))
            return [ReadTask(list(self._as_published(0, last, ranges)))]
        # A batch that was planned before a restart lacks the topics of validators that were added at the restart.
        known = progress.topic_ids.keys()
        skipped = tuple(name for name, topics in self._config.needs.items() if not known >= set(topics))
        tasks = [ReadTask([(Round(skipped=skipped), self._wanted(task.ranges))]) for task in self._tasks(start, end)]
        tasks = tasks or [ReadTask([])]
        checks = [name for name in self._config.needs if name not in skipped]
        tasks[0].note = msgspec.json.encode(BatchNote(progress.to_json(), checks))
        return tasks

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        if isinstance(partition, ReadTask):
            rows = self._rows
            if partition.note:
                yield rows.of_note(self._config.topics.batches, partition.note)
            for round, ranges in partition.rounds:
                for topic_partition, columns in scan(ScanTask(ranges), self._options):
                    yield rows.of_records(round, topic_partition, columns)

    def _replay(self, start: OffsetJson, end: OffsetJson) -> Iterator[RoundRanges]:
        previous = Progress.from_json(start)
        for offset, note in self._history.notes(start.get("replayed", 0), end["replayed"]):
            yield from self._as_published(offset, note, note.progress.ranges_since(previous))
            previous = note.progress

    def _as_published(self, number: int, note: BatchNote, ranges: list[OffsetRange]) -> Iterator[RoundRanges]:
        """Replays a batch. What raised then must be an error again, since its retry or redriven copy is what counts."""
        round, rest = Round(number, self._added_since(note), muted=True), []
        for whole in self._wanted(ranges):
            raised, start = self._raised.get(whole.partition, []), whole.start
            for offset, checks in raised[bisect_left(raised, (start,)) : bisect_left(raised, (whole.end,))]:
                yield replace(round, raised=checks), [whole._replace(start=offset, end=offset + 1)]
                rest.append(whole._replace(start=start, end=offset))
                start = offset + 1
            rest.append(whole._replace(start=start))
        yield round, rest

    @cached_property
    def _raised(self) -> dict[TopicPartition, list[tuple[int, tuple[str, ...]]]]:
        errors = OwnTopic(self._rows.connection, self._config.topics.errors)
        found: dict[TopicPartition, list[tuple[int, tuple[str, ...]]]] = {}
        for _, value in errors.values(0, errors.end()):
            record = ErrorRecord.decode(value)
            at, checks = record.position, tuple({each.check for each in record.findings if each.result == "ERROR"})
            found.setdefault(TopicPartition(at.topic, at.partition), []).append((at.offset, checks))
        rows, dead_letters = self._rows, self._config.topics.dead_letters
        if self._config.reserves:
            for letter in avro_values(rows.connection, dead_letters, schemas.DEAD_LETTER):
                if letter["reason"] == NOT_APPLIED:
                    partition = TopicPartition(letter["topic"], letter["partition"])
                    found.setdefault(partition, []).append((letter["offset"], (NOT_APPLIED,)))
        return {partition: sorted(set(offsets)) for partition, offsets in found.items()}

    def _added_since(self, note: BatchNote) -> tuple[str, ...]:
        """Returns the checks that the noted batch did not have, which its replay must skip."""
        removed = [name for name in note.checks if name not in self._config.needs]
        if removed and self._config.reserves:
            raise StateError(
                f"a published batch must be replayed, and what it reserved depends on the validator {removed[0]}: "
                "put that back until the job has caught up"
            )
        return tuple(name for name in self._config.needs if name not in note.checks)

    def _wanted(self, ranges: list[OffsetRange]) -> list[OffsetRange]:
        return [each for each in ranges if each.size and self._options.subscription.covers(each.partition.topic)]


class ValidationSource(DataSource):
    @classmethod
    def name(cls) -> str:
        return "emberlog_validation"

    def streamReader(self, schema: sql.StructType) -> DataSourceStreamReader:
        return ValidationReader(msgspec.json.decode(self.options["config"], type=ReaderConfig))
