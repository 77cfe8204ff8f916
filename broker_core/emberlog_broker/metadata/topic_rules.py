"""A topic's settings in the forms that the log and the validation take."""

from dataclasses import dataclass, fields
from typing import Any

from emberlog_broker.log.config import LogConfig
from emberlog_broker.metadata.topics import Topic
from emberlog_broker.settings.resolution import BrokerSettings
from emberlog_common.kafka.protocol.extensions import MIRROR_SOURCE, is_mirrored
from emberlog_common.kafka.records.compression import Compression
from emberlog_common.kafka.records.validation import BatchRules

# A mirror keeps its source's timestamps, and loses old records only when the source does.
_WHILE_MIRRORED = {"message.timestamp.type": "CreateTime", "retention.ms": -1, "retention.bytes": -1}


@dataclass(frozen=True)
class TopicRules:
    log: LogConfig
    batches: BatchRules

    @classmethod
    def of(cls, topic: Topic, settings: BrokerSettings) -> "TopicRules":
        values = settings.for_topic(topic.configs)
        mirror_source = values[MIRROR_SOURCE] if is_mirrored(values[MIRROR_SOURCE]) else None
        if mirror_source:
            values |= _WHILE_MIRRORED
        codec = values["compression.type"]
        batches = BatchRules(
            compacted="compact" in values["cleanup.policy"],
            compression=None if codec == "producer" else Compression.from_name(codec),
            max_batch_bytes=values["max.message.bytes"],
            max_decompressed_bytes=settings["message.max.decompressed.bytes"],
            log_append_time=values["message.timestamp.type"] == "LogAppendTime",
            timestamp_before_max_ms=values["message.timestamp.before.max.ms"],
            timestamp_after_max_ms=values["message.timestamp.after.max.ms"],
            mirror_source=mirror_source,
        )
        return cls(_log_config(values), batches)


def _log_config(values: dict[str, Any]) -> LogConfig:
    by_field = {name.replace(".", "_"): value for name, value in values.items()}
    by_field["cleanup_policy"] = ",".join(sorted(values["cleanup.policy"]))
    return LogConfig(**{field.name: by_field[field.name] for field in fields(LogConfig) if field.name in by_field})
