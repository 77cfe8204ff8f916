"""Refusals, each with the error code that Confluent's REST API gives it."""

from enum import IntEnum

from emberlog_common.errors import EmberlogError


class Code(IntEnum):
    """The first three digits are the HTTP status."""

    BAD_REQUEST = 400
    NO_SUCH_ROUTE = 404
    INCOMPATIBLE_SCHEMA = 409
    REQUEST_TOO_LARGE = 413
    UNSUPPORTED_MEDIA_TYPE = 415
    INVALID_REQUEST = 422
    SUBJECT_NOT_FOUND = 40401
    VERSION_NOT_FOUND = 40402
    SCHEMA_NOT_FOUND = 40403
    SUBJECT_SOFT_DELETED = 40404
    SUBJECT_NOT_SOFT_DELETED = 40405
    VERSION_SOFT_DELETED = 40406
    VERSION_NOT_SOFT_DELETED = 40407
    SUBJECT_LEVEL_NOT_SET = 40408
    SUBJECT_MODE_NOT_SET = 40409
    INVALID_SCHEMA = 42201
    INVALID_VERSION = 42202
    INVALID_LEVEL = 42203
    INVALID_MODE = 42204
    NOT_PERMITTED = 42205
    REFERENCE_EXISTS = 42206
    INVALID_SUBJECT = 42208
    SCHEMA_TOO_LARGE = 42209
    STORE_FAILED = 50001


class RegistryError(EmberlogError):
    def __init__(self, message: str, code: int = Code.BAD_REQUEST) -> None:
        super().__init__(message)
        self.code = code

    @property
    def http_status(self) -> int:
        return self.code // 100 if self.code >= 10_000 else int(self.code)


class NotFoundError(RegistryError):
    """The registry has read its whole log, and the subject, version or id is not in it."""


class InvalidSchemaError(RegistryError):
    def __init__(self, message: str, code: int = Code.INVALID_SCHEMA) -> None:
        super().__init__(message, code)


class RegistryUnavailableError(RegistryError):
    """The registry or its broker gave no answer, so the same call may yet succeed."""

    def __init__(self, message: str, code: int = Code.STORE_FAILED) -> None:
        super().__init__(message, code)
