"""One source for all that a validation reads, so that a feed or a look-up can be added without losing the checkpoint.

Each batch also carries a note of itself to the App's history. A new checkpoint first replays that history, muted; its
positions then have `replayed`, an offset in the history.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import msgspec
import pyarrow as pa
from msgspec.structs import replace
from pyspark.sql import types as sql
from pyspark.sql.datasource import DataSource, DataSourceStreamReader, InputPartition
from pyspark.sql.streaming.datasource import ReadLimit, ReadMaxRows

from emberlog_common.errors import StateError
from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_common.kafka.client.config import pinned
from emberlog_connectors.options import Options
from emberlog_connectors.source.options import SourceOptions
from emberlog_connectors.source.progress import INITIAL, Progress
from emberlog_connectors.source.scan import scan
from emberlog_connectors.source.stream import Json, StreamPlanning
from emberlog_connectors.source.tasks import OffsetRange, Task
from emberlog_pipelines import schemas
from emberlog_pipelines.planning.plan import Topics
from emberlog_pipelines.runtime.history import History, Note, OwnTopic
from emberlog_pipelines.runtime.snapshot import avro_values
from emberlog_pipelines.runtime.spark.shape import RowShape
from emberlog_pipelines.stages.erred import Erred
from emberlog_pipelines.stages.settle import NOT_APPLIED
from emberlog_pipelines.stages.tickets import Round

Part = tuple[Round, list[OffsetRange]]

_MAX_ROUNDS = 5000


class Reading(msgspec.Struct):
    options: dict[str, str]
    shape: RowShape
    needs: dict[str, tuple[str, ...]]
    reserves: bool
    topics: Topics
    replay_until: int
    last_note: Note | None

    def __post_init__(self) -> None:
        """This travels as an option, so it holds bare addresses. The reader finds the credentials again."""
        self.shape = _readdressed(self.shape, str)


def _readdressed(shape: RowShape, change: Callable[[str], str]) -> RowShape:
    return replace(shape, registry_url=change(shape.registry_url), bootstrap_servers=change(shape.bootstrap_servers))


@dataclass
class Rounds(InputPartition):
    rounds: list[Part]
    note: bytes | None = None


class ValidationReader(StreamPlanning):
    def __init__(self, reading: Reading) -> None:
        super().__init__(SourceOptions.parse(reading.options), [each.topic for each in reading.shape.inputs[1:]])
        self._shape = _readdressed(reading.shape, partial(pinned, credentials=Options(reading.options).credentials))
        self._reading = reading
        self._history = History(self._shape.bootstrap_servers, reading.topics.batches)

    def latestOffset(self, start: Json, limit: ReadLimit) -> Json:
        replayed, until = 0 if start == INITIAL else start.get("replayed"), self._reading.replay_until
        if replayed is None or replayed >= until:
            return super().latestOffset(start, limit)
        position, records = start, 0
        for count, (offset, note) in enumerate(self._history.notes(replayed, until), 1):
            records += sum(each.size for each in note.progress.ranges_since(Progress.from_json(position)))
            position = note.position
            if count == _MAX_ROUNDS or (isinstance(limit, ReadMaxRows) and records >= limit.max_rows):
                return {**position, "replayed": offset + 1}
        return {**position, "replayed": until}

    def partitions(self, start: Json, end: Json) -> list[Rounds]:
        if start == end:
            return []
        if "replayed" in end:
            return [Rounds(list(self._replay(start, end)))]
        progress, last = Progress.from_json(end), self._reading.last_note
        if last and last.progress == progress:  # published before a crash: the state must follow what was published
            ranges = progress.ranges_since(Progress.from_json(start))
            return [Rounds(list(self._as_published(0, last, ranges)))]
        # A batch that was planned before a restart lacks the topics of validators that were added at the restart.
        known = progress.topic_ids.keys()
        skipped = tuple(name for name, topics in self._reading.needs.items() if not known >= set(topics))
        tasks = [Rounds([(Round(skipped=skipped), self._wanted(task.ranges))]) for task in self._tasks(start, end)]
        tasks = tasks or [Rounds([])]
        checks = [name for name in self._reading.needs if name not in skipped]
        tasks[0].note = msgspec.json.encode(Note(progress.to_json(), checks))
        return tasks

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        if isinstance(partition, Rounds):
            shape = self._shape
            if partition.note:
                yield shape.note(self._reading.topics.batches, partition.note)
            for round, ranges in partition.rounds:
                for topic_partition, columns in scan(Task(ranges), self._options):
                    yield shape.rows(round, topic_partition, columns)

    def _replay(self, start: Json, end: Json) -> Iterator[Part]:
        previous = Progress.from_json(start)
        for offset, note in self._history.notes(start.get("replayed", 0), end["replayed"]):
            yield from self._as_published(offset, note, note.progress.ranges_since(previous))
            previous = note.progress

    def _as_published(self, number: int, note: Note, ranges: list[OffsetRange]) -> Iterator[Part]:
        """A record or event that erred must err again: its retry, or its redriven copy, is the one that counts."""
        round, rest = Round(number, self._added_since(note), muted=True), []
        for whole in self._wanted(ranges):
            erred, start = self._erred.get(whole.partition, []), whole.start
            for offset, checks in erred[bisect_left(erred, (start,)) : bisect_left(erred, (whole.end,))]:
                yield replace(round, erred=checks), [whole._replace(start=offset, end=offset + 1)]
                rest.append(whole._replace(start=start, end=offset))
                start = offset + 1
            rest.append(whole._replace(start=start))
        yield round, rest

    @cached_property
    def _erred(self) -> dict[TopicPartition, list[tuple[int, tuple[str, ...]]]]:
        errors = OwnTopic(self._shape.bootstrap_servers, self._reading.topics.errors)
        found: dict[TopicPartition, list[tuple[int, tuple[str, ...]]]] = {}
        for _, value in errors.values(0, errors.end()):
            erred = Erred.decode(value)
            at, checks = erred.position, tuple({each.check for each in erred.findings if each.result == "ERROR"})
            found.setdefault(TopicPartition(at.topic, at.partition), []).append((at.offset, checks))
        shape, dead_letters = self._shape, self._reading.topics.dead_letters
        if self._reading.reserves:
            for letter in avro_values(shape.bootstrap_servers, shape.registry_url, dead_letters, schemas.DEAD_LETTER):
                if letter["reason"] == NOT_APPLIED:
                    partition = TopicPartition(letter["topic"], letter["partition"])
                    found.setdefault(partition, []).append((letter["offset"], (NOT_APPLIED,)))
        return {partition: sorted(set(offsets)) for partition, offsets in found.items()}

    def _added_since(self, note: Note) -> tuple[str, ...]:
        removed = [name for name in note.checks if name not in self._reading.needs]
        if removed and self._reading.reserves:
            raise StateError(
                f"a published batch must be replayed, and what it reserved depends on the validator {removed[0]}: "
                "put that back until the job has caught up"
            )
        return tuple(name for name in self._reading.needs if name not in note.checks)

    def _wanted(self, ranges: list[OffsetRange]) -> list[OffsetRange]:
        return [each for each in ranges if each.size and self._options.subscription.covers(each.partition.topic)]


class ValidationSource(DataSource):
    @classmethod
    def name(cls) -> str:
        return "emberlog_validation"

    def streamReader(self, schema: sql.StructType) -> DataSourceStreamReader:
        return ValidationReader(msgspec.json.decode(self.options["reading"], type=Reading))
