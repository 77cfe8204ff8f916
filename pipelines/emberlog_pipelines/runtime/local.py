"""Runs the stages in this process, with their state in memory: for tests and backtests."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from emberlog_common.errors import DefinitionError
from emberlog_pipelines.api.records import field_as_text
from emberlog_pipelines.planning.validation import Planned
from emberlog_pipelines.stages.chain import StageChain
from emberlog_pipelines.stages.inputs import Decoders
from emberlog_pipelines.stages.messages import InputRecord, bucket_of
from emberlog_pipelines.stages.outputs import Encoders, RoundOutput

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

Stores = defaultdict[tuple[str, int], dict[str, bytes]]


class LocalRun:
    """Runs a plan one batch at a time. Only column validators need `spark`."""

    def __init__(self, planned: Planned, decoders: Decoders, spark: SparkSession | None, buckets: int = 1) -> None:
        self._plan, self._column_validators = planned
        if self._column_validators and spark is None:
            raise DefinitionError(f"{type(self._column_validators[0]).__name__} is a Spark expression: pass spark=")
        self._decoders, self._spark = decoders, spark
        self.encoders = Encoders(self._plan, {output.topic: 0 for output in self._plan.outputs})
        self._chain = StageChain(self._plan, decoders, self.encoders, buckets)
        self.stores: Stores = defaultdict(dict)

    def batch(self, inputs: Sequence[InputRecord]) -> list[RoundOutput]:
        """A batch that raises changes no state."""
        self._add_column_reasons([each for each in inputs if each.position.topic == self._plan.source.topic])
        chain, stores = self._chain, defaultdict(dict, {name: dict(store) for name, store in self.stores.items()})
        routed: list[tuple[int, Any]] = [(self._bucket(incoming), incoming) for incoming in inputs]
        for name, stage in (("admit", chain.admit), ("judge", chain.judge)):
            routed = [parcel for bucket, share in _shares(routed) for parcel in stage(share, stores[name, bucket])]
        outputs = [each for bucket, share in _shares(routed) for each in chain.settle(share, stores["settle", bucket])]
        self.stores = stores
        return outputs

    def _bucket(self, incoming: InputRecord) -> int:
        source = next((each for each in self._plan.inputs if each.topic == incoming.position.topic), None)
        if self._chain.buckets == 1 or source is None or source.id is None:
            return 0
        (id,) = field_as_text(self._decoders.decode(source.topic, [incoming.value])[0], source.id).to_pylist()
        return bucket_of(id or "", self._chain.buckets)

    def _add_column_reasons(self, inputs: list[InputRecord]) -> None:
        if self._spark is None or not self._column_validators or not inputs:
            return
        import pyarrow as pa

        from emberlog_pipelines.runtime.spark.columns import parse_reasons, reasons_column

        records, _ = self._decoders.decode(self._plan.source.topic, [incoming.value for incoming in inputs])
        rows = self._spark.createDataFrame(pa.table({"record": records}))
        reasons = rows.select(reasons_column(rows, self._column_validators)).toArrow().column(0).to_pylist()
        for incoming, text in zip(inputs, reasons, strict=True):
            incoming.column_reasons = parse_reasons(text)


def _shares(routed: Iterable[tuple[int, Any]]) -> list[tuple[int, list[Any]]]:
    """Groups by bucket, each group backwards, so that nothing comes to rely on an order that Spark does not keep."""
    shares = defaultdict(list)
    for bucket, item in routed:
        shares[bucket].append(item)
    return [(bucket, share[::-1]) for bucket, share in sorted(shares.items())]
