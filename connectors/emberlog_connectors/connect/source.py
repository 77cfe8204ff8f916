"""What a connector asks of its source."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol

import pyarrow as pa

from emberlog_common.errors import DefinitionError

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from emberlog_connectors.connect.reading import IncrementalReader


class OpenedSource(NamedTuple):
    identity: str  # a checkpoint's positions mean something only for the same identity
    schema: pa.Schema
    stream: Callable[[SparkSession], DataFrame]  # the schema's columns, then the notes
    warnings: Callable[[], list[str]] = list
    has_tombstones: bool = False
    keeps_rows: bool = False  # a dead letter then only points at its row


class ConnectorSource(Protocol):
    def open(self, connector: str) -> OpenedSource:
        """Refuses what can be refused without Spark."""


def streamed(reader: IncrementalReader) -> Callable[[SparkSession], DataFrame]:
    def stream(spark: SparkSession) -> DataFrame:
        from emberlog_connectors.connect.reading import stream_of

        return stream_of(spark, reader)

    return stream


def check_pace(max_rows: int, settle_seconds: float = 0) -> None:
    if max_rows < 1:
        raise DefinitionError("max_rows must be at least 1")
    if not 0 <= settle_seconds <= 86_400:
        raise DefinitionError("settle_seconds must be from 0 to 86400")
