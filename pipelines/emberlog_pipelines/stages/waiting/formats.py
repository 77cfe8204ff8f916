"""The records of an App's topics of answers, of waiting records and of its agenda. Each is JSON with a version."""

from typing import Literal, Self

import msgspec

from emberlog_common.errors import StateError
from emberlog_pipelines.api.verdicts import Finding
from emberlog_pipelines.stages.case import WaitKind
from emberlog_pipelines.state.clock import RecordPosition

FORMAT_VERSION = 1


class _Versioned(msgspec.Struct, kw_only=True, gc=False):
    version: int = FORMAT_VERSION

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    @classmethod
    def decode(cls, stored: bytes) -> Self:
        """Raises ValueError for what no Emberlog wrote."""
        try:
            if (version := msgspec.json.decode(stored, type=_Versioned).version) != FORMAT_VERSION:
                raise StateError(f"a waiting record's data has format {version}, and this Emberlog reads 1: upgrade")
            return msgspec.json.decode(stored, type=cls)
        except msgspec.DecodeError as odd:
            raise ValueError(str(odd)) from None


class LoggedAnswer(_Versioned):
    """A tick has only `time`, by which everything that was logged had been committed. The key is the record's id."""

    kind: Literal["call", "decision", "tick"]
    origin: RecordPosition | None = None
    route: int | None = None
    findings: dict[str, Finding | None] = {}  # by check
    by: str | None = None
    why: str | None = None
    time: int | None = None


class ListedWait(msgspec.Struct, gc=False):
    check: str
    kind: WaitKind
    since: int
    until: int | None
    reason: str | None = None  # a hold's
    detail: str | None = None


class Listing(_Versioned):
    """What one record waits for. The key is its position, since an id may come again while it waits."""

    id: str
    origin: RecordPosition
    route: int
    waits: list[ListedWait]


class AgendaEntry(_Versioned):
    """Work for the driver: a bucket's alarm, which is its earliest deadline, or a check's first unanswered call."""

    bucket: int | None = None
    deadline: int | None = None
    check: str | None = None
    offset: int = 0

    @property
    def key(self) -> bytes:
        return (f"alarm/{self.bucket}" if self.check is None else f"calls/{self.check}").encode()
