"""Kafka's error codes, and the exceptions of the wire protocol."""

from typing import TYPE_CHECKING

from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.protocol.layout import import_kio

if TYPE_CHECKING:
    from kio.schema.errors import ErrorCode
else:
    ErrorCode = import_kio("errors").ErrorCode

__all__ = ["ErrorCode", "MalformedMessageError", "ProtocolError"]


class MalformedMessageError(EmberlogError):
    """The bytes are not the message they claim to be."""


class ProtocolError(EmberlogError):
    """A refusal that travels to the client as an error code."""

    def __init__(self, code: ErrorCode, message: str | None = None) -> None:
        super().__init__(message or code.name.replace("_", " "))
        self.code = code
