"""`format("emberlog")`. Spark imports this in several short-lived processes, so each part loads when it is needed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING

from pyspark.sql.datasource import (
    DataSource,
    DataSourceReader,
    DataSourceStreamReader,
    DataSourceStreamWriter,
    DataSourceWriter,
)
from pyspark.sql.types import StructType

from emberlog_connectors.errors import OptionError
from emberlog_connectors.spark.support import require_spark
from emberlog_connectors.spark_internals.workers import freeze_imports

if TYPE_CHECKING:
    from emberlog_connectors.formats import Format
    from emberlog_connectors.sink.options import SinkOptions
    from emberlog_connectors.sink.rows import RowSplitter
    from emberlog_connectors.source.options import SourceOptions
    from emberlog_connectors.source.rows import KafkaRowBuilder

FORMAT = "emberlog"


class EmberlogSource(DataSource):
    # Spark pickles this object after `schema`, so the reader uses the very schemas that the DataFrame was typed by.
    _formats: dict[str, Format] | None = None

    def __init__(self, options: dict[str, str]) -> None:
        require_spark()
        super().__init__(options)

    @classmethod
    def name(cls) -> str:
        return FORMAT

    def schema(self) -> StructType:
        return self._source(None)[1].schema

    def reader(self, schema: StructType) -> DataSourceReader:
        from emberlog_connectors.source.batch import BatchReader

        return BatchReader(*self._source(schema))

    def streamReader(self, schema: StructType) -> DataSourceStreamReader:
        from emberlog_connectors.source.stream import StreamReader

        return StreamReader(*self._source(schema))

    def writer(self, schema: StructType, overwrite: bool) -> DataSourceWriter:
        from emberlog_connectors.sink.writers import BatchWriter

        splitter, options = self._sink(schema)
        if overwrite:
            raise OptionError('a log can only be appended to: use mode("append")')
        if options.directory:
            from emberlog_connectors.sink.directory import DirectoryWriter

            return DirectoryWriter(splitter, options, options.directory)
        return BatchWriter(splitter, options, options.connection)

    def streamWriter(self, schema: StructType, overwrite: bool) -> DataSourceStreamWriter:
        from emberlog_connectors.sink.writers import StreamWriter

        # `overwrite` is set in complete mode, whose every result is appended, as by Spark's Kafka sink.
        splitter, options = self._sink(schema)
        if options.directory:
            raise OptionError("a stream is written through a broker: set bootstrap.servers in place of path")
        return StreamWriter(splitter, options, options.connection)

    def _source(self, expected: StructType | None) -> tuple[SourceOptions, KafkaRowBuilder]:
        from emberlog_connectors.source.options import SourceOptions
        from emberlog_connectors.source.rows import KafkaRowBuilder

        freeze_imports()
        options = SourceOptions.parse(self.options)
        if self._formats is None:
            self._formats = _resolve_formats(options)
        builder = KafkaRowBuilder(options, self._formats)
        if expected is not None and expected.simpleString() != (columns := builder.schema.simpleString()):
            raise OptionError(f"the source's columns are fixed, as {columns}: don't give a schema")
        return options, builder

    def _sink(self, schema: StructType) -> tuple[RowSplitter, SinkOptions]:
        from emberlog_connectors.sink.options import SinkOptions
        from emberlog_connectors.sink.rows import RowSplitter

        freeze_imports()
        options = SinkOptions.parse(self.options)
        return RowSplitter(schema, options), options


def _resolve_formats(options: SourceOptions) -> dict[str, Format]:
    """By column. With a registry and no word on the value's format, the topic's subject gives it."""
    from emberlog_connectors.formats import Format

    connection = options.access.connection
    value = options.value_format or (Format() if connection.registry_url else None)
    given = [format for format in (options.key_format, value) if format and format.kind != "bytes"]
    return {format.part: format.resolve(_topics(options), connection) for format in given}


def _topics(options: SourceOptions) -> Iterator[str]:
    """Lazy, since only a format with no schema asks."""
    from emberlog_connectors.source.opening import open_logs

    if options.subscription.names:
        yield from options.subscription.names
        return
    with closing(open_logs(options.access)) as logs:
        found = sorted(options.subscription.find(logs))
    yield from found
