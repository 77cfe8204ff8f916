"""What the log refuses. Each error carries the Kafka error code that a client gets for it."""

from pathlib import Path

from emberlog_common.errors import EmberlogError


class LogError(EmberlogError):
    error_code: int


class StorageError(LogError):
    """The disk refused an operation."""

    error_code = 56  # KAFKA_STORAGE_ERROR

    @classmethod
    def of(cls, action: str, path: Path | str, cause: OSError) -> "StorageError":
        return cls(f"cannot {action} {path}: {cause.strerror or cause}")


class CorruptLogError(StorageError):
    """A segment holds something other than whole, ordered batches."""

    def __init__(self, path: Path, position: int, reason: str) -> None:
        super().__init__(path, position, reason)
        self.path, self.position, self.reason = path, position, reason

    def __str__(self) -> str:
        return (
            f"{self.path} is damaged at byte {self.position} ({self.reason}); restore it from a copy, "
            f"or give up the rest of that file by truncating it to {self.position} bytes"
        )


class DataDirectoryError(StorageError):
    """The directory is locked, or is not one that this version may use."""


class OffsetOutOfRangeError(LogError):
    error_code = 1  # OFFSET_OUT_OF_RANGE


class MalformedAppendError(LogError):
    error_code = 2  # CORRUPT_MESSAGE


class BatchTooLargeError(LogError):
    error_code = 18  # RECORD_LIST_TOO_LARGE


class OutOfOrderSequenceError(LogError):
    error_code = 45  # OUT_OF_ORDER_SEQUENCE_NUMBER


class ProducerFencedError(LogError):
    error_code = 47  # INVALID_PRODUCER_EPOCH


class InvalidTransactionStateError(LogError):
    error_code = 48  # INVALID_TXN_STATE


class CoordinatorFencedError(LogError):
    error_code = 52  # TRANSACTION_COORDINATOR_FENCED
