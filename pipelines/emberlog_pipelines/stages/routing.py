"""Shares a round's messages out among buckets, and packs them: Spark's Python bridge charges by the row."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from emberlog_pipelines.api.keys import POSITION, key_column, position_id
from emberlog_pipelines.api.records import to_objects
from emberlog_pipelines.planning.plan import InputTopic, TopicNames, framed_topics
from emberlog_pipelines.planning.shape import Stage, hash_of
from emberlog_pipelines.stages.inputs import Decoders
from emberlog_pipelines.stages.lanes import lane_copies
from emberlog_pipelines.stages.messages import InputRecord, Objection, Parcel, Round
from emberlog_pipelines.stages.unfinished import UnfinishedRecord
from emberlog_pipelines.stages.waiting.matching import answers_in
from emberlog_pipelines.state.clock import PartitionTime

T = TypeVar("T")

# Each is a parcel's bucket and its bytes.
Packed = Iterator[tuple[int, bytes]]

_MESSAGES_PER_PARCEL = 5000
_EVERY_BUCKET = -1
_PARCEL_DECODER = msgspec.msgpack.Decoder(Parcel)
_OBJECTION_DECODER = msgspec.json.Decoder(Objection)


def bucket_of(key: str, buckets: int) -> int:
    return hash_of(key) % buckets


class Intake:
    """Makes the parcels for the admit stage, in one batch. `inputs` starts with the records' topic."""

    def __init__(self, inputs: Sequence[InputTopic], topics: TopicNames, decoders: Decoders, buckets: int) -> None:
        self._sources = {source.topic: source for source in inputs} | {topics.retries: inputs[0]}
        self._records_topic, self._retries_topic, self._answers_topic = inputs[0].topic, topics.retries, topics.answers
        self._decoders, self._buckets, self.framed = decoders, buckets, framed_topics(inputs)
        self._times: dict[tuple[str, int], int] = {}

    def open(self, round: Round) -> Packed:
        """Every bucket takes part in every round, since any may have answers that the round's horizon releases."""
        return (packed for bucket in range(self._buckets) for packed in _packed(bucket, Parcel(round)))

    def route(
        self, round: Round, inputs: list[InputRecord], *, with_rows: bool
    ) -> tuple[Packed, pa.RecordBatch | None]:
        """Returns the parcels of one partition's inputs, and for records also the rows that column validators need."""
        are_records = inputs[0].position.topic in (self._records_topic, self._retries_topic)
        records = self._decode(inputs) if with_rows and are_records else None
        buckets = self._buckets_of(inputs, records)
        rows = _record_rows(inputs, buckets, records) if records is not None else None
        return self._pack(round, inputs, buckets), rows

    def _decode(self, inputs: Sequence[InputRecord]) -> pa.StructArray:
        """Decodes records of one topic, and marks those that can't be read."""
        topic, values = inputs[0].position.topic, [each.value for each in inputs]
        if topic == self._retries_topic:
            values = [UnfinishedRecord.decode(value or b"").value for value in values]
        records, problems = self._decoders.decode(self._sources[topic].topic, values)
        for row in problems.is_valid().to_numpy(zero_copy_only=False).nonzero()[0]:
            inputs[row].unreadable = True
        return records

    def _buckets_of(self, inputs: Sequence[InputRecord], records: pa.StructArray | None) -> list[int]:
        """Returns the bucket of each of one topic's records: by its id, or for an answer by its route."""
        topic = inputs[0].position.topic
        if self._buckets > 1 and topic == self._answers_topic:
            return list(map(self._bucket_of_answer, inputs))
        if (source := self._sources.get(topic)) is None or self._buckets == 1:
            return [0] * len(inputs)
        if source.id is None:
            return [_EVERY_BUCKET] * len(inputs)
        if topic == self._retries_topic:
            ids = [UnfinishedRecord.decode(each.value or b"").id for each in inputs]
        elif source.id == POSITION:
            ids = [position_id(each.position) for each in inputs]
        else:
            ids = to_objects(key_column(self._decode(inputs) if records is None else records, source.id))
        return [bucket_of(id or "", self._buckets) for id in ids]

    def _bucket_of_answer(self, incoming: InputRecord) -> int:
        with suppress(ValueError, IndexError):  # the first bucket makes a dead letter of it
            route = answers_in(incoming)[0].route
            return _EVERY_BUCKET if route is None else route % self._buckets
        return 0

    def _pack(self, round: Round, inputs: list[InputRecord], buckets: list[int]) -> Packed:
        """Takes one partition's records. They must come in the order of their offsets, from call to call too."""
        topic, partition = inputs[0].position.topic, inputs[0].position.partition
        time = self._times.get((topic, partition), inputs[0].time)
        for each in inputs:
            if each.time < time:
                each.time = time
            time = each.time
        self._times[topic, partition] = time
        for bucket, share in enumerate(_shares(inputs, buckets, self._buckets)):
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
        records = lane_copies(parcel.records)
        keys = [record.id if (key := record.lane_keys[record.lane or 0]) is None else key for record in records]
    else:
        records = [replace(each, key=None, value=b"") if each.lane else each for each in parcel.records]
        keys = [record.id if record.pool is None else record.pool for record in records]
    record_shares = _shares(records, [bucket_of(key, buckets) for key in keys], buckets)
    event_shares = _shares(parcel.events, [bucket_of(event.pool, buckets) for event in parcel.events], buckets)
    # Each bucket has its own copy of a tick already.
    answer_buckets = [own_bucket if each.route is None else each.route % buckets for each in parcel.answers]
    shares = zip(record_shares, event_shares, _shares(parcel.answers, answer_buckets, buckets), strict=True)
    for bucket, (records, events, answers) in enumerate(shares):
        share = parcel if bucket == own_bucket else Parcel(parcel.round)
        audited = [] if bucket else parcel.audited
        if records or events or answers or audited or bucket == own_bucket:
            yield from _packed(bucket, replace(share, records=records, events=events, answers=answers, audited=audited))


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


def _shares(items: list[T], buckets: list[int], count: int) -> list[list[T]]:
    if count == 1:
        return [items]
    shares: list[list[T]] = [[] for _ in range(count)]
    for item, bucket in zip(items, buckets, strict=True):
        if bucket == _EVERY_BUCKET:
            for share in shares:
                share.append(item)
        else:
            shares[bucket].append(item)
    return shares


def _packed(bucket: int, parcel: Parcel) -> Packed:
    """Cuts a parcel into several, so that no row grows with the batch."""
    lists = {name: getattr(parcel, name) for name in parcel.__struct_fields__[1:]}
    for start in range(0, max(map(len, lists.values())) or 1, _MESSAGES_PER_PARCEL):
        some = {name: items[start : start + _MESSAGES_PER_PARCEL] for name, items in lists.items()}
        yield bucket, msgspec.msgpack.encode(Parcel(parcel.round, **some))
