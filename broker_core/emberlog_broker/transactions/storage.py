"""The records of __transaction_state. A key and a value each start with an int16 version.

A transaction is Kafka's TransactionLogKey and TransactionLogValue, with tagged fields of our own from 10000 up.
"""

import struct
from collections.abc import Iterable

from emberlog_broker.metadata.topics import TopicPartition
from emberlog_broker.transactions.machines.state import (
    Changes,
    Entry,
    EntryKey,
    EntryKind,
    ProducerEpoch,
    SinkState,
    Transaction,
    TransactionState,
)
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.protocol.codec import Codec
from emberlog_common.kafka.protocol.errors import MalformedMessageError
from emberlog_common.kafka.protocol.layout import Field
from emberlog_common.kafka.records.compression import Buffer
from emberlog_common.kafka.records.record import Record, build_batch, iter_records

TOPIC = "__transaction_state"

_VERSION = struct.Struct(">h")
_NAME_KEY = Codec((Field("name", "string"),), flexible=False)
_ATTEMPT_KEY = Codec((Field("name", "string"), Field("producer_id", "int64")), flexible=False)

_TRANSACTION_FIELDS = (
    Field("producer_id", "int64"),
    Field("producer_epoch", "int16"),
    Field("timeout_ms", "int32"),
    Field("state", "int8"),
    Field("topics", (Field("name", "string"), Field("partitions", "int32", array=True)), array=True, nullable=True),
    Field("updated_ms", "int64"),
    Field("started_ms", "int64"),
)
_TRANSACTION_TAGS = (
    Field("previous_producer_id", "int64", default=-1, tag=0),
    Field("next_producer_id", "int64", default=-1, tag=1),
    Field("previous_producer_epoch", "int16", default=-1, tag=10000),
    Field("batch_id", "int64", default=-1, tag=10001),
)
_TRANSACTION_VERSION = 1
_TRANSACTION = Codec(_TRANSACTION_FIELDS + _TRANSACTION_TAGS, flexible=True)

_SINK_VERSION = 0
_SINK = Codec(
    (
        Field("one_off", "bool"),
        Field("updated_ms", "int64"),
        Field("last_batch_id", "int64"),
        Field("run_id", "string", nullable=True),
        Field("ended_runs", "string", array=True),
    ),
    flexible=True,
)


class UnreadableStateError(EmberlogError):
    """Skipping the record could undo a commit, so the coordinator does not start."""


def encode_changes(changes: Changes, now_ms: int) -> bytearray:
    return build_batch(
        Record(timestamp=now_ms, key=_encode_key(key), value=None if entry is None else _encode_entry(entry))
        for key, entry in changes.items()
    )


def decode_changes(batches: Buffer) -> Changes:
    """Returns each key's last word in these batches."""
    latest = {record.key: record for record in iter_records(batches)}
    changes: Changes = {}
    for record in latest.values():
        try:
            if key := _decode_key(record.key or b""):
                changes[key] = None if record.value is None else _decode_entry(key, record.value)
        except (MalformedMessageError, struct.error, ValueError) as error:
            raise UnreadableStateError(f"cannot read offset {record.offset} of {TOPIC}: {error}") from None
    return changes


def by_topic(partitions: Iterable[TopicPartition]) -> dict[str, list[int]]:
    topics: dict[str, list[int]] = {}
    for topic, index in sorted(partitions):
        topics.setdefault(topic, []).append(index)
    return topics


def _encode_key(key: EntryKey) -> bytes:
    if key.kind is EntryKind.ATTEMPT:
        return _VERSION.pack(key.kind) + _ATTEMPT_KEY.encode({"name": key.name, "producer_id": key.producer_id})
    return _VERSION.pack(key.kind) + _NAME_KEY.encode({"name": key.name})


def _decode_key(data: bytes) -> EntryKey | None:
    (version,) = _VERSION.unpack_from(data)
    if version == EntryKind.ATTEMPT:
        fields = _ATTEMPT_KEY.decode(data, _VERSION.size)
        return EntryKey(EntryKind.ATTEMPT, fields.name, fields.producer_id)
    if version in (EntryKind.TRANSACTION, EntryKind.SINK):
        return EntryKey(EntryKind(version), _NAME_KEY.decode(data, _VERSION.size).name)
    return None  # a newer version's kind of record, which it must keep safe to skip


def _encode_entry(entry: Entry) -> bytes:
    if isinstance(entry, SinkState):
        return _VERSION.pack(_SINK_VERSION) + _SINK.encode({name: getattr(entry, name) for name, *_ in _SINK.fields})
    previous = entry.previous or ProducerEpoch(-1, -1)
    topics = [{"name": name, "partitions": indexes} for name, indexes in by_topic(entry.partitions).items()]
    fields = {
        "producer_id": entry.producer.id,
        "producer_epoch": entry.producer.epoch,
        "timeout_ms": entry.timeout_ms,
        "state": entry.state,
        "topics": None if entry.state is TransactionState.EMPTY else topics,
        "updated_ms": entry.updated_ms,
        "started_ms": entry.started_ms,
        "previous_producer_id": previous.id,
        "previous_producer_epoch": previous.epoch,
        "next_producer_id": -1 if entry.next_producer_id is None else entry.next_producer_id,
        "batch_id": -1 if entry.batch_id is None else entry.batch_id,
    }
    return _VERSION.pack(_TRANSACTION_VERSION) + _TRANSACTION.encode(fields)


def _decode_entry(key: EntryKey, data: bytes) -> Entry:
    (version,) = _VERSION.unpack_from(data)
    if version != (_SINK_VERSION if key.kind is EntryKind.SINK else _TRANSACTION_VERSION):
        raise ValueError(f"its value has version {version}, which this release does not know")
    if key.kind is EntryKind.SINK:
        sink = _SINK.decode(data, _VERSION.size)
        return SinkState(
            key.name, sink.one_off, sink.updated_ms, sink.last_batch_id, sink.run_id, tuple(sink.ended_runs)
        )
    fields = _TRANSACTION.decode(data, _VERSION.size)
    previous = ProducerEpoch(fields.previous_producer_id, fields.previous_producer_epoch)
    return Transaction(
        name=key.name,
        producer=ProducerEpoch(fields.producer_id, fields.producer_epoch),
        timeout_ms=fields.timeout_ms,
        updated_ms=fields.updated_ms,
        state=TransactionState(fields.state),
        partitions=frozenset((topic.name, index) for topic in fields.topics or () for index in topic.partitions),
        started_ms=fields.started_ms,
        previous=previous if previous.epoch >= 0 else None,
        next_producer_id=fields.next_producer_id if fields.next_producer_id >= 0 else None,
        batch_id=fields.batch_id if key.kind is EntryKind.ATTEMPT else None,
        fsync=key.kind is EntryKind.ATTEMPT,  # its commit may have asked for it
    )
