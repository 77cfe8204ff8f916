"""What the two metadata stores share."""

from dataclasses import dataclass
from typing import TypeVar

import msgspec

from emberlog_broker.metadata.topics import Topic
from emberlog_broker.security.access import NO_ACCESS, AccessControl
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

T = TypeVar("T")

CLUSTER_FILE = "metadata/cluster.json"  # in a data directory that has joined a cluster
ALL_BROKERS = ""  # the scope of dynamic settings for the whole cluster; any other scope is a node id


class StoreError(ProtocolError):
    def __init__(self, message: str) -> None:
        super().__init__(ErrorCode.kafka_storage_error, message)


class DamagedFileError(StoreError):
    """What was stored is not what was written."""


@dataclass(frozen=True)
class StoredMetadata:
    topics: list[Topic]
    deleted_topics: list[Topic]  # deleted, but their logs may still be there
    broker_configs: dict[str, dict[str, str]]  # by scope
    access: AccessControl = NO_ACCESS


class _Versioned(msgspec.Struct):
    version: int


def decode_versioned(data: bytes, layout: type[T], where: str) -> T:
    try:
        if (version := msgspec.json.decode(data, type=_Versioned).version) != 1:
            raise StoreError(f"{where} has format version {version}, and this Emberlog reads version 1: upgrade it")
        return msgspec.json.decode(data, type=layout)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DamagedFileError(f"{where} is damaged: {error}; restore it from a copy") from None
