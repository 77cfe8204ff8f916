"""What the log refuses. Each error carries the Kafka error code that a client gets for it."""

from collections.abc import Iterator
from contextlib import contextmanager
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


@contextmanager
def as_storage_error(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError.of(action, path, error) from error


class DamageError(StorageError):
    """A partition's files are not what was written. Trying again won't help."""


def remedy(folder: Path) -> str:
    return (
        "unless another replica has it, stop the broker and restore it from a copy, "
        f"or run `emberlog verify {folder.parent}`, which names all that is lost and the command that gives it up"
    )


class CorruptLogError(DamageError):
    """A segment holds something other than whole, ordered batches."""

    def __init__(self, path: Path, position: int, reason: str, offset: int | None = None) -> None:
        super().__init__(path, position, reason, offset)
        self.path, self.position, self.reason, self.offset = path, position, reason, offset

    def __str__(self) -> str:
        offset = "" if self.offset is None else f", offset {self.offset}"
        return f"{self.path} is damaged at byte {self.position}{offset} ({self.reason}); {remedy(self.path.parent)}"


class UnreadableError(DamageError):
    """A segment lies on a bad sector, or has gone or shrunk since it was opened. The cleaner does that too."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"cannot read {self.path} ({self.reason}); {remedy(self.path.parent)}"


class LostOffsetsError(DamageError):
    """No segment holds the offsets from `first` up to `end`, and neither retention nor compaction took them."""

    def __init__(self, folder: Path, first: int, end: int) -> None:
        super().__init__(folder, first, end)
        self.folder, self.first, self.end = folder, first, end

    def __str__(self) -> str:
        lost = f"offsets {self.first} to {self.end - 1}" if self.first < self.end else "whatever it held"
        cause = "a segment is missing or cut short" if self.folder.is_dir() else "the folder is missing"
        return f"{self.folder} has lost {lost} ({cause}); {remedy(self.folder)}"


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
