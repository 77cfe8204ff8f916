"""One source for all that a validation reads, so that a feed or a look-up can be added without losing the checkpoint.

Each batch also carries a note of itself to the App's history. A new checkpoint first replays that history, muted; its
positions then have `replayed`, an offset in the history. A position's `behind` is that of its batch's `Round`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import msgspec
import pyarrow as pa
from pyspark.sql import types as sql
from pyspark.sql.datasource import DataSource, DataSourceStreamReader, InputPartition
from pyspark.sql.streaming.datasource import ReadLimit, ReadMaxRows

from emberlog_common.errors import StateError
from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_connectors.source.options import SourceOptions
from emberlog_connectors.source.progress import INITIAL, Progress
from emberlog_connectors.source.scan import scan
from emberlog_connectors.source.stream import OffsetJson, StreamPlanning
from emberlog_connectors.source.tasks import OffsetRange, ScanTask
from emberlog_pipelines import schemas
from emberlog_pipelines.planning.plan import InputTopic, TopicNames
from emberlog_pipelines.runtime.history import BatchNote, History, OwnTopic
from emberlog_pipelines.runtime.snapshot import avro_values
from emberlog_pipelines.runtime.spark.rows import SourceRows, source_schema
from emberlog_pipelines.stages.inputs import Decoders
from emberlog_pipelines.stages.messages import NOT_APPLIED, Round
from emberlog_pipelines.stages.routing import Intake
from emberlog_pipelines.stages.unfinished import UnfinishedRecord

RoundRanges = tuple[Round, list[OffsetRange]]
Raised = dict[TopicPartition, dict[int, tuple[str, ...]]]  # the checks that raised, by offset

_MAX_ROUNDS = 5000


class ReaderConfig(msgspec.Struct):
    """What the source must know of the plan. It travels as a Spark option, so it holds no credentials."""

    options: dict[str, str]  # these name the file that has the credentials
    inputs: tuple[InputTopic, ...]
    buckets: int
    with_record: bool
    timed_topics: tuple[str, ...]
    needs: dict[str, tuple[str, ...]]
    reserves: bool
    topics: TopicNames
    replay_until: int
    last_note: BatchNote | None

    @property
    def schema(self) -> sql.StructType:
        return source_schema(self.inputs[0] if self.with_record else None)


@dataclass
class ReadTask(InputPartition):
    rounds: list[RoundRanges]
    note: bytes | None = None  # of the first round
    raised: Raised = field(default_factory=dict)


class ValidationReader(StreamPlanning):
    def __init__(self, config: ReaderConfig) -> None:
        # A feed's `apply` may read a look-up, and a record may depend on both. A tick must follow the events before it.
        precedence = {config.topics.answers: 1} | {each.topic: 2 if each.id else 3 for each in config.inputs[1:]}
        super().__init__(SourceOptions.parse(config.options), precedence)
        self._config, self._connection = config, self._options.access.connection
        self._history = History(self._connection, config.topics.batches)

    def latestOffset(self, start: OffsetJson, limit: ReadLimit) -> OffsetJson:
        replayed, until = 0 if start == INITIAL else start.get("replayed"), self._config.replay_until
        if replayed is None or replayed >= until:
            position = super().latestOffset(start, limit)
            return position if position is start else {**position, **self._behind(Progress.from_json(position))}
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
            return [self._replay(start, self._history.notes(start.get("replayed", 0), end["replayed"]))]
        progress, last = Progress.from_json(end), self._config.last_note
        if last and last.progress == progress:  # published before a crash: the state must follow what was published
            return [self._replay(start, [(0, last)])]
        # A batch that was planned before a restart lacks the topics of validators that were added at the restart.
        known = progress.topic_ids.keys()
        skipped = tuple(name for name, topics in self._config.needs.items() if not known >= set(topics))
        round = Round(skipped=skipped, behind=tuple(map(tuple, end.get("behind", ()))))
        scans = self._tasks(start, end) or [ScanTask([])]
        tasks = [ReadTask([(round, self._wanted(each.ranges))]) for each in scans]
        checks = [name for name in self._config.needs if name not in round.skipped]
        tasks[0].note = msgspec.json.encode(BatchNote(progress.to_json(), checks, behind=round.behind))
        return tasks

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        if not isinstance(partition, ReadTask):
            return
        config = self._config
        decoders = Decoders.of(config.inputs, self._connection)
        intake = Intake(config.inputs, config.topics, decoders, config.buckets)
        rows = SourceRows(intake, config.schema, config.buckets)
        if partition.note:
            yield from rows.of_note(partition.rounds[0][0], config.topics.batches, partition.note)
        for round, ranges in partition.rounds:
            if partition.note or round.muted:  # one task of each round
                yield rows.opening(round)
            for read, columns in scan(ScanTask(ranges), self._options):
                yield from rows.of_records(round, read, columns, partition.raised.get(read, {}))

    def _behind(self, progress: Progress) -> OffsetJson:
        timed, ends = self._config.timed_topics, self._planner.available.offsets if self._planner.available else {}
        behind = [list(each) for each, end in ends.items() if each.topic in timed and progress.offsets[each] < end]
        return {"behind": sorted(behind)} if behind else {}

    def _replay(self, start: OffsetJson, notes: Iterable[tuple[int, BatchNote]]) -> ReadTask:
        """What raised in a published batch must be an error again, since its retry or redriven copy is what counts."""
        previous, rounds = Progress.from_json(start), []
        for number, note in notes:
            ranges = self._wanted(note.progress.ranges_since(previous))
            rounds.append((Round(number, self._added_since(note), True, note.behind), ranges))
            previous = note.progress
        return ReadTask(rounds, raised=self._raised if rounds else {})

    @cached_property
    def _raised(self) -> Raised:
        errors, found = OwnTopic(self._connection, self._config.topics.errors), Raised()
        for _, value in errors.values(0, errors.end()):
            record = UnfinishedRecord.decode(value)
            if record.case is None:  # otherwise notes have told of its errors
                at, checks = record.position, {each.check for each in record.findings if each.result == "ERROR"}
                by_offset = found.setdefault(TopicPartition(at.topic, at.partition), {})
                by_offset[at.offset] = tuple(checks.union(by_offset.get(at.offset, ())))
        if self._config.reserves:
            for letter in avro_values(self._connection, self._config.topics.dead_letters, schemas.DEAD_LETTER):
                if letter["reason"] == NOT_APPLIED:
                    partition = TopicPartition(letter["topic"], letter["partition"])
                    found.setdefault(partition, {})[letter["offset"]] = (NOT_APPLIED,)
        return found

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
