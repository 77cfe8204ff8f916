"""The log's settings, with Kafka's names and defaults."""

from dataclasses import dataclass

NEVER = 2**63 - 1
_AS_THE_WHOLE = -2
_MINUTE, _DAY = 60_000, 86_400_000


@dataclass(frozen=True, slots=True)
class LogConfig:
    """One topic's settings. A negative retention is unlimited."""

    segment_bytes: int = 2**30
    segment_ms: int = 7 * _DAY
    segment_jitter_ms: int = 0
    segment_index_bytes: int = 10 * 2**20
    index_interval_bytes: int = 4096
    retention_ms: int = 7 * _DAY
    retention_bytes: int = -1
    remote_storage_enable: bool = False
    local_retention_ms: int = _AS_THE_WHOLE
    local_retention_bytes: int = _AS_THE_WHOLE
    cleanup_policy: str = "delete"
    delete_retention_ms: int = _DAY
    min_compaction_lag_ms: int = 0
    max_compaction_lag_ms: int = NEVER
    min_cleanable_dirty_ratio: float = 0.5
    flush_messages: int = NEVER
    flush_ms: int = NEVER
    file_delete_delay_ms: int = _MINUTE
    message_timestamp_type: str = "CreateTime"

    @property
    def compact(self) -> bool:
        return "compact" in self.cleanup_policy

    @property
    def delete(self) -> bool:
        return "delete" in self.cleanup_policy

    @property
    def disk_retention_ms(self) -> int:
        return self._on_disk(self.local_retention_ms, self.retention_ms)

    @property
    def disk_retention_bytes(self) -> int:
        return self._on_disk(self.local_retention_bytes, self.retention_bytes)

    def _on_disk(self, local: int, whole: int) -> int:
        if self.remote_storage_enable and local != _AS_THE_WHOLE:
            return local
        return whole if self.delete else -1

    @property
    def max_segment_age_ms(self) -> int:
        """The cleaner leaves the active segment alone, so the compaction lag limits its age too."""
        return min(self.segment_ms, self.max_compaction_lag_ms) if self.compact else self.segment_ms


@dataclass(frozen=True, slots=True)
class DirectoryConfig:
    retention_check_interval_ms: int = 5 * _MINUTE
    checkpoint_interval_ms: int = _MINUTE
    cleaner_enable: bool = True
    cleaner_backoff_ms: int = 15_000
    cleaner_dedupe_buffer_size: int = 128 * 2**20
    producer_id_expiration_ms: int = _DAY
    producer_id_expiration_check_interval_ms: int = 10 * _MINUTE
    max_open_files: int | None = None
    """By default a third of the process's descriptor limit."""
