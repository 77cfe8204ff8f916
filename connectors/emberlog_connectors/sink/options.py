"""The sink's options."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from emberlog_common.kafka.connection import Connection, Credentials
from emberlog_common.kafka.records.compression import Compression
from emberlog_connectors.formats import Format
from emberlog_connectors.formats.format import read_format
from emberlog_connectors.options import Options, read_connection, read_directory

PREFIX_OPTION = "transactionalIdPrefix"

_CODECS = {name: Compression.from_name(name) for name in ("none", "gzip", "snappy", "lz4", "zstd")}


@dataclass(frozen=True)
class SinkOptions:
    connection: Connection
    directory: Path | None  # written in place of a broker
    topic: str | None
    exactly_once: bool
    compression: Compression
    max_batch_bytes: int
    transaction_timeout_ms: int
    id_prefix: str
    key_format: Format | None
    value_format: Format | None
    keep_timestamps: bool

    @classmethod
    def parse(cls, given: Mapping[str, str], credentials: Credentials | None = None) -> "SinkOptions":
        options = Options(given)
        connection = read_connection(options, credentials)
        topic = (options.text("topic") or "").strip() or None
        exactly_once = options.choice("guarantee", {"exactly_once": True, "at_least_once": False}, True)
        compression = options.choice("kafka.compression.type", _CODECS, Compression.NONE)
        max_batch_bytes = options.number("kafka.max.request.size", 1_000_000, least=1024)
        timeout = min(options.number("kafka.transaction.timeout.ms", 600_000), 2**31 - 1)
        prefix = options.text(PREFIX_OPTION) or "emberlog-"
        formats = read_format(options, "key"), read_format(options, "value")
        keep_timestamps = options.flag("keepTimestamps", False)
        # Spark passes its own options on. Its Kafka sink takes includeHeaders too, and writes headers regardless.
        options.ignore(["checkpointLocation", "queryName", "includeHeaders"])
        directory = read_directory(options, connection)
        sending = exactly_once, compression, max_batch_bytes, timeout, prefix
        return cls(connection, directory, topic, *sending, *formats, keep_timestamps)
