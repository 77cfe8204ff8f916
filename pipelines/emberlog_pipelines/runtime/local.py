"""Runs the stages in this process, with their state in memory: for tests and backtests."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count
from typing import TYPE_CHECKING

import pyarrow as pa
from msgspec.structs import replace

from emberlog_common.errors import DefinitionError
from emberlog_connectors.formats.codecs import plain_encoder
from emberlog_pipelines.planning.shape import shape_of
from emberlog_pipelines.planning.validation import Planned
from emberlog_pipelines.stages.chain import StageChain
from emberlog_pipelines.stages.inputs import Decoders
from emberlog_pipelines.stages.messages import InputRecord, Round
from emberlog_pipelines.stages.outputs import Encoders, RoundOutput
from emberlog_pipelines.stages.placement import Place
from emberlog_pipelines.stages.routing import Intake, Packed
from emberlog_pipelines.stages.unfinished import UnfinishedRecord
from emberlog_pipelines.stages.waiting.formats import AgendaEntry, LoggedAnswer
from emberlog_pipelines.state.clock import RecordPosition

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

Stores = defaultdict[Place, dict[str, bytes]]

_FIRST_OWN_OFFSET = 2**62  # after any that a backtest reads from the real topics


class LocalRun:
    """Runs a plan one batch at a time. Only column validators need `spark`."""

    def __init__(self, planned: Planned, decoders: Decoders, spark: SparkSession | None, buckets: int = 1) -> None:
        self.plan, self._column_validators = planned
        if self._column_validators and spark is None:
            raise DefinitionError(f"{type(self._column_validators[0]).__name__} is a Spark expression: pass spark=")
        self._decoders, self._spark = decoders, spark
        enrichment = self.plan.enrichment  # nothing is published, so no key is made for a personal field
        enriched = plain_encoder(replace(enrichment.format, schema_id=0)) if enrichment else None
        encoders = Encoders(self.plan, {output.topic: 0 for output in self.plan.outputs}, enriched)
        self.chain = StageChain(self.plan, decoders, encoders, shape_of(self.plan, buckets))
        self.stores: Stores = defaultdict(dict)
        self._alarms: dict[bytes, int | None] = {}
        self._offsets = count(_FIRST_OWN_OFFSET)

    def batch_and_circles(self, rounds: Sequence[tuple[Round, Iterable[InputRecord]]]) -> list[RoundOutput]:
        """Runs a batch, and then those of its records that circle, as a job's next batches would."""
        outputs = latest = self.batch(rounds)
        while circling := [UnfinishedRecord.decode(each) for each in written_to(self.plan.topics.retries, latest)]:
            circling.sort(key=lambda each: (each.case and each.case.time, each.origin))
            inputs = [
                self.own(self.plan.topics.retries, each.encode(), each.case.time) for each in circling if each.case
            ]
            latest = self.batch([(rounds[-1][0], inputs)])
            outputs = outputs + latest
        return outputs

    def own(self, topic: str, value: bytes, time: int) -> InputRecord:
        """Returns a record that a job would have written to one of its own topics."""
        return InputRecord(RecordPosition(topic, 0, next(self._offsets), time), time, None, value)

    def tick(self, time: int) -> list[InputRecord]:
        """Returns a tick if a deadline is before `time`."""
        if all(deadline is None or deadline >= time for deadline in self._alarms.values()):
            return []
        tick = self.own(self.plan.topics.answers, LoggedAnswer(kind="tick", time=time).encode(), time)
        return [replace(tick, time=time - 1)]  # the log's time has only reached the last deadline that it passes

    def batch(self, rounds: Iterable[tuple[Round, Iterable[InputRecord]]]) -> list[RoundOutput]:
        """A batch that raises changes no state."""
        chain, stores = self.chain, defaultdict(dict, {place: dict(store) for place, store in self.stores.items()})
        shares, last = by_bucket(self._parcels(rounds)), len(chain.shape.operators) - 1
        for operator in range(last):
            passed = [
                chain.pass_on(operator, bucket, share, stores[Place(operator, bucket)]) for bucket, share in shares
            ]
            shares = by_bucket(parcel for parcels in passed for parcel in parcels)
        outputs = [
            each for bucket, share in shares for each in chain.finish(bucket, share, stores[Place(last, bucket)])
        ]
        self.stores = stores
        for alarm in map(AgendaEntry.decode, written_to(self.plan.topics.agenda, outputs)):
            self._alarms[alarm.key] = alarm.deadline
        return outputs

    def _parcels(self, rounds: Iterable[tuple[Round, Iterable[InputRecord]]]) -> Packed:
        intake = Intake(self.plan.inputs, self.plan.topics, self._decoders, self.chain.shape.buckets)
        rows = []
        for round, inputs in rounds:
            yield from intake.open(round)
            for some in _by_partition(inputs):
                parcels, record_rows = intake.route(round, some, with_rows=bool(self._column_validators))
                yield from parcels
                if record_rows is not None:
                    rows.append(record_rows)
        if self._spark and rows:
            from emberlog_pipelines.runtime.spark.columns import parcels_and_objections

            frame = self._spark.createDataFrame(pa.Table.from_batches(rows))
            objections = parcels_and_objections(frame, self._column_validators)
            yield from ((bucket, bytes(objection)) for bucket, objection in objections.collect())


def written_to(topic: str, outputs: Iterable[RoundOutput]) -> list[bytes]:
    return [each.value for output in outputs for each in output.ready if each.topic == topic and each.value]


def by_bucket(parcels: Iterable[tuple[int, bytes]]) -> list[tuple[int, list[bytes]]]:
    """Each group comes backwards, so that nothing comes to rely on an order that Spark does not keep."""
    shares = defaultdict(list)
    for bucket, parcel in parcels:
        shares[bucket].append(parcel)
    return [(bucket, share[::-1]) for bucket, share in sorted(shares.items())]


def _by_partition(inputs: Iterable[InputRecord]) -> Iterable[list[InputRecord]]:
    partitions = defaultdict(list)
    for incoming in inputs:
        partitions[incoming.position.topic, incoming.position.partition].append(incoming)
    return partitions.values()
