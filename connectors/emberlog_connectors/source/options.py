"""The source's options, which are those of Spark's Kafka connector and a few more."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from emberlog_common.kafka.client.reading import EARLIEST, LATEST
from emberlog_common.kafka.connection import Connection, Credentials
from emberlog_connectors.errors import OptionError
from emberlog_connectors.formats import Format
from emberlog_connectors.formats.format import read_format
from emberlog_connectors.options import Options, read_connection, read_directory
from emberlog_connectors.source.bounds import Bound
from emberlog_connectors.source.logs import LogAccess
from emberlog_connectors.source.loss import ADVICE_OPTION, OPTION_ADVICE
from emberlog_connectors.source.pruning import PRUNING_OPTION, Pruning
from emberlog_connectors.source.subscription import Subscription

_SECONDS = {"us": 1e-6, "ms": 1e-3, "": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_MAX_CHUNK_BYTES = 64 * 1024 * 1024


@dataclass(frozen=True)
class SourceOptions:
    access: LogAccess
    subscription: Subscription
    start: Bound | None
    end: Bound | None
    pruning: Pruning
    fail_on_data_loss: bool
    loss_advice: str  # how this query's user can go on without lost records, if at all
    max_offsets_per_trigger: int | None
    min_offsets_per_trigger: int | None
    max_trigger_delay: float
    min_partitions: int | None
    max_records_per_partition: int | None
    include_headers: bool
    offset_retries: int
    offset_retry_interval: float
    poll_timeout: float
    group_id: str | None
    key_format: Format | None
    value_format: Format | None
    bad_record_column: str | None

    @classmethod
    def parse(cls, given: Mapping[str, str], credentials: Credentials | None = None) -> "SourceOptions":
        options = Options({name: value for name, value in given.items() if name != ADVICE_OPTION})
        connection = read_connection(options, credentials)
        subscription = [options.text(name) for name in ("assign", "subscribe", "subscribePattern")]
        committed = options.choice("kafka.isolation.level", {"read_committed": True, "read_uncommitted": False}, True)
        direct = options.flag("directReads", True)
        chunk_bytes = min(options.number("kafka.max.partition.fetch.bytes", 4 * 1024 * 1024), _MAX_CHUNK_BYTES)
        must_match = options.choice("startingOffsetsByTimestampStrategy", {"error": True, "latest": False}, True)
        options.ignore(["groupIdPrefix"])  # reading needs no consumer group
        parsed = cls(
            start=Bound.parse(options, "starting", must_match),
            end=Bound.parse(options, "ending"),
            pruning=Pruning.from_json(options.text(PRUNING_OPTION)),
            fail_on_data_loss=options.flag("failOnDataLoss", True),
            loss_advice=given.get(ADVICE_OPTION, OPTION_ADVICE),
            max_offsets_per_trigger=options.number("maxOffsetsPerTrigger"),
            min_offsets_per_trigger=options.number("minOffsetsPerTrigger"),
            max_trigger_delay=_parse_duration("maxTriggerDelay", options.text("maxTriggerDelay") or "15m"),
            min_partitions=options.number("minPartitions"),
            max_records_per_partition=options.number("maxRecordsPerPartition"),
            include_headers=options.flag("includeHeaders", False),
            offset_retries=options.number("fetchOffset.numRetries", 3, least=0),
            offset_retry_interval=options.number("fetchOffset.retryIntervalMs", 1000, least=0) / 1000,
            poll_timeout=options.number("kafkaConsumer.pollTimeoutMs", 120_000) / 1000,
            group_id=options.text("kafka.group.id"),
            key_format=read_format(options, "key"),
            value_format=read_format(options, "value"),
            bad_record_column=options.text("badRecordColumn"),
            access=LogAccess(connection, read_directory(options, connection), committed, direct, chunk_bytes),
            subscription=Subscription.parse(*subscription),
        )
        most, least = parsed.max_offsets_per_trigger, parsed.min_offsets_per_trigger
        if most and least and least > most:
            raise OptionError(f"minOffsetsPerTrigger ({least}) is above maxOffsetsPerTrigger ({most})")
        return parsed

    @classmethod
    def subscribing(cls, connection: Connection, topics: Iterable[str]) -> "SourceOptions":
        """Returns the options for a read that Emberlog makes itself, outside any query."""
        given = {"bootstrap.servers": connection.bootstrap_servers, "subscribe": ",".join(topics)}
        return replace(cls.parse(given, connection.credentials), loss_advice="")

    def batch_bounds(self) -> tuple[Bound, Bound]:
        start, end = self.start or Bound("startingOffsets", EARLIEST), self.end or Bound("endingOffsets", LATEST)
        if start.mentions(LATEST):
            raise OptionError("a batch query can't have latest (-1) in startingOffsets")
        if end.mentions(EARLIEST):
            raise OptionError("a batch query can't have earliest (-2) in endingOffsets")
        return start, end

    def stream_start(self) -> Bound:
        if self.end:
            raise OptionError(f"{self.end.option} is for batch queries; a stream can use the availableNow trigger")
        return self.start or Bound("startingOffsets", LATEST)


def _parse_duration(option: str, text: str) -> float:
    parts = re.fullmatch(r"(\d{1,18})([a-z]*)", text.strip().lower())
    if parts is None or parts[2] not in _SECONDS:
        raise OptionError(f"{option} must be a time such as 500ms, 30s, 15m or 1h, not {text!r}")
    return int(parts[1]) * _SECONDS[parts[2]]
