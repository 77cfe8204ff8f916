"""Builds a single broker's data directory from a backup. It runs alone, or grows into a new cluster."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from emberlog.backup.files import (
    BackupError,
    BackupManifest,
    SavedPartition,
    SavedTopic,
    filling,
    log_file,
    read_file,
    read_manifest,
    reporting_os_errors,
    sync_folders,
    write_file,
)
from emberlog_broker.log.config import LogConfig
from emberlog_broker.log.directory.data_directory import DataDirectory
from emberlog_broker.log.errors import LogError
from emberlog_broker.log.partition.log import Log
from emberlog_broker.metadata.embedded_store import EmbeddedStore
from emberlog_broker.metadata.store import ALL_BROKERS
from emberlog_broker.metadata.topics import PartitionState, Topic, check_topic_name
from emberlog_broker.security.access import NO_ACCESS
from emberlog_broker.server.running import serving
from emberlog_common.kafka.records.batch import iter_headers
from emberlog_common.kafka.records.errors import RecordError

# The broker's own settings decide what to delete, and those are not known here.
_KEEP_EVERYTHING = {"log.retention.ms": "-1", "log.cleaner.enable": "false"}
_ADMIT_NOBODY = {"listeners": "PLAINTEXT://127.0.0.1:0", "authorizer.class.name": "StandardAuthorizer"}


def restore(folder: Path, data_dir: Path, node_id: int, report: Callable[[int, int], object]) -> BackupManifest:
    """`report` is told how many bytes are restored, and of how many."""
    with reporting_os_errors("restore"):
        manifest = read_manifest(folder)
        reader = _Reader(folder, manifest, report)
        with filling(data_dir):
            with DataDirectory(data_dir, node_id=node_id) as directory:
                for topic in manifest.topics:
                    _restore_topic(directory, topic, reader)
                for name in manifest.files:
                    if name.startswith("checkpoints/"):
                        write_file(data_dir / name, reader.chunks(name))
                sync_folders(data_dir / "checkpoints")
                asyncio.run(_store_metadata(data_dir, manifest, node_id))
            asyncio.run(_end_transactions(data_dir, node_id))
            if manifest.access.acls:  # last, since they could let somebody into the broker above
                asyncio.run(EmbeddedStore(data_dir).save_access(NO_ACCESS.with_acls(manifest.access.acls)))
    return manifest


class _Reader:
    def __init__(self, folder: Path, manifest: BackupManifest, report: Callable[[int, int], object]) -> None:
        self.folder, self._files, self._report = folder, manifest.files, report
        self._done, self._total = 0, sum(file.size for file in manifest.files.values())

    def chunks(self, name: str) -> Iterator[bytes]:
        if name not in self._files:
            raise BackupError(f"the manifest of {self.folder} is damaged: it does not list {name}")
        for chunk in read_file(self.folder / name, self._files[name]):
            yield chunk
            self._done += len(chunk)
            self._report(self._done, self._total)


def _restore_topic(directory: DataDirectory, topic: SavedTopic, reader: _Reader) -> None:
    check_topic_name(topic.name)
    config = LogConfig()
    if (size := topic.configs.get("segment.bytes", "")).isdecimal():
        config = replace(config, segment_bytes=int(size))
    for index, saved in enumerate(topic.partitions):
        name = log_file(topic.name, index)
        try:
            _fill(directory.open_log(topic.name, index, topic.topic_id, config), saved, reader.chunks(name))
        except (RecordError, LogError) as error:
            raise BackupError(f"{reader.folder / name} is damaged, or can't be restored: {error}") from None


def _fill(log: Log, saved: SavedPartition, chunks: Iterable[bytes]) -> None:
    pending, started = bytearray(), False
    for chunk in chunks:
        pending += chunk
        if headers := list(iter_headers(pending)):
            if not started and (first := min(headers[0][1].base_offset, saved.start_offset)):
                log.restart_at(first)
            started, length = True, headers[-1][0] + headers[-1][1].size
            log.append_replicated(pending[:length])
            log.advance_high_watermark(log.log_end_offset)
            pending = pending[length:]
    if not started and saved.end_offset:
        log.restart_at(saved.end_offset)
    log.advance_log_start_offset(saved.start_offset)


async def _store_metadata(data_dir: Path, manifest: BackupManifest, node_id: int) -> None:
    store, here = EmbeddedStore(data_dir), (node_id,)
    await store.load()
    for topic in manifest.topics:
        # Epochs go on rising: partitions refuse the markers of a coordinator whose epoch has fallen.
        states = tuple(PartitionState(node_id, saved.leader_epoch + 1, here, here) for saved in topic.partitions)
        await store.save_topic(Topic(topic.name, topic.topic_id, states, topic.configs))
    await store.save_broker_configs({ALL_BROKERS: manifest.broker_configs})
    await store.reserve_producer_ids(manifest.next_producer_id)


async def _end_transactions(data_dir: Path, node_id: int) -> None:
    """Runs the broker for a moment, which also shows that the directory starts."""
    settings = {"log.dirs": str(data_dir), "node.id": str(node_id)}
    async with serving(settings | _ADMIT_NOBODY | _KEEP_EVERYTHING) as running:
        await running.broker.transactions.start_over()
