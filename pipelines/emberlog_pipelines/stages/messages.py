"""The messages that travel from one stage to the next, and the parcels that carry them."""

import zlib
from collections.abc import Iterable, Iterator

import msgspec

from emberlog_pipelines.api.verdicts import Finding
from emberlog_pipelines.state.clock import RecordPosition

# A column validator's (reason, detail), or None if it raised.
ColumnAnswer = tuple[str | None, str | None] | None


class Round(msgspec.Struct, array_like=True, frozen=True, gc=False, omit_defaults=True):
    """Says how the records of one micro-batch are to be run. Only a replay needs more than the defaults."""

    number: int = 0
    skipped: tuple[str, ...] = ()  # the checks that had not been added yet
    muted: bool = False  # it was published before, so it changes the state and writes nothing
    raised: tuple[str, ...] = ()  # the checks that raised for these records, whatever their code does now


class InputRecord(msgspec.Struct, gc=False):
    """A record as the source read it, with each column validator's answer."""

    round: Round
    position: RecordPosition
    key: bytes | None
    value: bytes | None
    column_reasons: list[ColumnAnswer] | None = None
    redriven: bool = False  # an event that `emberlog dlq redrive` sent again, so its id has been seen


class AdmittedRecord(msgspec.Struct, array_like=True, tag=0, gc=False):
    """A record's copy for one lane. A retried record is read at `position`, and was first read at `origin`."""

    round: Round
    position: RecordPosition
    origin: RecordPosition | None
    id: str
    key: bytes | None
    value: bytes
    lane: int
    lane_key: str | None
    pool: str | None
    skipped: tuple[str, ...]
    findings: list[Finding]


class FeedEvent(msgspec.Struct, array_like=True, tag=1, gc=False):
    """An event of a feed, on its way to its pool."""

    round: Round
    position: RecordPosition
    id: str
    key: bytes | None
    value: bytes
    pool: str
    origin: None = None


class LookupUpdate(msgspec.Struct, array_like=True, tag=2, gc=False):
    """A look-up topic's record. Each bucket keeps a copy, and one bucket sends the `onward` copy to the next stage."""

    round: Round
    position: RecordPosition
    key: str
    value: bytes | None
    onward: bool = False


class DeadLetter(msgspec.Struct, array_like=True, tag=3, gc=False):
    round: Round
    position: RecordPosition
    key: bytes | None
    value: bytes
    reason: str
    detail: str


class OutputRecord(msgspec.Struct, array_like=True, tag=4, gc=False):
    """A finished record that only needs to reach the sink."""

    round: Round
    topic: str
    key: bytes | None
    value: bytes


Message = AdmittedRecord | FeedEvent | LookupUpdate | DeadLetter | OutputRecord
# A message with the text whose hash selects its bucket in the next stage, or None for every bucket.
Routed = tuple[str | None, Message]

_MESSAGES_PER_PARCEL = 1000
_DECODER = msgspec.msgpack.Decoder(list[Message])


def bucket_of(route: str, buckets: int) -> int:
    return zlib.crc32(route.encode()) % buckets


def pack(routed: Iterable[Routed], buckets: int) -> Iterator[tuple[int, bytes]]:
    """Bundles messages into parcels by bucket, because Spark's Python bridge charges by the row."""
    by_bucket: list[list[Message]] = [[] for _ in range(buckets)]
    for route, message in routed:
        if route is None:
            for messages in by_bucket:
                messages.append(message)
        else:
            by_bucket[bucket_of(route, buckets)].append(message)
    for bucket, messages in enumerate(by_bucket):
        for start in range(0, len(messages), _MESSAGES_PER_PARCEL):
            yield bucket, msgspec.msgpack.encode(messages[start : start + _MESSAGES_PER_PARCEL])


def unpack(parcels: Iterable[bytes]) -> list[Message]:
    return [message for parcel in parcels for message in _DECODER.decode(parcel)]
