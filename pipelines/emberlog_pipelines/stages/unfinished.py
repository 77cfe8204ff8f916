"""A record that is not finished, as it is stored: while it waits, and in the topics of errors, retries and calls."""

import msgspec

from emberlog_common.errors import StateError
from emberlog_pipelines.api.verdicts import Finding
from emberlog_pipelines.stages.case import Case
from emberlog_pipelines.stages.messages import AdmittedRecord
from emberlog_pipelines.state.clock import RecordPosition

FORMAT_VERSION = 1


class UnfinishedRecord(msgspec.Struct, omit_defaults=True, gc=False):
    id: str
    origin: RecordPosition
    position: RecordPosition  # where it was read this time: the origin, or the topic of retries
    key: bytes | None
    value: bytes
    findings: list[Finding]
    case: Case | None = None
    # A record with a case may get its status long after a check raised. A note tells a replay at once, and is no work.
    is_note: bool = False

    @classmethod
    def of(cls, record: AdmittedRecord, findings: list[Finding]) -> "UnfinishedRecord":
        return cls(record.id, record.first_read, record.position, record.key, record.value, findings, record.case)

    def encode(self) -> bytes:
        return bytes([FORMAT_VERSION]) + msgspec.msgpack.encode(self)

    @classmethod
    def decode(cls, stored: bytes) -> "UnfinishedRecord":
        if stored[:1] != bytes([FORMAT_VERSION]):
            raise StateError(f"a stored record is not in format {FORMAT_VERSION}: upgrade Emberlog")
        return msgspec.msgpack.decode(stored[1:], type=cls)
