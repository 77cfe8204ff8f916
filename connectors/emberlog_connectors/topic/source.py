"""`emberlog.TopicSource`."""

from __future__ import annotations

import json
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from emberlog_common.errors import DefinitionError
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.topics import partition_counts
from emberlog_connectors.connect.batch import DELETED, ERROR, KEY, ORIGIN, RAW
from emberlog_connectors.connect.source import OpenedSource, check_pace
from emberlog_connectors.credentials import connection_options
from emberlog_connectors.formats import Format

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


@dataclass(frozen=True)
class TopicEnd:
    topic: str
    _: KW_ONLY
    format: str = "registry"
    schema: Any = None
    bootstrap_servers: str = field(default_factory=lambda: Connection.find().bootstrap_servers)
    registry_url: str = field(default_factory=lambda: Connection.find().registry_url, repr=False)

    def _connection(self) -> Connection:
        return Connection(self.bootstrap_servers, self.registry_url)

    def _format(self) -> Format:
        return Format(self.format, self.schema.jsonValue() if hasattr(self.schema, "jsonValue") else self.schema)


@dataclass(frozen=True, kw_only=True)
class TopicSource(TopicEnd):
    """A `Connector`'s source: a topic's committed records, from the earliest. A tombstone is a delete.

    >>> source = TopicSource("orders", format="json", schema="order_id string, total int")

    Args:
        topic: The topic, which must exist.
        format: The values' format, as for `App.validate`.
        schema: The values' schema. By default, the registry's latest.
        bootstrap_servers: The broker's address. By default, EMBERLOG_BOOTSTRAP_SERVERS, or else that of `emberlog up`.
        registry_url: The schema registry's URL. By default, EMBERLOG_REGISTRY_URL, or else that of `emberlog up`.
        key_format: The keys' format.
        max_rows: The most rows in a batch.
    """

    key_format: str = "string"
    max_rows: int = 100_000

    def open(self, connector: str) -> OpenedSource:
        check_pace(self.max_rows)
        connection = self._connection()
        if not partition_counts(connection, [self.topic]):
            raise DefinitionError(f"there is no topic {self.topic}")
        value = self._format().resolve([self.topic], connection)
        Format(self.key_format, part="key").resolve([self.topic], connection)
        options = {
            **connection_options(connection),
            "subscribe": self.topic,
            "startingOffsets": "earliest",
            "maxOffsetsPerTrigger": str(self.max_rows),
            "kafka.group.id": connector,
            "badRecordColumn": "bad",
            "key.format": self.key_format,
            "value.format": value.kind,
        }
        if self.schema is not None:
            options["value.schema"] = value.schema if isinstance(value.schema, str) else json.dumps(value.schema)
        kind = value.arrow_type()
        schema = pa.schema(kind if pa.types.is_struct(kind) else [("value", kind)])
        identity = f"the topic {self.topic}"
        return OpenedSource(
            identity, schema, lambda spark: _stream(spark, options), has_tombstones=True, keeps_rows=True
        )


def _stream(spark: SparkSession, options: dict[str, str]) -> DataFrame:
    from pyspark.sql import functions as F

    records = spark.readStream.format("emberlog").options(**options).load()
    is_struct = {name: kind.startswith("struct") for name, kind in records.dtypes}
    key = F.to_json("key") if is_struct["key"] else F.col("key").cast("string")
    origin, is_tombstone = F.concat_ws("/", "topic", "partition", "offset"), F.col("value").isNull()
    keyless = F.when(is_tombstone & key.isNull(), "it has neither a key nor a value")
    return records.select(
        "value.*" if is_struct["value"] else "value",
        F.coalesce(key, origin).alias(KEY),
        is_tombstone.alias(DELETED),
        origin.alias(ORIGIN),
        F.coalesce("bad.reason", keyless).alias(ERROR),
        F.lit(None).cast("binary").alias(RAW),
    )
