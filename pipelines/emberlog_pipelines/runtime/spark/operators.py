"""Each stage as a `transformWithStateInPandas` operator over one bucket."""

import gc
import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import count
from typing import Any

import msgspec
import pandas as pd
from pyspark.sql import types as sql
from pyspark.sql.streaming.stateful_processor import MapState, StatefulProcessor, StatefulProcessorHandle

from emberlog_common.errors import DefinitionError
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.spark_internals.tuning import shuffle_partition_of
from emberlog_pipelines.planning.plan import Plan
from emberlog_pipelines.runtime.spark.columns import parse_reasons
from emberlog_pipelines.stages.chain import Parcels, StageChain
from emberlog_pipelines.stages.inputs import Decoders
from emberlog_pipelines.stages.messages import InputRecord, Round
from emberlog_pipelines.stages.outputs import Encoders
from emberlog_pipelines.state.clock import RecordPosition
from emberlog_pipelines.state.store import Store

INPUT_COLUMNS = ("round", "topic", "partition", "offset", "micros", "key", "value", "redriven")
PARCELS = sql.StructType().add("bucket", "integer").add("parcel", "binary")
RECORDS = sql.StructType().add("topic", "string").add("key", "binary").add("value", "binary").add("reasons", "string")


@dataclass(frozen=True)
class WorkerConfig:
    """What a worker needs to build the stages."""

    plan: Plan
    connection: Connection
    schema_ids: Mapping[str, int]
    buckets: int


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
    return StageChain(config.plan, decoders, Encoders(config.plan, config.schema_ids), config.buckets)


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

    def __init__(self, config: bytes) -> None:
        self._config = config

    def init(self, handle: StatefulProcessorHandle) -> None:
        name, page = sql.StructType().add("name", sql.StringType()), sql.StructType().add("page", sql.BinaryType())
        self._store = _MapStore(handle.getMapState("pages", name, page))

    def handleInputRows(self, key: Any, rows: Iterator[Any], timerValues: Any) -> Iterator[Any]:
        # A bucket's rows come in chunks and in any order, so a stage takes them all at once.
        with _fewer_collections():
            return iter(self._process(_chain(self._config), rows, self._store))

    def _process(self, chain: StageChain, chunks: Iterator[pd.DataFrame], store: Store) -> list[pd.DataFrame]:
        raise NotImplementedError


class AdmitOperator(_Operator):
    def _process(self, chain: StageChain, chunks: Iterator[pd.DataFrame], store: Store) -> list[pd.DataFrame]:
        read_round, read_reasons = cache(msgspec.msgpack.Decoder(Round).decode), cache(parse_reasons)
        inputs = [
            InputRecord(
                read_round(round),
                RecordPosition(topic, index, offset, micros // 1000),
                key,
                value,
                read_reasons(why),
                again,
            )
            for chunk in chunks
            for round, topic, index, offset, micros, key, value, again, why in zip(
                *(chunk[name].tolist() for name in (*INPUT_COLUMNS, "reasons")), strict=True
            )
        ]
        return _as_rows(chain.admit(inputs, store), chain.buckets)


class JudgeOperator(_Operator):
    def _process(self, chain: StageChain, chunks: Iterator[pd.DataFrame], store: Store) -> list[pd.DataFrame]:
        return _as_rows(chain.judge(_parcels_in(chunks), store), chain.buckets)


class SettleOperator(_Operator):
    def _process(self, chain: StageChain, chunks: Iterator[pd.DataFrame], store: Store) -> list[pd.DataFrame]:
        return [
            pd.DataFrame({"topic": topic, "key": keys, "value": values, "reasons": reasons or ""})
            for output in chain.settle(_parcels_in(chunks), store)
            for topic, keys, values, reasons in chain.encoders.encode(output)
        ]


def _parcels_in(chunks: Iterator[pd.DataFrame]) -> Iterator[bytes]:
    return (parcel for chunk in chunks for parcel in chunk["parcel"])


def _as_rows(parcels: Parcels, buckets: int) -> list[pd.DataFrame]:
    rows = [(labels(buckets)[bucket], parcel) for bucket, parcel in parcels]
    return [pd.DataFrame(rows, columns=PARCELS.names)] if rows else []


@contextmanager
def _fewer_collections() -> Iterator[None]:
    """A stage makes millions of objects that live to its end, and the collector would walk them again and again."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@cache
def labels(buckets: int) -> tuple[int, ...]:
    """Returns the least key that Spark's hash sends to each bucket's own partition. Checkpoints store these keys."""
    found: dict[int, int] = {}
    for label in count():
        found.setdefault(shuffle_partition_of(label, buckets), label)
        if len(found) == buckets:
            break
    return tuple(found[bucket] for bucket in range(buckets))
