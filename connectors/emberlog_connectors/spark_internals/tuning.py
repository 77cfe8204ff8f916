"""Settings that Spark marks as internal, and how it places a key. No documented setting has the same effect."""

# conf/spark.conf explains each.
SESSION_SETTINGS = {
    "spark.python.daemon.module": "emberlog_connectors.spark.worker_daemon",
    "spark.sql.streaming.pollingDelay": "50ms",
}

# Hadoop's other way to rename a local file starts several processes for each one.
LOCAL_CHECKPOINT_SETTINGS = {
    "spark.sql.streaming.checkpointFileManagerClass": (
        "org.apache.spark.sql.execution.streaming.checkpointing.FileSystemBasedCheckpointFileManager"
    ),
    "spark.sql.streaming.checkpoint.fileChecksum.enabled": "false",
}

_SEED = 42
_MASK = 0xFFFFFFFF


def shuffle_partition_of(key: int, partitions: int) -> int:
    """Returns where `groupBy` sends an int key, by its Murmur3 hash. Spark has no way to choose the partition."""
    mixed = _rotate(key * 0xCC9E2D51, 15) * 0x1B873593 & _MASK
    state = (_rotate(_SEED ^ mixed, 13) * 5 + 0xE6546B64 & _MASK) ^ 4
    state = (state ^ state >> 16) * 0x85EBCA6B & _MASK
    state = (state ^ state >> 13) * 0xC2B2AE35 & _MASK
    state ^= state >> 16
    return (state - (state >> 31 << 32)) % partitions


def _rotate(number: int, bits: int) -> int:
    number &= _MASK
    return (number << bits | number >> 32 - bits) & _MASK
