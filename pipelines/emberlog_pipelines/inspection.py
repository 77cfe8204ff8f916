"""Reads one key's state from an App's checkpoint, for `emberlog state`. The job may be running."""

import tempfile
from collections.abc import Sequence
from typing import Any

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from emberlog_common.errors import DefinitionError, StateError
from emberlog_connectors.spark.failures import root_cause
from emberlog_connectors.spark.session import session
from emberlog_connectors.spark_internals.jvm import JvmError
from emberlog_pipelines.planning.shape import Stage
from emberlog_pipelines.runtime.spark.checkpoint import AppCheckpoint
from emberlog_pipelines.runtime.spark.pages import committed_pages
from emberlog_pipelines.stages.placement import place_of
from emberlog_pipelines.state.clock import CLOCK_PAGE
from emberlog_pipelines.state.reading import no_such_state, plain_pool, plain_value
from emberlog_pipelines.state.store import BufferedStore, keyed_map, pool_map


class _CommittedStore:
    """One bucket's pages, of which Spark hands over only those that are asked for."""

    def __init__(self, pages: DataFrame) -> None:
        self._pages = pages

    def get(self, name: str, /) -> bytes | None:
        rows = self._pages.where(F.col("name") == name).collect()
        return bytes(rows[0].page) if rows else None

    def __setitem__(self, name: str, page: bytes, /) -> None:
        raise StateError("a committed batch's state can't be changed")


def read_state(location: str, validator: str, key: str, entries: Sequence[str]) -> Any:
    """Returns the state in JSON's types, as the last committed batch left it. `entries` are for a pool's tables."""
    with tempfile.TemporaryDirectory(prefix="emberlog-state-") as folder:
        spark = session("emberlog state", log=f"{folder}/spark.log")
        try:
            return _read(spark, location, validator, key, entries)
        except (PySparkException, JvmError) as failure:
            raise StateError(f"the state in {location} can't be read: {root_cause(failure).message}") from failure


def _read(spark: SparkSession, location: str, validator: str, key: str, entries: Sequence[str]) -> Any:
    checkpoint = AppCheckpoint(spark, location)
    manifest = checkpoint.read()
    if manifest is None or manifest.validation is None:
        raise StateError(f"{location} is not the checkpoint of an App that validates: give its place with --checkpoint")
    if (signature := manifest.validation.validators.get(validator)) is None:
        raise no_such_state(validator, manifest.validation.validators)
    is_keyed, fields = signature.kind == "keyed", signature.fields
    if entries and (is_keyed or not any(fields.values())):
        raise DefinitionError(f"the state of {validator} has no tables, so it has no entry {entries[0]}")
    for at in filter(None, (manifest.location, manifest.moving_from)):
        if (batch := checkpoint.files.last_committed(at.folder)) is not None:
            break
    else:
        raise StateError(f"{location} has no state yet: its job has not finished a batch")
    operator, bucket = place_of(at.shape, Stage.JUDGE if is_keyed else Stage.SETTLE, key)
    name, maps = F.col("name"), keyed_map(validator) if is_keyed else pool_map(validator, "")
    pages = committed_pages(spark, f"{location}/{at.folder}", at.shape, batch)
    pages = pages.where((pages.operator == operator) & (pages.bucket == bucket))
    pages = pages.where(name.startswith(maps) | (name == CLOCK_PAGE)).cache()
    try:
        store = BufferedStore(_CommittedStore(pages))
        return plain_value(store, maps, key) if is_keyed else plain_pool(store, validator, fields, key, entries)
    finally:
        pages.unpersist()
