"""A batch write to a data directory that no broker is using. Tasks stage files; the driver appends them all or none."""

import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from pyspark.sql.datasource import DataSourceArrowWriter, WriterCommitMessage

from emberlog_broker.bulk import StagedFile, append_files
from emberlog_broker.log.directory.offline import OfflineDirectory
from emberlog_common.files import make_directory, open_private
from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_common.kafka.records.compression import Buffer
from emberlog_connectors.sink.options import SinkOptions
from emberlog_connectors.sink.rows import RowSplitter
from emberlog_connectors.sink.task import ProducerIdentity, TaskWriter
from emberlog_connectors.sink.writers import Messages, task_context


@dataclass
class Staged(WriterCommitMessage):
    files: list[StagedFile]


class _Staging:
    def __init__(self, data_directory: Path, folder: Path) -> None:
        with closing(OfflineDirectory(data_directory)) as directory:
            self._topics = directory.topics()
        self._folder = folder
        self.files: dict[TopicPartition, Path] = {}

    def partition_count(self, topic: str) -> int:
        return len(self._topics[topic].partitions) if topic in self._topics else 1

    def producer_for(self, partitions: Iterable[TopicPartition]) -> ProducerIdentity:
        make_directory(self._folder)
        return ProducerIdentity()

    def send(self, batches: Mapping[TopicPartition, Buffer]) -> list[str]:
        for partition, batch in batches.items():
            with open_private(self.files.setdefault(partition, self._folder / str(len(self.files))), "ab") as file:
                file.write(batch)
        return []


class DirectoryWriter(DataSourceArrowWriter):
    def __init__(self, splitter: RowSplitter, options: SinkOptions, path: Path) -> None:
        self._splitter, self._options, self._path = splitter, options, path.absolute()
        self._staging = self._path / "staging" / uuid.uuid4().hex
        append_files(self._path, [])  # creates the directory, or refuses it before the job has done any work

    def write(self, iterator: Iterator[pa.RecordBatch]) -> Staged:
        task = task_context()
        staging = _Staging(self._path, self._staging / str(task.taskAttemptId()))
        TaskWriter(self._splitter, self._options, staging, task.partitionId()).write(iterator)
        return Staged([StagedFile(*partition, path) for partition, path in staging.files.items()])

    def commit(self, messages: Messages) -> None:
        try:
            append_files(self._path, [file for each in messages if isinstance(each, Staged) for file in each.files])
        finally:
            self.abort(messages)

    def abort(self, messages: Messages) -> None:
        shutil.rmtree(self._staging, ignore_errors=True)
        with suppress(OSError):
            self._staging.parent.rmdir()
