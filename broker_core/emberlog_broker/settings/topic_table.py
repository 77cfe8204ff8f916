"""Every topic setting, and the broker settings that give its default."""

from emberlog_broker.settings.setting import LONG_MAX, Setting

_MINUTE, _HOUR, _DAY = 60_000, 3_600_000, 86_400_000
_CODECS = ("uncompressed", "zstd", "lz4", "snappy", "gzip", "producer")

_EFFECTIVE = (
    Setting("cleanup.policy", "list", ("delete",), "What becomes of old records.", choices=("compact", "delete")),
    Setting("compression.type", "string", "producer", "The codec that batches are stored in.", choices=_CODECS),
    Setting("delete.retention.ms", "long", _DAY, "How long compaction keeps tombstones and markers.", 0),
    Setting("file.delete.delay.ms", "long", _MINUTE, "How long a deleted segment stays readable.", 0),
    Setting("flush.messages", "long", LONG_MAX, "Fsync before acknowledging, once this many records are unsynced.", 1),
    Setting("flush.ms", "long", LONG_MAX, "Fsync at least this often.", 0),
    Setting("index.interval.bytes", "int", 4096, "Bytes of log between two index entries.", 0),
    Setting("local.retention.bytes", "long", -2, "Bytes kept on disk if tiered; -2 is retention.bytes.", -2),
    Setting("local.retention.ms", "long", -2, "How long records stay on disk if tiered; -2 is retention.ms.", -2),
    Setting("max.compaction.lag.ms", "long", LONG_MAX, "The longest that a record waits for compaction.", 1),
    Setting("max.message.bytes", "int", 1_048_588, "The largest record batch, after compression.", 0),
    Setting("message.timestamp.after.max.ms", "long", _HOUR, "How far a timestamp may be ahead of the broker.", 0),
    Setting("message.timestamp.before.max.ms", "long", LONG_MAX, "How far a timestamp may be behind the broker.", 0),
    Setting(
        "message.timestamp.type",
        "string",
        "CreateTime",
        "Whether the producer or the broker sets timestamps.",
        choices=("CreateTime", "LogAppendTime"),
    ),
    Setting("min.cleanable.dirty.ratio", "double", 0.5, "The uncompacted share that starts a compaction.", 0, 1),
    Setting("min.compaction.lag.ms", "long", 0, "How long a record is safe from compaction.", 0),
    Setting("min.insync.replicas", "int", 1, "In-sync replicas that acks=all needs, up to the replica count.", 1),
    Setting("mirror.source", "string", "", "What the topic is a mirror of. Only that mirror may write to it."),
    Setting("remote.log.delete.on.disable", "boolean", False, "Allow tiering to be turned off, deleting its objects."),
    Setting("remote.storage.enable", "boolean", False, "Copy sealed segments to the object store."),
    Setting("retention.bytes", "long", -1, "Bytes kept per partition; -1 is unlimited."),
    Setting("retention.ms", "long", 7 * _DAY, "How long records are kept; -1 is for ever.", -1),
    Setting("segment.bytes", "int", 2**30, "The size at which a segment rolls.", 14),
    Setting("segment.index.bytes", "int", 10 * 2**20, "The index size at which a segment rolls.", 4),
    Setting("segment.jitter.ms", "long", 0, "The most that is randomly taken off segment.ms.", 0),
    Setting("segment.ms", "long", 7 * _DAY, "The age at which a segment rolls.", 1),
    Setting("unclean.leader.election.enable", "boolean", False, "Prefer losing records to having no leader."),
)

# Tools copy these from Kafka's topics, so they are stored and shown.
_NO_EFFECT = "Accepted for compatibility; has no effect."
_INERT = (
    Setting("compression.gzip.level", "int", -1, _NO_EFFECT, -1, 9),
    Setting("compression.lz4.level", "int", 9, _NO_EFFECT, 1, 17),
    Setting("compression.zstd.level", "int", 3, _NO_EFFECT, -131_072, 22),
    Setting("follower.replication.throttled.replicas", "list", (), _NO_EFFECT),
    Setting("leader.replication.throttled.replicas", "list", (), _NO_EFFECT),
    Setting("preallocate", "boolean", False, _NO_EFFECT),
    Setting("remote.log.copy.disable", "boolean", False, _NO_EFFECT),
)

TOPIC_SETTINGS = {setting.name: setting for setting in _EFFECTIVE + _INERT}

# Broker settings, strongest first, each with the factor that converts its unit to the topic setting's.
BROKER_SYNONYMS: dict[str, dict[str, int]] = {
    "cleanup.policy": {"log.cleanup.policy": 1},
    "compression.type": {"compression.type": 1},
    "delete.retention.ms": {"log.cleaner.delete.retention.ms": 1},
    "file.delete.delay.ms": {"log.segment.delete.delay.ms": 1},
    "flush.messages": {"log.flush.interval.messages": 1},
    "flush.ms": {"log.flush.interval.ms": 1, "log.flush.scheduler.interval.ms": 1},
    "index.interval.bytes": {"log.index.interval.bytes": 1},
    "max.compaction.lag.ms": {"log.cleaner.max.compaction.lag.ms": 1},
    "max.message.bytes": {"message.max.bytes": 1},
    "message.timestamp.after.max.ms": {"log.message.timestamp.after.max.ms": 1},
    "message.timestamp.before.max.ms": {"log.message.timestamp.before.max.ms": 1},
    "message.timestamp.type": {"log.message.timestamp.type": 1},
    "min.cleanable.dirty.ratio": {"log.cleaner.min.cleanable.ratio": 1},
    "min.compaction.lag.ms": {"log.cleaner.min.compaction.lag.ms": 1},
    "min.insync.replicas": {"min.insync.replicas": 1},
    "retention.bytes": {"log.retention.bytes": 1},
    "retention.ms": {"log.retention.ms": 1, "log.retention.minutes": _MINUTE, "log.retention.hours": _HOUR},
    "segment.bytes": {"log.segment.bytes": 1},
    "segment.index.bytes": {"log.index.size.max.bytes": 1},
    "segment.jitter.ms": {"log.roll.jitter.ms": 1, "log.roll.jitter.hours": _HOUR},
    "segment.ms": {"log.roll.ms": 1, "log.roll.hours": _HOUR},
    "unclean.leader.election.enable": {"unclean.leader.election.enable": 1},
}
