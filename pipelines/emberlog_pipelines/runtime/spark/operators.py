"""Runs a shape's operators as `transformWithStateInPandas`, each over one bucket at a time."""

import gc
import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import types as sql
from pyspark.sql.streaming.stateful_processor import MapState, StatefulProcessor, StatefulProcessorHandle

from emberlog_common.errors import DefinitionError
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.spark_internals.jvm import quiet_state_server
from emberlog_pipelines.planning.plan import Plan
from emberlog_pipelines.planning.shape import Shape
from emberlog_pipelines.runtime.spark.buckets import labels
from emberlog_pipelines.runtime.spark.sink import output_parcel
from emberlog_pipelines.stages.chain import StageChain
from emberlog_pipelines.stages.inputs import Decoders
from emberlog_pipelines.stages.outputs import Encoders
from emberlog_pipelines.stages.placement import apply_transfers

PAGES = "pages"  # the name of an operator's one state variable
PARCELS = sql.StructType().add("bucket", "integer").add("parcel", "binary")
_OUTPUT = sql.StructType().add("parcel", "binary").add("usage", "string")


@dataclass(frozen=True)
class WorkerConfig:
    """What a worker needs to build the stages."""

    plan: Plan
    connection: Connection
    schema_ids: Mapping[str, int]
    shape: Shape


def through_operators(
    parcels: DataFrame, shape: Shape, config: bytes, initial_state: Callable[[int], DataFrame] | None = None
) -> DataFrame:
    """Returns the last operator's rows. `config` is a pickled `WorkerConfig`, which only a batch with input needs."""
    quiet_state_server(parcels.sparkSession)
    for index in range(len(shape.operators)):
        schema = _OUTPUT if index == len(shape.operators) - 1 else PARCELS
        initial = initial_state(index).groupBy("bucket") if initial_state else None
        grouped = parcels.groupBy("bucket")
        parcels = grouped.transformWithStateInPandas(_Operator(config, index), schema, "append", "none", initial)
    return parcels


@lru_cache(maxsize=8)
def _chain(pickled: bytes) -> StageChain:
    """Builds a query's stages for a worker's first task, and keeps them for its later ones."""
    try:
        config: WorkerConfig = pickle.loads(pickled)
    except (ImportError, AttributeError) as missing:
        raise DefinitionError(
            f"a worker can't load the validators ({missing}): send their code with --py-files"
        ) from None
    decoders = Decoders.of(config.plan.inputs, config.connection)
    enriched = config.plan.enrichment.format.encoder(config.connection) if config.plan.enrichment else None
    return StageChain(config.plan, decoders, Encoders(config.plan, config.schema_ids, enriched), config.shape)


class _MapStore:
    def __init__(self, pages: MapState) -> None:
        self._pages = pages

    def get(self, name: str, /) -> bytes | None:
        row = self._pages.getValue((name,))
        return None if row is None else bytes(row[0])

    def __setitem__(self, name: str, page: bytes, /) -> None:
        self._pages.updateValue((name,), (page,))


class _Operator(StatefulProcessor):
    """Holds its config pickled, since Spark also loads an operator on the driver, in a process without `--py-files`."""

    def __init__(self, config: bytes, index: int) -> None:
        self._config, self._index = config, index

    def init(self, handle: StatefulProcessorHandle) -> None:
        name, page = sql.StructType().add("name", sql.StringType()), sql.StructType().add("page", sql.BinaryType())
        self._store = _MapStore(handle.getMapState(PAGES, name, page))

    def handleInitialState(self, key: Any, initialState: Any, timerValues: Any) -> None:
        with _fewer_collections():
            apply_transfers(initialState["parcel"], self._store)

    def handleInputRows(self, key: Any, rows: Iterator[Any], timerValues: Any) -> Iterator[Any]:
        chain = _chain(self._config)
        label_of = labels(chain.shape.buckets)
        # A bucket's rows come in chunks and in any order, so a stage takes them all at once.
        bucket, packed = label_of.index(key[0]), (parcel for chunk in rows for parcel in chunk["parcel"])
        with _fewer_collections():
            if self._index == len(chain.shape.operators) - 1:
                return iter([pd.DataFrame(self._finish(chain, bucket, packed), columns=_OUTPUT.names)])
            passed = [(label_of[to], parcel) for to, parcel in chain.pass_on(self._index, bucket, packed, self._store)]
            return iter([pd.DataFrame(passed, columns=PARCELS.names)])

    def _finish(self, chain: StageChain, bucket: int, packed: Iterator[bytes]) -> list[tuple[bytes | None, str | None]]:
        rows, usage = list[tuple[bytes | None, str | None]](), []
        for output in chain.finish(bucket, packed, self._store):
            rows += [(output_parcel(*records), None) for records in chain.encoders.encode(output)]
            usage += output.usage
        return [*rows, (None, msgspec.json.encode(usage).decode())]


@contextmanager
def _fewer_collections() -> Iterator[None]:
    """A stage makes millions of objects that live to its end, and the collector would walk them again and again."""
    thresholds = gc.get_threshold()
    gc.set_threshold(1_000_000, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
