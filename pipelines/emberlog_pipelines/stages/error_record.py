"""A record whose status is ERROR, as it is stored in an App's topics of errors and retries."""

import msgspec

from emberlog_common.errors import StateError
from emberlog_pipelines.api.verdicts import Finding
from emberlog_pipelines.state.clock import RecordPosition

FORMAT_VERSION = 1


class ErrorRecord(msgspec.Struct):
    id: str
    origin: RecordPosition
    position: RecordPosition  # where it was read this time: the origin, or the topic of retries
    key: bytes | None
    value: bytes
    findings: list[Finding]

    def encode(self) -> bytes:
        return bytes([FORMAT_VERSION]) + msgspec.msgpack.encode(self)

    @classmethod
    def decode(cls, stored: bytes) -> "ErrorRecord":
        if stored[:1] != bytes([FORMAT_VERSION]):
            raise StateError(f"a record to retry is not in format {FORMAT_VERSION}: upgrade Emberlog")
        return msgspec.msgpack.decode(stored[1:], type=cls)
