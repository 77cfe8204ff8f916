"""Shares a round's messages out among buckets, and packs them: Spark's Python bridge charges by the row."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from emberlog_pipelines.api.records import field_as_text, to_objects
from emberlog_pipelines.planning.plan import InputTopic
from emberlog_pipelines.planning.shape import Stage
from emberlog_pipelines.stages.error_record import ErrorRecord
from emberlog_pipelines.stages.inputs import Decoders
from emberlog_pipelines.stages.messages import AdmittedRecord, InputRecord, Objection, Parcel, Round
from emberlog_pipelines.state.clock import PartitionTime

T = TypeVar("T")

# Each is a parcel's bucket and its bytes.
Packed = Iterator[tuple[int, bytes]]

_MESSAGES_PER_PARCEL = 5000
_PARCEL_DECODER = msgspec.msgpack.Decoder(Parcel)
_OBJECTION_DECODER = msgspec.json.Decoder(Objection)


def bucket_of(route: str, buckets: int) -> int:
    return zlib.crc32(route.encode()) % buckets


class Intake:
    """Makes the parcels for the admit stage, in one batch. `inputs` starts with the records' topic."""

    def __init__(self, inputs: Sequence[InputTopic], retries_topic: str, decoders: Decoders, buckets: int) -> None:
        self._sources = {source.topic: source for source in inputs} | {retries_topic: inputs[0]}
        self._records_topic, self._retries_topic = inputs[0].topic, retries_topic
        self._decoders, self._buckets = decoders, buckets
        self._times: dict[tuple[str, int], int] = {}

    def route(
        self, round: Round, inputs: list[InputRecord], *, with_rows: bool
    ) -> tuple[Packed, pa.RecordBatch | None]:
        """Returns the parcels of one partition's inputs, and for records also the rows that column validators need."""
        are_records = inputs[0].position.topic in (self._records_topic, self._retries_topic)
        records = self._decode(inputs) if with_rows and are_records else None
        buckets = self._buckets_of(inputs, records)
        rows = _record_rows(inputs, buckets, records) if records is not None and buckets else None
        return self._pack(round, inputs, buckets), rows

    def _decode(self, inputs: Sequence[InputRecord]) -> pa.StructArray:
        """Decodes records of one topic, and marks those that can't be read."""
        topic, values = inputs[0].position.topic, [each.value for each in inputs]
        if topic == self._retries_topic:
            values = [ErrorRecord.decode(value or b"").value for value in values]
        records, problems = self._decoders.decode(self._sources[topic].topic, values)
        for row in problems.is_valid().to_numpy(zero_copy_only=False).nonzero()[0]:
            inputs[row].unreadable = True
        return records

    def _buckets_of(self, inputs: Sequence[InputRecord], records: pa.StructArray | None) -> list[int] | None:
        """Returns the bucket of each of one topic's records, by its id. None sends all of them to every bucket."""
        source = self._sources.get(inputs[0].position.topic)
        if source is None or self._buckets == 1:
            return [0] * len(inputs)
        if source.id is None:
            return None
        ids = to_objects(field_as_text(self._decode(inputs) if records is None else records, source.id))
        return [bucket_of(id or "", self._buckets) for id in ids]

    def _pack(self, round: Round, inputs: list[InputRecord], buckets: list[int] | None) -> Packed:
        """Takes one partition's records. They must come in the order of their offsets, from call to call too."""
        topic, partition = inputs[0].position.topic, inputs[0].position.partition
        time = self._times.get((topic, partition), inputs[0].time)
        for each in inputs:
            if each.time < time:
                each.time = time
            time = each.time
        self._times[topic, partition] = time
        shares = [inputs] * self._buckets if buckets is None else _shares(inputs, buckets, self._buckets)
        for bucket, share in enumerate(shares):
            yield from _packed(bucket, Parcel(round, [PartitionTime(topic, partition, time)], share))


def _record_rows(inputs: Sequence[InputRecord], buckets: Sequence[int], records: pa.StructArray) -> pa.RecordBatch:
    """Returns one partition's records as the rows that column validators need, with what an `Objection` names."""
    first, count = inputs[0].position, len(inputs)
    columns = {
        "bucket": pa.array(buckets, pa.int32()),
        "parcel": pa.nulls(count, pa.binary()),
        "topic": pa.repeat(first.topic, count),
        "partition": pa.repeat(pa.scalar(first.partition, pa.int32()), count),
        "offset": pa.array([each.position.offset for each in inputs], pa.int64()),
        "record": records,
    }
    return pa.record_batch(columns)


def pack_for(stage: Stage, parcel: Parcel, own_bucket: int, buckets: int) -> Packed:
    """Sends on what an operator leaves to the next, which starts with `stage`. What has no key keeps its bucket."""
    if stage == Stage.JUDGE:
        records = [_for_lane(record, lane) for record in parcel.records for lane in range(len(record.lane_keys))]
        routes = [record.id if (key := record.lane_keys[record.lane or 0]) is None else key for record in records]
    else:
        records = [replace(each, key=None, value=b"") if each.lane else each for each in parcel.records]
        routes = [record.id if record.pool is None else record.pool for record in records]
    record_shares = _shares(records, [bucket_of(route, buckets) for route in routes], buckets)
    event_shares = _shares(parcel.events, [bucket_of(event.pool, buckets) for event in parcel.events], buckets)
    for bucket, (records, events) in enumerate(zip(record_shares, event_shares, strict=True)):
        share = parcel if bucket == own_bucket else Parcel(parcel.round)
        audited = [] if bucket else parcel.audited
        if records or events or audited or bucket == own_bucket:
            yield from _packed(bucket, replace(share, records=records, events=events, audited=audited))


def unpack(packed: Iterable[bytes]) -> list[Parcel]:
    """Returns one parcel for each round, in the rounds' order, with each objection put into its record."""
    rounds: dict[int, Parcel] = {}
    answers = {}
    for content in packed:
        if content.startswith(b"{"):  # MessagePack starts no map so
            objection = _OBJECTION_DECODER.decode(content)
            answers[objection.topic, objection.partition, objection.offset] = objection.answers
            continue
        parcel = _PARCEL_DECODER.decode(content)
        if (whole := rounds.setdefault(parcel.round.number, parcel)) is not parcel:
            whole.add(parcel)
    for parcel in rounds.values() if answers else ():
        for incoming in parcel.inputs:
            at = incoming.position
            incoming.column_answers = answers.get((at.topic, at.partition, at.offset), ())
    return [rounds[number] for number in sorted(rounds)]


def _for_lane(record: AdmittedRecord, lane: int) -> AdmittedRecord:
    """The first lane's copy carries the findings that are known already."""
    return replace(record, lane=lane, findings=[] if lane else record.findings)


def _shares(items: list[T], buckets: list[int], count: int) -> list[list[T]]:
    if count == 1:
        return [items]
    shares: list[list[T]] = [[] for _ in range(count)]
    for item, bucket in zip(items, buckets, strict=True):
        shares[bucket].append(item)
    return shares


def _packed(bucket: int, parcel: Parcel) -> Packed:
    """Cuts a parcel into several, so that no row grows with the batch."""
    lists = {name: getattr(parcel, name) for name in parcel.__struct_fields__[1:]}
    for start in range(0, max(map(len, lists.values())) or 1, _MESSAGES_PER_PARCEL):
        some = {name: items[start : start + _MESSAGES_PER_PARCEL] for name, items in lists.items()}
        yield bucket, msgspec.msgpack.encode(Parcel(parcel.round, **some))
