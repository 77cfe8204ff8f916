"""What can be wrong with a batch. Each error carries the Kafka error code that a producer gets for it."""

from collections.abc import Sequence

from emberlog_common.errors import EmberlogError

MAX_LISTED_RECORDS = 10_000  # a small compressed batch can hold millions of bad ones


class RecordError(EmberlogError):
    error_code: int
    records: Sequence[tuple[int, str]] = ()
    """The index and the fault of each record to blame. It is empty when the batch as a whole is at fault."""


class CorruptBatchError(RecordError):
    """The bytes are damaged: a wrong checksum, a cut batch, or data that does not decompress."""

    error_code = 2  # CORRUPT_MESSAGE


class InvalidRecordError(RecordError):
    """The bytes arrived as they were sent, but break a rule of the format or of the topic."""

    error_code = 87  # INVALID_RECORD


class InvalidTimestampError(RecordError):
    error_code = 32  # INVALID_TIMESTAMP


class RecordTooLargeError(RecordError):
    error_code = 10  # MESSAGE_TOO_LARGE


class MirroredTopicError(RecordError):
    error_code = 44  # POLICY_VIOLATION


class UnsupportedCompressionError(RecordError):
    error_code = 76  # UNSUPPORTED_COMPRESSION_TYPE
