"""An App's note of each batch that it published, written in that batch's own commit.

With the notes, a rebuild or a backtest cuts the input where the job cut it, and so comes to the same verdicts.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import msgspec

from emberlog_common.errors import StateError
from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_common.kafka.client.reading import LATEST
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.source.opening import open_logs
from emberlog_connectors.source.options import SourceOptions
from emberlog_connectors.source.progress import Progress
from emberlog_connectors.source.rows import binary
from emberlog_connectors.source.scan import scan
from emberlog_connectors.source.tasks import OffsetRange, ScanTask

FORMAT_VERSION = 1

_LARGEST_WINDOW = 4096


class BatchNote(msgspec.Struct):
    position: dict[str, Any]  # the source's offsets at the batch's end
    checks: list[str]
    version: int = FORMAT_VERSION
    behind: tuple[tuple[str, int], ...] = ()  # as in its `Round`

    @property
    def progress(self) -> Progress:
        return Progress.from_json(self.position)


class OwnTopic:
    """Reads one of an App's own topics, which have a single partition."""

    def __init__(self, connection: Connection, topic: str) -> None:
        self._partition = TopicPartition(topic, 0)
        self._options = SourceOptions.subscribing(connection, [topic])

    def end(self) -> int:
        """Returns the offset after the last committed record, or 0 if the topic does not exist."""
        with closing(open_logs(self._options.access)) as logs:
            return (
                logs.offsets({self._partition: LATEST})[self._partition] if logs.topics([self._partition.topic]) else 0
            )

    def values(self, start: int, end: int) -> Iterator[tuple[int, bytes]]:
        for _, columns in scan(ScanTask([OffsetRange(self._partition, None, start, end)]), self._options):
            offsets: Sequence[int] = memoryview(columns.offsets).cast("B").cast("q")
            yield from zip(offsets, binary(columns.values, columns.row_count).to_pylist(), strict=False)


class History(OwnTopic):
    def notes(self, start: int, end: int) -> Iterator[tuple[int, BatchNote]]:
        for offset, value in self.values(start, end):
            note = msgspec.json.decode(value, type=BatchNote)
            if note.version != FORMAT_VERSION:
                raise StateError(
                    f"{self._partition.topic} has format {note.version}, and this Emberlog reads 1: upgrade"
                )
            yield offset, note

    def newest_first(self) -> Iterator[tuple[int, BatchNote]]:
        end, window = self.end(), 16
        while end > 0:
            start = max(end - window, 0)
            yield from reversed(list(self.notes(start, end)))
            end, window = start, min(window * 4, _LARGEST_WINDOW)

    def last(self) -> BatchNote | None:
        return next((note for _, note in self.newest_first()), None)

    def replay_end(self) -> int:
        """Returns the offset up to which a checkpoint must replay, which is 0 if nothing has been published."""
        return self.end() if self.last() else 0
