"""Topics as DataFrames and back, for an App that is more than a validation."""

import json
from typing import Any

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from emberlog_common.errors import DefinitionError
from emberlog_common.kafka.topics import ensure_topics
from emberlog_connectors import queries
from emberlog_connectors.credentials import connection_options
from emberlog_connectors.datasource import FORMAT
from emberlog_connectors.formats import Format
from emberlog_pipelines import schemas
from emberlog_pipelines.api.verdicts import MAX_TEXT_LENGTH
from emberlog_pipelines.planning.plan import LARGE_RECORDS
from emberlog_pipelines.planning.settings import AppSettings
from emberlog_pipelines.runtime.preflight import UsedTopics
from emberlog_pipelines.runtime.spark.sink import StreamSink
from emberlog_pipelines.runtime.spark.starting import QuerySpec
from emberlog_pipelines.stages.oversize import MAX_COPIED_BYTES, POINTER_NOTE

POSITION_COLUMNS = ("_key", "_partition", "_offset", "_timestamp")

_BAD = "bad"


class Streams:
    """Makes a query for each write and for each topic's dead letters, so that adding one keeps the others' state."""

    def __init__(self, spark: SparkSession, settings: AppSettings, source_options: dict[str, str]) -> None:
        self._spark, self._settings, self._source_options = spark, settings, source_options
        self._servers = connection_options(settings.connection)
        self.queries: dict[str, QuerySpec] = {}
        self.topics = UsedTopics()
        spark.dataSource.register(StreamSink)

    def read(self, topic: str, schema: Any, format: str | None) -> DataFrame:
        options = self._reading(topic, schema, format, {})
        records = self._spark.readStream.format(FORMAT).options(**self._source_options, **options).load()
        return flattened(records.where(F.col(_BAD).isNull() & F.col("value").isNotNull()))

    def table(self, topic: str, schema: Any, format: str | None) -> DataFrame:
        options = self._reading(topic, schema, format, {"cleanup.policy": "compact"})
        records = queries.read(self._spark, {**options, "directReads": str(self._settings.direct_reads)})
        return flattened(queries.latest_by_key(records.where(F.col(_BAD).isNull())))

    def write(
        self, rows: DataFrame, topic: str, key: Column | str | None, schema: Any, format: str | None, mode: str
    ) -> None:
        if not rows.isStreaming:
            raise DefinitionError(f"the DataFrame for {topic} is not a stream: start from App.read")
        if mode not in ("append", "complete"):
            raise DefinitionError(
                f'mode must be "append" or "complete", not {mode!r}: a Python sink has no update mode'
            )
        if f"writes/{topic}" in self.queries:
            raise DefinitionError(f"{topic} is written twice: write the union of the two DataFrames")
        fields = [rows[f"`{name}`"] for name in rows.columns if name not in POSITION_COLUMNS]
        if format in ("string", "bytes") and len(fields) != 1:
            raise DefinitionError(
                f"the format {format} takes one column, and the DataFrame for {topic} has {len(fields)}"
            )
        value = fields[0] if format in ("string", "bytes") else F.struct(*fields)
        keys = [] if key is None else [(F.col(key) if isinstance(key, str) else key).cast("string").alias("key")]
        options = {**self._servers, "topic": topic, **_format_options(schema, format)}
        records = rows.select(*keys, value.alias("value"))
        self.queries[f"writes/{topic}"] = QuerySpec(records, options, mode, StreamSink.name())
        self.topics.written[topic] = {}

    def _reading(self, topic: str, schema: Any, format: str | None, settings: dict[str, str]) -> dict[str, str]:
        resolved = Format(format or "registry", _plain(schema)).resolve([topic], self._settings.connection)
        ensure_topics(self._settings.connection, {topic: settings})
        self.topics.read[topic] = settings
        if schema is not None:
            resolved.register(topic, self._settings.connection)
        options = {**self._servers, "subscribe": topic, "badRecordColumn": _BAD, **_format_options(schema, format)}
        self._write_dead_letters(topic, resolved, options)
        return options

    def _write_dead_letters(self, topic: str, format: Format, options: dict[str, str]) -> None:
        unpublished = {name: value for name, value in self._source_options.items() if name != "kafka.group.id"}
        bad = (
            self._spark.readStream.format(FORMAT)
            .options(**unpublished, **options)
            .load()
            .where(F.col(_BAD).isNotNull())
        )
        key, value, reason = (F.col(f"{_BAD}.{name}") for name in ("key", "value", "reason"))
        # This is the rule of `oversize.fit_letter`, as an expression.
        size = F.coalesce(F.length(key), F.lit(0)) + F.coalesce(F.length(value), F.lit(0))
        fits = size <= MAX_COPIED_BYTES
        note = F.when(fits, "").otherwise(F.format_string(POINTER_NOTE, size))
        letter = F.struct(
            *("topic", "partition", "offset"),
            F.unix_millis("timestamp").alias("timestamp_ms"),
            F.when(fits, key).alias("key"),
            F.when(fits, value).otherwise(F.lit(b"")).alias("value"),
            F.lit("undecodable").alias("reason"),
            F.concat(note, reason).substr(1, MAX_TEXT_LENGTH).alias("detail"),
        )
        letters = bad.select(F.concat_ws("/", "topic", "partition", "offset").alias("key"), letter.alias("value"))
        target = f"{topic}-dead-letters"
        writing = {**self._servers, "topic": target, **_format_options(schemas.DEAD_LETTER, None)}
        query = QuerySpec(letters, writing, format=StreamSink.name(), readers=((topic, format),))
        self.queries[f"dead-letters/{topic}"] = query
        self.topics.written[target] = LARGE_RECORDS


def flattened(records: DataFrame) -> DataFrame:
    """Returns the values' fields as columns, followed by POSITION_COLUMNS."""
    value = "value.*" if isinstance(records.schema["value"].dataType, StructType) else "value"
    position = (F.col("key").cast("string"), F.col("partition"), F.col("offset"), F.col("timestamp"))
    return records.select(value, *(column.alias(name) for column, name in zip(position, POSITION_COLUMNS, strict=True)))


def _plain(schema: Any) -> Any:
    return schema.jsonValue() if isinstance(schema, StructType) else schema


def _format_options(schema: Any, format: str | None) -> dict[str, str]:
    text = schema if isinstance(schema, str | None) else json.dumps(_plain(schema))
    return {name: value for name, value in (("value.format", format), ("value.schema", text)) if value}
